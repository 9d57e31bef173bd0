//! What a network's rounds do to find out about their environment, beside following the policy.

use super::schedule::{is_warming_up, progress};
use super::{AnyEstimator, NetworkLearner};
use crate::cells::lattice::Lattice;
use crate::findings::Findings;
use crate::learning::Learning;
use crate::phases::outcomes::sampled_occupancy;
use crate::policy::narrowing::Narrowing;
use crate::policy::networks::sharpened;
use crate::problem::{Class, Estimator, Problem};
use crate::progress::{Clock, Diagnostics};
use crate::replay::Replay;
use crate::uncertainty::Gauges;
use crate::utility::Utility;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Network;
use fitgrad_common::spaces::Spaces;
use std::borrow::Cow;

impl NetworkLearner {
    /// The network of the next round.
    pub(crate) fn acting(&self, problem: &Problem) -> Network {
        match &self.schedule.trial {
            Some(trial) => trial.clone(),
            None if self.schedule.wanders => self.wanderer(&problem.settings.learning).0,
            None => self.policy.clone(),
        }
    }

    /// Whether every other round should explore. It decides how, too.
    pub(crate) fn should_wander(&mut self, problem: &Problem, clock: Clock, replay: &Replay) -> bool {
        // While all the policy's episodes earn the same there is no gradient to follow, and wandering costs nothing.
        let is_blind = problem.settings.estimator == Estimator::Fitted && !self.selection.has_varied();
        let explores = (is_blind || is_warming_up(problem, clock, replay)) && self.schedule.cloned.is_none();
        self.schedule.softens = !explores && self.is_missing_reward(problem);
        explores || self.schedule.softens
    }

    /// Decides whether the next round explores.
    pub(crate) fn plan_wandering(&mut self, problem: &Problem, clock: Clock, replay: &Replay) {
        self.schedule.wanders =
            self.should_wander(problem, clock, replay) && self.schedule.trial.is_none() && clock.updates % 2 == 1;
    }

    /// The network of a round that explores, and for how many steps it keeps its noise.
    pub(crate) fn wanderer(&self, learning: &Learning) -> (Network, u32) {
        match self.schedule.softens {
            true => (sharpened(self.policy.clone(), learning.softening.recip()), 1),
            false => (self.policy.clone(), learning.hold),
        }
    }

    fn restart_critics(&mut self, problem: &Problem) {
        self.estimator =
            AnyEstimator::new(&self.for_estimator(problem), &self.policy).expect("the class was checked at the start");
    }

    /// Starts critics that are new afresh if the first `episodes` lie on a lattice.
    pub(crate) fn find_lattice<'a>(&mut self, problem: &Problem, episodes: impl FnOnce() -> Cow<'a, Episodes>) {
        if problem.settings.class == Class::Learned && matches!(&self.estimator, AnyEstimator::Fitted(fitted) if fitted.is_new())
        {
            let found = Lattice::of(&self.policy.spaces, &episodes().vector().observations, &problem.settings.learning);
            if found.inputs() != std::mem::replace(&mut self.schedule.lattice, found.clone()).inputs() {
                self.restart_critics(problem);
            }
        }
    }

    /// Notes the longest of `episodes`, and starts the critics afresh if they change what is known of a deadline.
    pub(crate) fn watch_lengths(&mut self, problem: &Problem, episodes: &Episodes) {
        self.schedule.longest = episodes.lengths.iter().fold(self.schedule.longest, |longest, &length| longest.max(length));
        let before = self.schedule.deadline.steps;
        if problem.objective.horizon.is_none() && matches!(problem.spec.spaces, Spaces::Vector(_)) {
            self.schedule.deadline.observe(episodes, problem.settings.learning.deadline_episodes);
        }
        if self.schedule.deadline.steps != before {
            self.restart_critics(problem);
        }
    }

    /// Whether many recent episodes have found nothing of a sparse reward that others have found.
    fn is_missing_reward(&self, problem: &Problem) -> bool {
        let is_fitted = problem.settings.estimator == Estimator::Fitted && problem.goal.is_cumulative();
        is_fitted && self.selection.has_varied() && self.selection.blank_share > problem.settings.learning.blank_share
    }

    /// The problem as the estimator should take it now: with any deadline as its horizon, and the entropy that it needs.
    pub(crate) fn for_estimator(&self, problem: &Problem) -> Problem {
        let mut own = problem.clone();
        own.objective.horizon = own.objective.horizon.or(self.schedule.deadline.steps);
        own.cells.lattice = self.schedule.lattice.clone();
        let learning = &mut own.settings.learning;
        if !self.policy.images.is_empty() {
            learning.weight_decay = learning.weight_decay.max(learning.image_decay);
            learning.trace = learning.trace.min(learning.image_trace);
        }
        if let Some(cloned) = &self.schedule.cloned {
            learning.entropy_share = learning.entropy_share.max(cloned.entropy_share);
        }
        if problem.goal.sampled().next().is_some() {
            learning.on_policy_entropy = learning.on_policy_entropy.max(learning.sampled_entropy);
        }
        // At a kink the best response jumps, and never settles. A soft and quick one follows the shadow reward smoothly.
        if problem.goal.has_kinks() && self.policy.deviation_count() == 0 {
            learning.entropy_share = learning.entropy_share.max(learning.kink_entropy_share);
            let usual = Learning::default();
            if learning.policy_delay == usual.policy_delay {
                learning.policy_delay = 1;
            }
            if learning.final_rate == usual.final_rate {
                learning.final_rate = 1.0;
            }
        }
        if self.is_missing_reward(problem) {
            learning.entropy_share = learning.entropy_share.max(learning.blank_entropy_share);
        }
        own
    }

    /// Takes a trial of a range of actions, from which nothing else is learned.
    pub(crate) fn narrow(&mut self, problem: &Problem, clock: Clock, episodes: &Episodes, narrowing: Narrowing) -> Findings {
        let (learning, occupancy) = (&problem.settings.learning, sampled_occupancy(problem, &self.policy, episodes));
        let rewards = problem.cells.rewards(episodes, &problem.goal.tangent(&occupancy, learning.smoothing).shadow_reward);
        self.schedule.narrowing = narrowing.next(&mut self.policy, &rewards, 2.0 * progress(problem, clock) > 1.0, learning);
        let unknown = Gauges { norm: f64::NAN, variance: f64::NAN, chi_square: f64::NAN };
        let diagnostics = Diagnostics { utility: problem.goal.value(&occupancy), std_error: f64::NAN, ..unknown.into() };
        Findings { diagnostics, occupancy, ..Findings::default() }
    }
}
