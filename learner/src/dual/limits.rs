//! A network's limits: where to aim, and what to write when they bind.

use super::Dual;
use crate::assessment::margin::{EFFICIENCY, Noise, Test};
use crate::dual::calibration::{Calibration, Measure, Targets};
use crate::dual::multipliers::{Aim, Gains};
use crate::phases::schedule::planned_steps;
use crate::phases::selection::Selection;
use crate::policy::networks::sharpened;
use crate::problem::Problem;
use crate::progress::Clock;
use crate::utility::{Limit, Utility};
use fitgrad_common::policy::Network;

/// Trains a copy of the policy on the replay for a shadow reward, if the estimator can learn from a replay.
pub(crate) type Retrain<'a> = &'a dyn Fn(&[f64]) -> Option<Network>;

/// The policy after training on the replay for the limits alone.
fn trained_for_safety(selection: &Selection, problem: &Problem, retrain: Retrain) -> Option<Network> {
    let mut shadow_reward = problem.cells.layout.zeros();
    for (limit, deviation) in problem.goal.limits.iter().zip(&selection.targets.deviations) {
        shadow_reward[limit.place] -= (limit.value.abs() + deviation).recip();
    }
    retrain(&shadow_reward)
}

/// Whether the limit at this `position` allows for the cost of several steps, so that keeping it is no matter of luck.
fn is_loose(selection: &Selection, position: usize) -> bool {
    selection.targets.is_loose.get(position) == Some(&true)
}

fn has_safe_candidate(selection: &Selection, problem: &Problem) -> bool {
    let mut limits = problem.goal.limits.iter().enumerate();
    selection.best(problem).is_some_and(|best| limits.all(|(i, limit)| best.limited(i, limit) <= limit.value))
}

impl Dual {
    /// The most of an episode's cost that counts as noise. A lone episode far over a limit shows a swing of training instead.
    pub(crate) fn cost_ceilings(&self, selection: &Selection, problem: &Problem, test: &Test) -> Vec<f64> {
        let ceiling = |(position, limit): (usize, &Limit)| match self.calibration.is_none() && is_loose(selection, position) {
            true => limit.value + limit.value.abs() + 3.0 * test.jump(problem, limit),
            false => f64::INFINITY,
        };
        problem.goal.limits.iter().enumerate().map(ceiling).collect()
    }

    /// Whether the limit at this `position` is so cheap that coming close to it would gain less than further training.
    fn is_cheap(&self, selection: &Selection, problem: &Problem, position: usize) -> bool {
        let (limit, best) = (&problem.goal.limits[position], selection.best(problem));
        let price = self.multipliers.of_limits.get(position).map_or(0.0, |own| own.integral.max(own.usual));
        let total = best.and_then(|best| best.total).filter(|_| limit.per_episode && problem.goal.is_linear());
        let utility = total.or(best.map(|best| best.value)).unwrap_or(0.0);
        is_loose(selection, position) && price * limit.value.abs() <= problem.settings.learning.cheap_share * utility.abs()
    }

    pub(crate) fn has_cheap_limits(&self, selection: &Selection, problem: &Problem) -> bool {
        (0..problem.goal.limits.len()).all(|position| self.is_cheap(selection, problem, position))
    }

    /// The noise of each limit's total, when the learner's own estimate will rest on `steps` steps.
    pub(crate) fn noises(&self, selection: &Selection, problem: &Problem, test: &Test, steps: f64) -> Vec<Noise> {
        let (length, time) = (selection.mean_length, problem.objective.total() / EFFICIENCY);
        let deviations = selection.cost_deviations();
        let of = |(position, limit): (usize, &Limit)| {
            // Long episodes are cut short for a discounted total, each at its own step, which doubles the variance of one.
            let [own, worth] = [time, 2.0 * time].map(|most| if limit.per_episode { length } else { length.min(most) });
            let variance = deviations.get(position).map_or(0.0, |deviation| deviation * deviation) * worth / own;
            let episodes = (steps / own).max(1.0);
            let is_idle = self.multipliers.of_limits.get(position).is_none_or(|multiplier| multiplier.integral == 0.0);
            let best = selection.best(problem).filter(|_| is_idle);
            let cheap = if self.is_cheap(selection, problem, position) {
                problem.settings.learning.cheap_room * limit.value.abs()
            } else {
                0.0
            };
            Noise {
                variance,
                steps: own,
                error: (variance / episodes).sqrt().hypot(test.jump(problem, limit) / episodes),
                swing: 0.0,
                spare: best.map_or(0.0, |best| limit.value - best.limited(position, limit)).max(cheap),
            }
        };
        problem.goal.limits.iter().enumerate().map(of).collect()
    }

    /// Sets the targets for `test`, which calibration will meet with this many `steps`.
    pub(crate) fn set_targets(&self, selection: &mut Selection, problem: &Problem, test: &Test, steps: f64) {
        let limits = &problem.goal.limits;
        let has_room = |limit: &Limit| limit.value.abs() >= problem.settings.learning.roomy_steps * test.jump(problem, limit);
        selection.targets.is_loose = limits.iter().map(has_room).collect();
        let noises = self.noises(selection, problem, test, steps);
        let totals = limits.iter().zip(noises).map(|(limit, noise)| limit.value - test.margin(problem, limit, noise)).collect();
        // A total that has not varied still needs a unit.
        let floors = limits.iter().map(|limit| (0.01 * limit.value.abs()).max(1e-3 * test.jump(problem, limit)).max(1e-300));
        let deviations = selection.cost_deviations().into_iter().zip(floors).map(|(found, floor)| found.max(floor)).collect();
        selection.targets = Targets { totals, deviations, ..std::mem::take(&mut selection.targets) };
    }

