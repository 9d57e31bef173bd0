//! A value for each pair of a table. Its fitted iteration has a closed form: the solves on the model that the counts give.

use crate::markov::chain::Chain;
use crate::markov::counts::Counts;
use crate::markov::evidence::Evidence;
use crate::occupancy::solves::{Inputs, Perturbation, Solution};
use crate::problem::Problem;
use crate::replay::StepIndex;
use crate::replay::batch::{Dataset, Pairs};
use crate::replay::numbered::{devectorise, tabulate};
use crate::utility::Layout;
use fitgrad_common::policy::Network;
use fitgrad_common::random::Random;
use fitgrad_numerics::vector::shifted;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Table {
    counts: Counts,
    /// The number of the first episode that is not yet counted.
    counted: u64,
    /// Q - V of each pair, in the critic's unit.
    advantages: Vec<f64>,
}

impl Table {
    pub(super) fn new(layout: &Layout) -> Self {
        Self { counts: Counts::new(layout.table.clone(), layout.signals), counted: 0, advantages: Vec::new() }
    }

    /// Shows `work` the policy on the fitted model.
    fn on_model<T>(&self, problem: &Problem, policy: &Network, work: impl FnOnce(Evidence, &Chain) -> T) -> T {
        let process = self.counts.fit(&problem.spec, problem.objective, &problem.goal);
        let chain = Chain::new(&process, tabulate(policy, &self.counts.table));
        work(Evidence { counts: &self.counts, process: &process }, &chain)
    }

    /// Writes a value of each pair as a row of all actions for each of `pairs`, whose inputs are one-hot.
    fn write_rows(&self, pairs: &Pairs, of_pair: &[f64], values: &mut Vec<f32>) {
        let table = &self.counts.table;
        values.clear();
        values.resize(pairs.actions.len(), 0.0);
        for (inputs, row) in pairs.input_rows().zip(values.chunks_exact_mut(table.actions.len())) {
            let state = inputs.iter().position(|&input| input == 1.0).expect("a state is coded one-hot");
            table.pairs_of(state).for_each(|pair| row[table.pairs[pair].1 as usize] = of_pair[pair] as f32);
        }
    }

    /// Counts the new episodes of `data`, and finds the advantages of `policy` in this `unit`.
    pub(super) fn fit(&mut self, problem: &Problem, data: &Dataset, policy: &Network, unit: f64) {
        if self.counted < data.replay.numbers().end {
            self.counts.add(&devectorise(data.replay.since(self.counted)));
            self.counted = data.replay.numbers().end;
        }
        let values =
            self.on_model(problem, policy, |evidence, chain| chain.values(&evidence.process.rewards(data.shadow_reward), &[]));
        self.advantages = values.advantages.iter().map(|advantage| advantage / unit).collect();
    }

    pub(super) fn action_values(&self, pairs: &Pairs, values: &mut Vec<f32>) {
        self.write_rows(pairs, &self.advantages, values);
    }

    pub(super) fn solve(&self, steps: &[StepIndex], chosen: &Pairs, inputs: Inputs, random: &mut Random) -> Solution {
        let Inputs { problem, data, policy, unit, .. } = inputs;
        let pairs: Vec<usize> =
            steps.iter().map(|index| data.replay.episodes()[index.episode].pairs[index.step] as usize).collect();
        let mut sampled = vec![0.0; self.advantages.len()];
        for &pair in &pairs {
            sampled[pair] += 1.0;
        }
        self.on_model(problem, &policy.network, |evidence, chain| {
            let gradient = |chain: &Chain| chain.policy_gradient(data.shadow_reward);
            let (here, usage) = (gradient(chain), chain.usage());
            // The whole change of the gradient is put on the action values.
            let perturbation = |_| {
                let change = evidence.perturbed(chain, random, |moved| shifted(&gradient(moved), -1.0, &here));
                let of_pair: Vec<f64> = change.iter().zip(&usage).map(|(x, usage)| x / usage.max(1e-30) / unit).collect();
                let mut values = Vec::new();
                self.write_rows(chosen, &of_pair, &mut values);
                Perturbation { reweighting: inputs.reweighting(pairs.len(), random), weights: vec![0.0; pairs.len()], values }
            };
            Solution {
                errors: (0..inputs.settings.error_draws).map(perturbation).collect(),
                weights: pairs.iter().map(|&pair| chain.occupancy[pair] / sampled[pair]).collect(),
                chi_square: evidence.chi_square(chain),
            }
        })
    }
}
