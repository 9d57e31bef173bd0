//! Several runs on one page. Those that differ only in their seed are one group.

use super::curves::{Line, line};
use super::{opening, read, save, setting, settings_of, table};
use crate::plot::Chart;
use crate::run::journal;
use crate::terminal::number;
use fitgrad_common::Result;
use fitgrad_numerics::vector::{extent, quantile};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The settings that do not change what is learned, apart from the seed.
const INCIDENTAL: [&str; 9] =
    ["seed", "actors", "checkpoint_every", "listen", "advertise", "metrics", "join", "credentials", "linger"];
/// A group's curve has this many points.
const POINTS: usize = 150;

struct Run {
    name: String,
    seed: String,
    result: Value,
    records: Vec<Value>,
}

struct Group {
    settings: BTreeMap<String, String>,
    runs: Vec<Run>,
}

fn groups(folders: &[PathBuf]) -> Result<Vec<Group>> {
    let mut groups: Vec<Group> = Vec::new();
    for folder in folders {
        let (all, mut settings) = (settings_of(folder)?, BTreeMap::new());
        for (key, value) in all.iter().filter(|(key, _)| !INCIDENTAL.contains(&key.as_str())) {
            match value.as_table() {
                Some(inner) => settings.extend(inner.iter().map(|(name, value)| (format!("{key} {name}"), setting(value)))),
                None => _ = settings.insert(key.clone(), setting(value)),
            }
        }
        let (name, seed) = (folder.display().to_string(), all.get("seed").map(setting).unwrap_or_default());
        let run = Run { name, seed, result: read(folder, "result.json"), records: journal::read(folder) };
        match groups.iter_mut().find(|group| group.settings == settings) {
            Some(group) => group.runs.push(run),
            None => groups.push(Group { settings, runs: vec![run] }),
        }
    }
    Ok(groups)
}

/// What the charts and the tables call the group at this `position`.
fn letter(position: usize) -> String {
    ('A'..='Z').nth(position).map_or_else(|| (position + 1).to_string(), String::from)
}

/// The median of `values`, and their range if there are several.
fn spread(values: Vec<f64>) -> String {
    match (&values[..], extent(values.iter().copied())) {
        ([], _) => String::new(),
        ([only], _) => number(*only),
        (_, (low, high)) => format!("{} ({} to {})", number(quantile(&values, 0.5)), number(low), number(high)),
    }
}

/// The median of some `lines` at even steps, and their range, for as long as all of them go on.
fn bundle(name: String, lines: &[Line]) -> (Line, Vec<(f64, f64, f64)>) {
    let lines: Vec<&[(f64, f64)]> = lines.iter().map(|line| &line.1[..]).filter(|points| !points.is_empty()).collect();
    let (first, last) = (extent(lines.iter().map(|line| line[0].0)).1, extent(lines.iter().map(|line| line[line.len() - 1].0)).0);
    let (mut points, mut band) = (Vec::new(), Vec::new());
    for i in (0..=POINTS).filter(|_| !lines.is_empty()) {
        let steps = first.min(last) + (last - first).max(0.0) * i as f64 / POINTS as f64;
        let values: Vec<f64> =
            lines.iter().map(|line| line[line.partition_point(|point| point.0 <= steps).max(1) - 1].1).collect();
        let (low, high) = extent(values.iter().copied());
        points.push((steps, quantile(&values, 0.5)));
        band.push((steps, low, high));
    }
    ((name, points), band)
}

fn chart(groups: &[Group], title: &str, path: &[&str]) -> String {
    let of = |(position, group): (usize, &Group)| {
        bundle(letter(position), &group.runs.iter().map(|run| line(&run.records, "", path)).collect::<Vec<_>>())
    };
    let (lines, bands): (Vec<Line>, _) = groups.iter().enumerate().map(of).unzip();
    let is_empty = lines.iter().all(|line| line.1.is_empty());
    if is_empty { String::new() } else { Chart { title, across: "steps", logarithmic: (false, false), lines, bands }.svg() }
}

/// Writes the page of the runs in `folders` to `path`.
pub(crate) fn compare(folders: &[PathBuf], path: &Path) -> Result<PathBuf> {
    const FIGURES: [&str; 5] = ["/return/mean", "/success_rate", "/utility/estimate", "/steps", "/seconds"];
    let groups = groups(folders)?;
    let runs = || groups.iter().enumerate().flat_map(|(position, group)| group.runs.iter().map(move |run| (position, run)));
    let figure = |run: &Run, pointer: &str| run.result.pointer(pointer).and_then(Value::as_f64);

    let mut page = opening(&format!("fitgrad: {} runs", folders.len()));
    page +=
        "<p>Runs that differ only in their seed are a group. Figures and lines are its median, with its least and greatest.</p>";
    let of_group = |(position, group): (usize, &Group)| {
        let figures = FIGURES.map(|pointer| spread(group.runs.iter().filter_map(|run| figure(run, pointer)).collect()));
        [letter(position), group.runs.len().to_string()].into_iter().chain(figures)
    };
    page += &table(
        &["group", "runs", "mean return", "success rate", "utility", "steps", "seconds"],
        groups.iter().enumerate().map(of_group),
    );

    let keys: BTreeSet<&String> = groups.iter().flat_map(|group| group.settings.keys()).collect();
    let differs = |key: &&String| {
        ["env", "data"].contains(&key.as_str())
            || groups.iter().any(|group| group.settings.get(*key) != groups[0].settings.get(*key))
    };
    let of_key = |key: &String| {
        [key.clone()]
            .into_iter()
            .chain(groups.iter().map(|group| group.settings.get(key).cloned().unwrap_or_default()))
            .collect::<Vec<_>>()
    };
    let letters: Vec<String> = ["setting".to_owned()].into_iter().chain((0..groups.len()).map(letter)).collect();
    page += "<h2>What differs</h2>";
    page += &table(&letters.iter().map(String::as_str).collect::<Vec<_>>(), keys.into_iter().filter(differs).map(of_key));

    page += "<h2>Learning</h2>";
    for (title, key) in
        [("Return", "return"), ("Utility", "utility"), ("Episode length", "episode_length"), ("Seconds", "seconds")]
    {
        page += &chart(&groups, title, &[key]);
    }
    let signals: BTreeSet<&String> =
        runs().filter_map(|(_, run)| run.records.last()?["episode_totals"].as_object()).flat_map(|all| all.keys()).collect();
    for name in signals.into_iter().filter(|name| *name != "reward") {
        page += &chart(&groups, &format!("{name} in an episode"), &["episode_totals", name]);
    }

    let of_run = |(position, run): (usize, &Run)| {
        let stopped = run.result["error"].as_str().or(run.result["stopped"].as_str()).unwrap_or("not yet").to_owned();
        let figures = FIGURES.map(|pointer| figure(run, pointer).map(number).unwrap_or_default());
        [run.name.clone(), letter(position), run.seed.clone(), stopped].into_iter().chain(figures)
    };
    page += "<h2>Each run</h2>";
    page += &table(
        &["folder", "group", "seed", "stopped", "mean return", "success rate", "utility", "steps", "seconds"],
        runs().map(of_run),
    );
    save(&(page + "\n"), path)
}
