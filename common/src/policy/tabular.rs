//! Tabular policies and their CSV files.

use crate::error::listed;
use crate::labels::finder;
use crate::spaces::{Table, positions};
use crate::{Result, refuse};
use fitgrad_numerics::vector::normalise;
use serde::{Deserialize, Serialize};
use std::{ops::Range, sync::Arc};

/// A probability for each pair. Its parameters are softmax logits, one for each probability.
///
/// A *timed* policy has a layer of probabilities for each step, and keeps to its last layer after that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tabular {
    /// The states and their actions.
    pub table: Arc<Table>,
    /// The probability of each pair, layer after layer.
    pub probabilities: Vec<f64>,
}

/// The position of the first of the greatest probabilities.
pub fn likeliest(probabilities: &[f64]) -> usize {
    (0..probabilities.len()).fold(0, |best, i| if probabilities[i] > probabilities[best] { i } else { best })
}

impl Tabular {
    /// The policy that takes each offered action equally often.
    pub fn uniform(table: Arc<Table>, layers: usize) -> Self {
        Self::from_weights(table.clone(), vec![1.0; table.pairs.len() * layers])
    }

    /// The policy that is proportional to `weights`, and uniform in a state whose weights are zero.
    pub fn from_weights(table: Arc<Table>, mut weights: Vec<f64>) -> Self {
        for layer in weights.chunks_exact_mut(table.pairs.len()) {
            table.rows().for_each(|row| normalise(&mut layer[row]));
        }
        Self { table, probabilities: weights }
    }

    /// The number of layers, which is 1 for a stationary policy.
    pub fn layers(&self) -> usize {
        self.probabilities.len() / self.table.pairs.len()
    }

    /// The probabilities at `step`.
    pub fn at(&self, step: usize) -> &[f64] {
        &self.probabilities[step.min(self.layers() - 1) * self.table.pairs.len()..][..self.table.pairs.len()]
    }

    /// Where each distribution lies in the probabilities: each state of each layer.
    pub fn rows(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        let layer = |first: usize| self.table.rows().map(move |row| first + row.start..first + row.end);
        (0..self.probabilities.len()).step_by(self.table.pairs.len()).flat_map(layer)
    }

    /// Writes the chance of each action at `state` and `step`, among those that a `mask` allows. The mask may be empty.
    pub fn probabilities(&self, state: usize, step: usize, mask: &[bool], probabilities: &mut [f64]) {
        let (row, is_masked) = (self.table.pairs_of(state), mask.contains(&false));
        probabilities.fill(0.0);
        for (&(_, action), p) in self.table.pairs[row.clone()].iter().zip(&self.at(step)[row]) {
            // The floor shares the choice among the allowed actions if the policy wants none of them.
            probabilities[action as usize] = if is_masked { f64::from(mask[action as usize]) * (p + 1e-300) } else { *p };
        }
        if is_masked {
            normalise(probabilities);
        }
    }

    /// The policy that always takes the likeliest action.
    pub fn greedy(&self) -> Self {
        let mut probabilities = vec![0.0; self.probabilities.len()];
        self.rows().for_each(|row| probabilities[row.start + likeliest(&self.probabilities[row])] = 1.0);
        Self { table: self.table.clone(), probabilities }
    }

    /// The pair of `table` that has the same labels as each of this policy's pairs.
    pub fn pairs_in(&self, table: &Table) -> Vec<Option<u32>> {
        let (states, actions) = (positions(&table.states), finder(&table.actions));
        let find = |(state, action)| table.pair(*states.get(state)?, actions(action)?);
        (0..self.table.pairs.len()).map(|pair| find(self.table.labels(pair))).collect()
    }

    /// The same policy over `table`. It acts uniformly in states that it does not list, as one learned from a log must.
    pub fn adapt(&self, table: &Arc<Table>) -> Result<Self> {
        let (known, mut weights) = (positions(&table.states), vec![0.0; table.pairs.len() * self.layers()]);
        for (pair, place) in self.pairs_in(table).into_iter().enumerate() {
            for layer in 0..self.layers() {
                let probability = self.at(layer)[pair];
                if let Some(place) = place {
                    weights[layer * table.pairs.len() + place as usize] = probability;
                } else if probability > 0.0 && known.contains_key(self.table.labels(pair).0) {
                    refuse!("the policy takes {}, which is not offered there", self.table.describe(pair));
                }
            }
        }
        let missing = table.states.iter().zip(table.state_sums(&weights)).filter(|(_, total)| *total == 0.0);
        let missing = listed(missing.map(|(state, _)| format!("`{state}`")));
        if !missing.is_empty() {
            if let Some(stranger) = self.table.states.iter().find(|state| !known.contains_key(state.as_str())) {
                refuse!("the policy is for other states: it has `{stranger}`, and no rows for {missing}");
            }
            tracing::warn!("the policy has no rows for these states, and acts uniformly there: {missing}");
        }
        Ok(Self::from_weights(table.clone(), weights))
    }

    /// The state, with its step if the policy is timed, and the action of the probability at `place`.
    pub fn words_for(&self, place: usize) -> [String; 2] {
        let (pairs, (state, action)) = (self.table.pairs.len(), self.table.labels(place % self.table.pairs.len()));
        [if self.layers() > 1 { format!("{state} at step {}", place / pairs) } else { state.to_owned() }, action.to_owned()]
    }
}
