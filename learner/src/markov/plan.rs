//! The best policy for a cumulative reward, by policy iteration or backward induction.

use super::chain::Process;
use fitgrad_common::policy::Tabular;
use fitgrad_numerics::vector::{dot, extent, largest};

/// The optimal values of a process.
pub struct Plan {
    /// The best expected total from the start.
    pub value: f64,
    /// V\* of each state at the first step.
    pub states: Vec<f64>,
    /// Q\* - V\* of each pair, stage after stage: zero for the best, and -∞ for one that is not allowed.
    pub regrets: Vec<f64>,
    /// Whether policy iteration ended by itself. If not, the values are only below the optimal ones.
    pub converged: bool,
}

impl Plan {
    /// Plans for a reward on each pair; one of -∞ rules its pair out. `guess` is V of a similar plan, or empty.
    /// Policy iteration stops after `iterations` if it has not converged.
    pub fn new(process: &Process, rewards: &[f64], guess: &[f64], iterations: usize) -> Self {
        let (table, mut regrets) = (process.table(), vec![0.0; process.stages() * rewards.len()]);
        let (mut states, converged) = match process.objective.horizon {
            Some(_) => (vec![0.0; table.states.len()], true),
            None => iterate(process, rewards, guess, iterations),
        };
        for regrets in regrets.chunks_exact_mut(rewards.len()).rev() {
            regrets.iter_mut().enumerate().for_each(|(pair, q)| *q = rewards[pair] + process.ahead(pair, &states));
            for (value, row) in states.iter_mut().zip(table.rows()) {
                *value = extent(regrets[row.clone()].iter().copied()).1;
                regrets[row].iter_mut().for_each(|q| *q -= *value);
            }
        }
        Self { value: dot(&process.model.start, &states), states, regrets, converged }
    }

    /// The policy ∝ exp(regret / temperature), with a layer for each stage. Tied actions share their state evenly.
    pub fn policy(&self, process: &Process, temperature: f64) -> Tabular {
        let temperature = temperature.max(f64::MIN_POSITIVE);
        let weight = |regret: &f64| if regret / temperature > -40.0 { (regret / temperature).exp() } else { 0.0 };
        Tabular::from_weights(process.table().clone(), self.regrets.iter().map(weight).collect())
    }
}

fn iterate(process: &Process, rewards: &[f64], guess: &[f64], iterations: usize) -> (Vec<f64>, bool) {
    let table = process.table();
    let best = |state: usize, values: &[f64], incumbent: usize| {
        let of = |pair: usize| (pair, rewards[pair] + process.ahead(pair, values));
        let held = of(incumbent);
        // An action must win by more than rounding, or ties could cycle.
        let bar = held.1 + 1e-13 * held.1.abs().min(f64::MAX);
        table
            .pairs_of(state)
            .filter(|&pair| pair != incumbent)
            .map(of)
            .fold(held, |best, other| if other.1 > best.1.max(bar) { other } else { best })
    };
    let mut chosen: Vec<usize> = table.rows().enumerate().map(|(state, row)| best(state, guess, row.start).0).collect();
    let mut values = Vec::new();
    for _ in 0..iterations.max(1) {
        let mut probabilities = vec![0.0; rewards.len()];
        chosen.iter().for_each(|&pair| probabilities[pair] = 1.0);
        values = process.resolvent(&probabilities).solve(&chosen.iter().map(|&pair| rewards[pair]).collect::<Vec<_>>(), false);
        // Sweeps in place carry an improvement along a whole chain, where policy iteration alone moves a state at a time.
        let mut gain: f64 = 0.0;
        for state in (0..values.len()).rev().chain(0..values.len()) {
            let (pair, value) = best(state, &values, chosen[state]);
            if pair != chosen[state] {
                gain = gain.max(value - values[state]);
            }
            (chosen[state], values[state]) = (pair, value);
        }
        if gain <= 1e-11 * largest(&values) {
            let is_solved = values.iter().all(|value| value.is_finite());
            return (values, is_solved);
        }
    }
    (values, false)
}
