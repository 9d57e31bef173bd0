//! Log-probabilities of the steps' actions, and sums of their gradients.

use crate::markov::chain::centre;
use crate::policy::passes::{Sweeper, observation_rows};
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_numerics::vector::largest;

/// Where each step's action is among the policy's probabilities.
fn places(policy: &Tabular, episodes: &Episodes) -> Vec<usize> {
    let (steps, pairs, last) = (episodes.table(), policy.table.pairs.len(), policy.layers() - 1);
    let mut places = Vec::with_capacity(steps.outcomes.len());
    for span in spans(&episodes.lengths) {
        places.extend(
            steps.outcomes[span]
                .iter()
                .enumerate()
                .map(|(t, &outcome)| t.min(last) * pairs + steps.pair[outcome as usize] as usize),
        );
    }
    places
}

/// log π(a|s) of each step.
pub fn log_probabilities(policy: &Policy, episodes: &Episodes) -> Vec<f64> {
    match policy {
        Policy::Tabular(policy) => {
            let logarithms: Vec<f64> = policy.probabilities.iter().map(|p| p.max(1e-300).ln()).collect();
            places(policy, episodes).into_iter().map(|place| logarithms[place]).collect()
        }
        Policy::Network(policy) => {
            let (rows, mut logarithms) = (observation_rows(episodes), Vec::new());
            Sweeper::new(policy)
                .sweep(policy, episodes.vector(), &rows, None, |step, row| logarithms.push(row.log_probability(step)));
            logarithms
        }
    }
}

/// Σ weight × ∇ log π(a|s) over the steps.
pub fn weighted_sum(policy: &Policy, episodes: &Episodes, weights: &[f64]) -> Vec<f64> {
    match policy {
        Policy::Tabular(policy) => {
            let mut sums = vec![0.0; policy.probabilities.len()];
            places(policy, episodes).into_iter().zip(weights).for_each(|(place, weight)| sums[place] += weight);
            for row in policy.rows() {
                let total: f64 = sums[row.clone()].iter().sum();
                row.for_each(|place| sums[place] -= total * policy.probabilities[place]);
            }
            sums
        }
        Policy::Network(policy) => {
            // The passes are in `f32`, so the weights go through them at unit size.
            let (size, mut sum) = (largest(weights).max(1e-300), vec![0.0; policy.parameters.len()]);
            let rows = observation_rows(episodes);
            Sweeper::new(policy)
                .sweep(policy, episodes.vector(), &rows, Some(&mut sum), |step, row| row.add_score(step, weights[step] / size));
            sum.into_iter().map(|x| x * size).collect()
        }
    }
}

/// direction · ∇ log π(a|s) of each step. For a network it is a finite difference.
pub fn along(policy: &Policy, episodes: &Episodes, direction: &[f64]) -> Vec<f64> {
    match policy {
        Policy::Tabular(policy) => {
            let mut centred = direction.to_vec();
            centre(policy, &mut centred);
            places(policy, episodes).into_iter().map(|place| centred[place]).collect()
        }
        Policy::Network(network) => {
            let step = 3e-3 / fitgrad_numerics::vector::norm(direction).max(1e-100);
            let at = |sign: f64| {
                let mut moved = network.clone();
                moved.parameters.iter_mut().zip(direction).for_each(|(x, d)| *x += (sign * step * d) as f32);
                log_probabilities(&Policy::Network(moved), episodes)
            };
            at(1.0).iter().zip(at(-1.0)).map(|(above, below)| (above - below) / (2.0 * step)).collect()
        }
    }
}
