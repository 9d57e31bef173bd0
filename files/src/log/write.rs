//! Writes episodes as a CSV or Parquet log.

use crate::tables::{extension, text_cell};
use arrow_array::{ArrayRef, BooleanArray, Float32Array, Float64Array, Int64Array, RecordBatch, StringArray, cast::AsArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use fitgrad_common::actions::{Slot, places};
use fitgrad_common::disk::atomic;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::error::Context;
use fitgrad_common::observations::Element;
use fitgrad_common::policy::{Policy, gaussian::Gaussian};
use fitgrad_common::spaces::Actions;
use fitgrad_common::{Error, Result};
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};
use std::{io, path::Path, sync::Arc};

/// Writes the `batches` that `policy` made, with signals called `names`. `path`'s extension chooses the format.
pub fn write(path: &Path, policy: &Policy, names: &[String], batches: impl Iterator<Item = Result<Episodes>>) -> Result<()> {
    let mut first = 0;
    let mut tables = batches.map(|episodes| {
        let episodes = episodes.map_err(io::Error::other)?;
        first += episodes.lengths.len();
        RecordBatch::try_from_iter_with_nullable(columns(&episodes, first - episodes.lengths.len(), policy, names))
            .map_err(io::Error::other)
    });
    let written = atomic(path, |file| {
        let head = tables.next().ok_or_else(|| io::Error::other("there are no episodes"))??;
        let (schema, tables) = (head.schema(), std::iter::once(Ok(head)).chain(tables));
        if matches!(extension(path).as_str(), "parquet" | "pq") {
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            let mut writer = ArrowWriter::try_new(file, schema, Some(properties))?;
            for table in tables {
                writer.write(&table?)?;
            }
            return Ok(writer.close().map(drop)?);
        }
        let mut writer =
            csv::WriterBuilder::new().delimiter(if extension(path) == "tsv" { b'\t' } else { b',' }).from_writer(file);
        writer.write_record(schema.fields().iter().map(|field| text_cell(field.name()).into_owned()))?;
        for table in tables {
            write_rows(&mut writer, &table?)?;
        }
        writer.flush()
    });
    written.or_else(|error| error.downcast::<Error>().map_or_else(|error| Err(error).or_fail(path.display()), Err))
}

fn write_rows(writer: &mut csv::Writer<impl io::Write>, table: &RecordBatch) -> io::Result<()> {
    let (options, mut text) = (FormatOptions::default(), String::new());
    let formats: Result<Vec<_>, _> = table.columns().iter().map(|column| ArrayFormatter::try_new(column, &options)).collect();
    let formats = formats.map_err(io::Error::other)?;
    for row in 0..table.num_rows() {
        for (column, format) in table.columns().iter().zip(&formats) {
            text.clear();
            match column.as_boolean_opt() {
                Some(flags) => text.push(if flags.value(row) { '1' } else { '0' }),
                None => format.value(row).write(&mut text).map_err(io::Error::other)?,
            }
            writer.write_field(&*text_cell(&text))?;
        }
        writer.write_record(None::<&[u8]>)?;
    }
    Ok(())
}

/// A column of labels, as integers if they all are. A termination's next state is missing.
fn labels(names: &[String], codes: impl Iterator<Item = u32>) -> ArrayRef {
    let whole = |name: &String| name.parse::<i64>().ok().filter(|number| number.to_string() == *name);
    match names.iter().map(whole).collect::<Option<Vec<i64>>>() {
        Some(numbers) => Arc::new(codes.map(|code| numbers.get(code as usize).copied()).collect::<Int64Array>()),
        None => Arc::new(codes.map(|code| names.get(code as usize)).collect::<StringArray>()),
    }
}

