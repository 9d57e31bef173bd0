//! A saved policy, acting on Python's observations.

use crate::exception;
use crate::frames::{Columns, frame};
use crate::numbers::{push, push_flags};
use fitgrad_common::actions::{Actions, Slot};
use fitgrad_common::columns::{Field, Kind, Schema};
use fitgrad_common::observations::{Element, Observations};
use fitgrad_common::policy::{self, Agent, Manner};
use fitgrad_common::spaces::VectorSpaces;
use fitgrad_files::Stored;
use fitgrad_files::log;
use fitgrad_files::log::Fingerprint;
use numpy::PyArray1;
use pyo3::prelude::*;
use std::path::PathBuf;

/// Work on more numbers than this lets other threads run meanwhile.
const BRIEF: usize = 1 << 16;

/// A table or a network.
#[pyclass(module = "fitgrad._native")]
pub(crate) struct Policy {
    agent: Agent,
    #[pyo3(get)]
    must_be_sampled: bool,
    element: Element,
    schema: Option<Schema>,
    trained_on: Option<Fingerprint>,
    discount: Option<f64>,
}

impl Policy {
    pub(crate) fn stored(&self) -> Stored {
        let mut stored = Stored::new(self.agent.policy().clone(), self.must_be_sampled);
        (stored.schema, stored.trained_on) = (self.schema.clone(), self.trained_on.clone());
        stored.discount = self.discount;
        stored
    }

    fn spaces(&self) -> Option<&VectorSpaces> {
        if let policy::Policy::Network(network) = self.agent.policy() { Some(&network.spaces) } else { None }
    }
}

fn flags(mask: &Bound<PyAny>) -> PyResult<Vec<bool>> {
    let mut flags = Vec::new();
    push_flags(mask, &mut flags).map(|()| flags)
}

#[pymethods]
impl Policy {
    #[new]
    fn new(path: PathBuf, seed: u64) -> PyResult<Self> {
        let Stored { policy, must_be_sampled, schema, trained_on, discount, .. } = Stored::open(&path).map_err(exception)?;
        // Anything but a declared type is kept in doubles, so that nothing is rounded.
        let element = match &policy {
            policy::Policy::Network(network) if !network.spaces.parts.is_empty() => network.spaces.element(),
            _ => Element::Double,
        };
        Ok(Self { agent: Agent::new(policy, seed), must_be_sampled, element, schema, trained_on, discount })
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.stored().save(&path).map_err(exception)
    }

    /// The labels of the actions, if an action is one of some labels.
    fn actions(&self) -> Vec<String> {
        match self.agent.policy() {
            policy::Policy::Tabular(table) => table.table.actions.clone(),
            policy::Policy::Network(network) => match &network.spaces.actions {
                Actions::Discrete(labels) => labels.clone(),
                _ => Vec::new(),
            },
        }
    }

    /// The number that [`Policy::act`] gives for the first of those labels.
    fn first_action(&self) -> i64 {
        if let Slot::Choice { first, .. } = self.agent.slots()[0] { first } else { 0 }
    }

    /// How many numbers one observation and one action have.
    fn widths(&self) -> (usize, usize) {
        (self.agent.width(), self.agent.slots().len())
    }

    /// The name and the shape of each array in an observation, where they are known.
    fn parts(&self) -> Vec<(String, Vec<usize>)> {
        self.spaces().into_iter().flat_map(|spaces| &spaces.parts).map(|part| (part.name.clone(), part.shape.clone())).collect()
    }

    /// How the environment nests the numbers of an action. Empty if it does not, and `None` if they are a label or a plain vector.
    fn nesting(&self) -> Option<String> {
        self.spaces()?.form.as_ref().map(|form| form.nesting.clone())
    }

    /// The names of the state's columns in the log that it was trained from.
    fn state_columns(&self) -> Vec<String> {
        self.schema.iter().flat_map(|schema| &schema.states).map(|field| field.name.clone()).collect()
    }

    /// The name of each of that log's action columns, with its labels if the action is a position among them, and whether it is whole.
    fn action_columns(&self) -> Vec<(String, Vec<String>, bool)> {
        let slots = self.agent.slots().iter().cycle();
        let describe = |(field, slot): (&Field, &Slot)| {
            let labels = if let Kind::Labels(labels) = &field.kind { labels.clone() } else { Vec::new() };
            (field.name.clone(), labels, !matches!(slot, Slot::Quantity { is_whole: false, .. }))
        };
        self.schema.iter().flat_map(|schema| &schema.actions).zip(slots).map(describe).collect()
    }

    /// The numbers of the action at each row of `columns`, which are among those of that log.
    fn act_on_columns<'py>(
        &mut self,
        columns: Columns<'py>,
        is_greedy: bool,
        masks: &Bound<'py, PyAny>,
        step: usize,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (py, frame, manner) = (masks.py(), frame(columns)?, Manner { is_greedy, masks: &flags(masks)?, step });
        let (agent, schema) = (&mut self.agent, self.schema.clone().unwrap_or_default());
        let actions = py.detach(|| match agent.policy() {
            policy::Policy::Tabular(own) => {
                agent.act_on_labels(log::labels_of(&schema, frame, &own.table.states)?.into_iter(), manner)
            }
            policy::Policy::Network(_) => agent.act(&log::observations_of(&schema, frame)?, manner),
        });
        Ok(PyArray1::from_vec(py, actions.map_err(exception)?))
    }

    /// The chance that each option had at the last observation.
    fn chances<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        PyArray1::from_slice(py, self.agent.chances())
    }

    /// The numbers of the action at each of the observations whose numbers are in `observations`, one after another.
    fn act<'py>(
        &mut self,
        observations: &Bound<'py, PyAny>,
        is_greedy: bool,
        masks: &Bound<PyAny>,
        step: usize,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (py, mut numbers) = (observations.py(), Observations::new(self.element));
        push(observations, &mut numbers)?;
        let (agent, manner) = (&mut self.agent, Manner { is_greedy, masks: &flags(masks)?, step });
        let actions = if numbers.len() > BRIEF { py.detach(|| agent.act(&numbers, manner)) } else { agent.act(&numbers, manner) };
        Ok(PyArray1::from_vec(py, actions.map_err(exception)?))
    }

    /// The same for a table's states by their `labels`.
    fn act_on_labels<'py>(
        &mut self,
        labels: Vec<String>,
        is_greedy: bool,
        masks: &Bound<'py, PyAny>,
        step: usize,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let actions = self.agent.act_on_labels(labels.into_iter(), Manner { is_greedy, masks: &flags(masks)?, step });
        Ok(PyArray1::from_vec(masks.py(), actions.map_err(exception)?))
    }
}
