//! Plain gradient ascent, Adam and projected ascent on a model, as the talk's theorems have them.

use super::search::moved;
use crate::markov::chain::{Chain, Process};
use crate::optimizer::{Optimizer, adam::Adam};
use crate::utility::Utility;
use fitgrad_common::policy::Tabular;
use fitgrad_numerics::vector::{dot, largest, project_on_simplex, shifted};
use serde::{Deserialize, Serialize};

/// What a first-order optimiser remembers between steps.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FirstOrder {
    /// The last step length that the search accepted.
    length: f64,
    adam: Adam,
}

/// `policy` after a step on its probabilities themselves, projected back on the actions that `prior` takes.
pub fn projected(policy: &Tabular, prior: &Tabular, direction: &[f64], length: f64) -> Tabular {
    let mut probabilities = shifted(&policy.probabilities, length, direction);
    probabilities.iter_mut().zip(&prior.probabilities).filter(|(_, prior)| **prior == 0.0).for_each(|(p, _)| *p = -1e12);
    policy.rows().for_each(|row| project_on_simplex(&mut probabilities[row]));
    Tabular { table: policy.table.clone(), probabilities }
}

/// The gradient by the policy's probabilities, up to a constant in each state, given the advantages.
pub fn direct_gradient(chain: &Chain, advantages: &[f64]) -> Vec<f64> {
    chain.policy.rows().zip(&chain.weights).flat_map(|(row, &weight)| advantages[row].iter().map(move |a| weight * a)).collect()
}

impl FirstOrder {
    /// Takes one step along the gradient that these `advantages` give. Its length is searched for on `utility`.
    pub(crate) fn step<'a>(
        &mut self,
        optimizer: Optimizer,
        chain: Chain<'a>,
        prior: &Tabular,
        advantages: &[f64],
        utility: impl Fn(&[f64]) -> f64,
    ) -> Chain<'a> {
        let (process, policy) = (chain.process, &chain.policy);
        let gradient = || chain.usage().iter().zip(advantages).map(|(usage, a)| usage * a).collect::<Vec<f64>>();
        let direction = match optimizer {
            Optimizer::Projected => direct_gradient(&chain, advantages),
            Optimizer::Adam => self.adam.direction(&gradient()),
            _ => gradient(),
        };
        // No logit moves by more than 1, so that a lucky step cannot saturate the softmax.
        let longest = if optimizer == Optimizer::Adam { 0.3 } else { 1.0 } / largest(&direction);
        if !longest.is_finite() || !dot(&direction, &direction).is_finite() {
            return chain;
        }
        let (before, mut length) =
            (utility(&chain.occupancy), if self.length > 0.0 { longest.min(4.0 * self.length) } else { longest });
        for _ in 0..10 {
            let step = if optimizer == Optimizer::Projected { projected } else { moved };
            let trial = Chain::new(process, step(policy, prior, &direction, length));
            if utility(&trial.occupancy) >= before {
                self.length = length;
                return trial;
            }
            length /= 3.0;
        }
        self.length = 0.0;
        chain
    }

    /// Takes `steps` steps up `utility`, smoothed by `slack`.
    pub(crate) fn climb<'a>(
        &mut self,
        optimizer: Optimizer,
        process: &'a Process,
        (policy, prior): (&Tabular, &Tabular),
        (utility, slack): (&dyn Utility, f64),
        steps: usize,
    ) -> Chain<'a> {
        // The model has changed since the last climb, so actions that it gave up on get a way back.
        let reopened = shifted(&policy.probabilities, 0.02, &prior.probabilities);
        let mut chain =
            Chain::new(process, moved(&Tabular::from_weights(policy.table.clone(), reopened), prior, &prior.probabilities, 0.0));
        for _ in 0..steps {
            let advantages =
                chain.values(&process.rewards(&utility.tangent(&chain.occupancy, slack).shadow_reward), &[]).advantages;
            chain = self.step(optimizer, chain, prior, &advantages, |occupancy| utility.tangent(occupancy, slack).value);
        }
        chain
    }
}
