//! When training gives way to an assessment, how large that is, and what follows from it.

use crate::assessment::margin::Test;
use crate::assessment::{Assessment, Background, Reading, Report, Seen, Size};
use crate::ends::Ends;
use crate::findings::Findings;
use crate::markov::counts::Counts;
use crate::problem::{Budget, Problem};
use crate::progress::{Clock, Stop};
use crate::rounds::Lengths;
use crate::utility::Utility;
use fitgrad_common::policy::Policy;
use fitgrad_common::signals::Ranges;
use serde::{Deserialize, Serialize};

/// The share of a budget that goes on whole fresh episodes,
const SHARE: f64 = 0.04;
/// unless that is more than this many steps, and a hundred episodes.
const AMPLE_STEPS: f64 = 1e6;
/// The share that the test of limits may raise it to.
const MOST_SHARE: f64 = 0.3;
/// With no budget, that test may have this many times the steps of training.
const MOST_RATIO: f64 = 4.0;
/// Training then waits for a test of that size, for up to this many steps of a table, or this many of a network.
const MOST_WAITING: [f64; 2] = [1e8, 1e6];
/// The share by which a budget may be overshot.
const OVERSHOOT: f64 = 0.1;
/// A policy aims to pass the test by this many standard errors, and the safer one that follows a failure by this many.
const ASSURANCES: [f64; 2] = [1.5, 3.0];
/// After an assessment that came to nothing, the next waits for this many times its steps, or this many if trials must call for it.
const WAITS: [f64; 2] = [10.0, 1.0];
/// A network has converged when it is shown to be within this share of the way from its first utility to the ceiling.
const CONVERGED: f64 = 0.02;
/// Its distance from the ceiling is reported once it is shown to be within this share.
const TRUSTED: f64 = 0.05;
/// The most episodes that may go on showing that.
const MOST_PROOF_EPISODES: f64 = 3000.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub assessment: Option<Assessment>,
    /// The share of the budget that is kept for it. It is settled once half the budget is spent.
    reserve: f64,
    /// The steps and the episodes that are kept for the comparison with the start.
    #[serde(default)]
    pub for_start: [u64; 2],
    /// After an assessment that came to nothing, only the end of the budget starts another before this step.
    quiet_until: u64,
    /// The utility of the first policy.
    first_utility: Option<f64>,
    /// Whether a policy that was tried before the end has failed the test of the limits.
    #[serde(default)]
    has_breached: bool,
    /// The assessment that a network retreated from, until the new one is over.
    #[serde(default)]
    rejected: Option<Assessment>,
}

/// What an [`Ending`] knows of its run.
#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    pub problem: &'a Problem,
    pub clock: Clock,
    pub findings: &'a Findings,
    pub seen: &'a Seen,
    pub lengths: Lengths,
    pub ends: Ends,
    pub background: &'a Background,
    /// All of a table's steps.
    pub counts: Option<&'a Counts>,
}

/// What the newest fresh episodes have led to.
pub(crate) enum Verdict {
    Undecided,
    /// The policy is not what it was hoped to be, so training goes on.
    Abandoned,
    /// A limit was not shown to be kept, and a safer policy can face this test.
    Retreat(Test),
    Over,
}

impl Situation<'_> {
    fn test(self, steps: f64, assurance: f64) -> Test {
        Test {
            steps,
            longest: self.seen.longest(self.problem.cut()),
            ranges: self.seen.ranges(&self.problem.spec),
            assurance,
            is_ripe: true,
        }
    }

    /// The fresh steps that a run of `steps` steps should have, where limits may take `most`.
    fn fresh_steps(self, steps: f64, most: f64) -> f64 {
        let (test, limits) = (self.test(0.0, ASSURANCES[0]), self.problem.goal.limits.iter());
        let wanted = limits.zip(&self.findings.noises).map(|(limit, &noise)| test.steps_wanted(self.problem, limit, noise));
        wanted.fold(0.0, f64::max).min(most).max(self.whole_steps(steps))
    }

    fn whole_steps(self, steps: f64) -> f64 {
        (SHARE * steps).min(AMPLE_STEPS.max(100.0 * f64::from(self.lengths.longest)))
    }

    /// The steps that the budget comes to, if there is one.
    fn planned_steps(self) -> Option<f64> {
        let spent = self.problem.settings.budget.spent(self.clock.steps, self.clock.episodes)?;
        Some(self.clock.steps as f64 / spent)
    }

    /// What is left of the budget, were it larger by `overshoot`: the steps and the episodes.
    fn room(self, overshoot: f64) -> [f64; 2] {
        let budget = self.problem.settings.budget;
        [(budget.steps, self.clock.steps), (budget.episodes, self.clock.episodes)]
            .map(|(all, used)| all.map_or(f64::INFINITY, |all| (((1.0 + overshoot) * all as f64).floor() - used as f64).max(0.0)))
    }
}

