//! The training loop's core: it asks for a round of episodes, learns from them, and says when to stop.

use crate::experience::replay::{Episode, Replay};
use crate::network::NetworkLearner;
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Diagnostics, Lesson, Stop};
use crate::stored::sections::{self, Archive};
use crate::tabular::{exact::check_size, learner::TableLearner};
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Policy;
use fitgrad_common::work::Order;
use fitgrad_common::{Error, Result, fail, refuse};
use serde::{Deserialize, Serialize};

/// The episodes to collect before the next update.
pub struct Round {
    /// The number of the policy.
    pub version: u64,
    /// The policy to collect them with.
    pub policy: Policy,
    /// The episodes.
    pub order: Order,
    /// How many steps an episode is expected to have.
    pub length: f64,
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
    lesson: Lesson,
    lengths: Lengths,
}

/// How long episodes have been.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Lengths {
    /// The recent mean.
    mean: f64,
    /// The greatest mean of a recent round.
    peak: f64,
    longest: u32,
}

impl Training {
    /// A run that has seen no episodes.
    pub fn new(problem: &Problem) -> Result<Self> {
        let learner = if problem.is_tabular() {
            check_size(problem.cells.layout.pairs(), problem.objective)?;
            Learner::Table(Box::new(TableLearner::new(problem)))
        } else {
            Learner::Network(Box::new(NetworkLearner::new(problem)?))
        };
        Ok(Self { clock: Clock::default(), learner, lesson: Lesson::default(), lengths: Lengths::default() })
    }

    /// Saves or restores everything but the replay.
    pub(crate) fn archive(&mut self, problem: &Problem, archive: &mut impl Archive) -> Result<()> {
        archive.section(sections::CLOCK, &mut self.clock)?;
        archive.section(sections::LENGTHS, &mut self.lengths)?;
        archive.section(sections::FINDINGS, &mut self.lesson)?;
        match &mut self.learner {
            Learner::Table(learner) => learner.archive(archive),
            Learner::Network(learner) => learner.archive(problem, self.clock, archive),
        }
    }

    /// The episodes that it keeps. A table keeps counts instead.
    pub(crate) fn replay(&self) -> Option<&Replay> {
        if let Learner::Network(learner) = &self.learner { Some(&learner.replay) } else { None }
    }

    /// Fills the replay from a checkpoint, whose episodes come after `forgotten` others.
    pub(crate) fn restore_replay(&mut self, problem: &Problem, forgotten: u64, episodes: Vec<Episode>) {
        if let Learner::Network(learner) = &mut self.learner {
            learner.restore_replay(problem, forgotten, episodes);
        }
    }

    /// Learns from logged episodes before the first round. They do not count against the budget.
    pub fn head_start(&mut self, problem: &Problem, episodes: &Episodes) -> Result<()> {
        if problem.settings.estimator != Estimator::Fitted {
            refuse!("only `--estimator fitted` can learn from a log; the others need episodes of their own policy");
        }
        match &mut self.learner {
            Learner::Table(learner) => self.lesson = learner.learn(problem, self.clock, episodes, false),
            Learner::Network(learner) => learner.head_start(problem, episodes),
        }
        Ok(())
    }

    /// The next round, sized so that the budget is overshot by at most a tenth or one episode.
    pub fn round(&self, problem: &Problem) -> Round {
        let wish = match &self.learner {
            Learner::Table(learner) => learner.wish(problem, self.clock),
            Learner::Network(learner) => learner.wish(problem, self.clock),
        };
        let (budget, Lengths { mean, peak, longest }) = (problem.settings.budget, self.lengths);
        let mut cut = problem.objective.cut(problem.spec.time_limit).min(wish.cut.unwrap_or(u32::MAX));
        let length = if longest == 0 { f64::from(cut) } else { mean.min(f64::from(cut)) };
        // Lengths can jump from one policy to the next, so the longest possible round is limited too.
        let worst = f64::from(if longest == 0 || cut <= 1000 && longest * 20 > cut { cut } else { cut.min(4 * longest) });
        let worst = if self.clock.episodes < 300 { worst } else { worst.min(8.0 * peak) };
        let steps = wish.steps.max(problem.settings.round_steps) as f64;
        let mut count = (steps / length).ceil().min(8.0 * steps / worst).max(wish.episodes as f64).min(f64::from(1 << 22));
        if let Some(all) = budget.steps {
            let (left, spare) = (all.saturating_sub(self.clock.steps) as f64, 0.1 * all as f64);
            // A small remainder would give an estimator that has only that round a last step of noise.
            let wanted = if problem.settings.estimator == Estimator::Fitted { left } else { left + 0.3 * spare };
            count = count.min((wanted / length).ceil()).min((left + spare) / worst);
            if wish.reserve > 0.0 {
                // Even at their longest, the episodes must not use the budget up.
                count = count.min(((left - wish.reserve * all as f64) / length).ceil()).min((left - 1.0) / worst);
            }
            // Without a limit of the environment's own, a single episode could outlast the budget.
            cut = if problem.spec.time_limit.is_none() {
                cut.min((left + spare).min(all as f64 / 4.0).max(100.0) as u32)
            } else {
                cut
            };
        }
        let count = budget.episodes.map_or(count as u64, |all| {
            all.saturating_sub(self.clock.episodes + (wish.reserve * all as f64).ceil() as u64).min(count as u64)
        });
        Round {
            version: self.clock.updates,
            policy: wish.policy,
            order: Order { first: self.clock.episodes, count: count.max(1) as u32, cut, hold: wish.hold },
            length,
        }
    }

