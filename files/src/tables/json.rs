//! JSON: an object to a row, in lines or in an array, or objects of columns as RLlib and pandas write them.
//!
//! Arrays and objects within a row become numbered columns.

use super::frame::PICKLED;
use super::open::Text;
use super::rows::{Cell, Source};
use fitgrad_common::error::Context;
use fitgrad_common::{Result, refuse};
use foldhash::HashMap;
use serde_json::{Map, Value};
use std::io::{BufRead, BufReader};

const MOST_COLUMNS: usize = 200_000;

type Object = Map<String, Value>;

struct Json {
    /// The file's values, each with its line if it has one to itself.
    values: Box<dyn Iterator<Item = Result<(Option<u64>, Value)>>>,
    /// The rows that are left of the last one.
    pending: std::vec::IntoIter<Value>,
    columns: HashMap<String, usize>,
    cells: Vec<Value>,
    row: u64,
}

pub(super) fn open(text: Text, is_in_lines: bool) -> Result<Box<dyn Source>> {
    const REMEDY: &str = "is not JSON (NaN and Infinity are not)";
    let start = |columns| -> Result<Json> {
        let bytes = BufReader::new(text()?);
        let values: Box<dyn Iterator<Item = _>> = if is_in_lines {
            let lines = bytes.lines().zip(1..).filter(|(line, _)| !line.as_ref().is_ok_and(|line| line.trim().is_empty()));
            Box::new(lines.map(|(line, row)| {
                let line = line.or_refuse(format_args!("row {row}"))?;
                Ok((Some(row), serde_json::from_str(&line).or_refuse(format_args!("row {row} {REMEDY}"))?))
            }))
        } else {
            let all = serde_json::Deserializer::from_reader(bytes).into_iter();
            Box::new(all.map(|value| Ok((None, value.or_refuse(format_args!("it {REMEDY}"))?))))
        };
        Ok(Json { values, pending: Default::default(), columns, cells: Vec::new(), row: 0 })
    };
    // Any row may be the first to have a key, such as `terminated`, so one pass only collects them.
    let mut survey = start(HashMap::default())?;
    while survey.advance()? {}
    Ok(Box::new(start(survey.columns)?))
}

fn leaves(value: Value, found: &mut Vec<Value>) {
    match value {
        Value::Array(items) => items.into_iter().for_each(|item| leaves(item, found)),
        Value::Object(items) => items.into_iter().for_each(|(_, item)| leaves(item, found)),
        leaf => found.push(leaf),
    }
}

/// The rows of an object of columns. A column is an array, or an object whose keys number the rows.
fn transposed(columns: Object) -> Result<Vec<Value>> {
    let mut rows: Option<Vec<Object>> = None;
    for (name, column) in columns {
        let cells = match column {
            Value::Array(cells) => cells,
            Value::Object(cells) if name != "policy_batches" => {
                let mut cells: Vec<_> = cells.into_iter().collect();
                cells.sort_by_cached_key(|(key, _)| key.parse::<u64>().ok());
                cells.into_iter().map(|(_, cell)| cell).collect()
            }
            Value::Object(_) => refuse!("it holds RLlib's batches of several agents; write each policy's `SampleBatch` alone"),
            Value::String(_) if name.contains("obs") => refuse!("column `{name}`: {PICKLED}"),
            _ => continue,
        };
        let rows = rows.get_or_insert_with(|| vec![Object::new(); cells.len()]);
        if rows.len() != cells.len() {
            refuse!("column `{name}` has {} rows, and the one before it has {}", cells.len(), rows.len());
        }
        rows.iter_mut().zip(cells).for_each(|(row, cell)| _ = row.insert(name.clone(), cell));
    }
    Ok(rows.into_iter().flatten().map(Value::Object).collect())
}

fn rows_of(value: Value) -> Result<Vec<Value>> {
    let is_batch = |object: &Object| {
        object.get("type").and_then(Value::as_str).is_some_and(|kind| ["SampleBatch", "MultiAgentBatch"].contains(&kind))
            || object.values().all(|value| value.is_array() || value.is_object())
    };
    match value {
        Value::Array(rows) => Ok(rows),
        Value::Object(object) if is_batch(&object) => transposed(object),
        row => Ok(vec![row]),
    }
}

impl Json {
    fn set(&mut self, name: String, value: Value) {
        let fresh = self.columns.len();
        let column = *self.columns.entry(name).or_insert(fresh);
        self.cells.resize(self.columns.len(), Value::Null);
        self.cells[column] = value;
    }
}

impl Source for Json {
    fn header(&self) -> Vec<String> {
        let mut names = vec![String::new(); self.columns.len()];
        self.columns.iter().for_each(|(name, &column)| names[column].clone_from(name));
        names
    }

    fn advance(&mut self) -> Result<bool> {
        self.row += 1;
        let object = loop {
            match self.pending.next() {
                Some(Value::Object(object)) => break object,
                Some(_) => refuse!("row {} is not a JSON object", self.row),
                None => {
                    let Some((line, value)) = self.values.next().transpose()? else { return Ok(false) };
                    self.row = self.row.max(line.unwrap_or(0));
                    self.pending = rows_of(value).or_refuse(format_args!("row {}", self.row))?.into_iter();
                }
            }
        };
        self.cells.fill(Value::Null);
        for (name, value) in object.into_iter().filter(|(_, value)| !value.is_null()) {
            if value.is_array() || value.is_object() {
                let mut parts = Vec::new();
                leaves(value, &mut parts);
                parts.into_iter().enumerate().for_each(|(i, part)| self.set(format!("{name}_{i}"), part));
            } else {
                self.set(name, value);
            }
        }
        if self.columns.len() > MOST_COLUMNS {
            refuse!("row {} brings the columns to more than {MOST_COLUMNS}", self.row);
        }
        Ok(true)
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        match self.cells.get(column) {
            Some(Value::String(text)) => Cell::of_text(text),
            Some(Value::Bool(flag)) => Cell::Flag(*flag),
            Some(Value::Number(number)) => {
                number.as_i128().map_or_else(|| Cell::Number(number.as_f64().unwrap_or(f64::NAN)), Cell::of_whole)
            }
            _ => Cell::Empty,
        }
    }

    fn row(&self) -> u64 {
        self.row
    }
}
