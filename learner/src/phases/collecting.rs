//! Which episodes a network's learner wants next, and with which policies.

use super::estimator::AnyEstimator;
use super::schedule::{Phase, TRIAL_SHARE};
use super::{NetworkLearner, for_actors};
use crate::dual::needs::{allows_lag, follows_own_episodes, least_episodes};
use crate::policy::narrowing;
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Request};
use crate::replay::numbered::{tabulate, vectorise};
use crate::stream::{Behaviours, Cohort, Exploration, Holds, Role};
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::spaces::Spaces;
use std::borrow::Cow;
use std::sync::Arc;

/// The steps between two updates: a share of the steps so far, within two limits.
struct Spacing {
    share: f64,
    least: f64,
    most: f64,
}

const FITTED: Spacing = Spacing { share: 0.025, least: 250.0, most: 1000.0 };
const VARIATIONAL: Spacing = Spacing { share: 0.04, least: 400.0, most: 40_000.0 };
const VARIANCE_REDUCED: Spacing = Spacing { share: 0.01, ..VARIATIONAL };
/// The last share of a budget holds several trials of an on-policy estimator.
const ON_POLICY_TRIAL: Spacing = Spacing { share: TRIAL_SHARE / 8.0, ..VARIATIONAL };

impl Spacing {
    fn after(&self, clock: Clock) -> u64 {
        (self.share * clock.steps as f64).clamp(self.least, self.most) as u64
    }
}

impl NetworkLearner {
    /// Which of the episodes that are no trials explore.
    fn exploration(&self, problem: &Problem, clock: Clock) -> Exploration {
        match self.phase(problem, clock) {
            _ if problem.settings.estimator != Estimator::Fitted || self.schedule.cloned.is_some() => Exploration::None,
            Phase::WarmUp | Phase::Train if !follows_own_episodes(&problem.goal) => Exploration::All,
            Phase::WarmUp => Exploration::Half,
            _ => Exploration::None,
        }
    }

    /// Held noise spoils fine control, so it is used only while episodes miss the reward.
    fn holds(&self, problem: &Problem) -> Holds {
        Holds { longest: problem.settings.learning.longest_hold, share: self.schedule.ties.held_share() }
    }

    /// The role and the network of the next round.
    fn round_behaviour(&self, problem: &Problem, clock: Clock) -> (Role, &Network) {
        match &self.schedule.trial {
            Some(trial) => (Role::Trial, trial),
            None if self.has_judged() && self.exploration(problem, clock).includes(clock.updates) => {
                (Role::Exploring, &self.policy)
            }
            None => (Role::Training, &self.policy),
        }
    }

    /// The next round of whole episodes. Its size and its cut also serve a window of the stream.
    pub(crate) fn request(&self, problem: &Problem, clock: Clock) -> Request {
        let (role, network) = self.round_behaviour(problem, clock);
        let (phase, least) = (self.phase(problem, clock), least_episodes(&problem.goal));
        let (steps, episodes) = match &self.estimator {
            _ if phase == Phase::Narrow => (narrowing::TRIAL_STEPS, 1),
            AnyEstimator::Fitted(_) => (FITTED.after(clock), least),
            AnyEstimator::OnPolicy(_) if role == Role::Trial => (ON_POLICY_TRIAL.after(clock), 2 * least),
            AnyEstimator::OnPolicy(_) if problem.settings.estimator == Estimator::Variational => {
                (VARIATIONAL.after(clock), 2 * least)
            }
            AnyEstimator::OnPolicy(estimator) => {
                let size = estimator.recursion.relative_size(problem);
                (size * VARIANCE_REDUCED.after(clock), 4 * size * least)
            }
        };
        Request {
            policy: for_actors(problem, network),
            steps,
            episodes: match phase {
                Phase::Calibrate => 2,
                Phase::Select => 1,
                _ => episodes,
            },
            reserve: if matches!(phase, Phase::WarmUp | Phase::Train) { self.schedule.trial_share(problem) } else { 0.0 },
            cut: self.dual.cut(problem, self.schedule.longest),
            hold: if role == Role::Exploring { self.holds(problem).of_turn(clock.updates) } else { 1 },
            allows_probe: role != Role::Trial && self.has_judged() && matches!(phase, Phase::WarmUp | Phase::Train),
        }
    }

    /// The `round` that was requested at `clock`, with its role and its episodes as vectors.
    pub(crate) fn cohort<'a>(&self, problem: &Problem, clock: Clock, round: Cohort<'a>) -> Cohort<'a> {
        let (role, network) = self.round_behaviour(problem, clock);
        let episodes = match &problem.spec.spaces {
            Spaces::Table(table) => Cow::Owned(vectorise(&round.episodes, &tabulate(network, table))),
            Spaces::Vector(_) => round.episodes,
        };
        let is_held = self.holds(problem).of_turn(clock.updates) > 1;
        Cohort {
            role,
            policy: (role != Role::Exploring).then(|| Policy::Network(network.clone()).into()),
            episodes,
            is_held,
            ..round
        }
    }

    /// The policies for a window of the stream that begins at `clock`, unless the learner needs a round then.
    pub(crate) fn behaviours(&self, problem: &Problem, clock: Clock) -> Option<Behaviours> {
        let (AnyEstimator::Fitted(agent), Spaces::Vector(_)) = (&self.estimator, &problem.spec.spaces) else { return None };
        let (phase, learning, cloned) = (self.phase(problem, clock), &problem.settings.learning, self.schedule.cloned.as_ref());
        let is_trying_clone = cloned.is_some() && clock.updates < 2 * learning.clone_trials;
        if !matches!(phase, Phase::WarmUp | Phase::Train) || !allows_lag(problem) || is_trying_clone {
            return None;
        }
        let shared = |network: Network| Arc::new(Policy::Network(network));
        let written = || self.dual.as_written(&self.selection, problem, cloned, agent.averaged(&self.policy));
        Some(Behaviours {
            newest: shared(self.policy.clone()),
            trial: (self.schedule.trained_at > 0 && phase == Phase::Train).then(|| shared(written())),
            clone: self.leading_clone(problem).cloned().map(shared),
            exploration: self.exploration(problem, clock),
            holds: self.holds(problem),
        })
    }
}
