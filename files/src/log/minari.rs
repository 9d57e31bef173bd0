//! Minari datasets, in their HDF5, Arrow and Parquet storages.

use super::Reading;
use crate::tables::frame::{self, Binary, Column, Frame};
use crate::tables::{hdf5, pictures};
use fitgrad_common::actions::{Form, Slot};
use fitgrad_common::error::Context;
use fitgrad_common::spaces::{Axis, MOST_ACTIONS, MOST_INPUTS, VectorSpaces};
use fitgrad_common::{Result, refuse};
use hdf5_reader::{Hdf5File, group::Group};
use serde_json::Value;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// The folder that holds `metadata.json`, if `path` is a dataset, its `data` folder or its HDF5 file.
pub(super) fn data_folder(path: &Path) -> Option<PathBuf> {
    let beside = path.parent().filter(|_| crate::tables::extension(path) == "hdf5");
    [path.join("data"), path.to_owned()].into_iter().chain(beside.map(Path::to_owned)).find(|f| f.join("metadata.json").is_file())
}

/// The columns of one episode's field, one for each of its numbers.
type Field = Vec<Vec<f64>>;

pub(super) fn read(folder: &Path, reading: Reading) -> Result<(Frame, VectorSpaces)> {
    read_dataset(folder, reading).or_refuse(folder.display())
}

fn read_dataset(folder: &Path, reading: Reading) -> Result<(Frame, VectorSpaces)> {
    let metadata = fs::read_to_string(folder.join("metadata.json")).or_refuse("metadata.json")?;
    let metadata: Value = serde_json::from_str(&metadata).or_refuse("metadata.json")?;
    // The spaces are JSON within JSON, with Python's bare `Infinity`.
    let described = |name: &str| -> Result<Value> {
        serde_json::from_str(&metadata[name].as_str().unwrap_or_default().replace("Infinity", "1e300")).or_refuse(name)
    };
    let space = |name: &str| axes(&described(name)?);
    let slot = |axis: &Axis| match *axis {
        Axis::Whole(first, count) => Slot::Choice { first, count },
        Axis::Real(bounds) => bounds.map_or(Slot::real(f64::MIN, f64::MAX), |(low, high)| Slot::real(low.into(), high.into())),
    };
    let slots: Vec<Slot> = space("action_space")?.iter().map(slot).collect();
    if slots.iter().any(|slot| matches!(slot, Slot::Choice { count, .. } if *count as usize > MOST_ACTIONS)) {
        refuse!("an action has a choice of more than {MOST_ACTIONS}");
    }
    let spaces = VectorSpaces::of_form(space("observation_space")?, Vec::new(), Form { slots, nesting: String::new() });
    let storage = metadata["data_format"].as_str().unwrap_or("hdf5");
    let hdf5 =
        (storage == "hdf5").then(|| Hdf5File::open(folder.join("main_data.hdf5"))).transpose().or_refuse("main_data.hdf5")?;
    let mut fields = ["observations", "actions", "rewards", "terminations", "truncations"].map(String::from).to_vec();
    let signals: Vec<&String> = reading.signals.iter().filter(|signal| !reading.optional.contains(signal)).collect();
    fields.extend(signals.iter().map(|signal| format!("infos/{signal}")));
    let (mut rows, mut columns) = (0, Vec::<(String, Vec<f64>)>::new());
    let all = 0..if reading.episodes.is_some() { 0 } else { metadata["total_episodes"].as_u64().unwrap_or(0) };
    for episode in all.chain(reading.episodes.into_iter().flatten().copied()) {
        let values = match &hdf5 {
            Some(file) => file
                .group(&format!("episode_{episode}"))
                .or_refuse("main_data.hdf5")
                .and_then(|group| fields.iter().map(|field| hdf5_field(&group, field).or_refuse(field)).collect()),
            None => columnar_episode(&folder.join(episode.to_string()), storage, &fields),
        };
        let values: Vec<Field> = values.or_refuse(format_args!("episode {episode}"))?;
        // There is one more observation than steps. Arrow and Parquet pad the other columns to match.
        let steps = values[0].first().map_or(0, |column| column.len().saturating_sub(1));
        let mut parts = vec![("episode".to_owned(), vec![episode as f64; steps])];
        let roles = [
            ("state", 0, 0),
            ("next_state", 0, 1),
            ("action", 1, 0),
            ("reward", 2, 0),
            ("terminated", 3, 0),
            ("truncated", 4, 0),
        ];
        let infos = signals.iter().zip(5..).map(|(name, field)| (name.as_str(), field, 1));
        for (role, field, skipped) in roles.into_iter().chain(infos) {
            for (i, column) in values[field].iter().enumerate() {
                let skipped = if field > 0 && column.len() == steps { 0 } else { skipped };
                let Some(part) = column.get(skipped..skipped + steps) else {
                    refuse!("episode {episode}: `{}` is too short", fields[field])
                };
                parts.push((if values[field].len() == 1 { role.to_owned() } else { format!("{role}_{i}") }, part.to_vec()));
            }
        }
        if columns.is_empty() {
            columns = parts;
        } else if columns.iter().map(|column| &column.0).eq(parts.iter().map(|part| &part.0)) {
            columns.iter_mut().zip(parts).for_each(|(column, part)| column.1.extend(part.1));
        } else {
            refuse!("episode {episode} has other fields than the first");
        }
        rows += steps;
        reading.progress.map_or(Ok(()), |progress| progress(rows as u64))?;
    }
    Ok((Frame { rows, columns: columns.into_iter().map(|(name, values)| (name, Column::Numbers(values))).collect() }, spaces))
}

