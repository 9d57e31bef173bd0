//! JSON Lines: an object to a line, whose arrays and objects become numbered columns.

use super::rows::{Cell, Source};
use crate::error::Context;
use crate::{Result, refuse};
use foldhash::HashMap;
use serde_json::{Map, Value};
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};

struct JsonLines {
    lines: Box<dyn Iterator<Item = std::io::Result<String>>>,
    columns: HashMap<String, usize>,
    values: Vec<Value>,
    row: u64,
}

pub(super) fn open(mut file: File) -> Result<Box<dyn Source>> {
    let start = |file: File, columns| {
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        JsonLines { lines: Box::new(BufReader::new(text).lines()), columns, values: Vec::new(), row: 0 }
    };
    // Any line may be the first to have a key, such as `terminated`, so one pass only collects them.
    let mut survey = start(file.try_clone().or_refuse("cannot read it")?, HashMap::default());
    while survey.advance()? {}
    file.rewind().or_refuse("cannot read it")?;
    Ok(Box::new(start(file, survey.columns)))
}

fn leaves(value: Value, found: &mut Vec<Value>) {
    match value {
        Value::Array(items) => items.into_iter().for_each(|item| leaves(item, found)),
        Value::Object(items) => items.into_iter().for_each(|(_, item)| leaves(item, found)),
        leaf => found.push(leaf),
    }
}

impl JsonLines {
    const MOST_COLUMNS: usize = 200_000;

    fn set(&mut self, name: String, value: Value) {
        let fresh = self.columns.len();
        let column = *self.columns.entry(name).or_insert(fresh);
        self.values.resize(self.columns.len(), Value::Null);
        self.values[column] = value;
    }
}

impl Source for JsonLines {
    fn header(&self) -> Vec<String> {
        let mut names = vec![String::new(); self.columns.len()];
        self.columns.iter().for_each(|(name, &column)| names[column].clone_from(name));
        names
    }

    fn advance(&mut self) -> Result<bool> {
        while let Some(line) = self.lines.next() {
            self.row += 1;
            let line = line.or_refuse(format_args!("row {}", self.row))?;
            if line.trim().is_empty() {
                continue;
            }
            let object: Map<String, Value> = serde_json::from_str(&line)
                .or_refuse(format_args!("row {} is not a JSON object (NaN and Infinity are not JSON)", self.row))?;
            self.values.fill(Value::Null);
            for (name, value) in object.into_iter().filter(|(_, value)| !value.is_null()) {
                if value.is_array() || value.is_object() {
                    let mut parts = Vec::new();
                    leaves(value, &mut parts);
                    parts.into_iter().enumerate().for_each(|(i, part)| self.set(format!("{name}_{i}"), part));
                } else {
                    self.set(name, value);
                }
            }
            if self.columns.len() > Self::MOST_COLUMNS {
                refuse!("row {} brings the columns to more than {}", self.row, Self::MOST_COLUMNS);
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        match self.values.get(column) {
            Some(Value::String(text)) if !text.trim().is_empty() => Cell::Text(text.trim()),
            Some(Value::Bool(flag)) => Cell::Number(f64::from(*flag)),
            Some(Value::Number(number)) => match number.as_i64() {
                Some(whole) if whole.unsigned_abs() > 1 << 53 => Cell::Long(whole),
                _ => Cell::Number(number.as_f64().unwrap_or(f64::NAN)),
            },
            _ => Cell::Empty,
        }
    }

    fn row(&self) -> u64 {
        self.row
    }
}
