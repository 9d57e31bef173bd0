//! Training a network: the rounds that all three estimators share.

mod deadline;
mod exploration;
mod limits;
pub(crate) mod outcomes;
pub(crate) mod overlap;
mod record;
pub(crate) mod schedule;
pub(crate) mod selection;
mod trials;

use crate::agent::{Fitted, Task};
use crate::assessment::Report;
use crate::assessment::margin::Test;
use crate::dual::calibration::{Anchors, Calibration, Measure};
use crate::dual::multipliers::Multipliers;
use crate::dual::shadow::{Shadows, scored};
use crate::findings::Findings;
use crate::on_policy::network::{Fresh, OnPolicy};
use crate::on_policy::state_values::StateValues;
use crate::phases::record::Record;
use crate::phases::selection::Selection;
use crate::policy::cloning;
use crate::policy::demonstrated::Cloned;
use crate::policy::narrowing::Narrowing;
use crate::policy::networks::first_network;
use crate::problem::{Estimator, Problem};
use crate::progress::{Clock, Request, Stop};
use crate::replay::moments::Moments;
use crate::replay::numbered::{as_vectors, tabulate, vectorise};
use crate::replay::{Episode, Replay};
use crate::sections::{self, Archive};
use crate::uncertainty::Gauges;
use crate::utility::Utility;
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::gaussian::Gaussian;
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::spaces::Spaces;
use outcomes::sampled_occupancy;
use schedule::{Schedule, is_warming_up, planned_steps, progress, updates_earned};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::sync::Arc;

#[derive(Clone, Serialize, Deserialize)]
enum AnyEstimator {
    Fitted(Box<Fitted>),
    OnPolicy(Box<OnPolicy>),
}

#[derive(Clone)]
pub(crate) struct NetworkLearner {
    policy: Network,
    multipliers: Multipliers,
    selection: Selection,
    schedule: Schedule,
    estimator: AnyEstimator,
    moments: Moments,
    record: Record,
    gauges: Gauges,
    anchors: Anchors,
    calibration: Option<Calibration>,
    shadows: Shadows,
    /// The demonstrations, if their actions are to be matched.
    shown: Option<Arc<Replay>>,
}

fn for_actors(problem: &Problem, network: &Network) -> Policy {
    match &problem.spec.spaces {
        Spaces::Table(table) => Policy::Tabular(tabulate(network, table)),
        Spaces::Vector(_) => Policy::Network(network.clone()),
    }
}

impl AnyEstimator {
    fn new(problem: &Problem, policy: &Network) -> Result<Self> {
        if problem.settings.estimator == Estimator::Fitted {
            return Ok(Self::Fitted(Box::new(Fitted::new(problem, policy)?)));
        }
        // Features are drawn at each update, so a class that does not fit is refused now.
        StateValues::features(problem, &policy.spaces, 0).map(|_| Self::OnPolicy(Box::default()))
    }
}

