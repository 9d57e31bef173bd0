//! `progress.jsonl` and the TensorBoard events, a record for each update, and ever fewer in a long run.

use super::results::Results;
use super::tensorboard;
use super::truth::Exact;
use fitgrad_common::Result;
use fitgrad_common::disk::atomic;
use fitgrad_common::error::Context;
use fitgrad_learner::problem::Problem;
use fitgrad_learner::progress::{Clock, Diagnostics};
use fitgrad_learner::training::Training;
use serde::Deserialize;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

const PROGRESS: &str = "progress.jsonl";
const EVENTS: &str = "events.out.tfevents.fitgrad";
/// Every update up to this one is recorded. From there on, each doubling of the updates adds half as many records.
const DENSE_UPDATES: u64 = 8192;
/// The most records that are read for a report.
const MOST_READ: usize = 4096;

/// How long a run has taken so far, and how much of that its last update took.
#[derive(Clone, Copy)]
pub(crate) struct Seconds {
    pub of_run: f64,
    pub of_update: f64,
}

pub(crate) struct Journal {
    progress: File,
    events: File,
}

/// Whether the update with this `number` is recorded. A run's last one always is.
pub(crate) fn is_kept(number: u64) -> bool {
    number.is_multiple_of(number.div_ceil(DENSE_UPDATES).next_power_of_two())
}

/// The lines in `folder` up to the update `last`, or up to any that a crash left unfinished. Those of earlier releases, which
/// recorded every update, are thinned out as they are read.
fn lines(folder: &Path, last: u64) -> Vec<Vec<u8>> {
    #[derive(Deserialize)]
    struct Numbered {
        updates: u64,
    }
    let all = File::open(folder.join(PROGRESS))
        .into_iter()
        .flat_map(|file| BufReader::new(file).split(b'\n').map_while(std::io::Result::ok));
    let numbered = all.map_while(|line| Some((serde_json::from_slice::<Numbered>(&line).ok()?.updates, line)));
    let (mut kept, mut newest) = (Vec::new(), 0);
    for (number, line) in numbered.take_while(|(number, _)| *number <= last) {
        if number > newest {
            kept.truncate(kept.len() - usize::from(!is_kept(newest)));
            kept.push(line);
            newest = number;
        }
    }
    kept
}

/// The records in `folder`, or an even sample of them that has the last.
pub(crate) fn read(folder: &Path) -> Vec<Value> {
    let lines = lines(folder, u64::MAX);
    let sample = lines.iter().rev().step_by(lines.len().div_ceil(MOST_READ).max(1)).rev();
    sample.filter_map(|line| serde_json::from_slice(line).ok()).collect()
}

/// What every record has.
pub(crate) fn line(clock: Clock, seconds: Seconds, found: &Diagnostics) -> Value {
    let mut record = json!(found);
    (record["steps"], record["episodes"], record["updates"]) = (clock.steps.into(), clock.episodes.into(), clock.updates.into());
    (record["seconds"], record["update_seconds"]) = (seconds.of_run.into(), seconds.of_update.into());
    record
}

/// The record of an update in an environment, with the `exact` values where they are known.
pub(crate) fn line_of(problem: &Problem, training: &Training, seconds: Seconds, exact: Option<&Exact>) -> Value {
    let (mut record, newest) = (line(training.clock(), seconds, training.diagnostics()), training.newest());
    (record["return"], record["episode_length"]) = (newest.of(0).mean().into(), newest.length.mean().into());
    record["trial_return"] = training.trial_return().into();
    let results = Results { problem, seen: training.seen() };
    if let Some(rate) = results.success_rate(newest) {
        record["success_rate"] = rate.into();
    }
    record["episode_totals"] = results.by_signal(|signal| newest.of(signal).mean().into());
    record["discounted_totals"] =
        results.by_signal(|signal| json!(training.occupancy().get(problem.cells.layout.signal(signal))));
    for limit in &problem.goal.limits {
        let name = &problem.spec.signals[limit.place - problem.cells.layout.pairs()].name;
        let shown = &mut record[if limit.per_episode { "episode_limits" } else { "discounted_limits" }][name];
        *shown = limit.value.min(shown.as_f64().unwrap_or(limit.value)).into();
    }
    if let Some(exact) = exact {
        (record["exact_utility"], record["exact_suboptimality"]) = (exact.utility.into(), exact.suboptimality.into());
    }
    record
}

impl Journal {
    /// Opens the records for appending. Those after update number `updates` will be made again, and are dropped.
    pub(crate) fn open(folder: &Path, updates: u64) -> Result<Self> {
        let kept = lines(folder, updates);
        let parsed = |line: &Vec<u8>| serde_json::from_slice::<Value>(line).unwrap_or_default();
        let start = |name: &str, bytes: Vec<u8>| {
            let path = folder.join(name);
            atomic(&path, |file| file.write_all(&bytes))
                .and_then(|()| File::options().append(true).open(&path))
                .or_fail(path.display())
        };
        let progress = start(PROGRESS, kept.iter().flat_map(|line| line.iter().chain(b"\n")).copied().collect())?;
        // A TensorBoard that is running hangs on a file that is replaced or removed, and moves on only to a name that sorts later.
        let names = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let numbers =
            names.filter_map(|name| Some(name.strip_prefix(EVENTS)?.trim_start_matches('.').parse::<u32>().unwrap_or(0)));
        let (number, bytes) = match numbers.max() {
            Some(last) => (
                last.saturating_add(1),
                tensorboard::header(kept.last().and_then(|line| parsed(line)["steps"].as_i64()).map_or(0, |steps| steps + 1)),
            ),
            None => (
                1,
                tensorboard::header(0)
                    .into_iter()
                    .chain(kept.iter().flat_map(|line| tensorboard::scalars(&parsed(line))))
                    .collect(),
            ),
        };
        let events = start(&format!("{EVENTS}.{number:09}"), bytes)?;
        Ok(Self { progress, events })
    }

    /// Appends the record of an update.
    pub(crate) fn record(&mut self, record: &Value) -> Result<()> {
        self.progress.write_all(format!("{record}\n").as_bytes()).or_fail(format_args!("cannot write {PROGRESS}"))?;
        self.events.write_all(&tensorboard::scalars(record)).or_fail(format_args!("cannot write {EVENTS}"))
    }

    /// Makes sure that the records on the disk reach as far as the checkpoint that follows.
    pub(crate) fn sync(&self) -> Result<()> {
        self.progress.sync_data().and_then(|()| self.events.sync_data()).or_fail(format_args!("cannot write {PROGRESS}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_million_updates_leave_few_records_and_no_wide_gap() {
        let kept: Vec<u64> = (1..=10_000_000).filter(|&number| is_kept(number)).collect();
        assert!(kept.len() < 55_000 && kept[8191] == 8192);
        assert!(kept.windows(2).all(|pair| (pair[1] - pair[0] - 1) * 4000 < pair[0]));
    }

    #[test]
    fn an_earlier_releases_journal_is_thinned_and_keeps_its_last_line() {
        let folder = tempfile::tempdir().unwrap();
        let lines: String = (1..=50_000).map(|number| format!("{{\"steps\":{number},\"updates\":{number}}}\n")).collect();
        fs::write(folder.path().join(PROGRESS), lines + "{\"ste").unwrap();
        Journal::open(folder.path(), 40_001).unwrap();
        let text = fs::read_to_string(folder.path().join(PROGRESS)).unwrap();
        assert!(text.lines().count() < 20_000 && text.ends_with("40001}\n"));
    }
}
