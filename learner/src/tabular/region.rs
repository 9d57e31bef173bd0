//! The models that the counts leave possible, and the most that a shadow reward can pay on any of them.
//!
//! The start and each pair's next state have a [ball](super::confidence::radius) of distributions. Each signal has a
//! [bound](super::confidence::least_mean) on its mean over a pair's ongoing steps, and over its last ones. The true model
//! leaves the region with a chance of at most [`RISK`] in a whole run, so what holds in it holds for every policy, shadow
//! reward and update at once.

use super::confidence::{Outcome, least_mean, least_shortfall, radius};
use crate::markov::chain::{Chain, Process};
use crate::markov::counts::Counts;
use crate::markov::plan::Plan;
use crate::objective::Objective;
use fitgrad_common::episodes::DONE;
use fitgrad_common::model::Model;
use fitgrad_common::policy::Tabular;
use fitgrad_common::signals::{Ranges, Signal};
use fitgrad_numerics::vector::{dot, extent, largest};
use std::sync::Arc;

const RISK: f64 = 0.01;
/// The most times that the best model and its values are found in turn.
const ITERATIONS: usize = 12;

pub(crate) struct Region<'a> {
    counts: &'a Counts,
    objective: Objective,
    /// What is declared of each signal, unless a step has contradicted it.
    ranges: Vec<Option<Ranges>>,
    can_end: bool,
    /// The level of each bound on a mean.
    mean_level: f64,
    /// The level of each ball.
    ball_level: f64,
}

/// A shadow reward, with each signal at the end of its interval that pays more.
pub(crate) struct Optimist<'a> {
    region: &'a Region<'a>,
    /// The policy to follow, or none for the best.
    policy: Option<&'a Tabular>,
    /// What is known of each pair that may be taken.
    pairs: Vec<Option<Prospect>>,
    /// For each pair, its signals on an ongoing step and then on a last one.
    signals: Vec<f64>,
    /// The most that the declared ranges allow.
    pub ceiling: f64,
}

#[derive(Clone, Copy)]
struct Prospect {
    radius: f64,
    /// The pay of an ongoing step and of a last one.
    pay: [f64; 2],
}

/// Values of the states that a step can lead to.
#[derive(Clone, Copy)]
struct Later<'a> {
    values: &'a [f64],
    best: usize,
}

impl<'a> Later<'a> {
    fn new(values: &'a [f64]) -> Self {
        Self { values, best: (0..values.len()).fold(0, |best, state| if values[state] > values[best] { state } else { best }) }
    }
}

impl<'a> Region<'a> {
    pub(crate) fn new(counts: &'a Counts, objective: Objective, signals: &[Signal]) -> Self {
        let holds = |(signal, seen): (&Signal, &(f64, f64))| {
            signal.ranges().filter(|ranges| ranges.overall().0 <= seen.0 && seen.1 <= ranges.overall().1)
        };
        // Half the risk goes to the balls. The rest goes to both sides of two means for each signal.
        let ball_level = (2.0 * (counts.tried.len() + 1) as f64 / RISK).ln();
        Self {
            counts,
            objective,
            ranges: signals.iter().zip(&counts.seen).map(holds).collect(),
            can_end: signals[0].by_kind.is_none_or(Ranges::can_end),
            mean_level: ball_level + (4.0 * signals.len() as f64).ln(),
            ball_level,
        }
    }

    /// The mean of a signal over the ongoing or the last steps of `pair`, as high as it can be if `sign` is 1, or as low if -1.
    fn extreme_mean(&self, pair: usize, signal: usize, is_last: bool, sign: f64) -> f64 {
        let (entries, width) = (&self.counts.entries, self.ranges.len());
        let ranges = self.ranges[signal].expect("the range was checked");
        let (low, high) = if is_last { ranges.last } else { ranges.ongoing };
        let end = if sign > 0.0 { high } else { low };
        if low >= high {
            return if low == high { end } else { 0.0 };
        }
        let (mut count, mut sum) = (0.0, 0.0);
        // The spread within entries is kept only for the whole pair, which can only overstate it.
        let mut squares = self.counts.residual_variance(pair, signal) * self.counts.tried[pair];
        for entry in entries.of(pair).filter(|&entry| (entries.next[entry] == DONE) == is_last) {
            let shortfall = sign * (end - entries.sums[entry * width + signal] / entries.count[entry]);
            count += entries.count[entry];
            sum += entries.count[entry] * shortfall;
            squares += entries.count[entry] * shortfall * shortfall;
        }
        let mean = sum / count.max(1.0);
        let variance = (squares / count.max(1.0) - mean * mean).max(0.0);
        end - sign * least_mean(count, mean, variance, self.mean_level)
    }

