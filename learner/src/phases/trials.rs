//! Which networks get episodes of their own, what those show of them, and which is written.

use super::estimator::{AnyEstimator, retrained};
use super::schedule::{Phase, planned_steps, progress};
use super::selection::Outcomes;
use super::{NetworkLearner, for_actors};
use crate::assessment::Report;
use crate::assessment::margin::Test;
use crate::dual::calibration::Measure;
use crate::dual::needs::is_mixed;
use crate::ends::were_cut;
use crate::findings::Findings;
use crate::policy::cloning::{PASSES, clone_behaviour};
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Diagnostics, Stop};
use crate::replay::numbered::as_vectors;
use crate::replay::{Replay, joined};
use crate::stream::{Cohort, Role, is_clone_turn, is_trial_turn};
use crate::uncertainty::NORMAL_95;
use crate::utility::Utility;
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::{Purpose, stream};

impl NetworkLearner {
    /// The policy to write.
    pub(crate) fn written(&self, problem: &Problem) -> Policy {
        match self.dual.calibrated(&self.selection, problem) {
            Some(calibration) => for_actors(problem, &calibration.policy()),
            None => match (&self.estimator, self.selection.best(problem)) {
                // With no trial of a trained policy, or no room for one at the end, the newest is the best guess.
                (AnyEstimator::Fitted(agent), _) if problem.goal.is_cumulative() && !self.has_recent_trials(problem) => {
                    for_actors(problem, &self.dual.as_written(&self.selection, problem, None, agent.averaged(&self.policy)))
                }
                (_, best) => for_actors(problem, best.map_or(&self.policy, |best| &best.policy)),
            },
        }
    }

    fn has_recent_trials(&self, problem: &Problem) -> bool {
        let has_room = !problem.settings.budget.is_set() || self.schedule.trial_share(problem) > 0.0;
        self.has_judged() && has_room
    }

    /// Whether the policy to write has kept its randomness, though its goal is a cumulative reward.
    pub(crate) fn keeps_randomness(&self, problem: &Problem) -> bool {
        self.selection.best(problem).is_some_and(|best| Some(&best.policy) == self.schedule.unsharpened.as_ref())
    }

    /// Whether any policy has finished an episode of its own.
    pub(crate) fn has_judged(&self) -> bool {
        !self.selection.candidates.is_empty()
    }

    /// The clone of the demonstrations, while it would be written. It is tried again and again, since it may have been lucky.
    pub(super) fn leading_clone(&self, problem: &Problem) -> Option<&Network> {
        self.selection.best(problem).filter(|best| best.is_clone).map(|best| &best.policy)
    }

    /// The policy to try in the next round, if that is not a round of training.
    pub(super) fn next_trial(&mut self, problem: &Problem, clock: Clock, replay: &Replay) -> Option<Network> {
        let (learning, phase) = (&problem.settings.learning, self.phase(problem, clock));
        if let Some(calibration) = &self.dual.calibration {
            return Some(calibration.policy());
        }
        if phase == Phase::Select && self.schedule.is_tried {
            return self.selection.most_promising(problem).map(|candidate| candidate.policy.clone());
        }
        let is_early = clock.updates.is_multiple_of(2) && clock.updates < 2 * learning.clone_trials;
        let is_again = phase != Phase::Select && is_clone_turn(clock.updates) && self.leading_clone(problem).is_some();
        if let Some(cloned) = self.schedule.cloned.as_ref().filter(|_| is_early || is_again) {
            return Some(cloned.policy.clone());
        }
        let policy = match (&self.estimator, phase) {
            (AnyEstimator::Fitted(agent), Phase::Select) => agent.averaged(&self.policy),
            (AnyEstimator::Fitted(agent), Phase::Train) if is_trial_turn(clock.updates) => agent.averaged(&self.policy),
            (AnyEstimator::OnPolicy(_), Phase::Select) => self.policy.clone(),
            _ => return None,
        };
        self.schedule.is_tried = true;
        if phase == Phase::Select && is_mixed(&problem.goal, &policy) && learning.mixture_share > 0.0 && replay.step_count() > 0 {
            let mut random = stream(problem.settings.seed, Purpose::Resample, clock.updates);
            let first = replay.index(((1.0 - learning.mixture_share) * replay.step_count() as f64) as u64).episode;
            let every = (replay.step_count() as usize).div_ceil(2 * learning.cloning_steps);
            let episodes = joined(replay.episodes().iter().skip(first).step_by(every));
            return Some(clone_behaviour(&episodes, policy, PASSES, learning, &mut random));
        }
        if phase == Phase::Select && problem.goal.is_cumulative() && self.schedule.sharpening.hurts() {
            return Some(self.schedule.unsharpened.insert(policy).clone());
        }
        Some(self.dual.as_written(&self.selection, problem, self.schedule.cloned.as_ref(), policy))
    }

    /// Scores the `policy` that made `episodes`, and lets the dual player descend by them.
    pub(super) fn judge(&mut self, problem: &Problem, clock: Clock, test: &Test, policy: &Network, cohort: &Cohort) {
        let (is_trial, episodes) = (cohort.role == Role::Trial, &*cohort.episodes);
        let Some(outcomes) = self.dual.descend(problem, clock, test, &mut self.selection, policy, episodes) else { return };
        // For these goals, `fitted` trains with far more noise than it would write.
        let goal = &problem.goal;
        let is_noisy = problem.settings.estimator == Estimator::Fitted && (goal.is_cumulative() || goal.imitation().is_some());
        if is_noisy && is_trial && !self.schedule.has_trials {
            self.selection.candidates.clear();
        }
        self.schedule.has_trials |= is_trial;
        if is_trial || !(is_noisy && self.schedule.has_trials) {
            // A return that was cut short cannot be compared with that of a longer episode.
            let longest = episodes.lengths.iter().copied().max();
            self.selection.candidates.retain(|other| !goal.is_episodic() || other.cut_at.is_none() || other.cut_at >= longest);
            let cut_at = were_cut(episodes, cohort.cut).any(|was_cut| was_cut).then_some(cohort.cut);
            self.selection.record(problem, self.dual.slack(), policy, &Outcomes { cut_at, ..outcomes }, clock.steps);
        }
        if let Some(cloned) = &self.schedule.cloned {
            for candidate in &mut self.selection.candidates {
                candidate.is_clone = candidate.policy == cloned.policy;
            }
        }
    }

