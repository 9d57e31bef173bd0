//! The ways in which a network takes a step.

use super::passes::{Row, sweep};
use crate::on_policy::scores;
use crate::optimizer::{Adam, Optimizer};
use fitgrad_common::episodes::{Episodes, VectorSteps};
use fitgrad_common::policy::{Network, Policy, network::Pass};
use fitgrad_numerics::iterative::conjugate_gradients;
use fitgrad_numerics::vector::{dot, scaled, shifted};

/// Log deviations stay within this range, where the bounds of an action are ±1.
const LOG_DEVIATIONS: (f32, f32) = (-3.0, 0.5);
/// The Fisher matrix is taken on about this many steps.
const FISHER_STEPS: usize = 2000;

/// Adds `length × direction` to the parameters, unless that would make one of them infinite or NaN.
fn advance(network: &mut Network, direction: &[f64], length: f64) {
    if !(length * dot(direction, direction)).is_finite() {
        return;
    }
    network.parameters.iter_mut().zip(direction).for_each(|(x, d)| *x += (length * d) as f32);
    let first = network.parameters.len() - network.deviation_count();
    network.parameters[first..].iter_mut().for_each(|x| *x = x.clamp(LOG_DEVIATIONS.0, LOG_DEVIATIONS.1));
}

/// Takes a step of Adam for each `batch` of `rows`, up the objective whose derivatives `each` sets at each position.
pub(super) fn ascend(
    network: &mut Network,
    adam: &mut Adam,
    (steps, rows): (&VectorSteps, &[u32]),
    (batch, rate): (usize, f64),
    mut each: impl FnMut(usize, &mut Row),
) {
    let (mut pass, mut gradient) = (Pass::default(), vec![0.0; network.parameters.len()]);
    // A network without hidden layers has far fewer parameters to move its outputs with, and a wide one far more.
    let rate = rate * network.hidden.last().map_or(10.0, |&width| (64.0 / width as f64).sqrt());
    let batch = rows.len().div_ceil(rows.len().div_ceil(batch));
    for (number, chunk) in rows.chunks(batch).enumerate() {
        pass.load(network);
        gradient.fill(0.0);
        sweep(network, &mut pass, steps, chunk, Some(&mut gradient), |i, row| each(number * batch + i, row));
        advance(network, &adam.direction(&gradient), rate);
    }
}

/// Takes one step along `gradient`, or its natural version, whose KL divergence on `episodes` is about `divergence`.
pub(super) fn bounded_step(
    network: &mut Network,
    (optimizer, adam): (Optimizer, &mut Adam),
    episodes: &Episodes,
    gradient: &[f64],
    divergence: f64,
) {
    let every = episodes.step_count().div_ceil(FISHER_STEPS).min(episodes.lengths.len());
    let (episodes, policy) = (&episodes.select(|episode| episode % every == 0), Policy::Network(network.clone()));
    let count = episodes.step_count() as f64;
    let fisher = |v: &[f64]| {
        shifted(&scores::weighted_sum(&policy, episodes, &scaled(1.0 / count, &scores::along(&policy, episodes, v))), 0.01, v)
    };
    let direction = match optimizer {
        Optimizer::Natural => conjugate_gradients(fisher, dot, gradient, 8, 1e-2),
        Optimizer::Adam => adam.direction(gradient),
        _ => gradient.to_vec(),
    };
    let changes = scores::along(&policy, episodes, &direction);
    advance(
        network,
        &direction,
        (2.0 * divergence / (dot(&changes, &changes) / count + 0.01 * dot(&direction, &direction))).sqrt(),
    );
}
