//! Concave utilities F of the occupancy measure, and their shadow rewards.
//!
//! An *occupancy* is one vector: λ(s,a) for each pair of a [`Layout`], then the discounted total of each signal.
//! A shadow reward z has the same shape, and pays a step z(s,a) + Σ z(signal)·signal. On vectors a term may be [`sampled`]
//! instead. It then has one further place, and its own z is paid as one further signal.

mod barrier;
mod coverage;
mod divergence;
mod goal;
mod linear;
pub mod sampled;
mod worst_case;

pub use crate::cells::Layout;
pub use barrier::Barrier;
pub(crate) use barrier::LogBarrier;
pub use coverage::Coverage;
pub use divergence::Divergence;
pub use goal::{Goal, Limit};
pub use linear::Linear;
pub use worst_case::WorstCase;

use fitgrad_common::Result;
use fitgrad_numerics::vector::{dot, largest, shifted};

/// A plane that lies above a utility: F(λ) ≤ ⟨λ, z⟩ - F\*(z) for every λ.
#[derive(Clone, Debug)]
pub struct Tangent {
    /// The smoothed utility where the plane was taken.
    pub value: f64,
    /// z, the gradient of the smoothed utility.
    pub shadow_reward: Vec<f64>,
    /// The concave conjugate F\*(z), or a number below it.
    pub conjugate: f64,
}

impl Tangent {
    /// The plane that touches a smooth utility at `occupancy`.
    pub fn touching(occupancy: &[f64], value: f64, shadow_reward: Vec<f64>) -> Self {
        Self { value, conjugate: dot(occupancy, &shadow_reward) - value, shadow_reward }
    }
}

/// A concave function of the occupancy.
pub trait Utility: Send + Sync {
    /// F itself, with no smoothing.
    fn value(&self, occupancy: &[f64]) -> f64;

    /// The shadow reward at `occupancy`. Kinks and infinite derivatives may be smoothed at a cost of about `slack` in value.
    fn tangent(&self, occupancy: &[f64], slack: f64) -> Tangent;

    /// How the shadow reward changes along `direction`: the Hessian times it. By default, a finite difference.
    fn curvature(&self, occupancy: &[f64], slack: f64, direction: &[f64]) -> Vec<f64> {
        let step = 1e-7 * largest(occupancy) / largest(direction);
        if !step.is_normal() {
            return vec![0.0; occupancy.len()];
        }
        let (here, there) = (self.tangent(occupancy, slack), self.tangent(&shifted(occupancy, step, direction), slack));
        there.shadow_reward.iter().zip(here.shadow_reward).map(|(there, here)| (there - here) / step).collect()
    }

    /// The term itself, if it is known only by a sample of steps.
    fn sampled(&self) -> Option<&dyn sampled::Sampled> {
        None
    }

    /// Whether the shadow reward is the same everywhere.
    fn is_linear(&self) -> bool {
        false
    }

    /// Whether it is the least of several linear functions, so that its shadow reward jumps where they meet.
    fn has_kinks(&self) -> bool {
        false
    }

    /// Whether it depends on the signals' totals alone, and only rises or only falls with each.
    fn is_of_totals(&self) -> bool {
        false
    }

    /// The least and the greatest that it can be.
    fn range(&self) -> (f64, f64) {
        (f64::NEG_INFINITY, f64::INFINITY)
    }

    /// Fails if a value or a tangent could not be computed, so that the numbers which stood in for it are not used.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}
