//! `progress.jsonl` and the TensorBoard events, a record for each update.

use super::findings::by_signal;
use super::tensorboard;
use super::truth::Exact;
use fitgrad_common::Result;
use fitgrad_common::disk::atomic;
use fitgrad_common::error::Context;
use fitgrad_learner::problem::Problem;
use fitgrad_learner::progress::{Clock, Diagnostics};
use fitgrad_learner::training::Training;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

const PROGRESS: &str = "progress.jsonl";
const EVENTS: &str = "events.out.tfevents.fitgrad";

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

/// The records in `folder`, up to any that a crash left unfinished.
pub(crate) fn read(folder: &Path) -> Vec<Value> {
    let bytes = fs::read(folder.join(PROGRESS)).unwrap_or_default();
    bytes.split(|&byte| byte == b'\n').map_while(|line| serde_json::from_slice(line).ok()).collect()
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
    record["episode_totals"] = by_signal(problem, |signal| newest.of(signal).mean().into());
    record["discounted_totals"] =
        by_signal(problem, |signal| json!(training.occupancy().get(problem.cells.layout.signal(signal))));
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
        let kept: Vec<Value> = read(folder)
            .into_iter()
            .take_while(|record| record["updates"].as_u64().is_some_and(|number| number <= updates))
            .collect();
        let start = |name: &str, bytes: Vec<u8>| {
            let path = folder.join(name);
            atomic(&path, |file| file.write_all(&bytes))
                .and_then(|()| File::options().append(true).open(&path))
                .or_fail(path.display())
        };
        let progress = start(PROGRESS, kept.iter().flat_map(|record| format!("{record}\n").into_bytes()).collect())?;
        // A TensorBoard that is running hangs on a file that is replaced or removed, and moves on only to a name that sorts later.
        let names = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let numbers =
            names.filter_map(|name| Some(name.strip_prefix(EVENTS)?.trim_start_matches('.').parse::<u32>().unwrap_or(0)));
        let (number, bytes) = match numbers.max() {
            Some(last) => (
                last.saturating_add(1),
                tensorboard::header(kept.last().and_then(|record| record["steps"].as_i64()).map_or(0, |steps| steps + 1)),
            ),
            None => (1, tensorboard::header(0).into_iter().chain(kept.iter().flat_map(tensorboard::scalars)).collect()),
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
