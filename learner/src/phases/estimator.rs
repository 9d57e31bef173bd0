//! The updates of the policy: the agent's on the replay, or an on-policy estimator's on the newest round.

use super::NetworkLearner;
use super::outcomes::sampled_occupancy;
use super::schedule::progress;
use crate::agent::Agent;
use crate::agent::settings::{Settings, Work, dataset, minibatches_earned};
use crate::dual::needs::{Needs, on_policy_entropy};
use crate::objective::Objective;
use crate::on_policy::network::{Fresh, OnPolicy};
use crate::on_policy::state_values::StateValues;
use crate::policy::ascent::FIRST_TEMPERATURE;
use crate::policy::cloning::{PASSES, clone_behaviour};
use crate::problem::{Estimator, Problem};
use crate::progress::Clock;
use crate::replay::numbered::{as_vectors, tabulate, vectorise};
use crate::replay::{Episode, Replay};
use crate::utility::Utility;
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::spaces::Spaces;
use serde::{Deserialize, Serialize};

/// The critic's further minibatches before a policy that was given first moves. Values take about this many to span a horizon.
const EVALUATION_MINIBATCHES: u64 = 2000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum AnyEstimator {
    Fitted(Box<Agent>),
    OnPolicy(Box<OnPolicy>),
}

impl AnyEstimator {
    pub(super) fn new(problem: &Problem, policy: &Network, horizon: Option<u32>) -> Result<Self> {
        if problem.settings.estimator == Estimator::Fitted {
            return Ok(Self::Fitted(Box::new(Agent::new(problem, policy, horizon, FIRST_TEMPERATURE)?)));
        }
        // Features are drawn at each update, so a class that does not fit is refused now.
        let own = Problem { objective: Objective { horizon, ..problem.objective }, ..problem.clone() };
        StateValues::features(&own, &policy.spaces, 0).map(|_| Self::OnPolicy(Box::default()))
    }
}

impl NetworkLearner {
    /// Learns from logged episodes: clones their behaviour unless a policy was given, and improves on that.
    pub(crate) fn head_start(&mut self, problem: &Problem, episodes: &Episodes, replay: &mut Replay) {
        let (problem, learning) = (&*as_vectors(problem).0, &problem.settings.learning);
        let mut random = stream(problem.settings.seed, Purpose::Update, 0);
        let episodes = match &problem.spec.spaces {
            Spaces::Table(table) => &vectorise(episodes, &tabulate(&self.policy, table)),
            Spaces::Vector(_) => episodes,
        };
        self.schedule.narrowing = None;
        self.schedule.logged_steps = episodes.step_count() as u64;
        self.rescale(&episodes.vector().observations);
        if problem.settings.start.is_none() && self.schedule.cloned.is_none() {
            self.policy = clone_behaviour(episodes, self.policy.clone(), PASSES, learning, &mut random);
        }
        self.estimator =
            AnyEstimator::new(problem, &self.policy, self.horizon(problem)).expect("the class was checked at the start");
        let shadow_reward =
            problem.goal.tangent(&sampled_occupancy(problem, &self.policy, episodes), learning.smoothing).shadow_reward;
        replay.extend(Episode::all(episodes), &problem.cells);
        self.dual.descend_sampled(problem, episodes, 0, &mut random);
        self.dual.label(problem, replay);
        self.update_agent(problem, Clock::default(), replay, &shadow_reward, &mut random);
    }

    /// Keeps `episodes` of `policy` for any later training, and leaves the policy as it is.
    pub(crate) fn absorb(&self, problem: &Problem, policy: &Policy, episodes: &Episodes, replay: &mut Replay) {
        if let AnyEstimator::Fitted(_) = self.estimator {
            let episodes = if let Policy::Tabular(table) = policy { &vectorise(episodes, table) } else { episodes };
            replay.extend(Episode::all(episodes), &as_vectors(problem).0.cells);
        }
    }

    /// Keeps the `episodes` of the `policy` that the run starts from, which serve a warm-up as any others do.
    pub(crate) fn absorb_start(&mut self, problem: &Problem, policy: &Policy, episodes: &Episodes, replay: &mut Replay) {
        // Actions over bounds that are far too wide give rewards that would swamp all others.
        if self.schedule.narrowing.is_none() && matches!(self.estimator, AnyEstimator::Fitted(_)) {
            self.absorb(problem, policy, episodes, replay);
            episodes.returns().into_iter().for_each(|total| self.schedule.ties.add(total, Some(false)));
            if let Policy::Network(_) = policy {
                self.rescale(&episodes.vector().observations);
            }
        }
    }

    /// Updates the agent, once the dual player has a shadow reward.
    pub(super) fn fit(&mut self, problem: &Problem, clock: Clock, replay: &mut Replay, random: &mut Random) {
        if let Some(shadow_reward) = self.dual.shadow_reward(problem).filter(|_| replay.step_count() > 0) {
            self.dual.label(problem, replay);
            self.update_agent(problem, clock, replay, &shadow_reward, random);
        }
    }