fn numbers(value: &Value) -> Vec<f64> {
    value.as_array().map_or_else(|| value.as_f64().into_iter().collect(), |items| items.iter().flat_map(numbers).collect())
}

fn axes(space: &Value) -> Result<Vec<Axis>> {
    let whole = |counts: &str| {
        let starts = numbers(&space["start"]).into_iter().chain(std::iter::repeat(0.0));
        numbers(&space[counts]).into_iter().zip(starts).map(|(count, start)| Axis::Whole(start as i64, count as u32)).collect()
    };
    let joined = |parts: Vec<&Value>| Ok(parts.into_iter().map(axes).collect::<Result<Vec<_>>>()?.concat());
    match (space["type"].as_str(), &space["subspaces"]) {
        (Some("Discrete"), _) => Ok(whole("n")),
        (Some("MultiDiscrete"), _) => Ok(whole("nvec")),
        (Some("MultiBinary"), _) => {
            Ok(vec![Axis::Whole(0, 2); (numbers(&space["n"]).iter().product::<f64>() as usize).min(MOST_INPUTS + 1)])
        }
        (Some("Box"), _) => {
            Ok(numbers(&space["low"]).into_iter().zip(numbers(&space["high"])).map(|(a, b)| Axis::between(a, b)).collect())
        }
        (Some("Tuple"), Value::Array(parts)) => joined(parts.iter().collect()),
        (Some("Dict"), Value::Object(parts)) => joined(parts.values().collect()),
        (kind, _) => refuse!("{} spaces are not supported", kind.unwrap_or("these")),
    }
}

fn hdf5_field(episode: &Group, name: &str) -> Result<Field> {
    const UNREADABLE: &str = "it cannot be read";
    if let Some((outer, inner)) = name.split_once('/') {
        return hdf5_field(&episode.group(outer).or_refuse(UNREADABLE)?, inner);
    }
    if let Ok(group) = episode.group(name) {
        let mut parts = <[Vec<String>; 2]>::from(group.member_names().or_refuse(UNREADABLE)?).concat();
        parts.sort_by_cached_key(|part| (part.strip_prefix("_index_").and_then(|i| i.parse::<usize>().ok()), part.clone()));
        return Ok(parts.iter().map(|part| hdf5_field(&group, part)).collect::<Result<Vec<_>>>()?.concat());
    }
    let dataset = episode.dataset(name).or_refuse(UNREADABLE)?;
    let strings = hdf5::byte_strings(&dataset).or_refuse(UNREADABLE)?;
    if !strings.is_empty() && strings.iter().all(|bytes| pictures::is_jpeg(bytes)) {
        return pictures::columns(strings.iter().map(Vec::as_slice));
    }
    hdf5::columns(&dataset, 0, dataset.shape().first().copied().unwrap_or(0)).or_refuse(UNREADABLE)
}

fn columnar_episode(folder: &Path, storage: &str, fields: &[String]) -> Result<Vec<Field>> {
    let path = folder.join(format!("part-0.{storage}"));
    let file = File::open(&path).or_refuse(path.display())?;
    let mut values = vec![Field::new(); fields.len()];
    for frame in if storage == "parquet" { frame::parquet(file, Binary::Jpeg)? } else { frame::arrow(file, Binary::Jpeg)? } {
        let frame = frame?;
        for (field, values) in fields.iter().zip(&mut values) {
            let is_part = |name: &str| {
                name.strip_prefix(field)
                    .is_some_and(|rest| rest.is_empty() || rest.strip_prefix('_').is_some_and(|i| i.parse::<usize>().is_ok()))
            };
            for (i, (_, column)) in frame.columns.iter().filter(|(name, _)| is_part(name)).enumerate() {
                let (Column::Numbers(column) | Column::Flags(column)) = column else {
                    refuse!("`{field}` does not hold numbers")
                };
                values.resize(values.len().max(i + 1), Vec::new());
                values[i].extend(column);
            }
        }
    }
    Ok(values)
}