fn columns(episodes: &Episodes, first: usize, policy: &Policy, names: &[String]) -> Vec<(String, ArrayRef, bool)> {
    // The episode, the time within it and the position of each step.
    let steps =
        || spans(&episodes.lengths).enumerate().flat_map(|(episode, span)| span.enumerate().map(move |(t, k)| (episode, t, k)));
    let mut columns = Vec::new();
    let mut add = |name: &str, column: ArrayRef| columns.push((name.to_owned(), column, true));
    add("episode", Arc::new(Int64Array::from_iter_values(steps().map(|(episode, ..)| (first + episode) as i64))));
    add("step", Arc::new(Int64Array::from_iter_values(steps().map(|(_, t, _)| t as i64))));
    match policy {
        Policy::Tabular(policy) => {
            let (all, table) = (episodes.table(), &policy.table);
            let pair = |k: usize| all.pair[all.outcomes[k] as usize] as usize;
            add("state", labels(&table.states, steps().map(|(.., k)| table.pairs[pair(k)].0)));
            add("action", labels(&table.actions, steps().map(|(.., k)| table.pairs[pair(k)].1)));
            add("next_state", labels(&table.states, all.outcomes.iter().map(|&outcome| all.next[outcome as usize])));
            let mut offered = vec![true; table.pairs.len()];
            all.barred.iter().for_each(|&pair| offered[pair as usize] = false);
            let probability = |t: usize, pair: usize| {
                let row = table.pairs_of(table.state_of(pair)).filter(|&other| offered[other]);
                match row.clone().map(|other| policy.at(t)[other]).sum::<f64>() {
                    0.0 => 1.0 / row.count() as f64,
                    total => policy.at(t)[pair] / total,
                }
            };
            add("probability", Arc::new(Float64Array::from_iter_values(steps().map(|(_, t, k)| probability(t, pair(k))))));
        }
        Policy::Network(policy) => {
            let (all, width) = (episodes.vector(), policy.spaces.axes.len());
            for (name, ahead) in [("state", 0), ("next_state", 1)] {
                for j in 0..width {
                    let values = steps().map(|(episode, _, k)| all.observations.at((k + episode + ahead) * width + j));
                    let column: ArrayRef = match all.observations.element() {
                        Element::Double => Arc::new(Float64Array::from_iter_values(values)),
                        _ => Arc::new(Float32Array::from_iter_values(values.map(|x| x as f32))),
                    };
                    add(&format!("{name}_{j}"), column);
                }
            }
            match &policy.spaces.actions {
                Actions::Discrete(names) => add("action", labels(names, all.actions.iter().map(|&action| action as u32))),
                _ => {
                    let slots = policy.spaces.slots();
                    for (j, (slot, place)) in slots.iter().zip(places(&slots)).enumerate() {
                        let values = all.actions.iter().skip(place).step_by(slots.len()).copied();
                        let column: ArrayRef = match slot {
                            Slot::Choice { first, .. } => {
                                Arc::new(Int64Array::from_iter_values(values.map(|x| first + x as i64)))
                            }
                            // A Gaussian's draw keeps its density only if it is not clipped. Random actions are logged as sent.
                            Slot::Quantity { .. } if policy.gaussian == Gaussian::Uniform => {
                                Arc::new(Float32Array::from_iter_values(values.map(|x| slot.filled(x) as f32)))
                            }
                            Slot::Quantity { .. } => Arc::new(Float32Array::from_iter_values(values)),
                        };
                        add(&format!("action_{j}"), column);
                    }
                }
            }
            let probabilities = all.log_probabilities.iter().map(|&x| f64::from(x).exp().clamp(f64::MIN_POSITIVE, f64::MAX));
            add("probability", Arc::new(Float64Array::from_iter_values(probabilities)));
        }
    }
    for (j, name) in names.iter().enumerate() {
        add(name, Arc::new(Float64Array::from_iter_values(steps().map(|(.., k)| episodes.signals(k)[j] + 0.0))));
    }
    for (name, terminated) in [("terminated", true), ("truncated", false)] {
        let is_last = |episode: usize, t: usize| t + 1 == episodes.lengths[episode] as usize;
        let flag = |(episode, t, k)| is_last(episode, t) && episodes.terminated(episode, &(k..k + 1)) == terminated;
        add(name, Arc::new(BooleanArray::from(steps().map(flag).collect::<Vec<bool>>())));
    }
    columns
}
