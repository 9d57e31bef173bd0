//! The learner of a network, which all three estimators share: it takes a run through its [phases](Phase).

mod collecting;
mod deadline;
mod estimator;
pub(crate) mod outcomes;
mod record;
pub(crate) mod schedule;
pub(crate) mod selection;
mod sharpening;
mod ties;
mod trials;

use crate::assessment::margin::Test;
use crate::dual::Dual;
use crate::findings::Findings;
use crate::policy::demonstrated::Cloned;
use crate::policy::narrowing::Narrowing;
use crate::policy::networks::first_network;
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Diagnostics};
use crate::replay::moments::Moments;
use crate::replay::numbered::{as_vectors, tabulate};
use crate::replay::{Episode, Replay, joined};
use crate::sections::{self, Archive};
use crate::stream::{Harvest, Role};
use crate::uncertainty::Gauges;
use crate::utility::Utility;
use estimator::AnyEstimator;
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::observations::Observations;
use fitgrad_common::policy::gaussian::Gaussian;
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::{Purpose, stream};
use fitgrad_common::spaces::Spaces;
use outcomes::sampled_occupancy;
use record::Record;
use schedule::{Phase, Schedule, progress};
use selection::Selection;

#[derive(Clone)]
pub(crate) struct NetworkLearner {
    policy: Network,
    estimator: AnyEstimator,
    dual: Dual,
    selection: Selection,
    schedule: Schedule,
    moments: Moments,
    record: Record,
    gauges: Gauges,
    /// The last update's `critic_loss` and `policy_entropy`.
    vitals: [Option<f64>; 2],
}

fn for_actors(problem: &Problem, network: &Network) -> Policy {
    match &problem.spec.spaces {
        Spaces::Table(table) => Policy::Tabular(tabulate(network, table)),
        Spaces::Vector(_) => Policy::Network(network.clone()),
    }
}

impl NetworkLearner {
    pub(crate) fn new(problem: &Problem) -> Result<Self> {
        let gaussian = if problem.settings.estimator == Estimator::Fitted { Gaussian::Squashed } else { Gaussian::Clipped };
        let policy = first_network(problem, &as_vectors(problem).1, gaussian)?;
        let keeps_scaling = problem.settings.start.is_some();
        let narrowing = Narrowing::new(&policy).filter(|_| !keeps_scaling && problem.goal.is_of_totals());
        Ok(Self {
            estimator: AnyEstimator::new(problem, &policy, problem.objective.horizon)?,
            dual: Dual::new(problem),
            selection: Selection::default(),
            schedule: Schedule { keeps_scaling, is_as_given: keeps_scaling, narrowing, ..Schedule::default() },
            moments: Moments::new(&policy.scaling, 0.0),
            record: Record::default(),
            gauges: Gauges::default(),
            vitals: [None; 2],
            policy,
        })
    }

    /// Makes a new learner start from a clone of any demonstrated actions, unless it was given a policy.
    pub(crate) fn clone_demonstrations(&mut self, problem: &Problem) -> Result<()> {
        let settings = &problem.settings;
        if let Some(imitation) = problem.goal.imitation().filter(|imitation| imitation.has_actions && settings.start.is_none()) {
            let mut random = stream(settings.seed, Purpose::Resample, 0);
            let cloned = Cloned::new(&mut self.policy, imitation, &settings.learning, &mut random);
            let trial = Some(cloned.policy.clone());
            self.schedule = Schedule { keeps_scaling: true, trial, cloned: Some(cloned), ..Schedule::default() };
            self.estimator = AnyEstimator::new(problem, &self.policy, self.horizon(problem))?;
            self.moments = Moments::new(&self.policy.scaling, 0.0);
        }
        Ok(())
    }

    /// Saves or restores it. What a checkpoint lacks is made anew for its policy.
    pub(crate) fn archive(&mut self, problem: &Problem, clock: Clock, archive: &mut impl Archive) -> Result<()> {
        archive.section(sections::NETWORK, &mut self.policy)?;
        archive.section(sections::CANDIDATES, &mut self.selection)?;
        archive.section(sections::SCHEDULE, &mut self.schedule)?;
        if !archive.section(sections::ESTIMATOR, &mut self.estimator)? {
            self.estimator = AnyEstimator::new(problem, &self.policy, self.horizon(problem))?;
        }
        if !archive.section(sections::MOMENTS, &mut self.moments)? {
            self.moments = Moments::new(&self.policy.scaling, clock.steps as f64);
        }
        archive.section(sections::RECORD, &mut self.record)?;
        archive.section(sections::GAUGES, &mut self.gauges)?;
        self.dual.archive(archive)
    }

    /// Forgets what a run measured on a grid, now that its terms are sampled.
    pub(crate) fn leave_grid(&mut self, problem: &Problem) {
        self.dual.forget_occupancies();
        self.schedule.trial = self.selection.carry_over(problem).map(|written| written.policy.clone());
        self.schedule.cloned = None;
    }

    /// The replay of a checkpoint, whose episodes come after `forgotten` others.
    pub(crate) fn replay_of(problem: &Problem, forgotten: u64, episodes: Vec<Episode>) -> Replay {
        let mut replay = Replay::after(forgotten);
        replay.extend(episodes, &as_vectors(problem).0.cells);
        replay.trim(problem.settings.replay_bytes);
        replay
    }

    /// The horizon of the critics: the problem's own, or else any deadline that the episodes have shown.
    fn horizon(&self, problem: &Problem) -> Option<u32> {
        problem.objective.horizon.or(self.schedule.deadline.steps)
    }

