//! The training loop's core: it asks for episodes, learns from them, and says when to stop.

mod collecting;

pub use collecting::{Demand, Round};

use crate::assessment::{Report, Seen, Totals};
use crate::ending::{Ending, Situation, Verdict};
use crate::findings::Findings;
use crate::halt::Halt;
use crate::markov::check_size;
use crate::objective::LONGEST_EPISODE;
use crate::phases::NetworkLearner;
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Diagnostics, Failures, Stop};
use crate::replay::{Episode, Replay};
use crate::rounds::Lengths;
use crate::sections::{self, Archive};
use crate::stream::{Cohort, Harvest, Role, Window};
use crate::tabular::learner::TableLearner;
use crate::utility::Utility;
use collecting::Streaming;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Policy;
use fitgrad_common::segments::Widths;
use fitgrad_common::{Error, Result, fail, refuse};
use std::borrow::Cow;

/// The totals of a large round are those of its last episodes with about this many steps.
const NEWEST_STEPS: usize = 20_000;

/// What was collected for a [`Demand`].
pub enum Experience<'a> {
    /// The window of the stream's first plan.
    Window(Window),
    /// The episodes of a round, and the numbers of those that failed on every try and that others stand in for.
    Round(&'a Episodes, &'a [u64]),
}

impl<'a> From<&'a Episodes> for Experience<'a> {
    fn from(episodes: &'a Episodes) -> Self {
        Self::Round(episodes, &[])
    }
}

#[derive(Clone)]
enum Learner {
    Table(Box<TableLearner>),
    Network(Box<NetworkLearner>),
}

/// Everything that a run has learned. A checkpoint is this and nothing else.
#[derive(Clone)]
pub struct Training {
    clock: Clock,
    learner: Learner,
    /// A network's episodes. A table keeps counts instead.
    replay: Replay,
    findings: Findings,
    lengths: Lengths,
    seen: Seen,
    newest: Totals,
    ending: Ending,
    streaming: Streaming,
    failures: Failures,
}

impl Training {
    /// A run that has seen no episodes.
    pub fn new(problem: &Problem) -> Result<Self> {
        let mut training = Self::blank(problem)?;
        if let Learner::Network(learner) = &mut training.learner {
            learner.clone_demonstrations(problem)?;
        }
        Ok(training)
    }

    /// Refuses what [`Training::new`] would, without its work.
    pub fn check(problem: &Problem) -> Result<()> {
        Self::blank(problem).map(drop)
    }

    /// One that has learned nothing at all, for a checkpoint to fill.
    pub(crate) fn blank(problem: &Problem) -> Result<Self> {
        let learner = if problem.is_tabular() {
            check_size(problem.cells.layout.pairs(), problem.objective)?;
            Learner::Table(Box::new(TableLearner::new(problem)))
        } else {
            Learner::Network(Box::new(NetworkLearner::new(problem)?))
        };
        Ok(Self {
            clock: Clock::default(),
            learner,
            replay: Replay::default(),
            findings: Findings::default(),
            lengths: Lengths::default(),
            seen: Seen::default(),
            newest: Totals::default(),
            ending: Ending::default(),
            streaming: Streaming::default(),
            failures: Failures::default(),
        })
    }

    /// Saves or restores everything but the replay.
    pub(crate) fn archive(&mut self, problem: &Problem, archive: &mut impl Archive) -> Result<()> {
        archive.section(sections::CLOCK, &mut self.clock)?;
        archive.section(sections::LENGTHS, &mut self.lengths)?;
        archive.section(sections::FINDINGS, &mut self.findings)?;
        archive.section(sections::SEEN, &mut self.seen)?;
        archive.section(sections::NEWEST, &mut self.newest)?;
        archive.section(sections::ENDING, &mut self.ending)?;
        archive.section(sections::STREAM, &mut self.streaming)?;
        archive.section(sections::FAILURES, &mut self.failures)?;
        match &mut self.learner {
            Learner::Table(learner) => learner.archive(archive),
            Learner::Network(learner) => learner.archive(problem, self.clock, archive),
        }
    }

    pub(crate) fn replay(&self) -> &Replay {
        &self.replay
    }

    /// Fills the replay from a checkpoint, whose episodes come after `forgotten` others, and takes up the budget as it is now.
    pub(crate) fn resume(&mut self, problem: &Problem, forgotten: u64, episodes: Vec<Episode>) {
        if let Learner::Network(learner) = &mut self.learner {
            self.replay = NetworkLearner::replay_of(problem, forgotten, episodes);
            let (layout, findings) = (&problem.cells.layout, &mut self.findings);
            if layout.estimated > 0 && findings.occupancy.len() > layout.zeros().len() {
                findings.occupancy = layout.carried_over(&findings.occupancy, findings.diagnostics.utility);
                learner.leave_grid(problem);
            }
        }
        if self.ending.reopen(problem.settings.budget, self.clock) {
            self.findings.settled = None;
        }
        // Limits are tested even if the budget was lowered to what is already spent.
        let has_limits = self.ending.has_observed() && !problem.goal.limits.is_empty();
        if self.clock.updates > 0 && (has_limits || problem.settings.budget.reached(self.clock).is_none()) {
            self.assess_if_due(problem);
        }
    }

