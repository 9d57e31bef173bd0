//! Logarithmic barriers: the `barrier` utility, and the wall that keeps a limit.

use super::{Tangent, Utility};

/// The logarithm of `room` with its first two derivatives. Below `knee` it goes on as a parabola, so that a policy
/// outside the barrier is led back.
fn extended_log(room: f64, knee: f64) -> [f64; 3] {
    let (at, beyond) = (room.max(knee), (room / knee - 1.0).min(0.0));
    [at.ln() + beyond - 0.5 * beyond * beyond, (1.0 - beyond) / at, -1.0 / (at * at)]
}

fn only(place: usize, value: f64, length: usize) -> Vec<f64> {
    let mut result = vec![0.0; length];
    result[place] = value;
    result
}

/// F = log(C - a signal's total), which is -∞ from C on. A goal should also have C as a limit, to allow for estimation error.
pub struct Barrier {
    /// The place of the total in an occupancy.
    pub place: usize,
    /// C.
    pub ceiling: f64,
}

impl Barrier {
    fn log(&self, occupancy: &[f64], slack: f64) -> [f64; 3] {
        let size = if self.ceiling == 0.0 { 1.0 } else { self.ceiling.abs() };
        extended_log(self.ceiling - occupancy[self.place], size * (0.03 * slack).clamp(1e-9, 0.1))
    }
}

impl Utility for Barrier {
    fn is_of_totals(&self) -> bool {
        true
    }

    fn value(&self, occupancy: &[f64]) -> f64 {
        (self.ceiling - occupancy[self.place]).max(0.0).ln()
    }

    /// For any μ > 0, log x ≤ μx - 1 - log μ.
    fn tangent(&self, occupancy: &[f64], slack: f64) -> Tangent {
        let [value, slope, _] = self.log(occupancy, slack);
        Tangent {
            value,
            shadow_reward: only(self.place, -slope, occupancy.len()),
            conjugate: 1.0 + slope.ln() - slope * self.ceiling,
        }
    }

    fn curvature(&self, occupancy: &[f64], slack: f64, direction: &[f64]) -> Vec<f64> {
        only(self.place, self.log(occupancy, slack)[2] * direction[self.place], occupancy.len())
    }
}

/// A limit as an interior-point term, slack × log(room). Its slope is the limit's Lagrange multiplier.
pub(crate) struct LogBarrier {
    pub place: usize,
    /// The limit, for which the tangents hold.
    pub limit: f64,
    /// How far inside the limit the wall stands.
    pub margin: f64,
    /// The multiplier at which the logarithm gives way to the parabola.
    pub steepness: f64,
}

impl LogBarrier {
    fn log(&self, occupancy: &[f64], slack: f64) -> [f64; 3] {
        extended_log(self.limit - self.margin - occupancy[self.place], slack / self.steepness).map(|x| slack * x)
    }
}

impl Utility for LogBarrier {
    fn value(&self, _occupancy: &[f64]) -> f64 {
        0.0
    }

    fn tangent(&self, occupancy: &[f64], slack: f64) -> Tangent {
        let [value, slope, _] = self.log(occupancy, slack);
        Tangent { value, shadow_reward: only(self.place, -slope, occupancy.len()), conjugate: -slope * self.limit }
    }

    fn curvature(&self, occupancy: &[f64], slack: f64, direction: &[f64]) -> Vec<f64> {
        only(self.place, self.log(occupancy, slack)[2] * direction[self.place], occupancy.len())
    }
}
