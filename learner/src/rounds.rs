//! The number of episodes in a round of training.

use crate::ends::Ends;
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Request};
use fitgrad_common::episodes::Episodes;
use serde::{Deserialize, Serialize};

/// The share by which training may overshoot its part of the budget.
const SPARE: f64 = 0.04;
/// `--prefer time` puts this many times as many steps between two updates.
const TIME_SPACING: f64 = 2.0;
/// Once this many episodes have all had one length, so will the next.
const ALIKE_EPISODES: u64 = 30;

/// Some episodes to collect.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    pub count: u32,
    pub cut: u32,
    /// The steps that one is expected to have.
    pub length: f64,
}

/// How long episodes have been.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Lengths {
    /// The recent mean.
    pub mean: f64,
    /// The greatest mean of a recent round.
    pub peak: f64,
    pub longest: u32,
    /// How many episodes there have been, while all have ended by themselves at the same step; and then none.
    #[serde(default)]
    alike: Option<u64>,
}

impl Lengths {
    pub(crate) fn observe(&mut self, episodes: &Episodes, cut: u32) {
        let (usual, before) = if self.longest == 0 { (episodes.lengths[0], Some(0)) } else { (self.longest, self.alike) };
        let is_alike = usual < cut && episodes.lengths.iter().all(|&length| length == usual);
        self.alike = before.filter(|_| is_alike).map(|count| count + episodes.lengths.len() as u64);
        let mean = episodes.step_count() as f64 / episodes.lengths.len() as f64;
        self.mean = if self.longest == 0 { mean } else { 0.5 * (mean + self.mean) };
        self.peak = mean.max(0.93 * self.peak);
        self.longest = episodes.lengths.iter().fold(self.longest, |a, &b| a.max(b));
    }

    /// The length of every episode, if they are known to have one.
    pub(crate) fn fixed(self) -> Option<u32> {
        self.alike.filter(|&count| count >= ALIKE_EPISODES).map(|_| self.longest)
    }

    /// The steps that an episode is expected to have, if it is cut at `cut`.
    pub(crate) fn expected(self, cut: u32) -> f64 {
        if self.longest == 0 { f64::from(cut) } else { self.mean.min(f64::from(cut)) }
    }

    /// The most that it is likely to have. Lengths can jump from one policy to the next.
    pub(crate) fn worst(self, cut: u32, clock: Clock) -> f64 {
        let longest = self.longest;
        let worst = f64::from(if longest == 0 || cut <= 1000 && longest * 20 > cut { cut } else { cut.min(4 * longest) });
        self.fixed().map_or(if clock.episodes < 300 { worst } else { worst.min(8.0 * self.peak) }, |fixed| fixed.min(cut).into())
    }

    /// The episodes that come nearest to `request` within the budget, as many for each lane.
    pub(crate) fn batch(self, problem: &Problem, clock: Clock, ends: Ends, request: &Request) -> Batch {
        let budget = problem.settings.budget;
        let cut = ends.cut(problem).min(request.cut.unwrap_or(u32::MAX));
        let length = self.expected(cut);
        // A limit's price can swing a network back to its longest episodes at any round.
        let can_swing = !problem.is_tabular() && !problem.goal.limits.is_empty();
        let worst = self.worst(cut, clock).max(if can_swing { self.longest.min(cut).into() } else { 0.0 });
        // Where no limit is declared, the next policy may be the first that never ends.
        let dearest = if cut > problem.cut() && self.fixed().is_none() { cut.into() } else { worst };
        let steps = wanted_steps(problem, request);
        let count = (steps / length).ceil().min(8.0 * steps / worst).max(request.episodes as f64).min(f64::from(1 << 22));
        // One episode that does not end is enough to refuse a run for.
        let lanes = if self.longest == 0 && problem.needs_ends() { 1 } else { problem.settings.parallel };
        let mut count = f64::from((count as u32).next_multiple_of(lanes));
        if let Some(all) = budget.steps {
            let (left, spare) = (all.saturating_sub(clock.steps) as f64, SPARE * all as f64);
            // A small remainder would give an estimator that has only that round a last step of noise.
            let wanted = if problem.settings.estimator == Estimator::Fitted { left } else { left + 0.5 * spare };
            count = count.min((wanted / length).ceil()).min((left + spare) / dearest);
            if request.reserve > 0.0 {
                // Even at their longest, the episodes must not use the budget up.
                count = count.min(((left - request.reserve * all as f64) / length).ceil()).min((left - 1.0) / worst);
            }
        }
        let count = budget.episodes.map_or(count as u64, |all| {
            all.saturating_sub(clock.episodes + (request.reserve * all as f64).ceil() as u64).min(count as u64)
        });
        Batch { count: count.max(1) as u32, cut: within_budget(problem, clock, ends, cut), length }
    }
}

/// The steps between two updates.
pub(crate) fn wanted_steps(problem: &Problem, request: &Request) -> f64 {
    (request.steps as f64 * if problem.settings.prefers_time { TIME_SPACING } else { 1.0 })
        .max(problem.settings.round_steps as f64)
}

/// `cut`, or less where the environment has no limit of its own, so that a single episode could outlast the budget.
pub(crate) fn within_budget(problem: &Problem, clock: Clock, ends: Ends, cut: u32) -> u32 {
    let Some(all) = problem.settings.budget.steps.filter(|_| problem.spec.time_limit.is_none()) else { return cut };
    let left = all.saturating_sub(clock.steps) as f64 + SPARE * all as f64;
    cut.min(left.min((all as f64 / 4.0).max(f64::from(ends.longest) + 1.0)).max(100.0) as u32)
}
