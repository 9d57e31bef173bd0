//! What an environment declares: its states and actions, and the [`Spec`] that holds them.

use crate::observations::Element;
use crate::signals::Signal;
use crate::{Result, error::unknown, refuse};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::{ops::Range, sync::Arc};

/// The most state-action pairs that a table may have, over all the steps of a timed policy.
pub const MOST_PAIRS: usize = 20_000_000;
/// Finite observation spaces with more pairs than this get function approximation.
pub const MOST_PRODUCT_PAIRS: usize = 2_000_000;
/// The most inputs that a network may have, with whole numbers coded one-hot.
pub const MOST_INPUTS: usize = 65_536;
/// The most discrete actions, or components of a continuous one, that a network may have.
pub const MOST_ACTIONS: usize = 1024;
/// Observations and signals of a greater magnitude are refused: their squares must stay finite in `f32`.
pub const LARGEST: f64 = 1e15;

/// Whether `value` is a number that can be learned from.
pub fn is_usable(value: f64) -> bool {
    value.abs() <= LARGEST
}

/// Everything that a learner may know of an environment before any episode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// The states and actions.
    pub spaces: Spaces,
    /// The numbers that each step gives. The first is `reward`.
    pub signals: Vec<Signal>,
    /// The step at which the environment cuts an episode short.
    pub time_limit: Option<u32>,
}

impl Spec {
    /// The position of the signal called `name`, in any letter case.
    pub fn signal(&self, name: &str) -> Result<usize> {
        let names: Vec<&str> = self.signals.iter().map(|signal| signal.name.as_str()).collect();
        names.iter().position(|known| known.eq_ignore_ascii_case(name)).ok_or_else(|| unknown("signal", name, &names))
    }
}

/// States and actions, of one of the two kinds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Spaces {
    /// Finitely many labelled states.
    Table(Arc<Table>),
    /// Observations that are vectors.
    Vector(VectorSpaces),
}

/// Labelled states, each with the actions that it offers. A *pair* is a state with one of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// The label of each state.
    pub states: Vec<String>,
    /// The label of each action that any state offers.
    pub actions: Vec<String>,
    /// Where each state's pairs start, and where the last state's end.
    pub offsets: Vec<u32>,
    /// The state and the action of each pair.
    pub pairs: Vec<(u32, u32)>,
    /// The number of columns, if the labels number the cells of a grid row by row.
    pub grid_columns: Option<u32>,
}

impl Table {
    /// The table of `pairs`, which are sorted and have no repeats.
    pub fn new(states: Vec<String>, actions: Vec<String>, pairs: Vec<(u32, u32)>) -> Self {
        let offsets = (0..=states.len() as u32).map(|state| pairs.partition_point(|pair| pair.0 < state) as u32).collect();
        Self { states, actions, offsets, pairs, grid_columns: None }
    }

    /// The table in which every state offers every action.
    pub fn full(states: Vec<String>, actions: Vec<String>) -> Self {
        let pairs = (0..states.len() as u32).flat_map(|s| (0..actions.len() as u32).map(move |a| (s, a))).collect();
        Self::new(states, actions, pairs)
    }

    /// The pairs of `state`.
    #[inline]
    pub fn pairs_of(&self, state: usize) -> Range<usize> {
        self.offsets[state] as usize..self.offsets[state + 1] as usize
    }

    /// The pairs of each state in turn.
    pub fn rows(&self) -> impl Iterator<Item = Range<usize>> + Clone + '_ {
        self.offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
    }

    /// The state of `pair`.
    #[inline]
    pub fn state_of(&self, pair: usize) -> usize {
        self.pairs[pair].0 as usize
    }

    /// The pair of a state and an action, if the state offers it.
    pub fn pair(&self, state: u32, action: u32) -> Option<u32> {
        let row = self.pairs_of(state as usize);
        self.pairs[row.clone()].binary_search(&(state, action)).ok().map(|i| (row.start + i) as u32)
    }

    /// The labels of a pair's state and action.
    pub fn labels(&self, pair: usize) -> (&str, &str) {
        let (state, action) = self.pairs[pair];
        (&self.states[state as usize], &self.actions[action as usize])
    }

    /// Words for a pair, in a message.
    pub fn describe(&self, pair: usize) -> String {
        let (state, action) = self.labels(pair);
        format!("action `{action}` in state `{state}`")
    }

    /// Sums a value of each pair over the pairs of each state.
    pub fn state_sums(&self, values: &[f64]) -> Vec<f64> {
        self.rows().map(|row| values[row].iter().sum()).collect()
    }
}

/// The position of each label.
pub fn positions(labels: &[String]) -> HashMap<&str, u32> {
    labels.iter().map(String::as_str).zip(0..).collect()
}

