//! What `fitted` does with a network while its collecting overlaps its learning.

use super::schedule::is_warming_up;
use super::{AnyEstimator, NetworkLearner};
use crate::assessment::margin::Test;
use crate::dual::shadow::scored;
use crate::findings::Findings;
use crate::lanes::{Role, Shift, Ticket};
use crate::problem::Problem;
use crate::progress::{Clock, Diagnostics};
use crate::replay::{Episode, Replay, joined};
use crate::utility::Utility;
use fitgrad_common::episodes::{Episodes, VectorSteps};
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::{Purpose, stream};
use fitgrad_common::spaces::Spaces;
use std::borrow::Cow;

/// The episodes of one policy that ended in a window.
pub(crate) struct Cohort {
    /// The first of their tickets.
    pub ticket: Ticket,
    pub episodes: Episodes,
}

impl NetworkLearner {
    /// Whether it can learn from episodes that were ordered before its last update.
    pub(crate) fn can_overlap(&self, problem: &Problem, clock: Clock) -> bool {
        let settings = &problem.settings;
        // A shadow reward that follows the newest episodes swings more with a lag, and one lane has little time to gain by that.
        let is_worthwhile = problem.goal.is_cumulative() || settings.parallel > 1 || settings.prefers_time;
        let is_trying_clone = self.schedule.cloned.is_some() && clock.updates < 2 * settings.learning.clone_trials;
        matches!((&self.estimator, &problem.spec.spaces), (AnyEstimator::Fitted(_), Spaces::Vector(_)))
            && (is_worthwhile && !is_trying_clone)
            && (self.schedule.narrowing.is_none() && self.calibration.is_none())
    }

    /// Whether training has yet to give way to the last trials.
    pub(crate) fn is_training(&self, problem: &Problem, clock: Clock) -> bool {
        self.schedule.is_training(problem, clock)
    }

    /// The turns that tickets take, as rounds would.
    pub(crate) fn shifts(&mut self, problem: &Problem, clock: Clock, replay: &Replay) -> Vec<Shift> {
        let learning = &problem.settings.learning;
        let shift = |period, phase, role, (policy, hold): (Network, u32)| Shift {
            period,
            phase,
            role,
            policy: Policy::Network(policy).into(),
            hold,
        };
        let mut shifts = Vec::new();
        if let Some(cloned) = &self.schedule.cloned
            && self.selection.best(problem).is_some_and(|best| best.is_clone)
        {
            shifts.push(shift(2 * learning.trial_every, 1, Role::Trial, (cloned.policy.clone(), 1)));
        }
        if let AnyEstimator::Fitted(fitted) = &self.estimator
            && !is_warming_up(problem, clock, replay)
        {
            shifts.push(shift(
                learning.trial_every,
                0,
                Role::Trial,
                (self.as_written(problem, fitted.averaged(&self.policy)), 1),
            ));
        }
        if self.should_wander(problem, clock, replay) {
            shifts.push(shift(2, 1, Role::Wandering, self.wanderer(learning)));
        }
        shifts.push(shift(1, 0, Role::Training, (self.policy.clone(), 1)));
        shifts
    }

    /// Learns from the `cohorts` that ended in a window, and from the episodes that it left `unfinished`.
    pub(crate) fn learn_window(
        &mut self,
        problem: &Problem,
        clock: Clock,
        cohorts: &[Cohort],
        unfinished: Vec<VectorSteps>,
        test: &Test,
        replay: &mut Replay,
    ) -> Findings {
        let learning = &problem.settings.learning;
        let mut random = stream(problem.settings.seed, Purpose::Update, clock.updates);
        (self.schedule.trial, self.schedule.wanders) = (None, false);
        self.schedule.has_budget = problem.settings.budget.is_set();
        let first = replay.numbers().end;
        for Cohort { ticket, episodes } in cohorts {
            self.watch_lengths(problem, episodes);
            if let (Policy::Network(acting), Role::Training | Role::Trial) = (&*ticket.policy, ticket.role) {
                self.judge(problem, clock, (acting, ticket.role == Role::Trial), &scored(problem, episodes), test);
            }
            self.rescale(problem, episodes);
            replay.extend(Episode::all(episodes, Some(ticket.version)), &problem.cells);
        }
        if !cohorts.is_empty() && problem.goal.sampled().next().is_some() {
            self.shadows.descend(problem, &joined(replay.since(first)), replay.step_count(), &mut random);
        }
        // Until most steps are of finished episodes, the scaling needs the others too.
        if !self.schedule.keeps_scaling && unfinished.iter().map(|steps| steps.len() as u64).sum::<u64>() > replay.step_count() {
            let mut moments = self.moments.clone();
            unfinished.iter().for_each(|steps| moments.add(&steps.observations));
            self.policy.scaling = moments.scaling_for(&self.policy, learning.least_deviation);
        }
        replay.extend_unfinished(unfinished, &problem.cells);
        let shadow_reward = match self.multipliers.occupancy.is_empty() {
            false => Some(self.multipliers.shadow_reward(&problem.goal, learning)),
            true => problem.goal.is_cumulative().then(|| problem.goal.tangent(&problem.cells.layout.zeros(), 0.0).shadow_reward),
        };
        if let Some(shadow_reward) = shadow_reward {
            self.find_lattice(problem, || Cow::Owned(joined(replay.episodes().iter())));
            self.shadows.label(problem, replay);
            self.fit(&self.for_estimator(problem), clock, replay, &shadow_reward, &mut random);
        }
        replay.withdraw(replay.finished_end());
        if !self.has_judged() {
            let diagnostics = Diagnostics { utility: f64::NAN, std_error: f64::NAN, ..self.gauges.into() };
            return Findings { diagnostics, ..Findings::default() };
        }
        Findings { settled: self.settle(problem, clock, test, None), ..self.findings(problem, clock, test) }
    }

    /// Whether any policy has finished an episode of its own.
    pub(crate) fn has_judged(&self) -> bool {
        !self.selection.candidates.is_empty()
    }

    /// Plans the round that follows, once the lanes have run out.
    pub(crate) fn leave_lanes(&mut self, problem: &Problem, clock: Clock, test: &Test, replay: &Replay, findings: &mut Findings) {
        findings.settled = self.settle(problem, clock, test, Some(replay));
        self.schedule.trial = self.next_trial(problem, clock, replay);
        self.plan_wandering(problem, clock, replay);
    }
}
