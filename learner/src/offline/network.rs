//! Cautious improvement of a network from a log: the fitted estimator, held near a clone of the logged behaviour.

use crate::agent::Agent;
use crate::agent::settings::{Settings, Work, dataset};
use crate::dual::multipliers::{Aim, Gains, Multipliers};
use crate::dual::needs::Needs;
use crate::offline::estimate::{Asked, Study};
use crate::offline::trial::Trial;
use crate::phases::outcomes::sampled_occupancy;
use crate::policy::cloning::clone_behaviour;
use crate::policy::gradient::Anchor;
use crate::policy::networks::first_network;
use crate::problem::Problem;
use crate::replay::moments::Moments;
use crate::replay::numbered::as_vectors;
use crate::replay::{Replay, joined};
use crate::uncertainty::{Gauges, NORMAL_95};
use crate::utility::Limit;
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::gaussian::Gaussian;
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_numerics::vector::{norm, shifted};

/// The occupancy behind a changing shadow reward is estimated on about this many steps.
const OCCUPANCY_STEPS: usize = 40_000;

/// A clone of a log's behaviour, and a policy that learns from the log while it stays near that.
pub(crate) struct OfflineLearner<'a> {
    problem: &'a Problem,
    pub clone: Network,
    policy: Network,
    replay: Replay,
    occupancy: Vec<f64>,
    agent: Agent,
    multipliers: Multipliers,
    random: Random,
    /// Those of the last gradient.
    pub gauges: Gauges,
}

impl<'a> OfflineLearner<'a> {
    pub(crate) fn new(problem: &'a Problem, episodes: Episodes) -> Result<Self> {
        let (learning, mut random) = (&problem.settings.learning, stream(problem.settings.seed, Purpose::Update, 0));
        // Logged actions often lie on their bounds, which a squashed Gaussian cannot fit.
        let mut first = first_network(problem, &as_vectors(problem).1, Gaussian::Clipped)?;
        if problem.settings.start.is_none() {
            let moments = Moments::of(first.spaces.axes.len(), &episodes.vector().observations);
            first.scaling = moments.scaling_for(&first);
        }
        let clone = clone_behaviour(&episodes, first, learning.log_cloning_passes, learning, &mut random);
        Ok(Self {
            occupancy: sampled_occupancy(problem, &clone, &episodes),
            replay: Replay::of(&episodes, &problem.cells),
            agent: Agent::new(problem, &clone, problem.objective.horizon, learning.offline_temperature)?,
            multipliers: Multipliers::default(),
            // A clone has followed no policy gradient.
            gauges: Gauges { norm: f64::NAN, variance: f64::NAN, chi_square: f64::NAN },
            policy: clone.clone(),
            clone,
            problem,
            random,
        })
    }

    /// Trains on, within this mean KL `divergence` of the clone, and returns the policy to write.
    pub(crate) fn improve(&mut self, divergence: f64) -> Network {
        let Self { problem, replay, multipliers, .. } = self;
        let (goal, learning) = (&problem.goal, &problem.settings.learning);
        let anchor = Anchor { layers: self.clone.mlp(), policy: self.clone.clone(), divergence };
        let earned = (learning.updates_per_step * replay.step_count() as f64) as u64;
        let updates = (earned.min(learning.most_offline_updates) / learning.offline_rounds).max(learning.offline_updates);
        for round in 0..learning.offline_rounds {
            let aim = |limit: &Limit| Aim {
                total: self.occupancy[limit.place],
                target: limit.value - learning.offline_margin * limit.value.abs(),
                deviation: 0.0,
                gains: Gains::Share(1.0),
            };
            let aims: Vec<Aim> = goal.limits.iter().map(aim).collect();
            multipliers.observe(goal, &self.occupancy, f64::INFINITY, &aims, learning);
            let work = Work {
                minibatches: updates,
                critic_share: if self.agent.is_new() { 1.0 } else { 0.0 },
                progress: round as f64 / learning.offline_rounds as f64,
                needs: Needs::of(goal, &self.policy, learning),
                anchor: Some(&anchor),
            };
            let shadow_reward = multipliers.shadow_reward(goal, learning);
            let data = dataset(problem, replay, &shadow_reward, problem.objective.horizon);
            let settings = Settings::new(problem, &self.policy, replay, work);
            self.gauges = self.agent.update(&mut self.policy, &data, &settings, &mut self.random).gauges();
            if !goal.is_cumulative() {
                let (current, sample) = (Policy::Network(self.policy.clone()), joined(replay.spread(OCCUPANCY_STEPS)));
                if let Ok((_, fit)) = Study::new(problem, &current, &sample).and_then(|mut study| study.sound_fit()) {
                    self.occupancy = fit.occupancy;
                }
            }
        }
        self.agent.averaged(&self.policy)
    }
}

/// The network that clones the log, and with a `caution` the one that improves on it, with the gauges of its last gradient.
fn networks(problem: &Problem, episodes: &Episodes, caution: Option<f64>) -> Result<(Network, Network, Gauges)> {
    let mut learner = OfflineLearner::new(problem, episodes.clone())?;
    let (learning, mut policy) = (&problem.settings.learning, learner.clone.clone());
    // It trains as long as for all the rungs of a cumulative reward.
    for caution in caution.into_iter().flat_map(|caution| (0..learning.offline_rungs).map(move |_| caution)) {
        policy = learner.improve(learning.offline_divergence / (0.2 + caution));
    }
    Ok((learner.clone, policy, learner.gauges))
}

pub(crate) fn learn(problem: &Problem, episodes: &Episodes, caution: Option<f64>) -> Result<(Network, Gauges)> {
    networks(problem, episodes, caution).map(|(_, policy, gauges)| (policy, gauges))
}

/// Evaluates both networks on the test half, by the two solves. A policy whose fit diverges there has shown no gain.
pub(crate) fn trial(problem: &Problem, training: &Episodes, test: &Episodes, caution: f64) -> Result<Trial> {
    let (imitator, policy, _) = networks(problem, training, Some(caution))?;
    let evaluate = |network: Network| -> Result<_> {
        let policy = Policy::Network(network);
        let mut study = Study::new(problem, &policy, test)?;
        let (weights, fit) = study.sound_fit()?;
        Ok((fit.episode_influences(&study.design, &weights), fit.occupancy))
    };
    let before = evaluate(imitator)?;
    let after = evaluate(policy).unwrap_or_else(|_| before.clone());
    // Errors from few episodes are widened to Student's t.
    let widening = Asked::default().deviations_among(test.lengths.len()) / NORMAL_95;
    Ok(Trial {
        error: widening * norm(&shifted(&after.0, -1.0, &before.0)),
        utility_error: widening * norm(&after.0),
        behaviour: before.1,
        candidate: after.1,
    })
}