impl Ending {
    /// The part of `budget` that goes on training.
    pub(crate) fn for_training(&self, budget: Budget) -> Budget {
        let reserve = if self.reserve > 0.0 { self.reserve } else { SHARE };
        let less = |all: u64, more: u64| all - (((reserve * all as f64 - 1e-6).ceil() as u64).max(2) + more).min(all / 2);
        let [steps, episodes] = self.for_start;
        Budget {
            steps: budget.steps.map(|all| less(all, steps)),
            episodes: budget.episodes.map(|all| less(all, episodes)),
            ..budget
        }
    }

    /// The test that the policy should be made for.
    pub(crate) fn test(&self, at: Situation) -> Test {
        let so_far = at.clock.steps as f64;
        let steps =
            at.planned_steps().map_or_else(|| at.fresh_steps(so_far, MOST_RATIO * so_far), |all| self.reserve.max(SHARE) * all);
        let test = at.test(steps, ASSURANCES[0]);
        let needs = at
            .problem
            .goal
            .limits
            .iter()
            .zip(&at.findings.noises)
            .map(|(limit, &noise)| test.steps_needed(at.problem, limit, noise));
        let most = if at.problem.is_tabular() { MOST_WAITING[0] } else { MOST_WAITING[1] };
        let needed = needs.filter(|needed| *needed < MOST_RATIO * most).fold(0.0, f64::max);
        Test { is_ripe: MOST_RATIO * so_far >= needed, ..test }
    }

    /// Takes what an update of training found.
    pub(crate) fn observe(&mut self, at: Situation) {
        self.first_utility.get_or_insert(at.findings.diagnostics.utility);
        if let Some(all) = at.planned_steps().filter(|all| self.reserve == 0.0 || 2.0 * at.clock.steps as f64 <= *all) {
            // It holds two episodes, or one where those would be dear.
            let one = at.lengths.mean / all;
            let of_episodes = if 2.0 * one <= OVERSHOOT { 2.0 * one } else { one.min(0.25) };
            self.reserve = (at.fresh_steps(all, MOST_SHARE * all) / all).max(of_episodes);
        }
    }

    /// Makes room for one episode as long as the recent ones, however late those have come.
    pub(crate) fn make_room(&mut self, at: Situation) {
        let needed = at.planned_steps().map_or(0.0, |all| at.lengths.peak / all - 0.9 * OVERSHOOT);
        if needed > SHARE {
            self.reserve = self.reserve.max(needed);
        }
    }

    /// Drops an assessment that was made for another budget, unless the new one is spent too. Returns whether it did.
    pub(crate) fn reopen(&mut self, budget: Budget, clock: Clock) -> bool {
        let Some(assessment) = self.assessment.as_mut().filter(|assessment| assessment.budget != budget) else { return false };
        match budget.reached(clock).filter(|_| assessment.report.is_some()) {
            Some(spent) => {
                let aims = |budget: Budget| (budget.tolerance, budget.target_return);
                assessment.cause = if aims(budget) == aims(assessment.budget) { assessment.cause } else { spent };
                assessment.budget = budget;
            }
            None => (self.assessment, self.rejected) = (None, None),
        }
        self.assessment.is_none()
    }

    /// Whether it has seen an update. A run of a release that assessed nothing has one that has not.
    pub(crate) fn has_observed(&self) -> bool {
        self.first_utility.is_some()
    }

    /// Why the policy should be assessed now, if it should.
    pub(crate) fn cause(&self, at: Situation) -> Option<Stop> {
        let (budget, findings) = (at.problem.settings.budget, at.findings);
        let is_close = findings.diagnostics.suboptimality_bound.zip(budget.tolerance).is_some_and(|(gap, most)| gap < most);
        let is_free = at.clock.steps >= self.quiet_until && findings.breach.is_none() && self.test(at).is_ripe;
        let settled = findings.settled.filter(|&stop| !budget.is_set() && (stop == Stop::Stalled || is_free));
        let is_in_reach = |target: f64| findings.trial_return.is_none_or(|found| found >= target);
        let target = budget.target_return.filter(|&target| is_free && is_in_reach(target)).map(|_| Stop::Target);
        let spent = self.for_training(budget).reached(at.clock);
        (is_close && (is_free || spent.is_some())).then_some(Stop::Tolerance).or(spent).or(settled).or(target)
    }