impl NetworkLearner {
    pub(crate) fn new(problem: &Problem) -> Result<Self> {
        let gaussian = if problem.settings.estimator == Estimator::Fitted { Gaussian::Squashed } else { Gaussian::Clipped };
        let policy = first_network(problem, &as_vectors(problem).1, gaussian)?;
        let shown = problem.goal.imitation().filter(|imitation| imitation.has_actions && imitation.matches_actions());
        let keeps_scaling = problem.settings.start.is_some();
        let narrowing =
            Narrowing::new(&policy, &problem.settings.learning).filter(|_| !keeps_scaling && problem.goal.is_of_totals());
        Ok(Self {
            multipliers: Multipliers::default(),
            selection: Selection::default(),
            schedule: Schedule { keeps_scaling, narrowing, ..Schedule::default() },
            estimator: AnyEstimator::new(problem, &policy)?,
            moments: Moments::new(&policy.scaling, 0.0),
            record: Record::default(),
            gauges: Gauges::default(),
            anchors: Anchors::default(),
            calibration: None,
            shadows: Shadows::default(),
            shown: shown.map(|shown| Arc::new(Replay::of(&shown.episodes, &problem.cells))),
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
            self.estimator = AnyEstimator::new(problem, &self.policy)?;
            self.moments = Moments::new(&self.policy.scaling, 0.0);
        }
        Ok(())
    }

    /// Saves or restores it. What a checkpoint lacks is made anew for its policy.
    pub(crate) fn archive(&mut self, problem: &Problem, clock: Clock, archive: &mut impl Archive) -> Result<()> {
        archive.section(sections::NETWORK, &mut self.policy)?;
        archive.section(sections::MULTIPLIERS, &mut self.multipliers)?;
        archive.section(sections::CANDIDATES, &mut self.selection)?;
        archive.section(sections::SCHEDULE, &mut self.schedule)?;
        if !archive.section(sections::ESTIMATOR, &mut self.estimator)? {
            self.estimator = AnyEstimator::new(&self.for_estimator(problem), &self.policy)?;
        }
        if !archive.section(sections::MOMENTS, &mut self.moments)? {
            self.moments = Moments::new(&self.policy.scaling, clock.steps as f64);
        }
        archive.section(sections::RECORD, &mut self.record)?;
        archive.section(sections::ANCHORS, &mut self.anchors)?;
        archive.section(sections::CALIBRATION, &mut self.calibration)?;
        archive.section(sections::SHADOWS, &mut self.shadows)?;
        archive.section(sections::GAUGES, &mut self.gauges).map(drop)
    }

    /// Forgets what a run measured on a grid, now that its terms are sampled.
    pub(crate) fn leave_grid(&mut self, problem: &Problem) {
        self.multipliers.occupancy.clear();
        self.multipliers.history = Default::default();
        self.schedule.trial = self.selection.carry_over(problem).map(|written| written.policy.clone());
        self.schedule.cloned = None;
        self.calibration = None;
    }

    /// The replay of a checkpoint, whose episodes come after `forgotten` others.
    pub(crate) fn replay_of(problem: &Problem, forgotten: u64, episodes: Vec<Episode>) -> Replay {
        let mut replay = Replay::after(forgotten);
        replay.extend(episodes, &as_vectors(problem).0.cells);
        replay.trim(problem.settings.replay_bytes);
        replay
    }

    pub(crate) fn written(&self, problem: &Problem) -> Policy {
        match self.calibrated(problem) {
            Some(calibration) => for_actors(problem, &calibration.policy()),
            None => for_actors(problem, self.selection.best(problem).map_or(&self.policy, |best| &best.policy)),
        }
    }

    pub(crate) fn request(&self, problem: &Problem, clock: Clock) -> Request {
        let learning = &problem.settings.learning;
        if self.schedule.narrowing.is_some() {
            let policy = for_actors(problem, &self.policy);
            return Request { policy, steps: learning.narrowing_steps, episodes: 1, reserve: 0.0, cut: None, hold: 1 };
        }
        let least = match &problem.goal {
            goal if goal.is_curved() => learning.least_episodes,
            goal if goal.is_of_distribution() => 2,
            _ => 1,
        };
        let so_far = clock.steps as f64;
        let on_policy = |share: f64| (share * so_far).min(learning.most_on_policy_round).max(learning.least_on_policy_round);
        let (steps, episodes) = match (&self.estimator, problem.settings.estimator) {
            (AnyEstimator::Fitted(_), _) => {
                ((learning.round_share * so_far).min(learning.most_round).max(learning.least_round), least)
            }
            // The last share of a budget holds several trials.
            _ if self.schedule.trial.is_some() => (on_policy(learning.trial_share / 8.0), 2 * least),
            (_, Estimator::Variational) => (on_policy(learning.on_policy_round_share), 2 * least),
            (AnyEstimator::OnPolicy(estimator), _) => {
                let size = estimator.recursion.relative_size(problem);
                (size as f64 * on_policy(learning.on_policy_round_share / 4.0), 4 * size * least)
            }
        };
        let policy = for_actors(problem, &self.acting(problem));
        let is_training = self.schedule.is_training(problem, clock);
        // Calibration needs only discounted totals, and a distribution has no use for late steps, so long episodes are cut early.
        let weight = if self.calibration.is_some() { learning.calibration_weight } else { learning.distribution_weight };
        let faded = (weight.ln() / problem.objective.discount.ln()).abs().ceil();
        let has_totals = problem.goal.terms.iter().any(|(_, utility)| utility.is_of_totals());
        let is_discounted = self.calibration.is_some() || problem.goal.is_of_distribution() && !has_totals;
        let may_cut = is_discounted && problem.goal.limits.iter().all(|limit| !limit.per_episode);
        Request {
            policy,
            steps: steps as u64,
            episodes: if self.calibration.is_some() {
                2
            } else if is_training {
                episodes
            } else {
                1
            },
            reserve: if is_training { self.schedule.trial_share(problem) } else { 0.0 },
            cut: (may_cut && 2.0 * faded < f64::from(self.schedule.longest)).then_some(faded.max(1.0) as u32),
            hold: if self.schedule.wanders && !self.schedule.softens { learning.hold } else { 1 },
        }
    }

    /// Learns from logged episodes: clones their behaviour unless a policy was given, and improves on that.
    pub(crate) fn head_start(&mut self, problem: &Problem, episodes: &Episodes, replay: &mut Replay) {
        let (problem, mut random) = (&*as_vectors(problem).0, stream(problem.settings.seed, Purpose::Update, 0));
        let mut episodes = match &problem.spec.spaces {
            Spaces::Table(table) => vectorise(episodes, &tabulate(&self.policy, table)),
            Spaces::Vector(_) => episodes.clone(),
        };
        self.schedule.narrowing = None;
        self.rescale(problem, &episodes);
        let clone = cloning::clone_behaviour(
            &mut episodes,
            self.policy.clone(),
            cloning::PASSES,
            &problem.settings.learning,
            &mut random,
        );
        if problem.settings.start.is_none() && self.schedule.cloned.is_none() {
            self.policy = clone;
        }
        self.estimator = AnyEstimator::new(problem, &self.policy).expect("the class was checked at the start");
        let shadow_reward = problem
            .goal
            .tangent(&sampled_occupancy(problem, &self.policy, &episodes), problem.settings.learning.smoothing)
            .shadow_reward;
        replay.extend(Episode::all(&episodes, None), &problem.cells);
        self.shadows.descend(problem, &episodes, 0, &mut random);
        self.shadows.label(problem, replay);
        self.fit(problem, Clock::default(), replay, &shadow_reward, &mut random);
    }

    /// Keeps `episodes` of `policy` for any later training, and leaves the policy as it is.
    pub(crate) fn absorb(&self, problem: &Problem, clock: Clock, policy: &Policy, episodes: &Episodes, replay: &mut Replay) {
        if let AnyEstimator::Fitted(_) = self.estimator {
            let episodes = if let Policy::Tabular(table) = policy { &vectorise(episodes, table) } else { episodes };
            replay.extend(Episode::all(episodes, Some(clock.updates - 1)), &as_vectors(problem).0.cells);
        }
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
        let totals: Vec<f64> = report.limits.iter().map(|total| total.estimate).collect();
        let measure = Measure { totals, episodes: report.episodes };
        let problem = &*as_vectors(problem).0;
        self.shadows.label(problem, replay);
        let safer = (measure.episodes > 0.0).then(|| self.safer(problem, clock, test, measure, replay))??;
        Some(for_actors(problem, &safer))
    }

    /// Learns from a round of the policy that [`NetworkLearner::request`] named, for a policy that will face `test`.
    pub(crate) fn learn(
        &mut self,
        problem: &Problem,
        clock: Clock,
        episodes: &Episodes,
        test: &Test,
        replay: &mut Replay,
    ) -> Findings {
        let problem = &*as_vectors(problem).0;
        let mut random = stream(problem.settings.seed, Purpose::Update, clock.updates);
        if let Some(narrowing) = self.schedule.narrowing.take() {
            return self.narrow(problem, clock, episodes, narrowing);
        }
        let acting = self.acting(problem);
        let trial = self.schedule.trial.take();
        let episodes = match &problem.spec.spaces {
            Spaces::Table(table) => &vectorise(episodes, &tabulate(&acting, table)),
            Spaces::Vector(_) => episodes,
        };
        self.find_lattice(problem, || Cow::Borrowed(episodes));
        self.watch_lengths(problem, episodes);
        // A resume may have brought more steps to train with, or lifted the budget.
        let (had_budget, has_budget) = (self.schedule.has_budget, problem.settings.budget.is_set());
        self.calibration.take_if(|_| (had_budget || has_budget) && self.schedule.is_training(problem, clock));
        self.schedule.has_budget = has_budget;
        if !self.schedule.wanders {
            self.judge(problem, clock, (&acting, trial.is_some()), &scored(problem, episodes), test);
        }
        let shadow_reward = self.multipliers.shadow_reward(&problem.goal, &problem.settings.learning);
        let trains = trial.is_none() || self.schedule.is_training(problem, clock) && self.calibration.is_none();

        if let AnyEstimator::OnPolicy(_) = self.estimator {
            if trial.is_none() {
                self.shadows.descend(problem, episodes, 0, &mut random);
                let episodes = &self.shadows.paid(problem, episodes);
                self.step_on_policy(&self.for_estimator(problem), clock, episodes, &shadow_reward, &mut random);
            }
        } else {
            replay.extend(Episode::all(episodes, Some(clock.updates - 1)), &problem.cells);
            self.shadows.descend(problem, episodes, replay.step_count(), &mut random);
            self.shadows.label(problem, replay);
            if trains {
                self.rescale(problem, episodes);
                self.fit(&self.for_estimator(problem), clock, replay, &shadow_reward, &mut random);
            }
        }
        let settled = self.settle(problem, clock, test, Some(replay));
        self.schedule.trial = self.next_trial(problem, clock, replay);
        self.plan_wandering(problem, clock, replay);
        Findings { settled, ..self.findings(problem, clock, test) }
    }

    /// Starts calibration when training is over. Returns why a run with no budget could stop, once that is over too.
    /// Calibration needs the `replay`, and nothing else in flight.
    fn settle(&mut self, problem: &Problem, clock: Clock, test: &Test, replay: Option<&Replay>) -> Option<Stop> {
        let (has_budget, steps) = (problem.settings.budget.is_set(), problem.settings.learning.calibration_steps * test.steps);
        if let Some(calibration) = &self.calibration {
            let is_over = (clock.steps - calibration.began) as f64 >= steps.min(2.0 * calibration.began as f64);
            return is_over.then_some(Stop::Stalled);
        }
        let settled = self.record.verdict(problem, &self.selection, clock.steps).filter(|_| test.is_ripe);
        let is_training = self.schedule.is_training(problem, clock);
        if let Some(replay) = replay
            && !problem.goal.limits.is_empty()
            && (!is_training && !self.schedule.is_tried || !has_budget && settled == Some(Stop::Stalled))
        {
            self.calibration = self.calibration(problem, clock, replay);
            self.selection.forget_cost_noise();
        } else if has_budget && 2.0 * progress(problem, clock) <= 1.0 {
            let is_priced = self.multipliers.of_limits.iter().any(|multiplier| multiplier.integral > 0.0);
            let is_binding = is_priced && !self.has_cheap_limits(problem);
            self.schedule.calibration_share = if is_binding { (steps / planned_steps(problem, clock)).min(0.5) } else { 0.0 };
        }
        settled.filter(|_| self.calibration.is_none())
    }

    /// Moves the scaling towards that of `episodes`. The weights stay as they are, and training takes up the difference.
    fn rescale(&mut self, problem: &Problem, episodes: &Episodes) {
        if !self.schedule.keeps_scaling {
            self.moments.add(&episodes.vector().observations);
            self.policy.scaling = self.moments.scaling_for(&self.policy, problem.settings.learning.least_deviation);
        }
    }

    /// The fitted estimator's update, with as many minibatches as the steps since the last one have earned.
    fn fit(&mut self, problem: &Problem, clock: Clock, replay: &Replay, shadow_reward: &[f64], random: &mut Random) {
        let AnyEstimator::Fitted(fitted) = &mut self.estimator else { return };
        let steps = if fitted.is_new() { replay.step_count() } else { clock.steps - self.schedule.trained_at };
        let task = Task {
            problem,
            replay,
            shadow_reward,
            updates: updates_earned(problem, &self.policy, clock, steps),
            progress: progress(problem, clock),
            improves: !is_warming_up(problem, clock, replay),
            anchor: None,
            shown: self.shown.as_deref(),
        };
        self.gauges = fitted.update(task, &mut self.policy, random).gauges();
        self.schedule.trained_at = clock.steps;
        self.schedule.is_tried = false;
    }

    fn step_on_policy(
        &mut self,
        problem: &Problem,
        clock: Clock,
        episodes: &Episodes,
        shadow_reward: &[f64],
        random: &mut Random,
    ) {
        // A new network acts alike under any scaling. Any other must be as it was when it made the episodes.
        let is_new = self.moments.is_empty() && problem.settings.start.is_none();
        if is_new {
            self.rescale(problem, episodes);
        }
        let AnyEstimator::OnPolicy(estimator) = &mut self.estimator else { return };
        let priced = self.multipliers.priced(&problem.goal);
        let fresh = Fresh { problem, episodes, steps: clock.steps, smoothed: (&priced, self.multipliers.slack), shadow_reward };
        self.gauges = estimator.update(fresh, &mut self.policy, random);
        // The variance-reduced recursion compares successive policies, so it gets a new scaling only between its epochs.
        if !is_new && (problem.settings.estimator == Estimator::Variational || estimator.recursion.relative_size(problem) > 1) {
            self.rescale(problem, episodes);
        }
        self.schedule.is_tried = false;
    }
}
