//! Which networks get episodes of their own, and what those show of them.

use super::schedule::is_warming_up;
use super::{AnyEstimator, NetworkLearner};
use crate::assessment::margin::Test;
use crate::findings::Findings;
use crate::phases::outcomes::outcomes;
use crate::policy::cloning;
use crate::policy::networks::{sharpened, sharpened_apart};
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Diagnostics};
use crate::replay::{Replay, joined};
use crate::uncertainty::NORMAL_95;
use crate::utility::Utility;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Network;
use fitgrad_common::random::{Purpose, stream};

impl NetworkLearner {
    /// The policy to try in the next round, if that is not a round of training.
    pub(crate) fn next_trial(&mut self, problem: &Problem, clock: Clock, replay: &Replay) -> Option<Network> {
        let learning = &problem.settings.learning;
        let is_training = self.schedule.is_training(problem, clock);
        if let Some(calibration) = &self.calibration {
            return Some(calibration.policy());
        }
        if !is_training && self.schedule.is_tried {
            return self.selection.most_promising(problem).map(|candidate| candidate.policy.clone());
        }
        // While the clone would be written it is tried again and again, since its first episodes may have been lucky.
        let is_first = clock.updates.is_multiple_of(2) && clock.updates < 2 * learning.clone_trials;
        let is_leading = is_training && self.selection.best(problem).is_some_and(|best| best.is_clone);
        let cloned = self.schedule.cloned.as_ref();
        if let Some(cloned) = cloned.filter(|_| is_first || is_leading && clock.updates % (2 * learning.trial_every) == 1) {
            return Some(cloned.policy.clone());
        }
        let is_due = clock.updates.is_multiple_of(learning.trial_every) && !is_warming_up(problem, clock, replay);
        let policy = match &self.estimator {
            AnyEstimator::Fitted(fitted) if !is_training || is_due => fitted.averaged(&self.policy),
            AnyEstimator::OnPolicy(_) if !is_training => self.policy.clone(),
            _ => return None,
        };
        self.schedule.is_tried = true;
        let is_mixed = problem.goal.has_kinks() && policy.deviation_count() == 0 && learning.mixture_share > 0.0;
        if is_mixed && !is_training && !replay.episodes().is_empty() {
            let mut random = stream(problem.settings.seed, Purpose::Resample, clock.updates);
            let first = replay.place(((1.0 - learning.mixture_share) * replay.step_count() as f64) as u64).episode;
            let every = (replay.step_count() as usize).div_ceil(2 * learning.cloning_steps);
            let mut episodes = joined(replay.episodes().iter().skip(first).step_by(every));
            return Some(cloning::clone_behaviour(&mut episodes, policy, cloning::PASSES, learning, &mut random));
        }
        Some(self.as_written(problem, policy))
    }

    /// `policy`, without whatever noise its goal has no use for.
    pub(crate) fn as_written(&self, problem: &Problem, policy: Network) -> Network {
        let learning = &problem.settings.learning;
        match &self.schedule.cloned {
            Some(cloned) => cloned.sharpened(policy, learning),
            // A cumulative reward needs no randomness.
            None if problem.goal.is_cumulative() => sharpened(policy, learning.sharpness),
            // States alone say nothing of the noise in real actions, which is seldom wanted.
            None if problem.goal.imitation().is_some() => sharpened_apart(policy, 1.0, learning.sharpness),
            None if problem.goal.is_linear() && self.has_cheap_limits(problem) => {
                sharpened_apart(policy, 1.0, learning.sharpness)
            }
            None => policy,
        }
    }

    /// Scores the policy that made `episodes`.
    pub(crate) fn judge(
        &mut self,
        problem: &Problem,
        clock: Clock,
        (acting, is_trial): (&Network, bool),
        episodes: &Episodes,
        test: &Test,
    ) {
        let (goal, learning) = (&problem.goal, &problem.settings.learning);
        let outcomes = outcomes(problem, &self.multipliers, acting, episodes);
        self.selection.observe(&outcomes, problem, &self.cost_ceilings(problem, test));
        self.set_targets(problem, test, learning.calibration_steps * test.steps);
        let count = outcomes.measure.episodes;
        if let Some(calibration) = &mut self.calibration {
            calibration.average(&outcomes.occupancy, count);
            calibration.record(outcomes.measure);
            return calibration.aim(&self.selection.targets);
        }
        self.multipliers.observe(goal, &outcomes.occupancy, count, &self.aims(problem, clock, &outcomes.measure), learning);
        if !goal.limits.is_empty() {
            self.anchors.observe(acting, outcomes.measure.clone(), &self.selection.targets, clock.steps);
        }
        // For these goals, `fitted` acts with far more noise than it would write.
        let is_noisy = problem.settings.estimator == Estimator::Fitted && (goal.is_cumulative() || goal.imitation().is_some());
        if is_noisy && is_trial && !self.schedule.has_trials {
            self.selection.candidates.clear();
        }
        self.schedule.has_trials |= is_trial;
        if is_trial || !(is_noisy && self.schedule.has_trials) {
            self.selection.record(problem, self.multipliers.slack, acting, &outcomes, clock.steps);
        }
        if let Some(cloned) = &self.schedule.cloned {
            self.selection.candidates.iter_mut().for_each(|candidate| candidate.is_clone = candidate.policy == cloned.policy);
        }
    }

    pub(crate) fn findings(&self, problem: &Problem, clock: Clock, test: &Test) -> Findings {
        let Some(best) = self.selection.best(problem) else { return Findings::default() };
        let calibration = self.calibrated(problem).filter(|calibration| calibration.episodes > 0.0);
        let (occupancy, episodes) = calibration.map_or((&best.occupancy, best.episodes), |own| (&own.occupancy, own.episodes));
        let mut totals = problem.goal.limits.iter().enumerate().map(|(position, limit)| (limit, best.limited(position, limit)));
        let breach = totals.find(|(limit, total)| *total > limit.value && calibration.is_none());

        // As in the assessment, the error has room for a rare step, and for whatever follows a cut.
        let shadow_reward = problem.goal.tangent(occupancy, self.multipliers.slack).shadow_reward;
        let (rewards, [weight, time]) = (problem.cells.layout.reward_ranges(&shadow_reward, &test.ranges), self.selection.beyond);
        let ((low, high), (least, most)) = (rewards.overall(), rewards.of_total(time, weight));
        let std_error = self.selection.error(episodes).hypot((high - low) / episodes) + (most - least) / (2.0 * NORMAL_95);
        let std_error = if clock.episodes > 1 && std_error.is_finite() { std_error } else { f64::NAN };
        let layout = &problem.cells.layout;
        let is_reward = problem.goal.is_cumulative() && shadow_reward == layout.only(layout.signal(0), 1.0);
        Findings {
            diagnostics: Diagnostics { utility: problem.goal.value(occupancy), std_error, ..self.gauges.into() },
            settled: None,
            breach: breach.map(|(limit, total)| limit.broken(total)),
            occupancy: occupancy.clone(),
            noises: self.noises(problem, test, test.steps),
            trial_return: best.total.filter(|_| is_reward && self.schedule.has_trials),
        }
    }
}
