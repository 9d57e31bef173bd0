//! A policy on a model: the forward solve for its occupancy, and the backward solve for its values.

use super::resolvent::Resolvent;
use crate::objective::Objective;
use fitgrad_common::episodes::DONE;
use fitgrad_common::model::Model;
use fitgrad_common::policy::Tabular;
use fitgrad_common::spaces::Table;
use fitgrad_numerics::vector::{add_scaled, dot};
use std::sync::Arc;

/// A model under an objective.
#[derive(Clone)]
pub struct Process {
    /// The model.
    pub model: Arc<Model>,
    /// The objective.
    pub objective: Objective,
    /// The mean signals of each pair, in rows.
    means: Arc<[f64]>,
}

impl Process {
    /// Prepares `model`.
    pub fn new(model: Arc<Model>, objective: Objective) -> Self {
        let width = model.names.len();
        let mut means = vec![0.0; model.table.pairs.len() * width];
        for (pair, mean) in means.chunks_exact_mut(width).enumerate() {
            model.entries(pair).for_each(|entry| add_scaled(mean, model.probability[entry], model.signals_of(entry)));
        }
        Self { model, objective, means: means.into() }
    }

    /// The same model under another objective.
    pub(crate) fn under(&self, objective: Objective) -> Self {
        Self { objective, ..self.clone() }
    }

    pub(crate) fn table(&self) -> &Arc<Table> {
        &self.model.table
    }

    /// The number of steps that have values of their own: the horizon, or 1 if there is none.
    pub(crate) fn stages(&self) -> usize {
        self.objective.horizon.unwrap_or(1) as usize
    }

    /// The mean that `shadow_reward` pays for each pair.
    pub fn rewards(&self, shadow_reward: &[f64]) -> Vec<f64> {
        let (pairs, weights) = shadow_reward.split_at(self.table().pairs.len());
        pairs.iter().zip(self.means.chunks_exact(weights.len())).map(|(own, means)| own + dot(weights, means)).collect()
    }

    /// The occupancy with these masses on the pairs.
    pub(crate) fn occupancy(&self, mut masses: Vec<f64>) -> Vec<f64> {
        let mut totals = vec![0.0; self.model.names.len()];
        masses.iter().zip(self.means.chunks_exact(totals.len())).for_each(|(&mass, means)| add_scaled(&mut totals, mass, means));
        masses.extend(totals);
        masses
    }

    /// The discounted mean of `values` over the states after `pair`.
    #[inline]
    pub(crate) fn ahead(&self, pair: usize, values: &[f64]) -> f64 {
        let entries = self.model.entries(pair);
        let terms = self.model.next[entries.clone()].iter().zip(&self.model.probability[entries]);
        self.objective.solvable_discount() * terms.map(|(&next, p)| p * values.get(next as usize).unwrap_or(&0.0)).sum::<f64>()
    }

    /// The discounted mass that reaches each state from these masses on the pairs.
    pub(crate) fn onward(&self, masses: &[f64]) -> Vec<f64> {
        let (model, mut reached) = (&self.model, vec![0.0; self.model.start.len()]);
        for (pair, mass) in masses.iter().enumerate().filter(|(_, mass)| **mass != 0.0) {
            let mass = mass * self.objective.solvable_discount();
            for entry in model.entries(pair) {
                if let Some(sum) = reached.get_mut(model.next[entry] as usize) {
                    *sum += mass * model.probability[entry];
                }
            }
        }
        reached
    }

    /// V of a stationary `policy` with no horizon. The rewards of pairs that it never takes do not matter.
    pub(crate) fn state_values(&self, policy: &Tabular, rewards: &[f64]) -> Vec<f64> {
        let paid: Vec<f64> = policy.probabilities.iter().zip(rewards).map(|(&p, r)| if p > 0.0 { p * r } else { 0.0 }).collect();
        self.resolvent(&policy.probabilities).solve(&self.table().state_sums(&paid), false)
    }

    pub(crate) fn resolvent(&self, probabilities: &[f64]) -> Resolvent {
        let (model, discount) = (&self.model, self.objective.solvable_discount());
        let entries = probabilities.iter().enumerate().filter(|(_, p)| **p > 0.0).flat_map(|(pair, p)| {
            let going = model.entries(pair).filter(|&entry| model.next[entry] != DONE);
            going.map(move |entry| {
                (model.table.state_of(pair), model.next[entry] as usize, discount * p * model.probability[entry])
            })
        });
        Resolvent::new(model.start.len(), entries)
    }
}

/// The Markov chain of a policy on a process. A timed policy needs a horizon.
pub struct Chain<'a> {
    pub(crate) process: &'a Process,
    /// The policy.
    pub policy: Tabular,
    resolvent: Option<Resolvent>,
    /// The discounted visits to each state, stage after stage.
    pub(crate) visits: Vec<f64>,
    /// The visits to the state of each of the policy's distributions, in its layer.
    pub(crate) weights: Vec<f64>,
    /// The occupancy.
    pub occupancy: Vec<f64>,
}

/// The values of a policy under some reward.
pub struct Values {
    /// V of each state, stage after stage.
    pub states: Vec<f64>,
    /// Q - V for each of the policy's probabilities. Where a layer serves several steps, its mean over the visits.
    pub advantages: Vec<f64>,
}

/// Subtracts from `values` their mean under each of the policy's distributions.
pub(crate) fn centre(policy: &Tabular, values: &mut [f64]) {
    for row in policy.rows() {
        let mean = dot(&policy.probabilities[row.clone()], &values[row.clone()]);
        values[row].iter_mut().for_each(|value| *value -= mean);
    }
}