    /// Starts calibration when training is over. Returns why a run with no budget could stop, once that is over too.
    /// Calibration needs the `replay`, which is given only if no episode is in flight.
    pub(super) fn settle(&mut self, problem: &Problem, clock: Clock, test: &Test, replay: Option<&mut Replay>) -> Option<Stop> {
        let has_budget = problem.settings.budget.is_set();
        let steps = problem.settings.learning.calibration_steps * test.steps;
        if let Some(calibration) = &self.dual.calibration {
            let is_over = (clock.steps - calibration.began) as f64 >= steps.min(2.0 * calibration.began as f64);
            return is_over.then_some(Stop::Stalled);
        }
        let settled = self.record.verdict(problem, &self.selection, clock.steps).filter(|_| test.is_ripe);
        let is_selecting = self.phase(problem, clock) == Phase::Select && replay.is_some();
        let has_just_ended = !std::mem::replace(&mut self.schedule.is_selecting, is_selecting) && is_selecting;
        let has_stalled = !has_budget && settled == Some(Stop::Stalled);
        if let Some(replay) = replay.filter(|_| !problem.goal.limits.is_empty() && (has_just_ended || has_stalled)) {
            self.dual.label(problem, replay);
            let retrain =
                |shadow_reward: &[f64]| retrained(problem, clock, self.horizon(problem), &self.policy, replay, shadow_reward);
            self.dual.calibration = self.dual.new_calibration(&self.selection, problem, clock, &self.policy, &retrain);
            self.selection.forget_cost_noise();
        } else if has_budget && 2.0 * progress(problem, clock) <= 1.0 {
            let is_binding = self.dual.is_binding(&self.selection, problem);
            self.schedule.calibration_share = if is_binding { (steps / planned_steps(problem, clock)).min(0.5) } else { 0.0 };
        }
        settled.filter(|_| self.dual.calibration.is_none())
    }

    /// A policy that is made for `test`, after the last one has failed its own with this `report`.
    pub(crate) fn retreat(
        &mut self,
        problem: &Problem,
        clock: Clock,
        test: &Test,
        report: &Report,
        replay: &mut Replay,
    ) -> Option<Policy> {
        let measure = Measure { totals: report.limits.iter().map(|total| total.estimate).collect(), episodes: report.episodes };
        let problem = &*as_vectors(problem).0;
        self.dual.label(problem, replay);
        let horizon = self.horizon(problem);
        let retrain = |shadow_reward: &[f64]| retrained(problem, clock, horizon, &self.policy, replay, shadow_reward);
        let safer =
            (measure.episodes > 0.0).then(|| self.dual.safer(&mut self.selection, problem, test, measure, &retrain))??;
        Some(for_actors(problem, &safer))
    }

    /// What is known of the policy that would be written now.
    pub(super) fn findings(&self, problem: &Problem, clock: Clock, test: &Test) -> Findings {
        let [critic_loss, policy_entropy] = self.vitals;
        let gauges = Diagnostics { critic_loss, policy_entropy, ..self.gauges.into() };
        let Some(best) = self.selection.best(problem) else {
            let diagnostics = Diagnostics { utility: f64::NAN, std_error: f64::NAN, ..gauges };
            return Findings { diagnostics, ..Findings::default() };
        };
        let calibration = self.dual.calibrated(&self.selection, problem).filter(|calibration| calibration.episodes > 0.0);
        let (occupancy, episodes) = calibration.map_or((&best.occupancy, best.episodes), |own| (&own.occupancy, own.episodes));
        let mut totals = problem.goal.limits.iter().enumerate().map(|(position, limit)| (limit, best.limited(position, limit)));
        let breach = totals.find(|(limit, total)| *total > limit.value && calibration.is_none());

        // As in the assessment, the error has room for a rare step, and for whatever follows a cut.
        let shadow_reward = problem.goal.tangent(occupancy, self.dual.slack()).shadow_reward;
        let (rewards, [weight, time]) = (problem.cells.layout.reward_ranges(&shadow_reward, &test.ranges), self.selection.beyond);
        let ((low, high), (least, most)) = (rewards.overall(), rewards.of_total(time, weight));
        let std_error = self.selection.error(episodes).hypot((high - low) / episodes) + (most - least) / (2.0 * NORMAL_95);
        let std_error = if clock.episodes > 1 && std_error.is_finite() { std_error } else { f64::NAN };
        let layout = &problem.cells.layout;
        let is_reward = problem.goal.is_cumulative() && shadow_reward == layout.only(layout.signal(0), 1.0);
        Findings {
            diagnostics: Diagnostics { utility: problem.goal.value(occupancy), std_error, ..gauges },
            settled: None,
            breach: breach.map(|(limit, total)| limit.broken(total)),
            occupancy: occupancy.clone(),
            noises: self.dual.noises(&self.selection, problem, test, test.steps),
            trial_return: best.total.filter(|_| is_reward && self.schedule.has_trials),
        }
    }
}
