//! The phases of a run, and how its budget is shared among them.

use super::deadline::Deadline;
use super::sharpening::Sharpening;
use super::ties::Ties;
use crate::policy::demonstrated::Cloned;
use crate::policy::narrowing::Narrowing;
use crate::problem::Problem;
use crate::progress::Clock;
use fitgrad_common::policy::Network;
use serde::{Deserialize, Serialize};

/// This last share of the budget for training goes on trials alone.
pub(super) const TRIAL_SHARE: f64 = 0.04;
/// The greatest share of a budget that the warm-up takes.
const WARM_UP_SHARE: f64 = 0.1;
/// The same for a policy that was given, whose own episodes take the first tenth.
const GIVEN_WARM_UP_SHARE: f64 = 0.15;
/// A run with no budget counts as half over after this many steps.
const HALF_WAY_STEPS: f64 = 200_000.0;

/// What a network's learner is doing. They come in this order, and the assessment follows. More budget leads back to `Train`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    /// Finding the size of the useful actions, where their bounds are wide.
    Narrow,
    /// Fitting the critic, while the policy stays as it began.
    WarmUp,
    /// Improving the policy.
    Train,
    /// Trying the candidates to write.
    Select,
    /// Searching between two policies for one that just keeps the limits.
    Calibrate,
}

/// What a run remembers of its phases.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Schedule {
    /// The policy on trial in the next round, if that round is a trial.
    pub trial: Option<Network>,
    /// The steps of the run when the policy was last trained.
    pub trained_at: u64,
    /// Whether the policy has had a trial since then.
    pub is_tried: bool,
    /// Whether the last round was one of [`Phase::Select`].
    #[serde(default)]
    pub is_selecting: bool,
    /// Whether any policy has had a trial.
    pub has_trials: bool,
    /// Whether the policy came with a scaling, which its weights were trained for.
    pub keeps_scaling: bool,
    /// The steps of the longest episode so far.
    pub longest: u32,
    /// The steps of a log that came before the run's own.
    #[serde(default)]
    pub logged_steps: u64,
    /// The share of the budget that calibration would need, if a limit binds.
    #[serde(default)]
    pub calibration_share: f64,
    /// Whether the last update had a budget.
    #[serde(default)]
    pub has_budget: bool,
    /// The search of [`Phase::Narrow`], while it lasts.
    #[serde(default)]
    pub narrowing: Option<Narrowing>,
    #[serde(default)]
    pub deadline: Deadline,
    #[serde(default)]
    pub ties: Ties,
    #[serde(default)]
    pub sharpening: Sharpening,
    /// The last policy that was tried with its randomness, since taking that away had hurt.
    #[serde(default)]
    pub unsharpened: Option<Network>,
    /// Whether the policy is still the one that was given, whose values the critic must know before it moves.
    #[serde(default)]
    pub is_as_given: bool,
    /// The clone that imitation started from.
    #[serde(default)]
    pub cloned: Option<Cloned>,
}

impl Schedule {
    /// The share of the budget that goes on the last trials. It holds whole long episodes, or none if one is over a quarter.
    pub(super) fn trial_share(&self, problem: &Problem) -> f64 {
        let share = TRIAL_SHARE.max(self.calibration_share);
        match problem.settings.budget.spent(self.longest.into(), 1) {
            Some(one) if one > 0.25 && problem.goal.is_cumulative() => 0.0,
            Some(one) if one > 0.0 => ((share / one).round().max(1.0) * one).min(share.max(0.25)),
            Some(_) => share,
            None => 0.0,
        }
    }

    /// Whether training has yet to give way to them.
    pub(super) fn is_training(&self, problem: &Problem, clock: Clock) -> bool {
        let spent = problem.settings.budget.spent(clock.steps, clock.episodes);
        spent.is_none_or(|spent| spent + 1e-9 < 1.0 - self.trial_share(problem))
    }

    /// Whether the replay still has too few steps for the policy to move.
    pub(super) fn is_warming_up(&self, problem: &Problem, clock: Clock) -> bool {
        let share = if self.is_as_given { GIVEN_WARM_UP_SHARE } else { WARM_UP_SHARE };
        let steps = problem.settings.learning.warm_up.min(share * planned_steps(problem, clock));
        ((clock.steps + self.logged_steps) as f64) < steps
    }
}

/// The steps that the budget is expected to come to, which is infinite if there is none.
pub(crate) fn planned_steps(problem: &Problem, clock: Clock) -> f64 {
    let budget = problem.settings.budget;
    let spent = budget.spent(clock.steps, clock.episodes).filter(|spent| *spent > 0.0);
    spent.map_or(budget.steps.map_or(f64::INFINITY, |all| all as f64), |spent| clock.steps as f64 / spent)
}

/// How far the run has come, from 0 to 1.
pub(crate) fn progress(problem: &Problem, clock: Clock) -> f64 {
    let spent = problem.settings.budget.spent(clock.steps, clock.episodes);
    spent.unwrap_or(clock.steps as f64 / (clock.steps as f64 + HALF_WAY_STEPS)).min(1.0)
}
