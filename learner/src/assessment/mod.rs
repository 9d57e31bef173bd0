//! The end of a run: fresh episodes of the policy that is written, which neither trained nor chose it.
//!
//! They give all that is reported of it, and show whether it keeps its limits, meets a target, or has converged. Tables and
//! networks are assessed alike.

mod background;
mod estimate;
pub(crate) mod margin;
mod report;
mod samples;
mod seen;
mod tally;

pub use background::Background;
pub use estimate::{Reading, Total};
pub use report::Report;
pub use seen::Seen;
pub use tally::{Mean, Tally, Totals};

use crate::ends::Ends;
use crate::problem::{Budget, Problem};
use crate::progress::{Clock, Stop};
use crate::rounds::{Batch, Lengths};
use crate::uncertainty::{UNSEEN, student};
use fitgrad_common::policy::Policy;
use serde::{Deserialize, Serialize};

/// A target return needs this many episodes, unless fewer would pass even with a rare one that earns nothing.
const TARGET_EPISODES: f64 = 20.0;
/// Its test is stricter than 95%, since a run tries it many times.
const TARGET_CONFIDENCE: f64 = 0.99;
/// Steps too rare to have shown may take this share off it. With none, the best possible return could never be shown.
const TARGET_DOUBT: f64 = 0.05;

/// How much an assessment takes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Size {
    /// The steps to take,
    pub steps: f64,
    /// of which at least this many are in whole episodes.
    pub whole_steps: f64,
    /// It goes on until it has this many whole episodes,
    pub least_episodes: f64,
    /// while the longest possible one would stay within this many steps.
    pub most_steps: f64,
    /// It never takes more episodes than this.
    pub most_episodes: f64,
    /// Where the environment has no time limit, no episode has more steps than this.
    pub most_length: f64,
}

/// A policy on its fresh episodes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Assessment {
    /// Why the run will stop, if it ends well.
    pub cause: Stop,
    /// The budget that it was planned for.
    pub budget: Budget,
    pub policy: Policy,
    /// Whether a bolder policy has failed the test of the limits.
    pub is_retreat: bool,
    pub size: Size,
    pub began: Clock,
    pub tally: Tally,
    /// What it found, once it is over.
    pub report: Option<Report>,
}

impl Assessment {
    pub(crate) fn new(problem: &Problem, cause: Stop, policy: Policy, size: Size, began: Clock, ends: Ends) -> Self {
        // Without a limit of the environment's own, two episodes could outlast the budget.
        let most = (size.most_steps / 2.0).min(size.most_length).max(100.0) as u32;
        let most = if problem.spec.time_limit.is_some() { u32::MAX } else { most.max(ends.longest + 1) };
        let mut tally = Tally::new(problem, ends.cut(problem).min(most));
        let limits = &problem.goal.limits;
        if size.steps.is_finite() && !limits.is_empty() && !limits.iter().any(|limit| limit.per_episode) {
            tally = tally.stratified(problem.objective.discount);
        }
        Self { cause, budget: problem.settings.budget, policy, is_retreat: false, size, began, tally, report: None }
    }

    pub(crate) fn steps(&self, clock: Clock) -> f64 {
        (clock.steps - self.began.steps) as f64
    }

    fn episodes_left(&self, clock: Clock) -> f64 {
        self.size.most_episodes - (clock.episodes - self.began.episodes) as f64
    }

    /// The most steps that a whole episode is likely to have, given the run's `lengths`. Training may have cut those short.
    fn worst(&self, lengths: Lengths) -> f64 {
        let likely = if self.tally.totals.length.count > 0.0 { lengths.longest.saturating_mul(4) } else { u32::MAX };
        self.tally.cut().min(lengths.fixed().unwrap_or(likely)).into()
    }

    /// Whether it has had its planned steps and `least_episodes`, or has no room for more.
    pub(crate) fn is_complete(&self, clock: Clock, lengths: Lengths, least_episodes: f64) -> bool {
        let (steps, whole) = (self.steps(clock), self.tally.totals.length.count);
        let has_room = whole == 0.0 || steps + self.worst(lengths) <= self.size.most_steps;
        self.episodes_left(clock) < 1.0 || steps >= self.size.steps && (whole >= least_episodes || !has_room)
    }