    pub(crate) fn begin(&mut self, at: Situation, cause: Stop, policy: Policy) {
        let (so_far, has_limits) = (at.clock.steps as f64, !at.problem.goal.limits.is_empty());
        let ([left, most_episodes], [most_steps, _]) = (at.room(0.0), at.room(OVERSHOOT));
        let most_length = if cause == Stop::Target { 4.0 * f64::from(at.lengths.longest) } else { f64::INFINITY };
        let size = match self.for_training(at.problem.settings.budget).reached(at.clock) {
            Some(_) => {
                let all = at.planned_steps().unwrap_or(so_far);
                // A last round of training may have run into the reserve.
                let steps = left.max((0.75 * self.reserve * all).min(most_steps - f64::from(at.lengths.longest)));
                Size { steps, whole_steps: at.whole_steps(all), least_episodes: 2.0, most_steps, most_episodes, most_length }
            }
            None => {
                let steps = if cause == Stop::Target && !has_limits {
                    0.01 * so_far
                } else {
                    at.fresh_steps(so_far, MOST_RATIO * so_far)
                };
                let ample = steps + 0.5 * so_far + 8.0 * f64::from(at.lengths.longest);
                let most_steps = if cause == Stop::Target || is_claim(at.problem, cause) { left } else { ample.min(most_steps) };
                let whole_steps = at.whole_steps(so_far);
                Size { steps: steps.min(left), whole_steps, least_episodes: 30.0, most_steps, most_episodes, most_length }
            }
        };
        self.assessment = Some(Assessment::new(at.problem, cause, policy, size, at.clock, at.ends));
    }

    /// Starts on a safer `policy`, which was made for `test`.
    pub(crate) fn retreat(&mut self, at: Situation, policy: Policy, test: &Test) {
        let Some(failed) = self.assessment.take() else { return };
        let [most_steps, most_episodes] = at.room(OVERSHOOT);
        let most_length = f64::INFINITY;
        let size = Size { steps: test.steps, whole_steps: 0.0, least_episodes: 2.0, most_steps, most_episodes, most_length };
        self.assessment =
            Some(Assessment { is_retreat: true, ..Assessment::new(at.problem, failed.cause, policy, size, at.clock, at.ends) });
        // A table's model has vouched for its safer policy. Nothing has for a network's.
        self.rejected = Some(failed).filter(|_| !at.problem.is_tabular());
    }

    /// Whether `utility` is under the most that the ranges allow by at most `share` of what the first policy was.
    fn is_near_ceiling(&self, at: Situation, utility: f64, share: f64) -> bool {
        let ceiling = ceiling(at.problem).filter(|_| at.seen.is_as_declared(&at.problem.spec));
        let first = self.first_utility.filter(|_| at.problem.settings.start.is_none()).unwrap_or(0.0);
        ceiling.is_some_and(|ceiling| ceiling - utility <= share * (ceiling - first))
    }

    /// The suboptimality of a network whose assessment is over, if it can be trusted.
    pub(crate) fn suboptimality_estimate(&self, at: Situation) -> Option<f64> {
        let utility = &self.assessment.as_ref()?.report.as_ref()?.utility;
        let ceiling =
            ceiling(at.problem).filter(|_| !at.problem.is_tabular() && self.is_near_ceiling(at, utility.lower, TRUSTED))?;
        Some((ceiling - utility.estimate).max(0.0))
    }

