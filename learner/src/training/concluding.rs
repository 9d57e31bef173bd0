//! The end of training: which policy is written, and what fresh episodes show of it.

use super::{Learner, Training};
use crate::assessment::Report;
use crate::ending::{Ending, Verdict};
use crate::problem::Problem;
use crate::progress::Stop;
use crate::start::first_policy;
use fitgrad_common::policy::Policy;
use fitgrad_common::{Error, Result};

/// Whether a run that stops for this `cause` has no other evidence that its policy is good.
fn needs_comparison(cause: Stop) -> bool {
    matches!(cause, Stop::Steps | Stop::Episodes | Stop::Stalled)
}

impl Training {
    /// Begins the comparison with the start once training is over, and the assessment once that is.
    pub(super) fn assess_if_due(&mut self, problem: &Problem) {
        let is_free = self.ending.assessment.is_none() && self.streaming.stream.is_none() && !self.start.is_busy();
        let mut chosen = None;
        if let Some(cause) = self.ending.cause(self.situation(problem)).filter(|_| is_free && self.clock.updates > 0) {
            let policy = self.trained(problem);
            if needs_comparison(cause) && problem.settings.budget.reached(self.clock) != Some(Stop::Episodes) {
                self.start.challenge(problem, self.clock, self.ends, cause, policy);
            } else {
                chosen = Some((policy, cause));
            }
        }
        if let Some((policy, cause)) = chosen.or_else(|| self.start.winner(problem)) {
            self.with_ending(problem, |ending, at| ending.begin(at, cause, policy));
            // A budget of episodes may have none left.
            if problem.settings.budget.reached(self.clock) == Some(Stop::Episodes) {
                self.conclude(problem);
            }
        }
    }

    /// Puts the start in the place of a policy that its assessment has shown to be worse.
    fn keep_start_if_better(&mut self, problem: &Problem) {
        let start = first_policy(problem).storable();
        let is_beaten = self.ending.assessment.as_ref().is_some_and(|own| {
            let beats = |report: &Report| self.start.beats(self.situation(problem), report, own.tally.cut());
            needs_comparison(own.cause) && own.policy != start && own.report.as_ref().is_some_and(beats)
        });
        if let Some(assessment) = self.ending.assessment.as_mut().filter(|_| is_beaten) {
            (assessment.policy, assessment.report) = (start, self.start.report().cloned());
        }
    }

    /// Acts on what the fresh episodes have shown so far.
    pub(super) fn conclude(&mut self, problem: &Problem) {
        match self.with_ending(problem, Ending::decide) {
            Verdict::Undecided | Verdict::Abandoned => return,
            Verdict::Over => {}
            Verdict::Retreat(test) => {
                let (own, before) = (self.for_learner(problem), self.policy(problem));
                let safer = match (self.report().cloned(), &mut self.learner) {
                    (Some(report), Learner::Network(learner)) => {
                        learner.retreat(&own, self.clock, &test, &report, &mut self.replay)
                    }
                    (_, Learner::Table(learner)) => learner.retreat(&own, self.clock, &test, &mut self.findings),
                    _ => None,
                };
                if let Some(policy) = safer.filter(|policy| *policy != before) {
                    self.with_ending(problem, |ending, at| ending.retreat(at, policy, &test));
                    return self.conclude(problem);
                }
            }
        }
        self.keep_start_if_better(problem);
        let written = self.policy(problem);
        if self.keeps_start(problem) && self.trained(problem) != written {
            self.findings.occupancy.clear();
            self.findings.diagnostics.suboptimality_bound = None;
        }
        let suboptimality_estimate = self.ending.suboptimality_estimate(self.situation(problem));
        let Some(report) = self.report().cloned() else { return };
        // The totals that are shown from here on are those of the fresh episodes.
        for (limit, total) in problem.goal.limits.iter().zip(&report.limits).filter(|(limit, _)| !limit.per_episode) {
            self.findings.occupancy.get_mut(limit.place).into_iter().for_each(|own| *own = total.estimate);
        }
        let found = &mut self.findings.diagnostics;
        found.suboptimality_estimate = suboptimality_estimate;
        if !report.utility.estimate.is_nan() {
            (found.utility, found.std_error) = (report.utility.estimate, report.utility.std_error);
        }
        if let (Learner::Table(learner), Policy::Tabular(written)) = (&mut self.learner, written) {
            // An earlier bound still holds, unless the fresh episodes have contradicted a declared range.
            let bound = learner.final_bound(problem, written).map(|bound| bound.min(found.suboptimality_bound.unwrap_or(bound)));
            found.suboptimality_bound = bound.filter(|_| report.breach.is_none());
        }
    }

