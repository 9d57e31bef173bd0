//! The sampling error of what is computed on a fitted model.
//!
//! In a Markov chain the errors of different pairs' regressions are uncorrelated, so counts give the talk's Λ/K without
//! keeping episodes.

use super::chain::{Chain, Process};
use super::check_size;
use super::counts::Counts;
use crate::objective::{LONGEST_EPISODE, Objective};
use crate::problem::Problem;
use crate::uncertainty::Gauges;
use fitgrad_common::model::Model;
use fitgrad_common::policy::Tabular;
use fitgrad_common::random::{Random, normal};
use fitgrad_common::signals::Ranges;
use fitgrad_numerics::vector::{dot, extent, norm, normalise, scaled, shifted};
use std::sync::Arc;

/// A fitted model with the counts behind it.
#[derive(Clone, Copy)]
pub(crate) struct Evidence<'a> {
    pub counts: &'a Counts,
    pub process: &'a Process,
}

impl Evidence<'_> {
    /// The variance of z + γV(s') over the steps of each pair. `values` starts with V at the first step.
    pub(crate) fn variances(self, shadow_reward: &[f64], values: &[f64]) -> Vec<f64> {
        let (model, discount) = (&self.process.model, self.process.objective.discount);
        let weights = &shadow_reward[self.counts.tried.len()..];
        let variance = |pair: usize| {
            let target = |entry: usize| {
                dot(weights, model.signals_of(entry)) + discount * values.get(model.next[entry] as usize).unwrap_or(&0.0)
            };
            let origin = target(model.entries(pair).start);
            let (mean, square) = model.entries(pair).fold((0.0, 0.0), |(mean, square), entry| {
                let (p, x) = (model.probability[entry], target(entry) - origin);
                (mean + p * x, square + p * x * x)
            });
            // Signals may be correlated within an entry, so their deviations add.
            let within: f64 = (0..weights.len())
                .filter(|&j| weights[j] != 0.0)
                .map(|j| weights[j].abs() * self.counts.residual_variance(pair, j).sqrt())
                .sum();
            (square - mean * mean).max(0.0) + within * within
        };
        (0..self.counts.tried.len()).map(variance).collect()
    }

    /// Σ mass² × variance / n over the tried pairs.
    pub(crate) fn spread(self, masses: &[f64], variances: &[f64]) -> f64 {
        masses
            .iter()
            .zip(variances)
            .zip(&self.counts.tried)
            .filter(|(_, n)| **n > 0.0)
            .map(|((mass, variance), n)| mass * mass * variance / n)
            .sum()
    }

    /// The standard error of ⟨λ, z⟩ at `chain`, and what outcomes that were never seen could add to it, if signals
    /// can be as they were or within `ranges`.
    pub(crate) fn error(self, chain: &Chain, shadow_reward: &[f64], ranges: &[Ranges]) -> (f64, f64) {
        let rewards = self.process.rewards(shadow_reward);
        let (values, start) = (chain.values(&rewards, &[]).states, &self.process.model.start);
        let mean = dot(start, &values);
        let of_starts =
            start.iter().zip(&values).map(|(p, value)| p * (value - mean).powi(2)).sum::<f64>() / self.counts.episodes();
        let error = (of_starts + self.spread(&chain.occupancy, &self.variances(shadow_reward, &values))).sqrt();
        let mut possible = self.counts.seen.clone();
        possible.iter_mut().zip(ranges).for_each(|(seen, ranges)| *seen = ranges.overall());
        let span = self.span(shadow_reward, &possible, &values);
        let unseen: f64 = chain.occupancy.iter().zip(&self.counts.tried).map(|(mass, n)| (mass * span / (n + 1.0)).powi(2)).sum();
        (error, unseen.sqrt())
    }

    /// How far apart two outcomes of a step can be in z + γV(s'), with signals in `ranges`.
    pub(crate) fn span(self, shadow_reward: &[f64], ranges: &[(f64, f64)], values: &[f64]) -> f64 {
        let (table, weights) = (&self.counts.table, &shadow_reward[self.counts.tried.len()..]);
        let visited =
            table.state_sums(&self.counts.tried).into_iter().zip(values).filter(|(n, _)| *n > 0.0).map(|(_, value)| *value);
        let ends = self.counts.entries.next.contains(&fitgrad_common::episodes::DONE);
        let (low, high) = extent(visited.chain(ends.then_some(0.0)));
        (high - low).max(
            weights
                .iter()
                .zip(ranges)
                .filter(|(weight, _)| **weight != 0.0)
                .map(|(weight, range)| weight.abs() * (range.1 - range.0))
                .sum(),
        )
    }

    /// How far under and over the usual one the `values` of known states go: what a rare step may cost by where it leads.
    pub(crate) fn swings(self, chain: &Chain, values: &[f64]) -> [f64; 2] {
        let table = &self.counts.table;
        let usual = dot(&table.state_sums(&chain.occupancy[..table.pairs.len()]), values) / chain.mass();
        let known = table.state_sums(&self.counts.tried).into_iter().zip(values).filter(|(n, _)| *n > 0.0);
        let (low, high) = extent(known.map(|(_, value)| *value));
        [usual - low, high - usual].map(|swing| swing.max(0.0))
    }

    /// How far inside a limit on the total at `place` a log alone must keep a policy: four standard errors, since the search favours
    /// whatever looks cheaper than it is, and room for unseen outcomes.
    pub(crate) fn margin(self, chain: &Chain, place: usize) -> f64 {
        let mut total = vec![0.0; chain.occupancy.len()];
        total[place] = 1.0;
        let (error, unseen) = self.error(chain, &total, &[]);
        4.0 * error + unseen
    }

    /// The χ² shift of the policy's occupancy from the data.
    pub(crate) fn chi_square(self, chain: &Chain) -> f64 {
        let tried = self.counts.tried.iter().zip(&chain.occupancy).filter(|(n, _)| **n > 0.0);
        crate::uncertainty::chi_square(tried.map(|(&n, mass)| (n, mass / n)))
    }

    /// The gauges of the model's gradient at `chain`, and the variance of an advantage, as a mean over the visits and the
    /// actions that were tried. The variances come from `draws` Gaussian multipliers on the counts.
    pub(crate) fn gauges(
        self,
        chain: &Chain,
        shadow_reward: impl Fn(&[f64]) -> Vec<f64>,
        draws: usize,
        random: &mut Random,
    ) -> (Gauges, f64) {
        let both = |chain: &Chain| {
            let advantages = chain.values(&chain.process.rewards(&shadow_reward(&chain.occupancy)), &[]).advantages;
            [chain.usage().iter().zip(&advantages).map(|(usage, a)| usage * a).collect(), advantages].concat()
        };
        let (here, count) = (both(chain), chain.policy.probabilities.len());
        let tried = self.counts.tried_policy(chain.policy.layers());
        let rows = tried.rows().zip(&chain.weights);
        let shares: Vec<f64> = rows.flat_map(|(row, visits)| tried.probabilities[row].iter().map(move |p| visits * p)).collect();
        let (mut variance, mut of_advantages) = (0.0, 0.0);
        for _ in 0..draws {
            let change = self.perturbed(chain, random, |moved| shifted(&both(moved), -1.0, &here));
            variance += dot(&change[..count], &change[..count]) / draws as f64;
            of_advantages += change[count..].iter().zip(&shares).map(|(x, share)| share * x * x).sum::<f64>() / draws as f64;
        }
        (Gauges { norm: norm(&here[..count]), variance, chi_square: self.chi_square(chain) }, of_advantages / chain.mass())
    }

    /// One draw of a sampling error, to first order. `change` gives what a slightly different model would change.
    pub(crate) fn perturbed(self, chain: &Chain, random: &mut Random, change: impl Fn(&Chain) -> Vec<f64>) -> Vec<f64> {
        const STEP: f64 = 1e-4;
        let (counts, episodes, width) = (self.counts, self.counts.episodes(), self.process.model.names.len());
        let mut model: Model = (*self.process.model).clone();
        let mut jolt =
            |value: &mut f64, deviation: f64| *value += if deviation > 0.0 { STEP * deviation * normal(random) } else { 0.0 };
        model.start.iter_mut().for_each(|p| jolt(p, (*p / episodes).sqrt()));
        normalise(&mut model.start);
        for (pair, &n) in counts.tried.iter().enumerate().filter(|(_, n)| **n > 0.0) {
            let entries = model.entries(pair);
            model.probability[entries.clone()].iter_mut().for_each(|p| jolt(p, (*p / n).sqrt()));
            normalise(&mut model.probability[entries.clone()]);
            for j in 0..width {
                let mut shift = 0.0;
                jolt(&mut shift, (counts.residual_variance(pair, j) / n).sqrt());
                entries.clone().for_each(|entry| model.signals[entry * width + j] += shift);
            }
        }
        let process = Process::new(Arc::new(model), self.process.objective);
        scaled(1.0 / STEP, &change(&Chain::new(&process, chain.policy.clone())))
    }
}

/// The objective whose totals are those of an episode of at most `longest` steps, or of any length if that is too many stages.
pub(crate) fn of_episode(problem: &Problem, longest: u32) -> Objective {
    let timed = Objective { discount: 1.0, horizon: Some(longest) };
    let has_stages = longest < LONGEST_EPISODE && check_size(problem.cells.layout.pairs(), timed).is_ok();
    Objective { horizon: timed.horizon.filter(|_| has_stages), ..timed }
}

/// What [`Evidence::swings`] gives for the totals of `shadow_reward`, in an episode of at most `longest` steps if that is given.
pub(crate) fn swings(
    problem: &Problem,
    counts: &Counts,
    policy: &Tabular,
    shadow_reward: &[f64],
    longest: Option<u32>,
) -> [f64; 2] {
    let process = counts.fit(&problem.spec, problem.objective, &problem.goal);
    let process = &process.under(longest.map_or(problem.objective, |longest| of_episode(problem, longest)));
    let chain = Chain::new(process, policy.clone());
    Evidence { counts, process }.swings(&chain, &chain.values(&process.rewards(shadow_reward), &[]).states)
}
