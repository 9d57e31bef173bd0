//! What a policy remembers of its log's columns.

use crate::spaces::Axis;
use serde::{Deserialize, Serialize};

/// A column's name without its letter case and spacing.
pub fn key(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-'], "_")
}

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
}
