//! What a goal asks of the agent and of its episodes, beyond a shadow reward.

use crate::learning::Learning;
use crate::losses::entropy::EntropyTarget;
use crate::problem::Problem;
use crate::replay::Replay;
use crate::utility::{Goal, Utility};
use fitgrad_common::policy::Network;

/// The fewest episodes of one policy for a utility that is not linear, since one episode shows no occupancy.
const CURVED_EPISODES: u64 = 4;

/// A policy that had become surer than this could not follow a shadow reward that moves.
pub(crate) const MOVING_ENTROPY: EntropyTarget = EntropyTarget { share: 0.3, per_component: -0.5 };

/// What the agent must allow for in one update.
#[derive(Clone, Copy)]
pub(crate) struct Needs<'a> {
    /// Whether the shadow reward is the same throughout the run.
    pub is_stationary: bool,
    /// Whether the policy must keep up with a shadow reward that never settles. It then steps after every minibatch, at a
    /// learning rate that does not fade.
    pub is_quick: bool,
    /// The entropy that the policy must keep throughout, if the shadow reward moves.
    pub least_entropy: Option<EntropyTarget>,
    /// The share of recent episodes that have missed the reward.
    pub missing: f64,
    /// Demonstrations, and the size of the pull towards their actions as a share of the size of the policy's own gradient.
    pub demonstrations: Option<(&'a Replay, f64)>,
}

impl Needs<'_> {
    /// Those of `goal` for `policy`, apart from any that come from demonstrations.
    pub(crate) fn of(goal: &Goal, policy: &Network, learning: &Learning) -> Self {
        let is_quick = is_mixed(goal, policy);
        let share = if is_quick { learning.kink_entropy_share } else { MOVING_ENTROPY.share };
        let least_entropy = (!goal.is_cumulative()).then_some(EntropyTarget { share, ..MOVING_ENTROPY });
        Self { is_stationary: goal.is_cumulative(), is_quick, least_entropy, missing: 0.0, demonstrations: None }
    }
}

/// Whether the optimum lies at a kink of the utility, where the best response among choices jumps, and only a mixture is best.
pub(crate) fn is_mixed(goal: &Goal, policy: &Network) -> bool {
    goal.has_kinks() && policy.deviation_count() == 0
}

/// Whether the shadow reward follows the policy's own episodes, so that training must not explore with any other behaviour.
pub(crate) fn follows_own_episodes(goal: &Goal) -> bool {
    !goal.is_cumulative()
}

/// Whether the learner may go on while episodes are in flight. A shadow reward that follows the newest episodes swings more
/// with that lag, and one episode in flight has little time to gain by it.
pub(crate) fn allows_lag(problem: &Problem) -> bool {
    !follows_own_episodes(&problem.goal) || problem.settings.parallel > 1 || problem.settings.prefers_time
}

/// The fewest episodes that one policy must have in training.
pub(crate) fn least_episodes(goal: &Goal) -> u64 {
    match goal {
        goal if goal.is_curved() => CURVED_EPISODES,
        goal if goal.is_of_distribution() => 2,
        _ => 1,
    }
}

/// The weight of an on-policy estimator's pull towards uniform choices.
pub(crate) fn on_policy_entropy(goal: &Goal, learning: &Learning) -> f64 {
    learning.on_policy_entropy.max(if goal.sampled().next().is_some() { learning.sampled_entropy } else { 0.0 })
}