    /// Looks at the fresh episodes so far. Unless it is undecided or abandoned, the assessment has its report.
    pub(crate) fn decide(&mut self, at: Situation) -> Verdict {
        let Some(assessment) = &self.assessment else { return Verdict::Undecided };
        let (problem, budget) = (at.problem, at.problem.settings.budget);
        let read = || {
            Report::new(&Reading::new(problem, &assessment.policy, &assessment.tally, at.seen).knowing(at.counts), at.background)
        };
        let is_complete = |least_episodes| assessment.is_complete(at.clock, at.lengths, least_episodes);
        let (episodes, cost) = (assessment.tally.totals.length.count, assessment.steps(at.clock));
        let meets = budget
            .target_return
            .and_then(|target| assessment.meets(problem, target, at.seen.ranges(&problem.spec)[0].overall().0));
        let spent = self.for_training(budget).reached(at.clock);
        let is_hopeless = match assessment.cause {
            Stop::Target => {
                let is_dear = episodes >= 40.0 && cost > 0.5 * assessment.began.steps as f64 + assessment.size.steps;
                let is_late = spent.is_some() || is_complete(f64::INFINITY);
                match meets {
                    Some(true) if is_complete(0.0) => false,
                    Some(true) => return Verdict::Undecided,
                    _ if meets == Some(false) || is_dear || is_late => true,
                    _ => return Verdict::Undecided,
                }
            }
            cause if is_claim(problem, cause) => {
                let utility = read().utility;
                match self.is_near_ceiling(at, utility.lower, CONVERGED) {
                    true if is_complete(0.0) => false,
                    true => return Verdict::Undecided,
                    _ if episodes == 0.0 => return Verdict::Undecided,
                    _ if !self.is_near_ceiling(at, utility.estimate, 0.25 * CONVERGED) || episodes > MOST_PROOF_EPISODES => true,
                    _ => return Verdict::Undecided,
                }
            }
            _ if is_complete(assessment.size.least_episodes) => false,
            _ => return Verdict::Undecided,
        };
        let report = (!is_hopeless).then(read);
        let is_breached = report.as_ref().is_some_and(|report| report.breach.is_some());
        let is_early = [Stop::Target, Stop::Tolerance, Stop::Converged].contains(&assessment.cause);
        // Training gets one more chance at the limits, or all that its budget has left.
        if is_hopeless || is_breached && is_early && spent.is_none() && (budget.is_set() || !self.has_breached) {
            self.has_breached |= is_breached;
            let wait = if at.findings.trial_return.is_some() && assessment.cause == Stop::Target { WAITS[1] } else { WAITS[0] };
            self.quiet_until = at.clock.steps + (wait * cost).min(at.clock.steps as f64).max(0.1 * at.clock.steps as f64) as u64;
            self.assessment = None;
            return Verdict::Abandoned;
        }
        let [steps, episodes] = at.room(OVERSHOOT);
        let spare = (steps - 0.5 * f64::from(at.lengths.longest)).min(episodes * assessment.tally.totals.length.mean());
        let steps = if budget.is_set() { spare } else { 2.0 * cost };
        let can_retreat = is_breached && !assessment.is_retreat;
        let is_close = is_claim(problem, assessment.cause)
            && report
                .as_ref()
                .zip(ceiling(problem).zip(budget.tolerance))
                .is_some_and(|(report, (top, most))| top - report.utility.lower < most);
        let Some(assessment) = &mut self.assessment else { return Verdict::Undecided };
        assessment.report = report;
        assessment.cause = match assessment.cause {
            _ if meets == Some(true) && !is_breached => Stop::Target,
            _ if is_breached && is_early => spent.unwrap_or(Stop::Stalled),
            _ if is_close => Stop::Tolerance,
            cause => cause,
        };
        let excess = |own: &Assessment| own.report.as_ref().map_or(f64::NAN, |report| report.excess(&problem.goal.limits));
        if let Some(safer) = self.rejected.take().filter(|first| is_breached && excess(first) < excess(assessment)) {
            *assessment = safer;
        }
        if can_retreat { Verdict::Retreat(at.test(steps.max(1.0), ASSURANCES[1])) } else { Verdict::Over }
    }
}

/// Whether `cause` is a network's claim to have converged, which only fresh episodes can show.
fn is_claim(problem: &Problem, cause: Stop) -> bool {
    cause == Stop::Converged && !problem.is_tabular()
}

/// The greatest utility that the declared ranges allow, for a cumulative reward.
pub(crate) fn ceiling(problem: &Problem) -> Option<f64> {
    let layout = &problem.cells.layout;
    let shadow_reward = problem.goal.is_cumulative().then(|| problem.goal.tangent(&layout.zeros(), 0.0).shadow_reward)?;
    let anything = Ranges { ongoing: (f64::NEG_INFINITY, f64::INFINITY), last: (f64::NEG_INFINITY, f64::INFINITY) };
    let ranges: Vec<Ranges> = problem.spec.signals.iter().map(|signal| signal.ranges().unwrap_or(anything)).collect();
    Some(layout.reward_ranges(&shadow_reward, &ranges).of_total(layout.total, 1.0).1).filter(|ceiling| ceiling.is_finite())
}