    /// What fresh episodes showed of [`Training::policy`], once the run is over.
    pub fn report(&self) -> Option<&Report> {
        self.ending.assessment.as_ref()?.report.as_ref()
    }

    /// The update after which the fresh episodes of [`Training::policy`] began, if they have.
    pub fn assessed_since(&self) -> Option<u64> {
        self.ending.assessment.as_ref().map(|assessment| assessment.began.updates)
    }

    /// Whether the policy is a safer one, taken after the first had failed the test of its limits.
    pub fn has_retreated(&self) -> bool {
        self.ending.assessment.as_ref().is_some_and(|assessment| assessment.is_retreat)
    }

    /// What its own episodes showed of the policy that the run began with. A run of an earlier release has no such episodes.
    pub fn start_report(&self) -> Option<&Report> {
        self.start.report()
    }

    /// The mean return of the trials of the network that would be written, if it has had any.
    pub fn trial_return(&self) -> Option<f64> {
        self.findings.trial_return
    }

    /// Whether any two of the run's episodes have earned differently.
    pub fn has_varied(&self) -> bool {
        self.background.has_varied()
    }

    /// Whether [`Training::policy`] is the one that the run began with.
    pub fn keeps_start(&self, problem: &Problem) -> bool {
        match (&self.ending.assessment, self.start.report()) {
            (Some(assessment), _) => assessment.policy == first_policy(problem).storable(),
            // Until the run is over, a network that was given stays unless trials have earned more.
            (None, Some(start)) if problem.settings.start.is_some() && !problem.is_tabular() && problem.goal.is_cumulative() => {
                problem.aims_at_return() && self.findings.trial_return.is_none_or(|trial| trial <= start.totals.of(0).mean())
            }
            (None, _) => false,
        }
    }

    /// Whether the randomness of [`Training::policy`] is part of its answer.
    pub fn must_be_sampled(&self, problem: &Problem) -> bool {
        match &self.learner {
            _ if !problem.goal.is_cumulative() => true,
            _ if self.keeps_start(problem) => problem.settings.start.is_none() || problem.settings.start_is_random,
            Learner::Network(learner) => learner.keeps_randomness(problem),
            Learner::Table(_) => false,
        }
    }

    /// The policy to write. It carries no exploration bonus.
    pub fn policy(&self, problem: &Problem) -> Policy {
        match &self.ending.assessment {
            Some(assessment) => assessment.policy.clone(),
            None if self.keeps_start(problem) => first_policy(problem),
            None => self.trained(problem),
        }
    }

    /// The learner's own choice.
    fn trained(&self, problem: &Problem) -> Policy {
        match &self.learner {
            Learner::Table(learner) => Policy::Tabular(learner.policy.clone()),
            Learner::Network(learner) => learner.written(problem),
        }
    }

    /// Fails unless the policy was shown to keep the goal's limits. A run that had no assessment has only its own estimate.
    pub fn check_limits(&self) -> Result<()> {
        let breach = self.report().map_or(&self.findings.breach, |report| &report.breach);
        breach.clone().map_or(Ok(()), |breach| Err(Error::Failure(breach)))
    }
}
