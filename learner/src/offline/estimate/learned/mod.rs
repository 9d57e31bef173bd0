//! A policy's value from a log of vectors, on learned features, cross-fitted.
//!
//! Each half of the episodes trains critics, and the other half corrects them. An interval has three parts: the sampling error of
//! that correction; the error of approximation, by how far critics and classes disagree; and the worth of whatever the policy
//! does that the log has no evidence for.

mod advice;
mod correction;
mod gradient;
mod networks;
mod steps;
mod support;
mod totals;

use super::errors::{resample, second_moments};
use super::evidence::reward_range;
use super::{Advice, Asked, Doubts, Estimate, Interval};
use crate::learning::Learning;
use crate::problem::Problem;
use crate::utility::Utility;
use advice::{Adviser, Tally};
use correction::{Correction, GROUPS, Held};
use fitgrad_common::columns::Schema;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Chosen;
use fitgrad_common::policy::Network;
use fitgrad_common::random::{Purpose, stream};
use fitgrad_common::spaces::Spaces;
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::threads::pooled;
use fitgrad_numerics::vector::{add_scaled, dot, mean_and_deviation, norm, scaled, shifted};
use networks::{Critic, Setting};
use rayon::prelude::*;
use steps::{Draws, Steps};
use support::Support;

/// The fewest episodes, or blocks of a long one, that can be cut in two and still show their spread.
const LEAST_EPISODES: usize = 2;

/// The policy that is estimated.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// Whatever made the log.
    Logged,
    /// A network.
    Network(&'a Network),
    /// One that is known only at the log's own observations.
    Chosen(&'a Chosen),
}

/// A log that is ready for the estimates of several policies.
pub struct CrossFit<'a> {
    problem: &'a Problem,
    episodes: &'a Episodes,
    steps: Steps<'a>,
    learning: Learning,
    /// The least and the most that a value can be.
    range: (f64, f64),
    /// About how many steps count.
    span: f64,
    /// Which episodes are later blocks of a long one.
    continues: &'a [bool],
}

/// What one fold says, by each of the other fold's critics.
struct Fold {
    corrections: Vec<Correction>,
    uncovered: f64,
    /// The bias is Σ (the error of ω) × (that of δ). This is that sum with the critics' deviations, all of one sign.
    exposure: f64,
    /// Each critic's gradient, and the changes of the first.
    gradients: Vec<Vec<f64>>,
    changes: Vec<Vec<f64>>,
    /// Each critic's, if advice was asked for.
    tallies: Vec<Vec<Tally>>,
}

