//! What a policy remembers of its log's columns, and how their values become its inputs.

use super::roles::named;
use super::track::{Collector, Column, Track, canonical};
use crate::error::listed;
use crate::files::frame::{self, Frame};
use crate::files::rows::{Sheet, key};
use crate::observations::Observations;
use crate::spaces::Axis;
use crate::{Error, Result, refuse};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// How a column is understood.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Numbers, none of them missing.
    Number,
    /// Numbers with gaps. A missing one is shown as this, with a second axis that says so.
    Gappy(f64),
    /// One of these labels, shown as its position. A table has none here, since its states and actions list them.
    Labels(Vec<String>),
}

/// One column of a state or an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// Its name in the log. The parts of a vector are `name_0`, `name_1`, ...
    pub name: String,
    /// How it is understood.
    pub kind: Kind,
}

/// The columns of a log's states and actions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    /// Those of a state.
    pub states: Vec<Field>,
    /// Those of an action.
    pub actions: Vec<Field>,
}

impl Field {
    /// The axes of an observation that it fills.
    pub fn axes(&self) -> Vec<Axis> {
        match &self.kind {
            Kind::Number => vec![Axis::Real(None)],
            Kind::Gappy(_) => vec![Axis::Real(None); 2],
            Kind::Labels(labels) => vec![Axis::Whole(0, labels.len() as u32)],
        }
    }

    /// The numbers of each of its axes, at each place of `column`.
    fn encode(&self, source: &str, column: &Column) -> Result<Vec<Vec<f64>>> {
        let fault = |problem: String| Error::Input(format!("{source}, column `{}`: {problem}", column.name));
        if let Kind::Labels(known) = &self.kind {
            let (coded, find) = (column.labels(), finder(known));
            let unknown = |name| fault(format!("the policy does not know `{name}`; it knows {}", listed(known)));
            let positions = coded.names.iter().map(|name| find(name).ok_or_else(|| unknown(name))).collect::<Result<Vec<_>>>()?;
            return Ok(vec![coded.codes.iter().map(|&code| positions[code as usize].into()).collect()]);
        }
        let numbers =
            column.numbers().map_err(|label| fault(format!("`{label}` is not a finite number, and the policy takes numbers")))?;
        let filled = |fill: f64| numbers.iter().map(|&x| if x.is_nan() { fill } else { x }).collect();
        match (&self.kind, numbers.iter().any(|x| x.is_nan())) {
            (&Kind::Gappy(fill), _) => Ok(vec![filled(fill), numbers.iter().map(|x| x.is_nan().into()).collect()]),
            (_, true) => Err(fault("a value is missing or NaN, and the policy has no way to act on that; fill it in".into())),
            _ => Ok(vec![numbers.into_owned()]),
        }
    }
}

/// Finds a label among those that are `known`, also in another spelling.
pub fn finder(known: &[String]) -> impl Fn(&str) -> Option<u32> + '_ {
    let respelled = known.iter().map(|label| canonical(label)).zip(0..);
    let all: HashMap<_, u32> = respelled.chain(known.iter().map(|label| label.as_str().into()).zip(0..)).collect();
    move |label| all.get(label).or_else(|| all.get(&*canonical(label))).copied()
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
        for axis in field.encode(source, column)? {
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

impl Schema {
    /// Whether a network that was trained on `other` sees states as one of these columns does, apart from how gaps are filled.
    pub fn shows_states_as(&self, other: &Self) -> bool {
        let is_alike = |(a, b): (&Field, &Field)| {
            key(&a.name) == key(&b.name) && (a.kind == b.kind || matches!((&a.kind, &b.kind), (Kind::Gappy(_), Kind::Gappy(_))))
        };
        self.states.len() == other.states.len() && self.states.iter().zip(&other.states).all(is_alike)
    }

    /// The name of each axis of a network's observation.
    pub fn axis_names(&self) -> Vec<String> {
        let names =
            |field: &Field| [field.name.clone(), format!("{} is missing", field.name)].into_iter().take(field.axes().len());
        self.states.iter().flat_map(names).collect()
    }

    /// The states in the rows of `frame`.
    fn track(&self, mut frame: Frame) -> Result<Track> {
        // A row whose values are all missing is still a state.
        frame.columns.push(("\0".into(), frame::Column::Numbers(vec![0.0; frame.rows])));
        let mut sheet = Sheet::of_frame(FRAME, frame)?;
        let columns = named(&sheet, self.states.iter().map(|field| field.name.as_str()))?;
        if columns.is_empty() {
            refuse!("{FRAME} needs the columns {}", listed(self.states.iter().map(|field| &field.name)));
        }
        let is_labels = |column| {
            let field = self.states.iter().find(|field| key(&field.name) == sheet.key(column));
            Some(field.is_some_and(|field| matches!(field.kind, Kind::Labels(_))))
        };
        let mut collector = Collector::new(&sheet, &columns, is_labels);
        while sheet.advance()? {
            collector.take(&sheet, &columns)?;
        }
        collector.finish(FRAME)
    }

    /// A network's observation for each row of `frame`.
    pub fn observations(&self, frame: Frame) -> Result<Observations> {
        let places: Vec<u32> = (0..frame.rows as u32).collect();
        let track = self.track(frame)?;
        let track = if track.columns.len() < self.states.len() { track.unjoined() } else { std::borrow::Cow::Borrowed(&track) };
        encode(FRAME, "states", (&self.states, &track), &places)
    }

    /// The label of each row of `frame`, spelled as among a table's `states` if it is one of them.
    pub fn labels(&self, frame: Frame, states: &[String]) -> Result<Vec<String>> {
        let (track, find) = (self.track(frame)?, finder(states));
        let coded = track.labels();
        let spelled: Vec<&String> =
            coded.names.iter().map(|name| find(name).map_or(name, |state| &states[state as usize])).collect();
        Ok(coded.codes.iter().map(|&code| spelled[code as usize].clone()).collect())
    }
}

/// What messages call the states that a policy is asked about.
const FRAME: &str = "the frame";
