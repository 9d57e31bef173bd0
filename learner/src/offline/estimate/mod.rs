//! A policy's utility and gradient from a log, with error bars.

mod advice;
pub mod design;
mod doubts;
mod errors;
mod evidence;
pub mod fit;
pub mod importance;
pub mod learned;
pub mod literal;
mod solver;

pub use advice::Advice;

use crate::offline::heads;
use crate::problem::Problem;
use crate::uncertainty::student;
use crate::utility::Utility;
use design::{Design, Weights};
use doubts::Doubts;
use fit::Fit;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::spaces::Table;
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::vector::{dot, norm};
use ndarray::Array2;
use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, Normal};
use std::sync::Arc;

/// The most parameters for which the whole covariance is given.
const MOST_COVARIANCE_PARAMETERS: usize = 5000;

/// Which error bars to give.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    /// The probability that an interval should cover the truth.
    pub confidence: f64,
    /// The number of bootstrap resamples, in place of the infinitesimal jackknife.
    pub bootstrap: Option<usize>,
    /// Whether to give the gradient's whole covariance.
    pub covariance: bool,
    /// Called between refits. An error from it ends the work.
    pub check: &'a dyn Fn() -> Result<()>,
}

impl Default for Asked<'_> {
    fn default() -> Self {
        Self { confidence: 0.95, bootstrap: None, covariance: false, check: &|| Ok(()) }
    }
}

impl Asked<'_> {
    fn check_size(self, parameters: usize) -> Result<()> {
        if self.covariance && parameters > MOST_COVARIANCE_PARAMETERS {
            refuse!(
                "the policy has {parameters} parameters, and the covariance is given for at most {MOST_COVARIANCE_PARAMETERS}"
            );
        }
        Ok(())
    }

    /// The number of standard errors on each side of an interval.
    fn deviations(self) -> f64 {
        Normal::standard().inverse_cdf(0.5 + 0.5 * self.confidence)
    }

    /// The same by Student's t, for errors that rest on the spread of so many episodes alone.
    pub(crate) fn deviations_among(self, episodes: usize) -> f64 {
        if episodes < 100 { student(episodes as f64, 0.5 + 0.5 * self.confidence) } else { self.deviations() }
    }
}

/// An estimate with its error bars: of one number, or of each of several.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Interval<T> {
    /// The estimate.
    pub estimate: T,
    /// Its standard error from sampling.
    pub std_error: T,
    /// The lower end of its interval, which also allows for what the log has not seen.
    pub lower: T,
    /// The upper end.
    pub upper: T,
}

impl Interval<Vec<f64>> {
    /// Symmetric intervals of `deviations` standard errors.
    fn normal(estimate: Vec<f64>, std_error: Vec<f64>, deviations: f64) -> Self {
        let end = |sign: f64| fitgrad_numerics::vector::shifted(&estimate, sign * deviations, &std_error);
        Self { lower: end(-1.0), upper: end(1.0), estimate, std_error }
    }

    /// Takes out the first number.
    fn shift(&mut self) -> Interval<f64> {
        Interval {
            estimate: self.estimate.remove(0),
            std_error: self.std_error.remove(0),
            lower: self.lower.remove(0),
            upper: self.upper.remove(0),
        }
    }
}

/// What a log says of a policy.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Estimate {
    /// The utility.
    pub utility: Interval<f64>,
    /// Its gradient by the policy's parameters.
    pub gradient: Interval<Vec<f64>>,
    /// The restricted χ² shift, N Σω² / (Σω)² - 1.
    pub chi_square: f64,
    /// The steps of the policy's own that the log is worth, N / (1 + χ²).
    pub effective_sample_size: f64,
    /// The expected γᵗ at the first step whose pair the log has no evidence for.
    pub uncovered: f64,
    /// Those pairs, the most visited first.
    pub uncovered_pairs: Vec<String>,
    /// The number of episodes.
    pub episodes: usize,
    /// The number of steps.
    pub steps: usize,
    /// The covariance of the gradient's estimate, Λ/K, if it was asked for.
    #[serde(skip)]
    pub covariance: Option<Array2<f64>>,
    /// What the log lacks, if it cannot support an estimate. The utility then has only its interval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The utility's estimate, also where it is withheld.
    #[serde(skip)]
    pub(crate) point: f64,
    #[serde(skip)]
    pub(crate) doubts: Doubts,
}