    /// The best case for `shadow_reward` under `policy`, or under the best one. There is none if a signal has no range.
    pub(crate) fn optimist(&'a self, shadow_reward: &[f64], policy: Option<&'a Tabular>) -> Option<Optimist<'a>> {
        let (count, width) = (self.counts.tried.len(), self.ranges.len());
        let (own, weights) = shadow_reward.split_at(count);
        let paid = || (0..width).filter(|&signal| weights[signal] != 0.0);
        let terms: Vec<_> = paid().map(|signal| Some((weights[signal], self.ranges[signal]?))).collect::<Option<_>>()?;
        let ceiling = Ranges::of_sum(extent(own.iter().copied()), terms).of_total(self.objective.total(), 1.0).1;
        let (mut pairs, mut signals) = (vec![None; count], vec![0.0; 2 * count * width]);
        for row in self.counts.table.rows() {
            // A state whose every action a mask has barred was never entered; it still needs a value.
            let has_open = row.clone().any(|pair| self.counts.is_open(pair));
            let is_taken = |&pair: &usize| match policy {
                Some(policy) => policy.probabilities[pair..].iter().step_by(count).any(|p| *p > 0.0),
                None => self.counts.is_open(pair) || !has_open,
            };
            for pair in row.filter(is_taken) {
                let pay = [0, 1].map(|kind| {
                    let means = &mut signals[(2 * pair + kind) * width..][..width];
                    paid().for_each(|j| means[j] = self.extreme_mean(pair, j, kind == 1, weights[j].signum()));
                    own[pair] + dot(weights, means)
                });
                let entries = &self.counts.entries;
                let radius = radius(entries.count[entries.of(pair)].iter().copied(), self.ball_level);
                pairs[pair] = Some(Prospect { radius, pay });
            }
        }
        Some(Optimist { region: self, policy, pairs, signals, ceiling })
    }
}

/// Turns counts and values into the outcomes of a ball, whose best value is `top`.
fn fill(outcomes: &mut Vec<Outcome>, seen: impl Iterator<Item = (f64, f64)>, top: f64) {
    outcomes.clear();
    outcomes.extend(seen.map(|(count, value)| Outcome { share: count - 1.0, shortfall: (top - value).max(0.0) }));
    let repeats: f64 = outcomes.iter().map(|outcome| outcome.share).sum();
    outcomes.iter_mut().for_each(|outcome| outcome.share /= repeats);
}

