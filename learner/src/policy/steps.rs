//! Steps of a network on whole episodes: a pass of Adam over minibatches, or one step within a trust region.

use crate::on_policy::scores;
use crate::optimizer::adam::Adam;
use crate::optimizer::{LINEAR_GAIN, Optimizer};
use crate::policy::passes::{Row, Sweeper};
use fitgrad_common::episodes::{Episodes, VectorSteps};
use fitgrad_common::policy::gaussian::Gaussian;
use fitgrad_common::policy::{Network, Policy};
use fitgrad_numerics::iterative::conjugate_gradients;
use fitgrad_numerics::vector::{dot, scaled, shifted};

/// The steps on which the Fisher matrix of a trust region is taken.
pub(crate) const FISHER_STEPS: usize = 2000;
/// What is added to its diagonal.
pub(crate) const FISHER_DAMPING: f64 = 0.01;
/// The conjugate-gradient iterations of a natural step.
const FISHER_ITERATIONS: usize = 8;

/// The least and the greatest log deviation of a clipped Gaussian.
const LOG_DEVIATIONS: (f32, f32) = (-3.0, 0.5);
/// Rates of Adam are stated for layers of this width.
const USUAL_WIDTH: f64 = 64.0;

/// Keeps the deviations of a clipped Gaussian within their range.
pub(crate) fn hold_deviations(network: &mut Network) {
    if network.gaussian == Gaussian::Clipped {
        network.log_deviations_mut().iter_mut().for_each(|x| *x = x.clamp(LOG_DEVIATIONS.0, LOG_DEVIATIONS.1));
    }
}

/// Adds `length × direction` to the parameters, unless that would make one of them infinite or NaN.
fn advance(network: &mut Network, direction: &[f64], length: f64) {
    if (length * dot(direction, direction)).is_finite() {
        network.parameters.iter_mut().zip(direction).for_each(|(x, d)| *x += (length * d) as f32);
        hold_deviations(network);
    }
}

/// One pass of Adam over some observations.
pub(crate) struct Epoch<'a> {
    pub steps: &'a VectorSteps,
    /// The rows of the observations, in the order in which they are taken.
    pub rows: &'a [u32],
    pub batch: usize,
    pub rate: f64,
}

impl Epoch<'_> {
    /// Takes a step for each minibatch, up the objective whose derivatives `each` sets at each position of the rows.
    pub(crate) fn ascend(self, network: &mut Network, adam: &mut Adam, mut each: impl FnMut(usize, &mut Row)) {
        let mut sweeper = Sweeper::new(network);
        let mut gradient = vec![0.0; network.parameters.len()];
        // A wide network has more parameters to move its outputs with, so each needs to move less.
        let rate = self.rate * network.hidden.last().map_or(LINEAR_GAIN, |&width| (USUAL_WIDTH / width as f64).sqrt());
        let batch = self.rows.len().div_ceil(self.rows.len().div_ceil(self.batch));
        for (number, rows) in self.rows.chunks(batch).enumerate() {
            crate::halt::Halt::point();
            sweeper.load(network);
            gradient.fill(0.0);
            sweeper.sweep(network, self.steps, rows, Some(&mut gradient), |i, row| each(number * batch + i, row));
            advance(network, &adam.direction(&gradient), rate);
        }
    }
}

/// Takes one step along `gradient`, as `optimizer` turns it, whose KL divergence on `episodes` is about `divergence`.
pub(crate) fn trust_region_step(
    network: &mut Network,
    optimizer: Optimizer,
    adam: &mut Adam,
    episodes: &Episodes,
    gradient: &[f64],
    divergence: f64,
) {
    let every = episodes.step_count().div_ceil(FISHER_STEPS).min(episodes.lengths.len());
    let episodes = &episodes.select(|episode| episode % every == 0);
    let policy = Policy::Network(network.clone());
    let count = episodes.step_count() as f64;
    let fisher = |v: &[f64]| {
        let changes = scaled(1.0 / count, &scores::along(&policy, episodes, v));
        shifted(&scores::weighted_sum(&policy, episodes, &changes), FISHER_DAMPING, v)
    };
    let direction = match optimizer {
        Optimizer::Natural => conjugate_gradients(fisher, dot, gradient, FISHER_ITERATIONS, 1e-2),
        Optimizer::Adam => adam.direction(gradient),
        _ => gradient.to_vec(),
    };
    let changes = scores::along(&policy, episodes, &direction);
    let curvature = dot(&changes, &changes) / count + FISHER_DAMPING * dot(&direction, &direction);
    advance(network, &direction, (2.0 * divergence / curvature).sqrt());
}