    /// Learns from the episodes of the round that was asked for.
    pub fn learn(&mut self, problem: &Problem, episodes: &Episodes) -> Result<()> {
        let (steps, count) = (episodes.step_count(), episodes.lengths.len());
        self.clock = Clock {
            steps: self.clock.steps + steps as u64,
            episodes: self.clock.episodes + count as u64,
            updates: self.clock.updates + 1,
        };
        let mean = steps as f64 / count as f64;
        self.lengths = Lengths {
            mean: if self.lengths.longest == 0 { mean } else { 0.5 * (mean + self.lengths.mean) },
            peak: mean.max(0.93 * self.lengths.peak),
            longest: episodes.lengths.iter().fold(self.lengths.longest, |a, &b| a.max(b)),
        };
        let last = self.budget_stop(problem).is_some();
        self.lesson = match &mut self.learner {
            Learner::Table(learner) => learner.learn(problem, self.clock, episodes, last),
            Learner::Network(learner) => learner.learn(problem, self.clock, episodes),
        };
        if self.lesson.diagnostics.utility.is_nan() {
            fail!("the utility is NaN after {} steps", self.clock.steps);
        }
        let longest = crate::objective::LONGEST_EPISODE;
        if problem.objective.total().is_infinite()
            && problem.spec.time_limit.is_none()
            && self.lengths.longest == longest
            && self.clock.updates == 1
        {
            refuse!(
                "with --discount 1 episodes must end, and one was still going after {longest} steps; pass --horizon, or a discount under 1"
            );
        }
        Ok(())
    }

    fn budget_stop(&self, problem: &Problem) -> Option<Stop> {
        let budget = problem.settings.budget;
        let steps = budget.steps.filter(|&all| self.clock.steps >= all).map(|_| Stop::Steps);
        steps.or(budget.episodes.filter(|&all| self.clock.episodes >= all).map(|_| Stop::Episodes))
    }

    /// Why the run should stop now, if it should.
    pub fn stop(&self, problem: &Problem) -> Option<Stop> {
        let (budget, found) = (problem.settings.budget, &self.lesson.diagnostics);
        let gap = found.suboptimality_bound.or(found.suboptimality_estimate.filter(|_| self.lesson.settled.is_some()));
        if gap.zip(budget.tolerance).is_some_and(|(gap, tolerance)| gap < tolerance) && self.lesson.breach.is_none() {
            return Some(Stop::Tolerance);
        }
        // A tolerance is waited for only where a bound can come to meet it.
        let waiting = budget.tolerance.is_some() && found.suboptimality_bound.is_some() && self.lesson.breach.is_none();
        self.budget_stop(problem).or(self.lesson.settled.filter(|_| budget.spent(0, 0).is_none() && !waiting))
    }

    /// How far the run has come.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// What the last update found.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.lesson.diagnostics
    }

    /// The estimated occupancy of [`Training::policy`]. It is empty before the first update.
    pub fn occupancy(&self) -> &[f64] {
        &self.lesson.occupancy
    }

    /// The policy to write. It carries no exploration bonus.
    pub fn policy(&self, problem: &Problem) -> Policy {
        match &self.learner {
            Learner::Table(learner) => Policy::Tabular(learner.policy.clone()),
            Learner::Network(learner) => learner.written(problem),
        }
    }

    /// Fails if the policy does not meet the goal's limits.
    pub fn check_limits(&self) -> Result<()> {
        self.lesson.breach.clone().map_or(Ok(()), |breach| Err(Error::Failure(breach)))
    }
}
