//! How much a policy looks better on the counts that it was optimised on than it is.
//!
//! When a share f of the counts is new, the old policy's utility on them has lost about f times that optimism.

use crate::markov::chain::{Chain, Process};
use crate::problem::Problem;
use crate::utility::Utility;
use fitgrad_common::policy::Tabular;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Optimism {
    /// After the last update, its steps, and its utility followed by minus the total of each limit.
    before: Option<(f64, Vec<f64>)>,
    /// Fading sums of what each of those has lost, and of f.
    losses: Vec<f64>,
    shares: f64,
}

fn merits(problem: &Problem, chain: &Chain) -> Vec<f64> {
    let of_limits = problem.goal.limits.iter().map(|limit| -chain.occupancy[limit.place]);
    std::iter::once(problem.goal.value(&chain.occupancy)).chain(of_limits).collect()
}

impl Optimism {
    /// Tries the last update's `policy` on `process`, which has `steps` steps.
    pub(super) fn observe(&mut self, problem: &Problem, process: &Process, policy: &Tabular, steps: f64) {
        let Some((then, before)) = self.before.take() else { return };
        let (now, share) = (merits(problem, &Chain::new(process, policy.clone())), 1.0 - then / steps);
        self.losses.resize(now.len(), 0.0);
        // Optimism falls at least as 1/√steps, and the memory lasts while the steps double.
        let fading = (1.0 - share).powf(1.5);
        self.shares = fading * self.shares + share;
        for ((loss, before), now) in self.losses.iter_mut().zip(before).zip(now) {
            *loss = (fading * *loss + if (before - now).is_finite() { before - now } else { 0.0 }) * (1.0 - share).sqrt();
        }
    }

    pub(super) fn remember(&mut self, problem: &Problem, chain: &Chain, steps: f64) {
        self.before = Some((steps, merits(problem, chain)));
    }

    fn of(&self, merit: usize, error: f64) -> f64 {
        let found = self.losses.get(merit).map_or(0.0, |loss| loss / self.shares).max(0.0);
        // It is itself about two standard errors uncertain, and is shrunk accordingly.
        found * found.powi(2) / (found.powi(2) + 4.0 * error * error).max(1e-300)
    }

    /// That of the utility, whose standard error is `error`.
    pub(super) fn of_utility(&self, error: f64) -> f64 {
        self.of(0, error)
    }

    /// By how much the total of the limit at this position looks too low.
    pub(super) fn of_limit(&self, limit: usize, error: f64) -> f64 {
        self.of(1 + limit, error)
    }
}
