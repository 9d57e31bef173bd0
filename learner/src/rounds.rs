//! The number of episodes in a round of training.

use crate::assessment::Batch;
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Wish};
use fitgrad_common::episodes::Episodes;
use serde::{Deserialize, Serialize};

/// The share by which training may overshoot its part of the budget.
const SPARE: f64 = 0.04;

/// How long episodes have been.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Lengths {
    /// The recent mean.
    pub mean: f64,
    /// The greatest mean of a recent round.
    peak: f64,
    pub longest: u32,
}

impl Lengths {
    pub(crate) fn observe(&mut self, episodes: &Episodes) {
        let mean = episodes.step_count() as f64 / episodes.lengths.len() as f64;
        self.mean = if self.longest == 0 { mean } else { 0.5 * (mean + self.mean) };
        self.peak = mean.max(0.93 * self.peak);
        self.longest = episodes.lengths.iter().fold(self.longest, |a, &b| a.max(b));
    }

    /// The episodes that come nearest to `wish` within the budget.
    pub(crate) fn batch(self, problem: &Problem, clock: Clock, wish: &Wish) -> Batch {
        let (budget, Self { mean, peak, longest }) = (problem.settings.budget, self);
        let mut cut = problem.cut().min(wish.cut.unwrap_or(u32::MAX));
        let length = if longest == 0 { f64::from(cut) } else { mean.min(f64::from(cut)) };
        // Lengths can jump from one policy to the next, so the longest possible round is limited too.
        let worst = f64::from(if longest == 0 || cut <= 1000 && longest * 20 > cut { cut } else { cut.min(4 * longest) });
        let worst = if clock.episodes < 300 { worst } else { worst.min(8.0 * peak) };
        let steps = wish.steps.max(problem.settings.round_steps) as f64;
        let mut count = (steps / length).ceil().min(8.0 * steps / worst).max(wish.episodes as f64).min(f64::from(1 << 22));
        if let Some(all) = budget.steps {
            let (left, spare) = (all.saturating_sub(clock.steps) as f64, SPARE * all as f64);
            // A small remainder would give an estimator that has only that round a last step of noise.
            let wanted = if problem.settings.estimator == Estimator::Fitted { left } else { left + 0.5 * spare };
            count = count.min((wanted / length).ceil()).min((left + spare) / worst);
            if wish.reserve > 0.0 {
                // Even at their longest, the episodes must not use the budget up.
                count = count.min(((left - wish.reserve * all as f64) / length).ceil()).min((left - 1.0) / worst);
            }
            // Without a limit of the environment's own, a single episode could outlast the budget.
            if problem.spec.time_limit.is_none() {
                cut = cut.min((left + spare).min(all as f64 / 4.0).max(100.0) as u32);
            }
        }
        let count = budget.episodes.map_or(count as u64, |all| {
            all.saturating_sub(clock.episodes + (wish.reserve * all as f64).ceil() as u64).min(count as u64)
        });
        Batch { count: count.max(1) as u32, cut, length }
    }
}
