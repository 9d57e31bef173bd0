//! What an environment declares: its states and actions, and the [`Spec`] that holds them.

pub use crate::actions::{Actions, unit_scale};

use crate::actions::{Form, Slot};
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
/// The most numbers of an observation, with whole numbers coded one-hot.
pub const MOST_INPUTS: usize = 1 << 20;
/// The most options and continuous components, over all the parts of an action, that a network may have.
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

/// Vector observations and their actions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VectorSpaces {
    /// The numbers of one observation.
    pub axes: Vec<Axis>,
    /// The actions.
    pub actions: Actions,
    /// The arrays that the numbers come from, in order. Empty if they are one vector of `f32`.
    pub parts: Vec<Part>,
    /// How an action reaches the environment, unless it is one label or one vector of `f32` with plain bounds.
    #[serde(default)]
    pub form: Option<Form>,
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
        Self { axes, actions, parts: Vec::new(), form: None }
    }

    /// Spaces whose actions have this `form`.
    pub fn of_form(axes: Vec<Axis>, parts: Vec<Part>, form: Form) -> Self {
        let actions = form.actions();
        Self { axes, parts, form: Some(form).filter(|form| !form.is_plain()), actions }
    }

    /// The numbers of an action, as the environment takes them.
    pub fn slots(&self) -> Vec<Slot> {
        self.form.as_ref().map_or_else(|| self.actions.slots(), |form| form.slots.clone())
    }

    /// Each part, with the axes that it has.
    pub fn placed_parts(&self) -> impl Iterator<Item = (&Part, Range<usize>)> {
        self.parts.iter().scan(0, |end, part| {
            let first = *end;
            *end += part.shape.iter().product::<usize>();
            Some((part, first..*end))
        })
    }

    /// The axes that say which options are allowed: those of a part called `action_mask`, if it has one for each.
    pub fn mask_axes(&self) -> Option<Range<usize>> {
        let is_mask = |part: &Part| part.name.rsplit('.').next() == Some("action_mask");
        self.placed_parts().find(|(part, axes)| is_mask(part) && axes.len() == self.actions.options()).map(|(_, axes)| axes)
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
        let size = |part: &Part| part.shape.iter().try_fold(1usize, |size, &side| size.checked_mul(side));
        let numbers = self.parts.iter().try_fold(0usize, |sum, part| sum.checked_add(size(part)?));
        let is_whole = self.parts.is_empty() || numbers == Some(self.axes.len());
        let has_options = self.actions.choices().all(|choice| !choice.is_empty());
        if !is_whole || !has_options || self.form.as_ref().is_some_and(|form| !form.is_sound() || form.actions() != self.actions)
        {
            refuse!("the parts of the spaces disagree with the whole, or a bound is above its upper one");
        }
        Ok(())
    }

    /// The table of all observations, last axis fastest, if the spaces are finite and small enough.
    pub fn table(&self) -> Option<Table> {
        let (Actions::Discrete(actions), None) = (&self.actions, &self.form) else { return None };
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
