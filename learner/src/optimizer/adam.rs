//! Adam (Kingma and Ba, 2015), on one vector of parameters.

use serde::{Deserialize, Serialize};

/// β₁, the decay of the gradient's running mean.
pub(super) const MEAN_DECAY: f64 = 0.9;
/// β₂, the decay of its running mean square.
pub(super) const SQUARE_DECAY: f64 = 0.99;

/// The factor that undoes the moments' start at zero, after this many `steps`.
pub(super) fn unbiasing(steps: u64) -> f64 {
    (1.0 - SQUARE_DECAY.powf(steps as f64)).sqrt() / (1.0 - MEAN_DECAY.powf(steps as f64))
}

/// The running moments.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Adam {
    mean: Vec<f64>,
    square: Vec<f64>,
    steps: u64,
}

impl Adam {
    /// Takes a gradient, and returns a direction whose components are of about unit size.
    pub(crate) fn direction(&mut self, gradient: &[f64]) -> Vec<f64> {
        self.mean.resize(gradient.len(), 0.0);
        self.square.resize(gradient.len(), 0.0);
        self.steps += 1;
        let unbias = unbiasing(self.steps);
        let mut direction = vec![0.0; gradient.len()];
        fitgrad_numerics::simd::vectorised(
            #[inline(always)]
            || {
                for (((x, mean), square), g) in direction.iter_mut().zip(&mut self.mean).zip(&mut self.square).zip(gradient) {
                    // The tiny terms keep idle moments from decaying into slow subnormal numbers.
                    *mean = MEAN_DECAY * *mean + (1.0 - MEAN_DECAY) * g + 1e-200;
                    *square = SQUARE_DECAY * *square + (1.0 - SQUARE_DECAY) * g * g + 1e-40;
                    *x = unbias * *mean / square.sqrt();
                }
            },
        );
        direction
    }
}
