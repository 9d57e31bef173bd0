//! One component of a continuous action: a Gaussian, and the map that brings it within its bounds.
//!
//! A *raw* value is a draw of the Gaussian. A *unit* value is an action, in units where its bounds are ±1.

use serde::{Deserialize, Serialize};

/// How a network gives continuous actions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gaussian {
    /// The network gives the means, every state has the same deviations, and an action is clipped to its bounds.
    #[default]
    Clipped,
    /// The network gives the deviations too, and tanh squashes an action into its bounds (Haarnoja and others, 2018).
    Squashed,
    /// Acting at random: a component is uniform between its bounds. Such a network is neither trained nor written.
    Uniform,
}

/// A squashed Gaussian's log deviation is `LEAST + SPAN × sigmoid(2 × output + 1)`, plus its component's own offset.
pub const LEAST_LOG_DEVIATION: f32 = -5.0;
/// See [`LEAST_LOG_DEVIATION`].
pub const LOG_DEVIATION_SPAN: f32 = 7.0;
/// A squashed action nearer to a bound than this has the likelihood of one at this distance, since an `f32` tells no more.
const NEAREST: f32 = 1e-6;

/// log √(2π).
const LOG_ROOT_TAU: f64 = 0.918_938_533_204_672_7;

/// Nodes and weights of the five-point Gauss-Hermite rule for a standard normal, exact to degree nine.
const GAUSS_HERMITE: [(f64, f64); 5] = [
    (-2.856_970_013_872_806, 0.011_257_411_327_720_69),
    (-1.355_626_179_974_266, 0.222_075_922_005_612_6),
    (0.0, 0.533_333_333_333_333_3),
    (1.355_626_179_974_266, 0.222_075_922_005_612_6),
    (2.856_970_013_872_806, 0.011_257_411_327_720_69),
];

/// The distribution of one component at one state.
#[derive(Clone, Copy, Debug)]
pub struct Component {
    /// The mean of the raw value.
    pub mean: f32,
    /// Its deviation.
    pub deviation: f32,
    /// The logarithm of that.
    pub log_deviation: f32,
    /// The derivative of the logarithm by the network's output for it.
    pub gate: f32,
    /// How the raw value is brought within bounds, if there are any.
    pub bounding: Option<Gaussian>,
}

impl Component {
    /// The component with this `mean`, whose log deviation is `offset` plus what a squashed Gaussian's `output` gives.
    #[inline]
    pub fn new(mean: f32, offset: f32, output: Option<f32>, bounding: Option<Gaussian>) -> Self {
        let sigmoid = output.map(|output| (1.0 + (-2.0 * output - 1.0).exp()).recip());
        let log_deviation = offset + sigmoid.map_or(0.0, |sigmoid| LEAST_LOG_DEVIATION + LOG_DEVIATION_SPAN * sigmoid);
        let gate = sigmoid.map_or(0.0, |sigmoid| 2.0 * LOG_DEVIATION_SPAN * sigmoid * (1.0 - sigmoid));
        Self { mean, deviation: log_deviation.exp(), log_deviation, gate, bounding }
    }

    /// Whether tanh is applied.
    #[inline]
    pub fn is_squashed(self) -> bool {
        self.bounding == Some(Gaussian::Squashed)
    }

    /// How far a clipped component's mean lies beyond ±1.5, where hardly any of its draws are within the bounds.
    #[inline]
    pub fn straying(self) -> f64 {
        if self.bounding == Some(Gaussian::Clipped) { f64::from(self.mean - self.mean.clamp(-1.5, 1.5)) } else { 0.0 }
    }

    /// The raw value at a standard normal `noise`.
    #[inline]
    pub fn raw(self, noise: f64) -> f64 {
        f64::from(self.mean) + f64::from(self.deviation) * noise
    }