/// One number of an observation. Tuples, dictionaries and arrays are flattened to these, dictionaries by sorted key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Axis {
    /// A real number, and its bounds if it has both.
    Real(Option<(f32, f32)>),
    /// A whole number: the first value, and how many there are.
    Whole(i64, u32),
}

impl Axis {
    /// The number of a network's inputs that it becomes.
    #[inline]
    pub fn inputs(self) -> usize {
        if let Self::Whole(_, count) = self { count as usize } else { 1 }
    }

    /// A real axis. Huge bounds, as libraries write for "unbounded", count as none.
    pub fn between(low: f64, high: f64) -> Self {
        Self::Real((low > -1e9 && high < 1e9 && low < high).then_some((low as f32, high as f32)))
    }
}

/// The actions of an environment with vector observations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Actions {
    /// One of these labels.
    Discrete(Vec<String>),
    /// A vector, each component clipped to its bounds if it has them.
    Box(Vec<Option<(f32, f32)>>),
}

impl Actions {
    /// `count` actions, labelled by whole numbers from `start`.
    pub fn numbered(start: i64, count: usize) -> Self {
        Self::Discrete((start..).take(count).map(|action| action.to_string()).collect())
    }

    /// How many numbers hold one action: a discrete one is its position.
    pub fn width(&self) -> usize {
        match self {
            Self::Discrete(_) => 1,
            Self::Box(bounds) => bounds.len(),
        }
    }

    /// The number of discrete actions, or of a continuous action's components.
    pub fn count(&self) -> usize {
        match self {
            Self::Discrete(labels) => labels.len(),
            Self::Box(bounds) => bounds.len(),
        }
    }
}

/// The centre and half-width that map an action's bounds to `[-1, 1]`.
pub fn unit_scale(bounds: Option<(f32, f32)>) -> (f64, f64) {
    bounds.map_or((0.0, 1.0), |(low, high)| (f64::from(low + high) / 2.0, f64::from(high - low) / 2.0))
}

/// Vector observations and their actions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VectorSpaces {
    /// The numbers of one observation.
    pub axes: Vec<Axis>,
    /// The actions.
    pub actions: Actions,
    /// The arrays that the numbers come from, in order. Empty if they are one vector of `f32`.
    pub parts: Vec<Part>,
}

/// One array of an observation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Its keys and positions in dictionaries and tuples, joined by dots. Empty if it is the whole observation.
    pub name: String,
    /// Its size along each dimension. Its numbers are flattened with the last one fastest.
    pub shape: Vec<usize>,
    /// The type of its numbers.
    pub element: Element,
}

impl VectorSpaces {
    /// Spaces whose observations are one vector of `f32`.
    pub fn new(axes: Vec<Axis>, actions: Actions) -> Self {
        Self { axes, actions, parts: Vec::new() }
    }

    /// The narrowest type that holds every part.
    pub fn element(&self) -> Element {
        self.parts.iter().map(|part| part.element).max().unwrap_or_default()
    }

    /// The number of a network's inputs, with whole numbers coded one-hot.
    pub fn inputs(&self) -> usize {
        self.axes.iter().map(|axis| axis.inputs()).sum()
    }

    /// Refuses spaces that are empty or too large for a network.
    pub fn check(&self) -> Result<()> {
        let (inputs, actions) = (self.inputs(), self.actions.count());
        if !(1..=MOST_INPUTS).contains(&inputs) || !(1..=MOST_ACTIONS).contains(&actions) {
            refuse!(
                "the spaces have {inputs} inputs and {actions} actions; the limits are 1 to {MOST_INPUTS} and 1 to {MOST_ACTIONS}"
            );
        }
        Ok(())
    }

    /// The table of all observations, last axis fastest, if the spaces are finite and small enough.
    pub fn table(&self) -> Option<Table> {
        let Actions::Discrete(actions) = &self.actions else { return None };
        let mut states = vec![Vec::new()];
        for axis in &self.axes {
            let &Axis::Whole(start, count) = axis else { return None };
            if states.len().saturating_mul(count as usize).saturating_mul(actions.len()) > MOST_PRODUCT_PAIRS {
                return None;
            }
            let values = start..start + i64::from(count);
            states = states.iter().flat_map(|state| values.clone().map(move |x| [state, &[x as f64][..]].concat())).collect();
        }
        Some(Table::full(states.iter().map(|state| joint_label(state)).collect(), actions.clone()))
    }
}

/// The label of a state that is several numbers: `14|10|0`.
pub fn joint_label(numbers: &[f64]) -> String {
    numbers.iter().map(|x| (x + 0.0).to_string()).collect::<Vec<_>>().join("|")
}