    fn phase(&self, problem: &Problem, clock: Clock) -> Phase {
        match &self.estimator {
            _ if self.schedule.narrowing.is_some() => Phase::Narrow,
            _ if self.dual.calibration.is_some() => Phase::Calibrate,
            _ if !self.schedule.is_training(problem, clock) => Phase::Select,
            AnyEstimator::Fitted(_) if self.schedule.is_warming_up(problem, clock) => Phase::WarmUp,
            _ => Phase::Train,
        }
    }

    /// Learns from what has been collected since the last update, for a policy that will face `test`.
    pub(crate) fn learn(
        &mut self,
        problem: &Problem,
        clock: Clock,
        harvest: Harvest,
        test: &Test,
        replay: &mut Replay,
    ) -> Findings {
        let problem = &*as_vectors(problem).0;
        let mut random = stream(problem.settings.seed, Purpose::Update, clock.updates);
        if let Some(narrowing) = self.schedule.narrowing.take() {
            return self.narrow(problem, clock, &harvest.cohorts[0].episodes, narrowing);
        }
        let was_trial = self.schedule.trial.take().is_some();
        // A resume may have brought more steps to train with, or lifted the budget.
        let has_budget = problem.settings.budget.is_set();
        let had_budget = std::mem::replace(&mut self.schedule.has_budget, has_budget);
        self.dual.calibration.take_if(|_| (had_budget || has_budget) && self.schedule.is_training(problem, clock));

        for cohort in &harvest.cohorts {
            self.watch_lengths(problem, &cohort.episodes);
            let returns = cohort.episodes.returns();
            returns
                .iter()
                .for_each(|&total| self.schedule.ties.add(total, (cohort.role == Role::Exploring).then_some(cohort.is_held)));
            self.schedule.sharpening.observe(returns.iter().sum::<f64>() / returns.len() as f64, cohort.role == Role::Trial);
            if let Some(Policy::Network(policy)) = cohort.policy.as_deref() {
                self.judge(problem, clock, test, policy, cohort);
            }
        }
        match self.estimator {
            AnyEstimator::OnPolicy(_) if was_trial => {}
            AnyEstimator::OnPolicy(_) => self.step_on_policy(problem, clock, &harvest.cohorts[0].episodes, &mut random),
            AnyEstimator::Fitted(_) => {
                let first = replay.numbers().end;
                for cohort in &harvest.cohorts {
                    replay.extend(Episode::all(&cohort.episodes), &problem.cells);
                }
                if !harvest.cohorts.is_empty() && problem.goal.sampled().next().is_some() {
                    self.dual.descend_sampled(problem, &joined(replay.since(first)), replay.step_count(), &mut random);
                }
                replay.extend(harvest.fragments.iter().cloned().map(Episode::of), &problem.cells);
                if !(was_trial && matches!(self.phase(problem, clock), Phase::Select | Phase::Calibrate)) {
                    self.rescale(harvest.observations());
                    replay.extend_unfinished(harvest.unfinished.iter().cloned().map(Episode::of), &problem.cells);
                    self.fit(problem, clock, replay, &mut random);
                    replay.withdraw(replay.finished_end());
                }
            }
        }
        let settled = self.settle(problem, clock, test, (!harvest.is_streaming).then_some(&mut *replay));
        if !harvest.is_streaming {
            self.schedule.trial = self.next_trial(problem, clock, replay);
        }
        Findings { settled, ..self.findings(problem, clock, test) }
    }

    /// Moves the scaling towards that of `observations`. The weights stay as they are, and training takes up the difference.
    fn rescale(&mut self, observations: &Observations) {
        if !self.schedule.keeps_scaling && !observations.is_empty() {
            self.moments.add(observations);
            self.policy.scaling = self.moments.scaling_for(&self.policy);
        }
    }

    /// Notes the longest of `episodes`, and starts the critics afresh if they change what is known of a deadline.
    fn watch_lengths(&mut self, problem: &Problem, episodes: &Episodes) {
        self.schedule.longest = episodes.lengths.iter().fold(self.schedule.longest, |longest, &length| longest.max(length));
        let before = self.horizon(problem);
        if problem.objective.horizon.is_none() && matches!(problem.spec.spaces, Spaces::Vector(_)) {
            self.schedule.deadline.observe(episodes);
        }
        let horizon = self.horizon(problem);
        if let AnyEstimator::Fitted(agent) = &mut self.estimator
            && horizon != before
        {
            agent.replace_critic(problem, &self.policy, horizon).expect("the class was checked at the start");
        }
    }

    /// Takes a trial of a range of actions, from which nothing else is learned.
    fn narrow(&mut self, problem: &Problem, clock: Clock, episodes: &Episodes, narrowing: Narrowing) -> Findings {
        let occupancy = sampled_occupancy(problem, &self.policy, episodes);
        let shadow_reward = problem.goal.tangent(&occupancy, problem.settings.learning.smoothing).shadow_reward;
        let is_late = 2.0 * progress(problem, clock) > 1.0;
        self.schedule.narrowing = narrowing.next(&mut self.policy, &problem.cells.rewards(episodes, &shadow_reward), is_late);
        let unknown = Gauges { norm: f64::NAN, variance: f64::NAN, chi_square: f64::NAN };
        let diagnostics = Diagnostics { utility: problem.goal.value(&occupancy), std_error: f64::NAN, ..unknown.into() };
        Findings { diagnostics, occupancy, ..Findings::default() }
    }
}
