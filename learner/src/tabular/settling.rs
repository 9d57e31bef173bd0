//! When a table's run with no budget has converged or stalled. It is asked each time that the steps have doubled.

use crate::markov::chain::Chain;
use crate::markov::counts::Counts;
use crate::markov::evidence::Evidence;
use crate::problem::{Estimator, Problem};
use crate::progress::{Diagnostics, Stop};
use crate::utility::Utility;
use fitgrad_common::policy::Tabular;
use serde::{Deserialize, Serialize};

/// It has converged when the bound is under this share of the gain over uniform actions, or of the utility if that is less.
const CONVERGED: f64 = 0.01;
/// It is still if doubling the steps gained under this share.
const STILL: f64 = 2e-3;
/// A bound over this share of the gain over uniform actions, which doubling cuts by more than a third, is mostly room for outcomes that have yet to show.
const DOUBTFUL: f64 = 0.2;
/// The most steps that it waits for such outcomes, or for new states.
const MOST_WAITING: f64 = 1e8;
/// A tolerance is out of reach if the bound would not fall to it within this many steps.
pub const MOST_TOLERANCE_STEPS: f64 = 1e9;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Settling {
    /// The policy, the steps and the bound when it was last asked.
    policy: Option<Tabular>,
    steps: f64,
    bound: Option<f64>,
}

impl Settling {
    pub(super) fn has_doubled(&self, counts: &Counts) -> bool {
        counts.steps() >= 2.0 * self.steps
    }

    /// Why the run could stop. A new state was last found at `discovery` steps.
    pub(super) fn verdict(
        &mut self,
        problem: &Problem,
        evidence: Evidence,
        chain: &Chain,
        found: &Diagnostics,
        discovery: u64,
    ) -> Option<Stop> {
        let (counts, steps) = (evidence.counts, evidence.counts.steps());
        if !self.has_doubled(counts) {
            return None;
        }
        let bound = found.suboptimality_bound;
        let before = std::mem::replace(self, Self { policy: Some(chain.policy.clone()), steps, bound });
        let value = |policy: Tabular| problem.goal.value(&Chain::new(evidence.process, policy).occupancy);
        let utility = problem.goal.value(&chain.occupancy);
        let lead = (utility - value(counts.open_policy(1))).abs();
        let scale = lead.min(utility.abs().max(10.0 * found.std_error));
        let gain = utility - value(before.policy?);
        // The bound falls as 1 / steps to this power.
        let rate = before.bound.zip(bound).map_or(0.0, |(then, now)| (then / now).ln() / (steps / before.steps).ln());
        // Enough is a thousand steps for each pair, and more for the estimators that learn from each round alone.
        let pairs = counts.tried.iter().filter(|n| **n > 0.0).count() as f64;
        let enough = (1000.0 * pairs).clamp(1e5, 2e7) * if problem.settings.estimator == Estimator::Fitted { 1.0 } else { 3.0 };

        let in_the_end = |bound: f64| bound * (steps / MOST_TOLERANCE_STEPS).powf(if rate > 0.5 { rate.min(1.0) } else { 0.5 });
        let is_in_reach =
            |(bound, tolerance): (f64, f64)| bound >= tolerance && (steps < enough || in_the_end(bound) < tolerance);
        if bound.zip(problem.settings.budget.tolerance).is_some_and(is_in_reach) {
            return None;
        }
        if bound.is_some_and(|bound| bound <= CONVERGED * scale) {
            return Some(Stop::Converged);
        }
        let is_finding = counts.known_states() < counts.starts.len() && steps < 8.0 * discovery as f64;
        let is_doubtful = bound.is_some_and(|bound| bound > DOUBTFUL * lead) && rate > 1.5f64.log2();
        let is_still = steps >= enough && gain.abs() <= STILL * scale && !counts.has_frontier();
        // Where noise alone moves the policy it is never still, and a gain that noise explains is none.
        let is_idle = steps >= (8.0 * enough).min(MOST_WAITING) && gain <= (STILL * scale).max(2.0 * found.std_error);
        let is_waiting = (is_finding || is_doubtful) && steps < MOST_WAITING;
        (!is_waiting && (is_still || is_idle || gain.is_nan() && steps >= enough)).then_some(Stop::Stalled)
    }
}