impl Optimist<'_> {
    /// The entries of `pair` that have come more than once.
    fn repeated(&self, pair: usize) -> impl Iterator<Item = usize> {
        let entries = &self.region.counts.entries;
        entries.of(pair).filter(|&entry| entries.count[entry] > 1.0)
    }

    /// The greatest Q of `pair`, and the best place that it could lead to. `outcomes` gets the chances that give it.
    fn backup(&self, pair: usize, prospect: Prospect, later: Later, outcomes: &mut Vec<Outcome>) -> (f64, u32) {
        let (entries, discount) = (&self.region.counts.entries, self.region.objective.solvable_discount());
        let value = |next: u32| later.values.get(next as usize).map_or(prospect.pay[1], |v| prospect.pay[0] + discount * v);
        let best = if self.region.can_end && value(DONE) >= value(later.best as u32) { DONE } else { later.best as u32 };
        fill(outcomes, self.repeated(pair).map(|entry| (entries.count[entry], value(entries.next[entry]))), value(best));
        (value(best) - least_shortfall(outcomes, prospect.radius), best)
    }

    /// The greatest Q of each pair, and -∞ for one that is not taken.
    pub(crate) fn backups(&self, values: &[f64]) -> Vec<f64> {
        let (later, mut outcomes) = (Later::new(values), Vec::new());
        let of = |(pair, prospect): (usize, &Option<Prospect>)| {
            prospect.map_or(f64::NEG_INFINITY, |prospect| self.backup(pair, prospect, later, &mut outcomes).0)
        };
        self.pairs.iter().enumerate().map(of).collect()
    }

    /// The value of each state at `stage`, from its pairs' `backups`.
    fn choose(&self, stage: usize, backups: &[f64]) -> Vec<f64> {
        let of = |row: std::ops::Range<usize>| match self.policy {
            Some(policy) => {
                row.map(|pair| (policy.at(stage)[pair], backups[pair])).filter(|(p, _)| *p > 0.0).map(|(p, q)| p * q).sum()
            }
            None => extent(backups[row].iter().copied()).1,
        };
        self.region.counts.table.rows().map(of).collect()
    }

    /// The greatest mean of `values` over the starts, and the distribution that gives it.
    fn start(&self, values: &[f64]) -> (f64, Vec<f64>) {
        let (starts, best) = (&self.region.counts.starts, Later::new(values).best);
        let (repeated, mut outcomes) = (|| (0..starts.len()).filter(|&state| starts[state] > 1.0), Vec::new());
        fill(&mut outcomes, repeated().map(|state| (starts[state], values[state])), values[best]);
        let shortfall = least_shortfall(&mut outcomes, radius(starts.iter().copied(), self.region.ball_level));
        let mut chances = vec![0.0; starts.len()];
        repeated().zip(&outcomes).for_each(|(state, outcome)| chances[state] = outcome.share);
        chances[best] += (1.0 - chances.iter().sum::<f64>()).max(0.0);
        (values[best] - shortfall, chances)
    }

    /// The model of the region that is best when states have these `values`, and its pairs' backups.
    pub(crate) fn model(&self, values: &[f64]) -> (Process, Vec<f64>) {
        let (counts, width) = (self.region.counts, self.region.ranges.len());
        let (later, mut outcomes) = (Later::new(values), Vec::new());
        let mut backups = vec![f64::NEG_INFINITY; self.pairs.len()];
        let mut model = Model {
            table: counts.table.clone(),
            start: self.start(values).1,
            offsets: vec![0],
            names: vec![String::new(); width],
            ..Model::default()
        };
        for (pair, prospect) in self.pairs.iter().enumerate() {
            if let Some(prospect) = *prospect {
                let best;
                (backups[pair], best) = self.backup(pair, prospect, later, &mut outcomes);
                let rest = 1.0 - outcomes.iter().map(|outcome| outcome.share).sum::<f64>();
                let seen = self.repeated(pair).zip(&outcomes).map(|(entry, outcome)| (counts.entries.next[entry], outcome.share));
                for (next, chance) in seen.chain([(best, rest)]).filter(|(_, chance)| *chance > 0.0) {
                    model.next.push(next);
                    model.probability.push(chance);
                    model.signals.extend(&self.signals[(2 * pair + usize::from(next == DONE)) * width..][..width]);
                }
            }
            model.offsets.push(model.next.len() as u32);
        }
        (Process::new(Arc::new(model), self.region.objective), backups)
    }

    /// A number that the total pay does not exceed anywhere in the region. `values` is a guess at the states' best values,
    /// or empty, and becomes them.
    pub(crate) fn greatest(&self, values: &mut Vec<f64>) -> f64 {
        let (objective, states) = (self.region.objective, self.region.counts.starts.len());
        if values.len() != states || objective.horizon.is_some() || !values.iter().all(|value| value.is_finite()) {
            *values = vec![0.0; states];
        }
        for stage in (0..objective.horizon.unwrap_or(0) as usize).rev() {
            *values = self.choose(stage, &self.backups(values));
        }
        let allowance = if objective.horizon.is_some() { 0.0 } else { self.iterate(values) };
        (self.start(values).0 + allowance).min(self.ceiling)
    }

    /// Policy iteration over models and actions. Returns the most by which the values could still rise.
    fn iterate(&self, values: &mut Vec<f64>) -> f64 {
        let total = self.region.objective.total();
        for iteration in 1..=ITERATIONS {
            let (process, backups) = self.model(values);
            let changes = extent(self.choose(0, &backups).iter().zip(values.iter()).map(|(new, old)| new - old));
            let (low, high) = extent(values.iter().copied());
            let scale = 1e-4 * (high - low) + 1e-7 * largest(values);
            let is_settled = changes.1.max(-changes.0) * total.min(1e4) <= scale;
            if is_settled || iteration == ITERATIONS {
                // Where one more step raises no value by over r, all further steps raise none by over rT.
                return if total.is_finite() || !is_settled { changes.1.max(1e-300) * total } else { scale };
            }
            let rewards: Vec<f64> = (0..backups.len()).map(|pair| backups[pair] - process.ahead(pair, values)).collect();
            *values = match self.policy {
                Some(policy) => process.state_values(policy, &rewards),
                None => Plan::new(&process, &rewards, values, 2).states,
            };
            if !values.iter().all(|value| value.abs() < 1e300) {
                break;
            }
        }
        values.fill(0.0);
        f64::INFINITY
    }

    /// The policy's occupancy on the model that is best for these `values`.
    pub(crate) fn occupancy(&self, policy: &Tabular, values: &[f64]) -> Vec<f64> {
        Chain::new(&self.model(values).0, policy.clone()).occupancy
    }
}
