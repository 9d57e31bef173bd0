//! The least of several signals' totals.

use super::{Tangent, Utility};
use fitgrad_numerics::vector::{dot, extent, normalise};

/// F = the least of the totals at these places of the occupancy.
pub struct WorstCase(pub Vec<usize>);

/// The smooth minimum max over t of t + ε Σ log(xᵢ - t), with ε = slack / n: its value, weights and ε.
///
/// The weights ε/(xᵢ - t) sum to 1. Unlike an exponential soft minimum, this keeps Newton's method well behaved.
pub(super) fn soft_minimum(values: &[f64], slack: f64) -> (f64, Vec<f64>, f64) {
    let (least, most) = extent(values.iter().copied());
    let softness = (slack / values.len() as f64).max(1e-13 * least.abs().max(most.abs())).max(1e-100);
    let heights: Vec<f64> = values.iter().map(|value| (value - least) / softness).collect();
    // The weights' sum is convex and falling in the depth of t, so Newton's steps rise to the root.
    let mut depth = 1.0;
    for _ in 0..60 {
        let (sum, squares) =
            heights.iter().map(|height| (height + depth).recip()).fold((0.0, 0.0), |(a, b), w| (a + w, b + w * w));
        depth += (sum - 1.0) / squares;
        if sum - 1.0 < 1e-15 {
            break;
        }
    }
    let value = least + softness * (heights.iter().map(|height| (height + depth).ln()).sum::<f64>() - depth);
    let mut weights: Vec<f64> = heights.iter().map(|height| (height + depth).recip()).collect();
    normalise(&mut weights);
    (value, weights, softness)
}

impl WorstCase {
    fn totals(&self, occupancy: &[f64]) -> Vec<f64> {
        self.0.iter().map(|&place| occupancy[place]).collect()
    }

    fn placed(&self, values: impl IntoIterator<Item = f64>, length: usize) -> Vec<f64> {
        let mut result = vec![0.0; length];
        self.0.iter().zip(values).for_each(|(&place, value)| result[place] += value);
        result
    }
}

impl Utility for WorstCase {
    fn has_kinks(&self) -> bool {
        true
    }

    fn is_of_totals(&self) -> bool {
        true
    }

    fn value(&self, occupancy: &[f64]) -> f64 {
        extent(self.totals(occupancy)).0
    }

    fn tangent(&self, occupancy: &[f64], slack: f64) -> Tangent {
        let (value, weights, _) = soft_minimum(&self.totals(occupancy), slack);
        Tangent { value, shadow_reward: self.placed(weights, occupancy.len()), conjugate: 0.0 }
    }

    fn curvature(&self, occupancy: &[f64], slack: f64, direction: &[f64]) -> Vec<f64> {
        let ((_, weights, softness), changes) = (soft_minimum(&self.totals(occupancy), slack), self.totals(direction));
        let squares: Vec<f64> = weights.iter().map(|weight| weight * weight).collect();
        let level = dot(&squares, &changes) / squares.iter().sum::<f64>();
        self.placed(squares.iter().zip(changes).map(|(square, change)| square * (level - change) / softness), occupancy.len())
    }
}