    /// A cheap limit's price settles as the run goes on, since its swings would cost more than its errors.
    ///
    /// A loose limit on episodes is easiest to keep by doing nothing, so its price must not outrun the learning of the task.
    pub(crate) fn aims(&self, selection: &Selection, problem: &Problem, clock: Clock, measure: &Measure) -> Vec<Aim> {
        let learning = &problem.settings.learning;
        let settled = (1.0 + clock.steps as f64 / learning.gain_steps).recip().max(learning.least_gain);
        let patient = learning.patient_steps / planned_steps(problem, clock);
        let Targets { totals, deviations, .. } = &selection.targets;
        let aim = |(position, limit): (usize, &Limit)| {
            let (total, target, deviation) = (measure.totals[position], totals[position], deviations[position]);
            if limit.per_episode && is_loose(selection, position) && patient > 0.0 && patient < learning.least_gain {
                // The margin is for the policy that is written, which has less noise than the one that is trained.
                let target = target.max(limit.value - learning.patient_margin * limit.value.abs());
                return Aim { total, target, deviation, gains: Gains::Patient(patient) };
            }
            Aim {
                total,
                target,
                deviation,
                gains: Gains::Share(if self.is_cheap(selection, problem, position) { settled } else { 1.0 }),
            }
        };
        problem.goal.limits.iter().enumerate().map(aim).collect()
    }

    /// The calibration whose policy is written. One that has not arrived, or earns far less, gives way to a candidate that was seen to keep the limits.
    pub(crate) fn calibrated(&self, selection: &Selection, problem: &Problem) -> Option<&Calibration> {
        let Some(best) = selection.best(problem).filter(|_| has_safe_candidate(selection, problem)) else {
            return self.calibration.as_ref();
        };
        // The line between two good networks may pass through bad ones.
        let least = best.value - problem.settings.learning.calibration_loss * best.value.abs();
        let is_loose = (0..problem.goal.limits.len()).all(|position| is_loose(selection, position));
        let is_poor = |calibration: &Calibration| is_loose && problem.goal.value(&calibration.occupancy) < least;
        self.calibration.as_ref().filter(|calibration| calibration.has_arrived && !is_poor(calibration))
    }

    /// A search between the anchors, unless the limits have not bound in the second half of the run.
    pub(crate) fn new_calibration(
        &self,
        selection: &Selection,
        problem: &Problem,
        clock: Clock,
        policy: &Network,
        retrain: Retrain,
    ) -> Option<Calibration> {
        let (targets, anchors) = (&selection.targets, &self.anchors);
        if self.has_cheap_limits(selection, problem) && has_safe_candidate(selection, problem) {
            return None;
        }
        let [bold, safe] =
            [&anchors.bold, &anchors.safe].map(|anchor| anchor.as_ref().filter(|anchor| 2 * anchor.made >= clock.steps));
        let is_binding = self.multipliers.of_limits.iter().any(|multiplier| multiplier.price > 0.0);
        let (boldest, over) = match bold {
            Some(bold) => (bold.policy.clone(), Some(bold.measure.clone())),
            None if is_binding && safe.is_none() => (policy.clone(), None),
            None => return None,
        };
        let safest = anchors.safest.as_ref()?;
        let trained = if safe.is_none() { trained_for_safety(selection, problem, retrain) } else { None };
        Some(match trained {
            Some(trained) => {
                let line = [sharpened(trained.clone(), problem.settings.learning.sharpness), trained, boldest];
                Calibration::new(line, true, [None, over], targets, clock.steps)
            }
            None => {
                let safe = safe.unwrap_or(safest);
                let line = [safest.policy.clone(), safe.policy.clone(), boldest];
                Calibration::new(line, false, [Some(safe.measure.clone()), over], targets, clock.steps)
            }
        })
    }

    /// A network that is made for `test`, after the written one has failed its own with this `measure`.
    pub(crate) fn safer(
        &mut self,
        selection: &mut Selection,
        problem: &Problem,
        test: &Test,
        measure: Measure,
        retrain: Retrain,
    ) -> Option<Network> {
        let was_calibrated = self.calibrated(selection, problem).is_some();
        self.set_targets(selection, problem, test, measure.episodes * selection.mean_length);
        if let Some(calibration) = self.calibration.as_mut().filter(|_| was_calibrated) {
            calibration.record(measure);
            (0..4).for_each(|_| calibration.aim(&selection.targets));
            if calibration.is_trained || !calibration.is_at_safest() {
                return Some(calibration.policy());
            }
        }
        let trained = trained_for_safety(selection, problem, retrain);
        let sharp = trained.map(|policy| sharpened(policy, problem.settings.learning.sharpness));
        sharp.or_else(|| self.anchors.safest.as_ref().map(|safest| safest.policy.clone()))
    }
}
