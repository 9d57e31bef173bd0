//! The cumulative reward.

use super::{Tangent, Utility};

/// F = weight × one signal's discounted total.
pub struct Linear {
    /// The place of the total in an occupancy.
    pub place: usize,
    /// Its weight.
    pub weight: f64,
}

impl Utility for Linear {
    fn value(&self, occupancy: &[f64]) -> f64 {
        self.weight * occupancy[self.place]
    }

    fn tangent(&self, occupancy: &[f64], _slack: f64) -> Tangent {
        let mut shadow_reward = vec![0.0; occupancy.len()];
        shadow_reward[self.place] = self.weight;
        Tangent { value: self.value(occupancy), shadow_reward, conjugate: 0.0 }
    }

    fn curvature(&self, occupancy: &[f64], _slack: f64, _direction: &[f64]) -> Vec<f64> {
        vec![0.0; occupancy.len()]
    }

    fn is_linear(&self) -> bool {
        true
    }

    fn is_of_totals(&self) -> bool {
        true
    }
}
