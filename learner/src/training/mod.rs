//! The training loop's core: it asks for episodes, learns from them, and says when to stop.

mod collecting;
mod concluding;

pub use collecting::{Demand, Round};

use crate::assessment::{Background, Seen, Totals};
use crate::ending::{Ending, Situation};
use crate::ends::Ends;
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
use crate::start::Start;
use crate::stream::{Cohort, Harvest, Role, Window};
use crate::tabular::learner::TableLearner;
use crate::utility::Utility;
use collecting::Streaming;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Policy;
use fitgrad_common::segments::Widths;
use fitgrad_common::{Result, fail, refuse};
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
    ends: Ends,
    seen: Seen,
    background: Background,
    start: Start,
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

    /// Makes a new run begin by measuring the policy that it starts from, which then competes with the trained one.
    pub fn measure_start(&mut self, problem: &Problem) {
        self.start = Start::new(problem);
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
            ends: Ends::default(),
            seen: Seen::default(),
            background: Background::default(),
            start: Start::default(),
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
        archive.section(sections::ENDS, &mut self.ends)?;
        archive.section(sections::BACKGROUND, &mut self.background)?;
        archive.section(sections::START, &mut self.start)?;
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
        self.start.reopen(problem.settings.budget);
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
        Situation {
            problem,
            clock: self.clock,
            findings: &self.findings,
            seen: &self.seen,
            lengths: self.lengths,
            ends: self.ends,
            background: &self.background,
            counts,
        }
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
        let (cut, episodes) = (self.round(problem).order.cut, Cow::Borrowed(episodes));
        Harvest::of_round(Cohort { role: Role::Training, policy: None, cut, episodes, is_held: false }, failed)
    }

    /// Takes a round that only measures: a probe, or one of the comparison with the start. It is no update, and the learner
    /// keeps its steps for the next one.
    fn measure(&mut self, problem: &Problem, policy: &Policy, harvest: &Harvest) -> Result<()> {
        let episodes = &*harvest.cohorts[0].episodes;
        self.count(problem, harvest)?;
        match &mut self.learner {
            Learner::Table(learner) => learner.absorb(episodes),
            Learner::Network(learner) if self.clock.updates == 0 => {
                learner.absorb_start(problem, policy, episodes, &mut self.replay)
            }
            Learner::Network(learner) => learner.absorb(problem, policy, episodes, &mut self.replay),
        }
        if self.start.is_busy() {
            self.start.take(problem, episodes, &self.seen);
        }
        self.assess_if_due(problem);
        Ok(())
    }

    fn update(&mut self, problem: &Problem, experience: Experience) -> Result<()> {
        let round = if let Experience::Round(episodes, _) = experience { Some(episodes) } else { None };
        let mut harvest = self.harvest(problem, experience);
        if let Some(asked) = round.map(|_| self.round(problem)).filter(|asked| asked.is_probe || self.start.is_busy()) {
            return self.measure(problem, &asked.policy, &harvest);
        }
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
                    if round.is_some() {
                        harvest.cohorts = harvest.cohorts.into_iter().map(|round| learner.cohort(&own, before, round)).collect();
                    }
                    learner.learn(&own, self.clock, harvest, &test, &mut self.replay)
                }
            };
            self.take_findings(problem)?;
            self.with_ending(problem, Ending::make_room);
            self.ending.for_start = self.start.needs(problem, self.ends);
            self.extend_stream(problem);
        }
        self.assess_if_due(problem);
        Ok(())
    }

    /// Counts the steps of `harvest`, and notes what its episodes show of the environment.
    fn count(&mut self, problem: &Problem, harvest: &Harvest) -> Result<()> {
        self.clock.steps += harvest.steps;
        self.clock.episodes += harvest.episode_count();
        self.failures.add(problem.settings.seed, &harvest.failed);
        let is_ending = self.ending.assessment.as_ref().is_some_and(|assessment| assessment.cause != Stop::Target);
        for Cohort { episodes, cut, .. } in &harvest.cohorts {
            self.ends.observe(episodes, *cut);
            self.seen.observe(&problem.spec, episodes, *cut);
            self.seen.attendance.observe(&problem.spec.signals, &problem.settings.tracked, episodes, is_ending)?;
        }
        Ok(())
    }

    /// Moves the clock past the `harvest` of an update, and notes what its episodes have earned.
    fn observe(&mut self, problem: &Problem, harvest: &Harvest) -> Result<()> {
        self.count(problem, harvest)?;
        self.clock.updates += 1;
        for (number, Cohort { episodes, cut, .. }) in harvest.cohorts.iter().enumerate() {
            if number == 0 {
                self.newest = Totals::default();
            }
            self.lengths.observe(episodes, *cut);
            self.newest.add(episodes, problem.spec.signals.len(), NEWEST_STEPS);
            if self.ending.assessment.is_none() {
                // An episode that is cut counts only where no end is known to lie beyond.
                let is_usual = *cut >= problem.cut() && *cut >= self.ends.longest;
                self.background.observe(episodes, |episode, span| {
                    is_usual || span.len() < *cut as usize || episodes.terminated(episode, &span)
                });
            }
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

    /// Why the run should stop now, if it should.
    pub fn stop(&self, problem: &Problem) -> Option<Stop> {
        match &self.ending.assessment {
            Some(assessment) => assessment.report.as_ref().map(|_| assessment.cause),
            None => {
                problem.settings.budget.reached(self.clock).filter(|_| self.streaming.stream.is_none() && !self.start.is_busy())
            }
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

    /// The estimated occupancy of [`Training::policy`]. It is empty before the first update, and for the policy that the run began with.
    pub fn occupancy(&self) -> &[f64] {
        &self.findings.occupancy
    }

    /// What all episodes so far have shown of the environment.
    pub fn seen(&self) -> &Seen {
        &self.seen
    }
}
