//! A saved policy, acting on Python's observations.

use crate::{exception, simulator::flatten};
use fitgrad_common::policy::{self, Network, network::Pass, tabular::likeliest};
use fitgrad_common::random::{Purpose, Random, choose, stream};
use fitgrad_common::spaces::{Actions, is_usable, joint_label};
use fitgrad_numerics::vector::normalise;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::collections::HashMap;
use std::path::PathBuf;

/// A table or a network.
#[pyclass(module = "fitgrad._native")]
pub(crate) struct Policy {
    pub inner: policy::Policy,
    states: HashMap<String, usize>,
    pass: Option<Pass>,
    random: Random,
}

#[pymethods]
impl Policy {
    #[new]
    fn new(path: PathBuf, seed: u64) -> PyResult<Self> {
        let inner = policy::Policy::load(&path).map_err(exception)?;
        let states = match &inner {
            policy::Policy::Tabular(table) => table.table.states.iter().cloned().zip(0..).collect(),
            policy::Policy::Network(_) => HashMap::new(),
        };
        Ok(Self { inner, states, pass: None, random: stream(seed, Purpose::Episode, 0) })
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.inner.save_as(&path).map_err(exception)
    }

    /// The labels of discrete actions. Empty for continuous ones.
    fn actions(&self) -> Vec<String> {
        match &self.inner {
            policy::Policy::Tabular(table) => table.table.actions.clone(),
            policy::Policy::Network(network) => match &network.spaces.actions {
                Actions::Discrete(labels) => labels.clone(),
                Actions::Box(_) => Vec::new(),
            },
        }
    }

    /// How many numbers one observation has.
    fn width(&self) -> usize {
        match &self.inner {
            policy::Policy::Tabular(table) => table.table.states[0].split('|').count(),
            policy::Policy::Network(network) => network.spaces.axes.len(),
        }
    }

    /// A continuous action or a discrete one's position, and the probability of each discrete action.
    fn act(&mut self, observation: &Bound<PyAny>, greedy: bool, mask: Vec<bool>, step: usize) -> PyResult<(Vec<f32>, Vec<f64>)> {
        let (mut numbers, text) = (Vec::new(), observation.cast::<pyo3::types::PyString>().ok());
        if text.is_none() {
            flatten(observation, &mut numbers)?;
        }
        let refuse = |problem: &str| Err(PyValueError::new_err(format!("the observation {observation:?} {problem}")));
        match &self.inner {
            policy::Policy::Tabular(policy) => {
                let Some(&state) = self.states.get(&text.map_or_else(|| joint_label(&numbers), ToString::to_string)) else {
                    return refuse("is not one of the policy's states");
                };
                let mut probabilities = vec![0.0; policy.table.actions.len()];
                for pair in policy.table.pairs_of(state) {
                    let action = policy.table.pairs[pair].1 as usize;
                    probabilities[action] = if mask.get(action) == Some(&false) { 0.0 } else { policy.at(step)[pair] + 1e-300 };
                }
                normalise(&mut probabilities);
                let action = if greedy { likeliest(&probabilities) } else { choose(&probabilities, &mut self.random) };
                Ok((vec![action as f32], probabilities))
            }
            policy::Policy::Network(network) => {
                if numbers.len() != network.spaces.axes.len() || !numbers.iter().all(|&x| is_usable(x)) {
                    return refuse(&format!("must be {} finite numbers", network.spaces.axes.len()));
                }
                let outputs = self.pass.get_or_insert_with(|| Pass::new(network)).forward(network, &numbers);
                let actions = &network.spaces.actions;
                let (mut probabilities, mut action) = (vec![0.0; actions.count()], vec![0.0; actions.width()]);
                Network::act(network, outputs, &mask, (!greedy).then_some(&mut self.random), &mut probabilities, &mut action);
                network.clip(&mut action);
                Ok((action, probabilities))
            }
        }
    }
}