    /// Learns from logged episodes before the first round. They do not count against the budget.
    pub fn head_start(&mut self, problem: &Problem, episodes: &Episodes) -> Result<()> {
        if problem.settings.estimator != Estimator::Fitted {
            refuse!("only `--estimator fitted` can learn from a log; the others need episodes of their own policy");
        }
        self.seen.observe(&problem.spec, episodes, 0);
        let mut test = self.ending.test(self.situation(problem));
        test.steps = f64::INFINITY;
        match &mut self.learner {
            Learner::Table(learner) => self.findings = learner.learn(problem, self.clock, episodes, &test, false),
            Learner::Network(learner) => learner.head_start(problem, episodes, &mut self.replay),
        }
        self.replay.trim(problem.settings.replay_bytes);
        problem.goal.check()
    }

    fn situation<'a>(&'a self, problem: &'a Problem) -> Situation<'a> {
        let counts = if let Learner::Table(learner) = &self.learner { Some(&learner.counts) } else { None };
        Situation { problem, clock: self.clock, findings: &self.findings, seen: &self.seen, lengths: self.lengths, counts }
    }

    /// Lets `work` change the ending, in sight of the rest.
    fn with_ending<T>(&mut self, problem: &Problem, work: impl FnOnce(&mut Ending, Situation) -> T) -> T {
        let mut ending = std::mem::take(&mut self.ending);
        let result = work(&mut ending, self.situation(problem));
        self.ending = ending;
        result
    }

    /// The problem as the learner has it, with the budget that the assessment leaves.
    fn for_learner(&self, problem: &Problem) -> Problem {
        let mut problem = problem.clone();
        problem.settings.budget = self.ending.for_training(problem.settings.budget);
        problem
    }