    /// The agent's update, with as many minibatches as the steps since the last one have earned.
    fn update_agent(&mut self, problem: &Problem, clock: Clock, replay: &Replay, shadow_reward: &[f64], random: &mut Random) {
        let data = dataset(problem, replay, shadow_reward, self.horizon(problem));
        let AnyEstimator::Fitted(agent) = &mut self.estimator else { return };
        let steps = if agent.is_new() { replay.step_count() } else { clock.steps - self.schedule.trained_at };
        let progress = progress(problem, clock);
        let missing = self.schedule.ties.share;
        let is_warming_up = self.schedule.is_warming_up(problem, clock);
        let earned = minibatches_earned(problem, &self.policy, steps, clock.steps + self.schedule.logged_steps);
        let is_first_move = !is_warming_up && std::mem::take(&mut self.schedule.is_as_given);
        let minibatches = earned + if is_first_move { EVALUATION_MINIBATCHES } else { 0 };
        let work = Work {
            minibatches,
            critic_share: match is_warming_up {
                true => 1.0,
                false if is_first_move => 1.0 - earned as f64 / minibatches as f64,
                // The first values of a new critic are noise.
                false if agent.is_new() => 0.5,
                false => 0.0,
            },
            progress,
            needs: Needs { missing, ..self.dual.needs(problem, &self.policy, self.schedule.cloned.as_ref(), progress) },
            anchor: None,
        };
        let settings = Settings::new(problem, &self.policy, replay, work);
        self.gauges = agent.update(&mut self.policy, &data, &settings, random).gauges();
        self.vitals = agent.vitals;
        self.schedule.trained_at = clock.steps;
        self.schedule.is_tried = false;
    }

    /// An on-policy estimator's update, on `episodes` of the policy itself.
    pub(super) fn step_on_policy(&mut self, problem: &Problem, clock: Clock, episodes: &Episodes, random: &mut Random) {
        let observations = &episodes.vector().observations;
        // A new network acts alike under any scaling. Any other must be as it was when it made the episodes.
        let is_new = self.moments.is_empty() && problem.settings.start.is_none();
        if is_new {
            self.rescale(observations);
        }
        self.dual.descend_sampled(problem, episodes, 0, random);
        let own = Problem { objective: Objective { horizon: self.horizon(problem), ..problem.objective }, ..problem.clone() };
        let (AnyEstimator::OnPolicy(estimator), Some(shadow_reward)) = (&mut self.estimator, &self.dual.shadow_reward(problem))
        else {
            return;
        };
        let fresh = Fresh {
            problem: &own,
            episodes: &self.dual.labelled(problem, episodes),
            steps: clock.steps,
            smoothed: (&self.dual.lagrangian(&problem.goal), self.dual.slack()),
            shadow_reward,
            entropy_weight: on_policy_entropy(&problem.goal, &problem.settings.learning),
        };
        self.gauges = estimator.update(fresh, &mut self.policy, random);
        let surprise = episodes.vector().log_probabilities.iter().map(|&x| -f64::from(x)).sum::<f64>();
        self.vitals = [None, Some(surprise / episodes.step_count() as f64)];
        // The variance-reduced recursion compares successive policies, so it gets a new scaling only between its epochs.
        if !is_new && (problem.settings.estimator == Estimator::Variational || estimator.recursion.relative_size(problem) > 1) {
            self.rescale(observations);
        }
        self.schedule.is_tried = false;
    }
}

/// A copy of `policy` after a new agent has trained it on `replay` for `shadow_reward`, unless the estimator keeps no replay.
pub(super) fn retrained(
    problem: &Problem,
    clock: Clock,
    horizon: Option<u32>,
    policy: &Network,
    replay: &Replay,
    shadow_reward: &[f64],
) -> Option<Network> {
    const UPDATES: u64 = 4;
    if problem.settings.estimator != Estimator::Fitted {
        return None;
    }
    let learning = &problem.settings.learning;
    let mut policy = policy.clone();
    let mut agent = Agent::new(problem, &policy, horizon, FIRST_TEMPERATURE).ok()?;
    let mut random = stream(problem.settings.seed, Purpose::Resample, clock.updates);
    let steps = (learning.safety_share * replay.step_count() as f64) as u64;
    for update in 0..UPDATES {
        let work = Work {
            minibatches: minibatches_earned(problem, &policy, steps, clock.steps).div_ceil(UPDATES),
            critic_share: if update == 0 { 0.5 } else { 0.0 },
            progress: update as f64 / (UPDATES - 1) as f64,
            needs: Needs::of(&problem.goal, &policy, learning),
            anchor: None,
        };
        let settings = Settings::new(problem, &policy, replay, work);
        agent.update(&mut policy, &dataset(problem, replay, shadow_reward, horizon), &settings, &mut random);
    }
    Some(policy)
}
