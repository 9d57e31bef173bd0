//! The choice of optimiser, and Adam's moments.

use serde::{Deserialize, Serialize};

/// How a gradient becomes a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Optimizer {
    /// The natural gradient.
    Natural,
    /// Plain gradient ascent.
    Gradient,
    /// Adam.
    Adam,
    /// Gradient ascent on a table's probabilities themselves, projected back on the simplex.
    Projected,
}

/// The running moments of Adam (Kingma and Ba, 2015).
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Adam {
    mean: Vec<f64>,
    square: Vec<f64>,
    steps: i32,
}

impl Adam {
    const DECAYS: (f64, f64) = (0.9, 0.99);

    /// Takes a gradient, and returns a direction whose components are of about unit size.
    pub(crate) fn direction(&mut self, gradient: &[f64]) -> Vec<f64> {
        let (first, second) = Self::DECAYS;
        self.mean.resize(gradient.len(), 0.0);
        self.square.resize(gradient.len(), 0.0);
        self.steps = self.steps.saturating_add(1);
        let unbias = (1.0 - second.powi(self.steps)).sqrt() / (1.0 - first.powi(self.steps));
        let mut direction = vec![0.0; gradient.len()];
        fitgrad_numerics::simd::vectorised(
            #[inline(always)]
            || {
                for (((x, mean), square), g) in direction.iter_mut().zip(&mut self.mean).zip(&mut self.square).zip(gradient) {
                    // The tiny terms keep idle moments from decaying into slow subnormal numbers.
                    *mean = first * *mean + (1.0 - first) * g + 1e-200;
                    *square = second * *square + (1.0 - second) * g * g + 1e-40;
                    *x = unbias * *mean / square.sqrt();
                }
            },
        );
        direction
    }
}
