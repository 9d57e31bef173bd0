//! Passes of a network over chosen observations.

use fitgrad_common::episodes::{Episodes, VectorSteps, spans};
use fitgrad_common::policy::network::{Network, Pass};
use fitgrad_common::spaces::{Actions, unit_scale};

/// The row of each step's observation.
pub(crate) fn observation_rows(episodes: &Episodes) -> Vec<u32> {
    let mut rows = Vec::with_capacity(episodes.step_count());
    spans(&episodes.lengths)
        .enumerate()
        .for_each(|(episode, span)| rows.extend((span.start + episode) as u32..(span.end + episode) as u32));
    rows
}

/// The rows of all observations.
pub(crate) fn all_rows(steps: &VectorSteps) -> Vec<u32> {
    (0..(steps.probabilities.len() + steps.terminated.len()) as u32).collect()
}

/// The network at one observation, with places for the derivatives of an objective.
pub(crate) struct Row<'a> {
    network: &'a Network,
    steps: &'a VectorSteps,
    pub outputs: &'a [f32],
    /// The probabilities of discrete actions, or the deviations of continuous ones.
    pub distribution: &'a [f64],
    /// The derivatives by the outputs.
    pub slopes: &'a mut [f32],
    /// The derivatives by the log deviations, which all rows add to.
    pub deviation_slopes: &'a mut [f64],
}

impl Row<'_> {
    /// The probability or density of a step's action.
    #[inline]
    pub(crate) fn likelihood(&self, step: usize) -> f64 {
        match &self.network.spaces.actions {
            Actions::Discrete(_) => self.distribution[self.steps.actions[step] as usize],
            Actions::Box(bounds) => self.network.density(self.outputs, &self.steps.actions[step * bounds.len()..]),
        }
    }

    /// Adds `weight` × ∇ log π of a step's action.
    #[inline]
    pub(crate) fn add_score(&mut self, step: usize, weight: f64) {
        let Actions::Box(bounds) = &self.network.spaces.actions else {
            self.slopes.iter_mut().zip(self.distribution).for_each(|(slope, p)| *slope -= (weight * p) as f32);
            self.slopes[self.steps.actions[step] as usize] += weight as f32;
            return;
        };
        for (j, deviation) in self.distribution.iter().enumerate() {
            let (centre, half) = unit_scale(bounds[j]);
            let noise = ((f64::from(self.steps.actions[step * bounds.len() + j]) - centre) / half - f64::from(self.outputs[j]))
                / deviation;
            self.slopes[j] += (weight * noise / deviation) as f32;
            self.deviation_slopes[j] += weight * (noise * noise - 1.0);
        }
    }

    /// Adds a pull of `weight` towards acting at random: towards uniform logits, or means within the bounds.
    #[inline]
    pub(crate) fn add_restraint(&mut self, weight: f64) {
        match &self.network.spaces.actions {
            Actions::Discrete(_) => {
                let uniform = 1.0 / self.distribution.iter().filter(|p| **p > 0.0).count() as f64;
                self.slopes
                    .iter_mut()
                    .zip(self.distribution)
                    .filter(|(_, p)| **p > 0.0)
                    .for_each(|(slope, p)| *slope += (weight * (uniform - p)) as f32);
            }
            Actions::Box(bounds) => (0..bounds.len()).filter(|&j| bounds[j].is_some()).for_each(|j| {
                self.slopes[j] -= 0.3 * (self.outputs[j] - self.outputs[j].clamp(-1.5, 1.5));
            }),
        }
    }
}

/// Runs `network`, as loaded in `pass`, on these `rows` of the observations, and shows each to `each` with its position.
/// With a `gradient`, the derivatives that `each` sets are propagated back and added to it.
pub(crate) fn sweep(
    network: &Network,
    pass: &mut Pass,
    steps: &VectorSteps,
    rows: &[u32],
    gradient: Option<&mut [f64]>,
    mut each: impl FnMut(usize, &mut Row),
) {
    let (axes, count, width) = (network.spaces.axes.len(), network.spaces.actions.count(), pass.width());
    let mut distribution: Vec<f64> = network.log_deviations().iter().map(|x| x.exp().into()).collect();
    let (discrete, mut deviation_slopes) = (distribution.is_empty(), vec![0.0; distribution.len()]);
    distribution.resize(count, 0.0);
    let (mut observations, mut slopes) = (Vec::with_capacity(Pass::ROWS * axes), Vec::new());
    for (number, chunk) in rows.chunks(Pass::ROWS).enumerate() {
        observations.clear();
        chunk.iter().for_each(|&row| observations.extend(steps.observations[row as usize * axes..][..axes].iter().copied()));
        slopes.clear();
        slopes.resize(chunk.len() * width, 0.0);
        let outputs = pass.forward(network, &observations);
        for (i, (outputs, slopes)) in outputs.chunks_exact(width).zip(slopes.chunks_exact_mut(width)).enumerate() {
            if discrete {
                let row = chunk[i] as usize;
                Network::probabilities(
                    outputs,
                    steps.masks.get(row * count..(row + 1) * count).unwrap_or_default(),
                    &mut distribution,
                );
            }
            each(
                number * Pass::ROWS + i,
                &mut Row {
                    network,
                    steps,
                    outputs,
                    distribution: &distribution,
                    slopes,
                    deviation_slopes: &mut deviation_slopes,
                },
            );
        }
        if gradient.is_some() {
            pass.backward(&slopes);
        }
    }
    if let Some(gradient) = gradient {
        pass.drain_gradient(gradient);
        let first = gradient.len() - deviation_slopes.len();
        fitgrad_numerics::vector::add_scaled(&mut gradient[first..], 1.0, &deviation_slopes);
    }
}