    /// The unit action at `noise`, and its derivative by the mean.
    #[inline]
    pub fn bounded(self, noise: f64) -> (f64, f64) {
        let raw = self.raw(noise);
        match self.bounding {
            None => (raw, 1.0),
            Some(Gaussian::Clipped | Gaussian::Uniform) => (raw.clamp(-1.0, 1.0), f64::from(raw.abs() <= 1.0)),
            Some(Gaussian::Squashed) => {
                let unit = 1.0 - 2.0 / (1.0 + f64::from((2.0 * raw as f32).exp()));
                (unit, 1.0 - unit * unit)
            }
        }
    }

    /// The unit action at `noise` as episodes record it: squashed, but not yet clipped, so that it keeps a density.
    #[inline]
    pub fn recorded(self, noise: f64) -> f64 {
        if self.is_squashed() { self.bounded(noise).0 } else { self.raw(noise) }
    }

    /// The logarithm of the density of the action that is recorded at `noise`.
    #[inline]
    pub fn log_density(self, noise: f64) -> f64 {
        let log_slope = if self.is_squashed() { (self.bounded(noise).1 as f32).max(2.0 * NEAREST).ln() } else { 0.0 };
        -0.5 * noise * noise - f64::from(self.log_deviation + log_slope) - LOG_ROOT_TAU
    }

    /// The noise that gives a `recorded` action, and the logarithm of that action's density.
    #[inline]
    pub fn explain(self, recorded: f64) -> (f64, f64) {
        let (raw, log_slope) = if self.is_squashed() {
            let unit = (recorded as f32).clamp(NEAREST - 1.0, 1.0 - NEAREST);
            let (above, below) = (f64::from((1.0 + unit).ln()), f64::from((1.0 - unit).ln()));
            (0.5 * (above - below), above + below)
        } else {
            (recorded, 0.0)
        };
        let noise = (raw - f64::from(self.mean)) / f64::from(self.deviation);
        (noise, -0.5 * noise * noise - f64::from(self.log_deviation) - LOG_ROOT_TAU - log_slope)
    }

    /// For the unit action u: `[E u, E u²]`, and their derivatives by the mean and by the logarithm of the deviation.
    pub fn moments(self) -> [[f64; 2]; 3] {
        let mut sums = [[0.0; 2]; 3];
        for (node, weight) in GAUSS_HERMITE {
            let (u, slope) = self.bounded(node);
            let by_mean = [weight * slope, weight * slope * 2.0 * u];
            let terms = [[weight * u, weight * u * u], by_mean, by_mean.map(|x| x * f64::from(self.deviation) * node)];
            sums.as_flattened_mut().iter_mut().zip(terms.as_flattened()).for_each(|(sum, term)| *sum += term);
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn squashed(output: f32) -> Component {
        Component::new(0.4, 0.0, Some(output), Some(Gaussian::Squashed))
    }

    #[test]
    fn a_squashed_density_integrates_to_one_and_gives_the_moments() {
        let (component, points) = (squashed(-0.3), 20_000);
        let mut sums = [0.0; 3];
        for u in (0..points).map(|i| (2.0 * f64::from(i) + 1.0) / f64::from(points) - 1.0) {
            let mass = component.explain(u).1.exp() * 2.0 / f64::from(points);
            sums = [sums[0] + mass, sums[1] + mass * u, sums[2] + mass * u * u];
        }
        let [first, second] = component.moments()[0];
        assert!((sums[0] - 1.0).abs() < 1e-4 && (sums[1] - first).abs() < 1e-3 && (sums[2] - second).abs() < 1e-3, "{sums:?}");
    }

    #[test]
    fn a_recorded_action_is_explained_by_its_own_noise() {
        for component in [squashed(0.0), Component::new(0.9, -0.5, None, Some(Gaussian::Clipped))] {
            for noise in [-2.0, 0.1, 1.5] {
                let (found, log_density) = component.explain(component.recorded(noise));
                assert!((found - noise).abs() < 1e-4 && (log_density - component.log_density(noise)).abs() < 1e-3);
            }
        }
    }

    #[test]
    fn the_gate_is_the_derivative_of_the_log_deviation() {
        let difference = (squashed(0.21).log_deviation - squashed(0.19).log_deviation) / 0.02;
        assert!((difference - squashed(0.2).gate).abs() < 1e-3);
    }
}
