//! A value for each pair of a table. Its fitted iteration has a closed form: the solves on the model that the counts give.

use super::{Perturbation, Regression, Solution, Workspace};
use crate::markov::chain::Chain;
use crate::markov::counts::Counts;
use crate::markov::evidence::Evidence;
use crate::replay::Place;
use crate::replay::batch::{Pairs, Source};
use crate::replay::numbered::{devectorise, tabulate};
use crate::utility::Layout;
use fitgrad_common::random::Random;
use fitgrad_numerics::vector::shifted;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Table {
    counts: Counts,
    /// The number of the first episode that is not yet counted.
    counted: u64,
    /// Q - V of each pair, as a share of the support's width.
    advantages: Vec<f64>,
}

impl Table {
    pub(crate) fn new(layout: &Layout) -> Self {
        Self { counts: Counts::new(layout.table.clone(), layout.signals), counted: 0, advantages: Vec::new() }
    }

    /// Shows `work` the policy on the fitted model.
    fn on_model<T>(&self, source: &Source, work: impl FnOnce(Evidence, &Chain) -> T) -> T {
        let problem = source.problem;
        let process = self.counts.fit(&problem.spec, problem.objective, &problem.goal);
        let chain = Chain::new(&process, tabulate(source.policy, &self.counts.table));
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
}

impl Regression for Table {
    /// The solves are exact, so there is work only when there are new episodes.
    fn fit(&mut self, source: &Source, _: &mut Random) {
        if self.counted < source.replay.numbers().end {
            self.counts.add(&devectorise(source.replay.since(self.counted)));
            self.counted = source.replay.numbers().end;
            let values =
                self.on_model(source, |evidence, chain| chain.values(&evidence.process.rewards(source.shadow_reward), &[]));
            self.advantages = values.advantages.iter().map(|advantage| advantage / source.support.width).collect();
        }
    }

    fn action_values(&self, pairs: &Pairs, _: &mut Workspace, values: &mut Vec<f32>) {
        self.write_rows(pairs, &self.advantages, values);
    }

    fn occupancy_weights(&self, source: &Source, places: &[Place], chosen: &Pairs, random: &mut Random) -> Solution {
        let pairs: Vec<usize> =
            places.iter().map(|place| source.replay.episodes()[place.episode].pairs[place.step] as usize).collect();
        let mut sampled = vec![0.0; self.advantages.len()];
        pairs.iter().for_each(|&pair| sampled[pair] += 1.0);
        self.on_model(source, |evidence, chain| {
            let gradient = |chain: &Chain| chain.policy_gradient(source.shadow_reward);
            let (here, usage) = (gradient(chain), chain.usage());
            // The whole change of the gradient is put on the action values.
            let perturbation = |_| {
                let change = evidence.perturbed(chain, random, |moved| shifted(&gradient(moved), -1.0, &here));
                let of_pair: Vec<f64> =
                    change.iter().zip(&usage).map(|(x, usage)| x / usage.max(1e-30) / source.support.width).collect();
                let mut values = Vec::new();
                self.write_rows(chosen, &of_pair, &mut values);
                Perturbation { weights: vec![0.0; pairs.len()], values }
            };
            Solution {
                errors: (0..source.problem.settings.learning.variance_draws).map(perturbation).collect(),
                weights: pairs.iter().map(|&pair| chain.occupancy[pair] / sampled[pair]).collect(),
                chi_square: evidence.chi_square(chain),
            }
        })
    }
}
