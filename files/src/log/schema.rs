//! How the values of a log's columns become a policy's inputs.

use super::roles::named;
use super::track::{Collector, Column, Track};
use crate::tables::frame::{self, Frame};
use crate::tables::rows::Sheet;
use fitgrad_common::columns::{Field, Kind, Schema, key};
use fitgrad_common::error::listed;
use fitgrad_common::labels::finder;
use fitgrad_common::observations::Observations;
use fitgrad_common::{Error, Result, refuse};
use foldhash::HashMap;

/// The numbers of each axis of `field`, at each place of `column`.
fn encode_column(field: &Field, source: &str, column: &Column) -> Result<Vec<Vec<f64>>> {
    let fault = |problem: String| Error::Input(format!("{source}, column `{}`: {problem}", column.name));
    if let Kind::Labels(known) = &field.kind {
        let (coded, find) = (column.labels(), finder(known));
        let unknown = |name| fault(format!("the policy does not know `{name}`; it knows {}", listed(known)));
        let positions = coded.names.iter().map(|name| find(name).ok_or_else(|| unknown(name))).collect::<Result<Vec<_>>>()?;
        return Ok(vec![coded.codes.iter().map(|&code| positions[code as usize].into()).collect()]);
    }
    let numbers =
        column.numbers().map_err(|label| fault(format!("`{label}` is not a finite number, and the policy takes numbers")))?;
    let filled = |fill: f64| numbers.iter().map(|&x| if x.is_nan() { fill } else { x }).collect();
    match (&field.kind, numbers.iter().any(|x| x.is_nan())) {
        (&Kind::Gappy(fill), _) => Ok(vec![filled(fill), numbers.iter().map(|x| x.is_nan().into()).collect()]),
        (_, true) => Err(fault("a value is missing or NaN, and the policy has no way to act on that; fill it in".into())),
        _ => Ok(vec![numbers.into_owned()]),
    }
}

/// The columns of `track` in the order of `fields`: by name if they have the same names, and otherwise as they come.
pub(super) fn arranged<'a>(source: &str, what: &str, fields: &[Field], track: &'a Track) -> Result<Vec<&'a Column>> {
    if track.columns.len() != fields.len() {
        let names = listed(fields.iter().map(|field| &field.name));
        let counts = [track.columns.len(), fields.len()];
        refuse!(
            "{source}: its {what} have {} numbers or columns, and those of the environment or policy have {} ({names})",
            counts[0],
            counts[1]
        );
    }
    let by_name: HashMap<String, &Column> = track.columns.iter().map(|column| (key(&column.name), column)).collect();
    let found: Option<Vec<_>> = fields.iter().map(|field| by_name.get(&key(&field.name)).copied()).collect();
    Ok(found.unwrap_or_else(|| track.columns.iter().collect()))
}

/// The rows that `fields` make of these `places` of `track`. They are singles unless those would round a column's changes away.
pub(super) fn encode(source: &str, what: &str, (fields, track): (&[Field], &Track), places: &[u32]) -> Result<Observations> {
    let width: usize = fields.iter().map(|field| field.axes().len()).sum();
    let (mut rows, mut j) = (Observations::Singles(vec![0.0; places.len() * width]), 0);
    for (field, column) in fields.iter().zip(arranged(source, what, fields, track)?) {
        for axis in encode_column(field, source, column)? {
            let (low, high) = fitgrad_numerics::vector::extent(axis.iter().copied());
            if let Observations::Singles(narrow) = &rows
                && low < high
                && high - low < 1e-3 * low.abs()
            {
                rows = Observations::Doubles(narrow.iter().map(|&x| x.into()).collect());
            }
            let values = places.iter().map(|&place| axis[place as usize]);
            match &mut rows {
                Observations::Singles(all) => {
                    all.iter_mut().skip(j).step_by(width).zip(values).for_each(|(to, x)| *to = x as f32)
                }
                Observations::Doubles(all) => all.iter_mut().skip(j).step_by(width).zip(values).for_each(|(to, x)| *to = x),
                Observations::Bytes(_) => unreachable!("the rows began as singles"),
            }
            j += 1;
        }
    }
    Ok(rows)
}

/// The states in the rows of `frame`.
fn track(schema: &Schema, mut frame: Frame) -> Result<Track> {
    // A row whose values are all missing is still a state.
    frame.columns.push(("\0".into(), frame::Column::Numbers(vec![0.0; frame.rows])));
    let mut sheet = Sheet::of_frame(FRAME, frame)?;
    let columns = named(&sheet, schema.states.iter().map(|field| field.name.as_str()))?;
    if columns.is_empty() {
        refuse!("{FRAME} needs the columns {}", listed(schema.states.iter().map(|field| &field.name)));
    }
    let is_labels = |column| {
        let field = schema.states.iter().find(|field| key(&field.name) == sheet.key(column));
        Some(field.is_some_and(|field| matches!(field.kind, Kind::Labels(_))))
    };
    let mut collector = Collector::new(&sheet, &columns, is_labels);
    while sheet.advance()? {
        collector.take(&sheet, &columns)?;
    }
    collector.finish(FRAME)
}

/// A network's observation for each row of `frame`.
pub fn observations_of(schema: &Schema, frame: Frame) -> Result<Observations> {
    let places: Vec<u32> = (0..frame.rows as u32).collect();
    let track = track(schema, frame)?;
    let track = if track.columns.len() < schema.states.len() { track.unjoined() } else { std::borrow::Cow::Borrowed(&track) };
    encode(FRAME, "states", (&schema.states, &track), &places)
}

/// The label of each row of `frame`, spelled as among a table's `states` if it is one of them.
pub fn labels_of(schema: &Schema, frame: Frame, states: &[String]) -> Result<Vec<String>> {
    let (track, find) = (track(schema, frame)?, finder(states));
    let coded = track.labels();
    let spelled: Vec<&String> = coded.names.iter().map(|name| find(name).map_or(name, |state| &states[state as usize])).collect();
    Ok(coded.codes.iter().map(|&code| spelled[code as usize].clone()).collect())
}

/// What messages call the states that a policy is asked about.
const FRAME: &str = "the frame";