    /// The next episodes, given the run's `lengths`, for this many `lanes`.
    pub(crate) fn batch(&self, clock: Clock, lengths: Lengths, lanes: u32) -> Batch {
        const MOST_STEPS: f64 = (1 << 21) as f64;
        let (size, taken, whole) = (self.size, self.steps(clock), self.tally.totals.length);
        let length = if whole.count > 0.0 { whole.mean() } else { self.worst(lengths) };
        let left = (size.steps - taken).min(MOST_STEPS);
        let of_whole = if self.tally.cuts.len() > 1 { size.whole_steps - length * whole.count } else { left };
        let mut batch = match self.shorter(left).filter(|_| of_whole <= 0.0 && whole.count >= 2.0 && left > 0.0) {
            Some(batch) => batch,
            None => {
                // Past its planned steps it goes on for a test that is not yet decided, in batches that grow.
                let wanted = if left > 0.0 { of_whole.min(left) / length } else { (0.3 * whole.count).min(MOST_STEPS / length) };
                let count = (wanted.ceil().max(2.0 - whole.count) as u32).next_multiple_of(lanes);
                let count = f64::from(count).min((size.most_steps - taken) / self.worst(lengths));
                Batch { count: count as u32, cut: self.tally.cut(), length }
            }
        };
        // Most tries at a target fail, and a few episodes show that.
        if self.cause == Stop::Target {
            batch.count = batch.count.min((2 * self.tally.episodes + 2).min(u32::MAX.into()) as u32);
        }
        batch.count = batch.count.min(self.episodes_left(clock) as u32).max(1);
        batch
    }

    /// The latest stratum that lacks episodes, if `left` more steps are to leave each with half as many as the one before.
    fn shorter(&self, left: f64) -> Option<Batch> {
        let strata = self.tally.sums().strata;
        let lengths: Vec<f64> = strata.iter().map(|stratum| stratum.steps / stratum.episodes).collect();
        // Episodes that end by themselves before late strata gain nothing from being cut.
        let is_worthwhile = lengths.iter().sum::<f64>() > 3.0 * f64::from(self.tally.cuts[0]);
        let lacking = |first: f64, j: usize| (first * 0.5f64.powi(j as i32) - strata[j].episodes).max(0.0);
        let cost = |first: f64| (0..strata.len()).map(|j| lacking(first, j) * lengths[j]).sum::<f64>();
        let (mut low, mut high) = (0.0, strata.first()?.episodes + left);
        for _ in 0..50 {
            let middle = 0.5 * (low + high);
            *(if cost(middle) > left { &mut high } else { &mut low }) = middle;
        }
        let stratum =
            if is_worthwhile { (1..strata.len()).rfind(|&j| lacking(low, j) >= 0.5).unwrap_or(0) } else { strata.len() - 1 };
        let length: f64 = lengths[..=stratum].iter().sum();
        let count = if is_worthwhile { lacking(low, stratum).round() } else { (left / length).ceil() };
        Some(Batch { count: count as u32, cut: self.tally.cuts[stratum], length })
    }

    /// Whether the mean return is at least `target`, or none while more episodes could tell. A step pays at least `least`.
    pub(crate) fn meets(&self, problem: &Problem, target: f64, least: f64) -> Option<bool> {
        let returns = self.tally.totals.of(0);
        let (lead, error) = (returns.mean() - target, returns.std_error());
        if returns.count < 2.0 {
            return None;
        }
        // A return that depends on where the budget cut its episode says nothing.
        if self.tally.totals.unfinished > 0.0 && self.tally.cut() < problem.cut() {
            return Some(false);
        }
        let of_steps = UNSEEN * (returns.mean() / self.tally.totals.length.mean() - least) / returns.count;
        let is_few = returns.count < TARGET_EPISODES;
        let rare = if is_few { UNSEEN * returns.mean().abs().max(target.abs()) / returns.count } else { 0.0 };
        if lead >= rare.hypot(student(returns.count, TARGET_CONFIDENCE) * error) && of_steps <= lead + TARGET_DOUBT * target.abs()
        {
            return Some(true);
        }
        (lead + if is_few { error } else { 0.0 } < 0.0).then_some(false)
    }
}