    /// Learns from what was collected for [`Training::demand`]. After an error or a halt, everything is as it was before.
    pub fn learn<'a>(&mut self, problem: &Problem, experience: impl Into<Experience<'a>>) -> Result<()> {
        // An update only adds to the replay, so that needs no copy.
        let replay = std::mem::take(&mut self.replay);
        let (before, kept) = (self.clone(), replay.numbers().end);
        self.replay = replay;
        let result = Halt::catch(|| self.update(problem, experience.into()));
        match problem.goal.check().and(result) {
            Ok(()) => self.replay.trim(problem.settings.replay_bytes),
            Err(error) => {
                self.replay.withdraw(kept);
                *self = Self { replay: std::mem::take(&mut self.replay), ..before };
                return Err(error);
            }
        }
        Ok(())
    }

    /// `experience`, sorted by what each of its episodes can show.
    fn harvest<'a>(&mut self, problem: &Problem, experience: Experience<'a>) -> Harvest<'a> {
        let (episodes, failed) = match experience {
            Experience::Round(episodes, failed) => (episodes, failed),
            Experience::Window(window) => {
                let stream = self.streaming.stream.as_mut().expect("a window is of a stream");
                return stream.harvest(window, Widths::of(&problem.spec));
            }
        };
        let cut = self.round(problem).order.cut;
        Harvest::of_round(Cohort { role: Role::Training, policy: None, cut, episodes: Cow::Borrowed(episodes) }, failed)
    }

    fn update(&mut self, problem: &Problem, experience: Experience) -> Result<()> {
        let round = if let Experience::Round(episodes, _) = experience { Some(episodes) } else { None };
        let mut harvest = self.harvest(problem, experience);
        let (own, before) = (self.for_learner(problem), self.clock);
        self.observe(problem, &harvest)?;
        if let (Some(assessment), Some(episodes)) = (&mut self.ending.assessment, round) {
            assessment.tally.add(problem, episodes, harvest.cohorts[0].cut, &self.seen);
            self.newest = assessment.tally.totals.clone();
            match &mut self.learner {
                Learner::Table(learner) => learner.absorb(episodes),
                Learner::Network(learner) => learner.absorb(problem, &assessment.policy, episodes, &mut self.replay),
            }
            self.conclude(problem);
        } else {
            let test = self.ending.test(self.situation(problem));
            self.findings = match &mut self.learner {
                Learner::Table(learner) => {
                    let is_last = own.settings.budget.reached(self.clock).is_some();
                    learner.learn(&own, self.clock, &harvest.cohorts[0].episodes, &test, is_last)
                }
                Learner::Network(learner) => {
                    if let Some(episodes) = round {
                        harvest.cohorts[0] = learner.cohort(&own, before, episodes, harvest.cohorts[0].cut);
                    }
                    learner.learn(&own, self.clock, harvest, &test, &mut self.replay)
                }
            };
            self.take_findings(problem)?;
            self.extend_stream(problem);
        }
        self.assess_if_due(problem);
        Ok(())
    }

    /// Moves the clock past `harvest`, and notes what its episodes show of the environment.
    fn observe(&mut self, problem: &Problem, harvest: &Harvest) -> Result<()> {
        self.clock.steps += harvest.steps;
        self.clock.episodes += harvest.episode_count();
        self.clock.updates += 1;
        self.failures.add(problem.settings.seed, &harvest.failed);
        if !harvest.cohorts.is_empty() {
            self.newest = Totals::default();
        }
        let is_ending = self.ending.assessment.as_ref().is_some_and(|assessment| assessment.cause != Stop::Target);
        for Cohort { episodes, cut, .. } in &harvest.cohorts {
            self.lengths.observe(episodes, *cut);
            self.seen.observe(&problem.spec, episodes, *cut);
            self.seen.attendance.observe(&problem.spec.signals, episodes, is_ending)?;
            self.newest.add(episodes, problem.spec.signals.len(), NEWEST_STEPS);
        }
        if problem.needs_ends() && self.lengths.longest == LONGEST_EPISODE && self.clock.updates == 1 {
            let found = format!("episodes must end, and one was still going after {LONGEST_EPISODE} steps; pass --horizon");
            if problem.objective.total().is_infinite() {
                refuse!("with --discount 1 {found}, or a discount under 1");
            }
            refuse!("with --episode-limit {found}, or use --limit");
        }
        Ok(())
    }

    fn take_findings(&mut self, problem: &Problem) -> Result<()> {
        // No episode of a policy's own has ended yet.
        if self.findings.occupancy.is_empty() {
            return Ok(());
        }
        if self.findings.diagnostics.utility.is_nan() {
            fail!("the utility is NaN after {} steps: it is not defined there, or a solve did not converge", self.clock.steps);
        }
        self.with_ending(problem, Ending::observe);
        Ok(())
    }

    fn assess_if_due(&mut self, problem: &Problem) {
        if let Some(cause) = self
            .ending
            .cause(self.situation(problem))
            .filter(|_| self.ending.assessment.is_none() && self.streaming.stream.is_none())
        {
            let policy = self.policy(problem);
            self.with_ending(problem, |ending, at| ending.begin(at, cause, policy));
            // A budget of episodes may have none left.
            if problem.settings.budget.reached(self.clock) == Some(Stop::Episodes) {
                self.conclude(problem);
            }
        }
    }

    /// Acts on what the fresh episodes have shown so far.
    fn conclude(&mut self, problem: &Problem) {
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
        if let Learner::Table(learner) = &mut self.learner {
            // An earlier bound still holds, unless the fresh episodes have contradicted a declared range.
            let bound = learner.final_bound(problem).map(|bound| bound.min(found.suboptimality_bound.unwrap_or(bound)));
            found.suboptimality_bound = bound.filter(|_| report.breach.is_none());
        }
    }

    /// Why the run should stop now, if it should.
    pub fn stop(&self, problem: &Problem) -> Option<Stop> {
        match &self.ending.assessment {
            Some(assessment) => assessment.report.as_ref().map(|_| assessment.cause),
            None => problem.settings.budget.reached(self.clock).filter(|_| self.streaming.stream.is_none()),
        }
    }

    /// How far the run has come.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// The episodes that failed on every try.
    pub fn failures(&self) -> &Failures {
        &self.failures
    }

    /// What the last update found.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.findings.diagnostics
    }

    /// The totals of the newest episodes, whichever policy made them.
    pub fn newest(&self) -> &Totals {
        &self.newest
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

    /// The estimated occupancy of [`Training::policy`]. It is empty before the first update.
    pub fn occupancy(&self) -> &[f64] {
        &self.findings.occupancy
    }

    /// The policy to write. It carries no exploration bonus.
    pub fn policy(&self, problem: &Problem) -> Policy {
        match (&self.ending.assessment, &self.learner) {
            (Some(assessment), _) => assessment.policy.clone(),
            (None, Learner::Table(learner)) => Policy::Tabular(learner.policy.clone()),
            (None, Learner::Network(learner)) => learner.written(problem),
        }
    }

    /// Fails unless the policy was shown to keep the goal's limits. A run that had no assessment has only its own estimate.
    pub fn check_limits(&self) -> Result<()> {
        let breach = self.report().map_or(&self.findings.breach, |report| &report.breach);
        breach.clone().map_or(Ok(()), |breach| Err(Error::Failure(breach)))
    }
}
