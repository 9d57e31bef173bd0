//! The least eigenvalue of the features' second moment.

use super::{Layout, Tangent, Utility, worst_case::soft_minimum};
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::dense::{eigen, product};
use ndarray::{Array1, Array2, Axis};

/// The most features whose coverage can be asked for.
const MOST_FEATURES: usize = 1000;

/// F = the least eigenvalue of Σ d(s) ψ(s) ψ(s)ᵀ.
pub struct Coverage {
    layout: Layout,
    /// ψ, a row for each state.
    features: Array2<f64>,
}

impl Coverage {
    /// The coverage of `features`, which has a row for each state of `layout`.
    pub fn new(layout: &Layout, features: &[Vec<f64>]) -> Result<Self> {
        Self::check_size(features[0].len())?;
        Ok(Self {
            layout: layout.clone(),
            features: Array2::from_shape_fn((features.len(), features[0].len()), |(s, j)| features[s][j]),
        })
    }

    /// Refuses too many `features`.
    pub fn check_size(features: usize) -> Result<()> {
        if features > MOST_FEATURES {
            refuse!("coverage has {features} features, and the limit is {MOST_FEATURES}; --over chooses fewer coordinates");
        }
        Ok(())
    }

    fn moment(&self, occupancy: &[f64]) -> Array2<f64> {
        let shares = Array1::from(self.layout.table.state_sums(occupancy)) / self.layout.total;
        product(self.features.t(), (&self.features * &shares.insert_axis(Axis(1))).view())
    }

    /// ψᵀ V W Vᵀ ψ / T for each pair.
    fn by_pair(&self, vectors: &Array2<f64>, weights: &Array2<f64>, length: usize) -> Vec<f64> {
        let matrix = product(product(vectors.view(), weights.view()).view(), vectors.t());
        let by_state = (product(self.features.view(), matrix.view()) * &self.features).sum_axis(Axis(1));
        let pairs = self.layout.table.pairs.iter().map(|pair| by_state[pair.0 as usize] / self.layout.total);
        pairs.chain(std::iter::repeat(0.0)).take(length).collect()
    }
}

impl Utility for Coverage {
    fn range(&self) -> (f64, f64) {
        (0.0, f64::INFINITY)
    }

    fn value(&self, occupancy: &[f64]) -> f64 {
        eigen(&self.moment(occupancy)).0[0]
    }

    fn tangent(&self, occupancy: &[f64], slack: f64) -> Tangent {
        let (values, vectors) = eigen(&self.moment(occupancy));
        let (value, weights, _) = soft_minimum(&values, slack);
        Tangent {
            value,
            shadow_reward: self.by_pair(&vectors, &Array2::from_diag(&Array1::from(weights)), occupancy.len()),
            conjugate: 0.0,
        }
    }

    /// With W = ε (M - t)⁻¹ of trace 1, dW = -W (dM - dt) W / ε.
    fn curvature(&self, occupancy: &[f64], slack: f64, direction: &[f64]) -> Vec<f64> {
        let (values, vectors) = eigen(&self.moment(occupancy));
        let (_, weights, softness) = soft_minimum(&values, slack);
        let mut change = product(product(vectors.t(), self.moment(direction).view()).view(), vectors.view());
        let level =
            weights.iter().zip(change.diag()).map(|(w, x)| w * w * x).sum::<f64>() / weights.iter().map(|w| w * w).sum::<f64>();
        change.diag_mut().mapv_inplace(|x| x - level);
        change.indexed_iter_mut().for_each(|((i, j), x)| *x *= -weights[i] * weights[j] / softness);
        self.by_pair(&vectors, &change, occupancy.len())
    }
}