/// Adds to `masses` what the visits to each state put on its pairs.
fn spread(table: &Table, visits: &[f64], probabilities: &[f64], masses: &mut [f64]) {
    masses.iter_mut().zip(&table.pairs).zip(probabilities).for_each(|((mass, pair), p)| *mass += visits[pair.0 as usize] * p);
}

impl<'a> Chain<'a> {
    /// Solves for the occupancy of `policy`.
    pub fn new(process: &'a Process, policy: Tabular) -> Self {
        let resolvent = process.objective.horizon.is_none().then(|| process.resolvent(policy.at(0)));
        let mut chain = Self { process, policy, resolvent, visits: Vec::new(), weights: Vec::new(), occupancy: Vec::new() };
        let (visits, masses) = chain.forward(process.model.start.clone(), |_, _| {});
        let states = process.model.start.len();
        chain.weights = vec![0.0; chain.policy.layers() * states];
        chain.visits = visits.into_iter().map(|visits| visits.max(0.0)).collect();
        for (stage, visits) in chain.visits.chunks_exact(states).enumerate() {
            add_scaled(&mut chain.weights[stage.min(chain.policy.layers() - 1) * states..], 1.0, visits);
        }
        chain.occupancy = process.occupancy(masses.into_iter().map(|mass| mass.max(0.0)).collect());
        chain
    }

    /// The visits and the masses on pairs that follow from `start`, when `inject(stage, masses)` adds to each stage's masses.
    pub(crate) fn forward(&self, mut start: Vec<f64>, inject: impl Fn(usize, &mut [f64])) -> (Vec<f64>, Vec<f64>) {
        let table = self.process.table();
        let mut total = vec![0.0; table.pairs.len()];
        if let Some(resolvent) = &self.resolvent {
            inject(0, &mut total);
            add_scaled(&mut start, 1.0, &self.process.onward(&total));
            let visits = resolvent.solve(&start, true);
            spread(table, &visits, self.policy.at(0), &mut total);
            return (visits, total);
        }
        let (mut visits, mut masses) = (Vec::new(), total.clone());
        for stage in 0..self.process.stages() {
            masses.fill(0.0);
            inject(stage, &mut masses);
            spread(table, &start, self.policy.at(stage), &mut masses);
            add_scaled(&mut total, 1.0, &masses);
            visits.append(&mut start);
            start = self.process.onward(&masses);
        }
        (visits, total)
    }

    /// The change in occupancy when, at `visits`, the policy's probabilities change by `change` for one step.
    pub(crate) fn flow(&self, visits: &[f64], change: &[f64]) -> Vec<f64> {
        let (table, layers) = (self.process.table(), self.policy.layers());
        let inject = |stage: usize, masses: &mut [f64]| {
            spread(table, &visits[stage * table.states.len()..], &change[stage.min(layers - 1) * table.pairs.len()..], masses);
        };
        self.process.occupancy(self.forward(vec![0.0; table.states.len()], inject).1)
    }

    /// The values under a reward for each pair, plus a `bonus` for each of the policy's probabilities, or none if it is empty.
    pub fn values(&self, rewards: &[f64], bonus: &[f64]) -> Values {
        let (table, policy) = (self.process.table(), &self.policy);
        let (states, pairs) = (table.states.len(), table.pairs.len());
        let paid = |layer: usize, pair: usize| rewards[pair] + bonus.get(layer * pairs + pair).unwrap_or(&0.0);
        let (mut all, mut advantages) = (vec![0.0; self.visits.len()], vec![0.0; policy.probabilities.len()]);
        if let Some(resolvent) = &self.resolvent {
            let mean = |row: std::ops::Range<usize>| row.map(|pair| policy.probabilities[pair] * paid(0, pair)).sum();
            all = resolvent.solve(&table.rows().map(mean).collect::<Vec<f64>>(), false);
            advantages = (0..pairs).map(|pair| paid(0, pair) + self.process.ahead(pair, &all)).collect();
        } else {
            for stage in (0..self.process.stages()).rev() {
                let (layer, probabilities) = (stage.min(policy.layers() - 1), policy.at(stage));
                let shared = if layer + 1 == policy.layers() { self.process.stages() - layer } else { 1 };
                let (now, later) = all[stage * states..].split_at_mut(states);
                for (state, row) in table.rows().enumerate() {
                    let total = self.weights[layer * states + state];
                    let share = if total > 0.0 { self.visits[stage * states + state] / total } else { 1.0 / shared as f64 };
                    for pair in row {
                        let value = paid(layer, pair) + self.process.ahead(pair, later);
                        now[state] += probabilities[pair] * value;
                        advantages[layer * pairs + pair] += share * value;
                    }
                }
            }
        }
        centre(policy, &mut advantages);
        Values { states: all, advantages }
    }

    /// The expected discounted number of times that each of the policy's probabilities is used: the Fisher weights.
    pub(crate) fn usage(&self) -> Vec<f64> {
        self.policy
            .rows()
            .zip(&self.weights)
            .flat_map(|(row, &weight)| self.policy.probabilities[row].iter().map(move |p| weight * p))
            .collect()
    }

    /// The gradient of ⟨λ, z⟩ by the policy's logits.
    pub fn policy_gradient(&self, shadow_reward: &[f64]) -> Vec<f64> {
        let advantages = self.values(&self.process.rewards(shadow_reward), &[]).advantages;
        self.usage().iter().zip(advantages).map(|(usage, advantage)| usage * advantage).collect()
    }

    /// The expected discounted number of steps.
    pub(crate) fn mass(&self) -> f64 {
        self.weights.iter().sum()
    }
}