/// The standard deviation of something over the critics of a fold.
fn deviation(corrections: &[Correction], of: impl Fn(&Correction) -> f64) -> f64 {
    let count = corrections.len() as f64;
    let mean = corrections.iter().map(&of).sum::<f64>() / count;
    (corrections.iter().map(|own| (of(own) - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt()
}

impl<'a> CrossFit<'a> {
    /// Whether `problem` is one that this can estimate: a function of the totals of signals, on vectors.
    pub fn suits(problem: &Problem) -> bool {
        matches!(problem.spec.spaces, Spaces::Vector(_)) && problem.goal.is_of_totals()
    }

    /// Lays out `episodes`. Those that `continues` marks are later blocks of a long one.
    pub fn new(problem: &'a Problem, episodes: &'a Episodes, continues: &'a [bool]) -> Result<Self> {
        let layout = &problem.cells.layout;
        // Any other utility gets its weights once a policy's totals are known.
        let weights =
            if problem.goal.is_linear() { problem.goal.tangent(&layout.zeros(), 0.0).shadow_reward } else { layout.zeros() };
        Self::paying(problem, episodes, continues, &weights)
    }

    /// The same, for a `shadow_reward` that weighs the signals.
    fn paying(problem: &'a Problem, episodes: &'a Episodes, continues: &'a [bool], shadow_reward: &[f64]) -> Result<Self> {
        let (Spaces::Vector(spaces), true) = (&problem.spec.spaces, Self::suits(problem)) else {
            refuse!(
                "learned features are for the totals of signals on vectors; other utilities take fixed features, such as fourier"
            );
        };
        if episodes.lengths.len() < LEAST_EPISODES {
            refuse!("the log has one short episode, and error bars need several, or one of at least 100 steps");
        }
        let steps = Steps::new(problem, spaces, episodes, &shadow_reward[problem.cells.layout.pairs()..], continues);
        let longest = 2.0 * f64::from(episodes.lengths.iter().copied().max().unwrap_or(1));
        let longest = if continues.contains(&true) { episodes.step_count() as f64 } else { longest };
        // Where every episode has ended at its first step, that is taken to be the rule.
        let is_one_step = steps.folds.iter().flatten().all(|step| step.carry == 0.0);
        let rewards = reward_range(problem, shadow_reward);
        let range = if is_one_step { rewards } else { problem.objective.value_range(rewards, longest) };
        let span = if is_one_step {
            1.0
        } else if problem.objective.total().is_finite() {
            problem.objective.total()
        } else {
            longest
        };
        let learning = problem.settings.learning.clone();
        Ok(Self { problem, episodes, steps, learning, range, span, continues })
    }

    /// The estimate of one policy, with the gradient of a network, and the `most` changes that would gain most, in the words of `schema`.
    pub fn estimate(
        &self,
        target: Target,
        schema: Option<&Schema>,
        most: usize,
        asked: Asked,
    ) -> Result<(Estimate, Option<Vec<Advice>>)> {
        let network = if let Target::Network(network) = target { Some(network) } else { None };
        asked.check_size(network.map_or(0, |network| network.parameters.len()))?;
        let tangent = self.tangent([target; 2], asked)?;
        let fit = tangent.as_ref().map_or(self, |tangent| &tangent.fit);
        let adviser = (most > 0).then(|| Adviser::new(&fit.steps, schema)).flatten();
        let fold = |number| (asked.check)().map(|()| fit.fold(number, target, network, adviser.as_ref()));
        let folds = [fold(0)?, fold(1)?];
        let mut estimate = fit.conclude(&folds, asked);
        tangent.iter().for_each(|tangent| tangent.bend(&mut estimate));
        let adviser = adviser.filter(|_| estimate.reason.is_none());
        let advice = adviser.map(|adviser| adviser.conclude([&folds[0].tallies, &folds[1].tallies], most, asked));
        Ok((estimate, advice))
    }

    /// The mean utility of two policies: the first on the even episodes, and the second on the odd ones.
    pub fn of_folds(&self, targets: [Target; 2], asked: Asked) -> Result<Estimate> {
        let Some(tangent) = self.tangent(targets, asked)? else { return self.value(targets, asked) };
        let mut estimate = tangent.fit.value(targets, asked)?;
        tangent.bend(&mut estimate);
        Ok(estimate)
    }

    /// Their mean value under its own shadow reward.
    fn value(&self, targets: [Target; 2], asked: Asked) -> Result<Estimate> {
        let fold = |number: usize| (asked.check)().map(|()| self.fold(number, targets[number], None, None));
        Ok(self.conclude(&[fold(0)?, fold(1)?], asked))
    }

    fn fold(&self, number: usize, target: Target, network: Option<&Network>, adviser: Option<&Adviser>) -> Fold {
        let (steps, learning) = (&self.steps, &self.learning);
        let random = |job: usize| stream(self.problem.settings.seed, Purpose::Update, (2 * job + number) as u64);
        let draws = Draws::new(steps, target, &mut random(0));
        let setting = Setting { steps, draws: &draws, learning, range: self.range };
        let is_in_blocks = self.continues.contains(&true);
        let is_own = |start: &(u32, u32)| is_in_blocks || start.0 as usize % 2 == number;
        let starts: Vec<(u32, u32)> = steps.starts.iter().copied().filter(is_own).collect();
        let (training, tested) = (&steps.folds[1 - number], &steps.folds[number]);
        let share = if is_in_blocks { 0.0 } else { (starts.len() as f64).recip() };
        let member = |member: usize| {
            let critic = Critic::fit(setting, training, &mut random(2 + member));
            let held = Held { setting, critic: &critic, steps: tested, starts: &starts, share, span: self.span };
            let correction = held.correct();
            let gradients = network.map_or(Vec::new(), |network| gradient::gradients(held, &correction, network, member == 0));
            let tallies = adviser.map_or(Vec::new(), |adviser| adviser.tally(held, &correction));
            (correction, (gradients, tallies))
        };
        let support = || (draws.width > 0).then(|| Support::new(setting, [training, tested], &mut random(1)));
        let ((corrections, (mut gradients, tallies)), support): ((Vec<_>, (Vec<_>, Vec<_>)), _) =
            pooled(|| rayon::join(|| (0..learning.log_critics).into_par_iter().map(member).unzip(), support));

        let weight = |i: usize| corrections.iter().map(|own: &Correction| own.weights[i]).sum::<f64>() / corrections.len() as f64;
        let first: Vec<_> = starts.iter().map(|start| (start.1, (starts.len() as f64).recip())).collect();
        let later = tested.iter().enumerate().filter(|(_, step)| step.carry > 0.0);
        let later: Vec<_> = later.map(|(i, step)| (step.node + 1, step.carry * weight(i).max(0.0))).collect();
        let [at_first, after] =
            [first, later].map(|visits| support.as_ref().map_or(0.0, |support| support.lacking(setting, &visits)));
        // An episode can have many such steps, and only its first counts.
        let uncovered = 1.0 - (1.0 - at_first) * (-after).exp();
        let exposure = (0..tested.len())
            .map(|i| deviation(&corrections, |own| own.weights[i]) * deviation(&corrections, |own| own.residuals[i]))
            .sum();
        let changes = gradients
            .first_mut()
            .filter(|first: &&mut Vec<Vec<f64>>| !first.is_empty())
            .map_or(Vec::new(), |first| first.split_off(1));
        Fold { corrections, uncovered, exposure, gradients: gradients.into_iter().flatten().collect(), changes, tallies }
    }

    fn conclude(&self, folds: &[Fold], asked: Asked) -> Estimate {
        let all: Vec<&Correction> = folds.iter().flat_map(|fold| &fold.corrections).collect();
        let (share, learning) = ((all.len() as f64).recip(), &self.learning);
        let mean = |of: fn(&Correction) -> f64| share * all.iter().map(|one| of(one)).sum::<f64>();
        let influences = all.iter().fold(vec![0.0; self.steps.episodes], |sum, one| shifted(&sum, share, &one.influences));
        let of_critics = deviation(&folds[0].corrections, |own| own.value)
            .hypot(deviation(&folds[1].corrections, |own| own.value))
            / 2f64.sqrt();
        let (value, uncovered) = (mean(|one| one.value), folds.iter().map(|fold| 0.5 * fold.uncovered).sum::<f64>());
        let approximation = learning.disagreement_gain * of_critics.hypot(value - mean(|one| one.coarse_value));
        let approximation = approximation.hypot(learning.exposure_gain * 0.5 * (folds[0].exposure + folds[1].exposure));
        let approximation = approximation.hypot(learning.crossing_gain * norm(&influences));
        let (low, high) = self.range;
        let value_within = value.max(low).min(high);
        let doubts = Doubts {
            unknown: [uncovered * (value_within - low), uncovered * (high - value_within)],
            rare: Vec::new(),
            approximation: approximation.hypot(value - value_within),
            influences,
        };
        let mut utility = doubts.interval(value_within, asked);
        if let Some(resamples) = asked.bootstrap {
            let times = |i: usize| {
                resample(doubts.influences.len(), &mut stream(self.problem.settings.seed, Purpose::Resample, i as u64))
            };
            let sums: Vec<f64> = (0..resamples).map(|i| dot(&times(i), &doubts.influences)).collect();
            let factor = mean_and_deviation(&sums).1 / norm(&doubts.influences).max(1e-300);
            utility = Doubts { influences: scaled(factor, &doubts.influences), ..doubts.clone() }.interval(value_within, asked);
        }
        let is_blank = !(utility.lower > low || utility.upper < high || low == high);
        (utility.lower, utility.upper) = (utility.lower.max(low), utility.upper.min(high));

        let (mut sum, mut squares) = (0.0, 0.0);
        for Fold { corrections, .. } in folds {
            let weights =
                corrections.iter().fold(vec![0.0; corrections[0].weights.len()], |sum, one| shifted(&sum, share, &one.weights));
            (sum, squares) = (sum + weights.iter().sum::<f64>(), squares + dot(&weights, &weights));
        }
        let (gradient, covariance) = gradient_of(folds, uncovered, asked);
        let effective_sample_size = sum * sum / squares;
        let mut estimate = Estimate {
            utility,
            gradient,
            covariance,
            chi_square: self.episodes.step_count() as f64 / effective_sample_size - 1.0,
            effective_sample_size,
            uncovered,
            episodes: self.episodes.lengths.len(),
            steps: self.episodes.step_count(),
            doubts,
            ..Estimate::default()
        };
        estimate.withhold_if_unsupported(is_blank);
        estimate
    }
}

/// The mean gradient. Its errors are each group's influence, and the critics' disagreement.
fn gradient_of(folds: &[Fold], uncovered: f64, asked: Asked) -> (Interval<Vec<f64>>, Option<ndarray::Array2<f64>>) {
    let Some(size) = folds[0].gradients.first().map(Vec::len) else { return Default::default() };
    let (mut total, mut rows) = (vec![0.0; size], Vec::new());
    for fold in folds {
        let count = fold.gradients.len() as f64;
        let mean = fold.gradients.iter().fold(vec![0.0; size], |sum, one| shifted(&sum, count.recip(), one));
        add_scaled(&mut total, 0.5, &mean);
        rows.extend(fold.changes.iter().map(|change| scaled(0.5 * (GROUPS as f64 / (GROUPS as f64 - 1.0)).sqrt(), change)));
        rows.extend(fold.gradients.iter().map(|one| scaled((2.0 * (count - 1.0)).sqrt().recip(), &shifted(one, -1.0, &mean))));
    }
    let (variances, covariance) = second_moments(&rows, asked);
    // What the log has not seen could change any component, by as much as the part that it has seen.
    let deviations = asked.deviations_among(2 * GROUPS - 1) / (1.0 - uncovered).max(1e-3);
    let mut interval = Interval::normal(total, variances.iter().map(|variance| variance.sqrt()).collect(), deviations);
    let sizes: Vec<f64> = interval.estimate.iter().map(|component| 2.0 * uncovered * component.abs()).collect();
    add_scaled(&mut interval.lower, -1.0, &sizes);
    add_scaled(&mut interval.upper, 1.0, &sizes);
    (interval, covariance)
}
