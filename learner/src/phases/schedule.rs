//! How a run's budget is shared among warming up, training and trials.

use super::deadline::Deadline;
use crate::cells::lattice::Lattice;
use crate::policy::demonstrated::Cloned;
use crate::policy::narrowing::Narrowing;
use crate::problem::{Estimator, Problem};
use crate::progress::Clock;
use crate::replay::Replay;
use fitgrad_common::policy::Network;
use serde::{Deserialize, Serialize};

/// Where a run is in its turns of learning and trials.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Schedule {
    /// The policy on trial in the next round, if it is not the one being trained.
    pub trial: Option<Network>,
    /// Whether the next round explores, so that its episodes are no policy's own.
    pub wanders: bool,
    /// Whether it does so by a softer policy, and not by holding its noise.
    #[serde(default)]
    pub softens: bool,
    /// The steps of the run when the policy was last trained.
    pub trained_at: u64,
    /// Whether the policy has had a trial since then.
    pub is_tried: bool,
    /// Whether any policy has had one.
    pub has_trials: bool,
    /// Whether the policy came with a scaling, which its weights were trained for.
    pub keeps_scaling: bool,
    /// The steps of the longest episode so far.
    pub longest: u32,
    /// The share of the budget that calibration would need, if a limit binds.
    #[serde(default)]
    pub calibration_share: f64,
    /// Whether the last update had a budget.
    #[serde(default)]
    pub has_budget: bool,
    /// The search for the size of the actions, which comes before all else.
    #[serde(default)]
    pub narrowing: Option<Narrowing>,
    #[serde(default)]
    pub deadline: Deadline,
    #[serde(default)]
    pub lattice: Lattice,
    /// The clone that imitation started from.
    #[serde(default)]
    pub cloned: Option<Cloned>,
}

impl Schedule {
    /// The share of the budget that goes on the last trials. It holds one long episode, unless that is over a quarter.
    pub(crate) fn trial_share(&self, problem: &Problem) -> f64 {
        let (budget, learning) = (problem.settings.budget, &problem.settings.learning);
        let share = learning.trial_share.max(self.calibration_share);
        budget.spent(self.longest.into(), 1).map_or(0.0, |one| share.max(one.min(0.25)))
    }

    /// Whether training has yet to give way to them.
    pub(crate) fn is_training(&self, problem: &Problem, clock: Clock) -> bool {
        let spent = problem.settings.budget.spent(clock.steps, clock.episodes);
        spent.is_none_or(|spent| spent + 1e-9 < 1.0 - self.trial_share(problem))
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
    spent.unwrap_or(clock.steps as f64 / (clock.steps as f64 + problem.settings.learning.fading_steps)).min(1.0)
}

/// The minibatches that `fitted` takes for these new `steps`.
pub(crate) fn updates_earned(problem: &Problem, policy: &Network, clock: Clock, steps: u64) -> u64 {
    let learning = &problem.settings.learning;
    let ratio = match policy.images.iter().map(|image| image.products()).sum::<usize>() {
        0 => (learning.least_updates / planned_steps(problem, clock)).min(1.0).max(learning.updates_per_step),
        products => {
            let reuse =
                (learning.image_products / products as f64).min(learning.most_image_reuse).max(learning.least_image_reuse);
            reuse / learning.image_batch as f64
        }
    };
    ((ratio * steps as f64 / problem.settings.thinning()).ceil() as u64).min(learning.most_updates)
}

/// Whether `fitted` is still gathering varied data, with its policy as it began.
pub(crate) fn is_warming_up(problem: &Problem, clock: Clock, replay: &Replay) -> bool {
    let learning = &problem.settings.learning;
    let is_few = replay.numbers().end < learning.warm_up_episodes;
    let share = if is_few { learning.warm_up_share.max(0.5) } else { learning.warm_up_share };
    let warm_up = learning.warm_up.min(share * planned_steps(problem, clock).min(f64::MAX));
    problem.settings.estimator == Estimator::Fitted && (clock.steps.max(replay.step_count()) as f64) < warm_up
}
