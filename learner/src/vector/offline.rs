//! Pessimistic improvement of a network from a log.

use super::fitted::{Fitted, Stance};
use super::learner::first_network;
use super::numbered::as_vectors;
use super::on_policy::Baseline;
use super::passes::observation_rows;
use super::replay::Replay;
use super::scaling::learn_scaling;
use super::shadow::Shadow;
use super::steps::ascend;
use crate::estimate::{Asked, Study};
use crate::offline::Trial;
use crate::on_policy::{Sampler, scores};
use crate::optimizer::Adam;
use crate::problem::Problem;
use crate::utility::Utility;
use fitgrad_common::Result;
use fitgrad_common::episodes::{Episodes, Steps};
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_numerics::vector::{norm, shifted};
use rand::RngExt;

/// A fit uses a sample of about this many steps.
const SAMPLE: usize = 40_000;

/// Fits `network` to the logged actions, and gives each step the probability that it finds.
pub(super) fn with_probabilities(mut episodes: Episodes, mut network: Network, random: &mut Random) -> (Episodes, Network) {
    network.rescale(learn_scaling(&network.spaces.axes, &episodes.vector().observations));
    let (rows, mut adam) = (observation_rows(&episodes), Adam::default());
    for rate in [3e-3, 1e-3, 3e-4] {
        let steps: Vec<usize> =
            (0..(3 * rows.len()).clamp(10_000, 150_000)).map(|_| random.random_range(0..rows.len())).collect();
        let chosen: Vec<u32> = steps.iter().map(|&step| rows[step]).collect();
        ascend(&mut network, &mut adam, (episodes.vector(), &chosen), (96, rate), |i, row| row.add_score(steps[i], 1.0));
    }
    let probabilities =
        scores::log_probabilities(&Policy::Network(network.clone()), &episodes).iter().map(|x| x.exp() as f32).collect();
    if let Steps::Vector(steps) = &mut episodes.steps {
        steps.probabilities = probabilities;
    }
    (episodes, network)
}

/// The network that imitates the log, and with a `caution` the one that improves on it.
///
/// Each improvement tilts the imitator, so the policy stays within a set KL divergence of the logged behaviour. Q tends
/// to a low quantile of the returns where there are no data.
fn networks(problem: &Problem, episodes: &Episodes, caution: Option<f64>) -> Result<(Network, Network)> {
    let (spaces, goal, mut random) = (as_vectors(problem).1, &problem.goal, stream(problem.settings.seed, Purpose::Update, 0));
    let (episodes, imitator) = with_probabilities(episodes.clone(), first_network(problem, &spaces)?, &mut random);
    let (mut policy, mut fitted, mut shadow, mut replay) =
        (imitator.clone(), Fitted::default(), Shadow::default(), Replay::default());
    let Some(caution) = caution else { return Ok((imitator, policy)) };
    let sampler = Sampler { problem, policy: &Policy::Network(imitator.clone()) };
    let mut occupancy = sampler.occupancy(&Baseline { problem, spaces: &spaces, values: None }, &episodes, None);
    replay.add(episodes, usize::MAX);
    let stance = Stance {
        outlook: 0.5 / (1.0 + 4.0 * caution),
        curiosity: 0.0,
        divergence: 0.3 / (0.2 + caution),
        randomness: 0.0,
        improvements: 3,
        anchor: Some(&imitator),
    };
    for _ in 0..if goal.is_cumulative() { 4 } else { 10 } {
        let sample = replay.sample(SAMPLE, &mut random);
        shadow.observe(goal, &occupancy, usize::MAX, &vec![0.0; goal.limits.len()]);
        let shadow_reward = shadow.priced(goal).tangent(&shadow.occupancy, shadow.slack).shadow_reward;
        fitted.update(problem, &mut policy, &sample, problem.cells.pay(&sample, &shadow_reward), stance, &mut random);
        if !goal.is_cumulative() {
            occupancy = Study::new(problem, &Policy::Network(policy.clone()), &sample)?
                .sound_fit()
                .map_or(occupancy, |(_, fit)| fit.occupancy);
        }
    }
    Ok((imitator, policy))
}

pub(crate) fn learn(problem: &Problem, episodes: &Episodes, caution: Option<f64>) -> Result<Network> {
    networks(problem, episodes, caution).map(|(_, policy)| policy)
}

/// Evaluates both networks on the test half, by the two solves. A policy whose fit diverges there has shown no gain.
pub(crate) fn trial(problem: &Problem, training: &Episodes, test: &Episodes, caution: f64) -> Result<Trial> {
    let (imitator, policy) = networks(problem, training, Some(caution))?;
    let evaluate = |network: Network| -> Result<_> {
        let policy = Policy::Network(network);
        let mut study = Study::new(problem, &policy, test)?;
        let (weights, fit) = study.sound_fit()?;
        Ok((fit.episode_influences(&study.design, &weights), fit.occupancy))
    };
    let before = evaluate(imitator)?;
    let after = evaluate(policy).unwrap_or_else(|_| before.clone());
    // Errors from few episodes are widened to Student's t.
    let widening = Asked::default().deviations_among(test.lengths.len()) / 1.96;
    Ok(Trial {
        error: widening * norm(&shifted(&after.0, -1.0, &before.0)),
        utility_error: widening * norm(&after.0),
        behaviour: before.1,
        candidate: after.1,
    })
}