impl Estimate {
    /// From intervals of the utility followed by the gradient, and the sums of the steps' ratios and of their squares.
    fn new(mut all: Interval<Vec<f64>>, (sum, squares): (f64, f64), episodes: &Episodes) -> Self {
        let (steps, effective_sample_size) = (episodes.step_count(), sum * sum / squares);
        let chi_square = steps as f64 / effective_sample_size - 1.0;
        Self {
            utility: all.shift(),
            gradient: all,
            chi_square,
            effective_sample_size,
            episodes: episodes.lengths.len(),
            steps,
            ..Self::default()
        }
    }
}

/// The number of steps of each pair.
fn tried(table: &Table, episodes: &Episodes) -> Vec<f64> {
    let (steps, mut counts) = (episodes.table(), vec![0.0; table.pairs.len()]);
    steps.outcomes.iter().for_each(|&outcome| counts[steps.pair[outcome as usize] as usize] += 1.0);
    counts
}

/// The policy that takes each action as often as `episodes` did.
pub fn behaviour(table: &Arc<Table>, episodes: &Episodes) -> Tabular {
    Tabular::from_weights(table.clone(), tried(table, episodes))
}

/// A policy on a log: everything that a fit needs but the weights.
pub struct Study<'a> {
    problem: &'a Problem,
    policy: &'a Policy,
    episodes: &'a Episodes,
    /// The log, laid out.
    pub design: Design,
    /// The policy's expectation of each head.
    expectations: Vec<f64>,
    /// Whether the policy is the log's own frequencies, and so has their error.
    is_logged: bool,
}

impl<'a> Study<'a> {
    /// Lays out the log.
    pub fn new(problem: &'a Problem, policy: &'a Policy, episodes: &'a Episodes) -> Result<Self> {
        let expectations = match policy {
            Policy::Tabular(policy) if policy.layers() > 1 && problem.objective.horizon.is_none() => {
                refuse!("a policy with steps needs --horizon")
            }
            Policy::Tabular(policy) => policy.probabilities.clone(),
            Policy::Network(policy) => heads::expectations(policy, episodes.vector()),
        };
        Ok(Self { problem, policy, episodes, design: Design::new(problem, policy, episodes)?, expectations, is_logged: false })
    }

    /// The same where the episodes that `continues` marks are later blocks of a long one, and so are no starts.
    pub fn in_blocks(mut self, continues: &[bool]) -> Self {
        self.design.continues = continues.to_vec();
        self
    }

    /// The same for a table that is the [`behaviour`] of the log.
    pub fn of_behaviour(self) -> Self {
        Self { is_logged: true, ..self }
    }

    /// Each episode's influence on the utility.
    fn influences(&self, weights: &Weights, fit: &Fit) -> Vec<f64> {
        let mut influences = fit.episode_influences(&self.design, weights);
        if let (Policy::Tabular(policy), true) = (self.policy, self.is_logged) {
            let (steps, mut advantages) = (self.episodes.table(), fit.sensitivity.clone());
            crate::markov::chain::centre(policy, &mut advantages);
            let visits = policy.table.state_sums(&tried(&policy.table, self.episodes));
            for (influence, span) in influences.iter_mut().zip(spans(&self.episodes.lengths)) {
                let pairs = steps.outcomes[span].iter().map(|&outcome| steps.pair[outcome as usize] as usize);
                *influence += pairs.map(|pair| advantages[pair] / visits[policy.table.state_of(pair)]).sum::<f64>();
            }
        }
        influences
    }

    /// The utility, smoothed only where a regression can make an occupancy negative.
    fn smoothed(&self) -> (&dyn Utility, f64) {
        (&self.problem.goal, if self.design.basis.is_some() && !self.problem.goal.is_linear() { 1e-2 } else { 0.0 })
    }

