//! Adam (Kingma and Ba, 2015), on one vector of parameters.

use serde::{Deserialize, Serialize};

/// The factor that undoes the moments' start at zero, after `steps` steps with these decays.
pub(super) fn unbiasing(first: f64, second: f64, steps: u64) -> f64 {
    (1.0 - second.powf(steps as f64)).sqrt() / (1.0 - first.powf(steps as f64))
}

/// The running moments.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Adam {
    mean: Vec<f64>,
    square: Vec<f64>,
    steps: u64,
}

impl Adam {
    /// β₁ and β₂ for a table, whose step lengths are searched for.
    pub(crate) const DECAYS: (f64, f64) = (0.9, 0.99);

    /// Takes a gradient, and returns a direction whose components are of about unit size.
    pub(crate) fn direction(&mut self, gradient: &[f64], (first, second): (f64, f64)) -> Vec<f64> {
        self.mean.resize(gradient.len(), 0.0);
        self.square.resize(gradient.len(), 0.0);
        self.steps += 1;
        let unbias = unbiasing(first, second, self.steps);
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