    /// The two solves under `weights`.
    pub fn fit(&self, weights: &Weights, near: Option<&Fit>) -> Fit {
        Fit::new(&self.design, weights, &self.expectations, self.smoothed(), near)
    }

    /// The gradient by the policy's parameters, given the derivative by each head's expectation.
    pub fn gradient(&self, sensitivity: &[f64]) -> Vec<f64> {
        match self.policy {
            Policy::Tabular(policy) => {
                let mut centred = sensitivity.to_vec();
                crate::markov::chain::centre(policy, &mut centred);
                centred.iter().zip(&policy.probabilities).map(|(x, p)| x * p + 0.0).collect()
            }
            Policy::Network(policy) => heads::pull_back(policy, self.episodes.vector(), sensitivity),
        }
    }

    /// The fit of the log as it is. A default ridge is raised until Q is in the range that the rewards allow.
    pub(crate) fn sound_fit(&mut self) -> Result<(Weights, Fit)> {
        let weights = self.design.weigh(|_| 1.0);
        let adjustable = self.problem.settings.ridge.is_none() && matches!(self.policy, Policy::Network(_));
        let mut attempts = if adjustable { 5 } else { 1 };
        loop {
            let fit = self.fit(&weights, None);
            attempts -= 1;
            match self.check_range(&weights, &fit) {
                Err(_) if attempts > 0 => self.design.ridge *= 10.0,
                checked => return checked.map(|()| (weights, fit)),
            }
        }
    }

    /// The estimate by fitted policy gradient.
    pub fn estimate(&mut self, asked: Asked) -> Result<Estimate> {
        let episodes = self.design.lengths.len();
        if self.design.basis.is_some() && episodes < 2 {
            refuse!("with features, error bars need several episodes, or one of at least 100 steps");
        }
        let (weights, fit) = self.sound_fit()?;
        let point = [&[self.problem.goal.value(&fit.occupancy)], &self.gradient(&fit.sensitivity)[..]].concat();
        asked.check_size(point.len() - 1)?;
        let mut doubts = Doubts { influences: self.influences(&weights, &fit), ..Doubts::default() };
        let (mut all, covariance) = match asked.bootstrap {
            Some(resamples) => self.bootstrap(point, resamples, asked)?,
            None => {
                let (variances, covariance) = self.jackknife(&weights, &fit, asked)?;
                let errors = std::iter::once(norm(&doubts.influences)).chain(variances.iter().map(|v| v.sqrt()));
                let deviations = if self.design.basis.is_some() { asked.deviations_among(episodes) } else { asked.deviations() };
                (Interval::normal(point, errors.collect(), deviations), covariance)
            }
        };
        if self.design.basis.is_none() {
            doubts.rare = self.allow_for_rare_outcomes(&weights, &fit, &mut all, asked);
        }
        let mut estimate = self.conclude(all, covariance, &weights, &fit)?;
        estimate.doubts = Doubts { unknown: estimate.doubts.unknown, ..doubts };
        Ok(estimate)
    }

    /// Adds the shift and the coverage to the intervals of the utility and the gradient.
    fn conclude(
        &self,
        all: Interval<Vec<f64>>,
        covariance: Option<Array2<f64>>,
        weights: &Weights,
        fit: &Fit,
    ) -> Result<Estimate> {
        let squares: Vec<f64> = fit.ratios.iter().map(|ratio| ratio * ratio).collect();
        let sums = (dot(&weights.transitions, &fit.ratios), dot(&weights.transitions, &squares));
        let mut estimate = Estimate { covariance, ..Estimate::new(all, sums, self.episodes) };
        self.allow_for_unknown_pairs(weights, fit, &mut estimate)?;
        if self.problem.goal.is_linear() && self.problem.objective.total().is_finite() {
            let ((low, high), utility) = (self.value_range(fit), &mut estimate.utility);
            // The allowances can reach past anything that the rewards could add up to.
            if utility.upper - utility.lower > high - low {
                (utility.lower, utility.upper) =
                    (utility.lower.max(low.min(utility.estimate)), utility.upper.min(high.max(utility.estimate)));
            }
        }
        estimate.withhold_if_unsupported(false);
        Ok(estimate)
    }
}
