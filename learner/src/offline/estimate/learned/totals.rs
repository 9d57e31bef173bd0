//! The total of each signal, and a concave utility of them by the delta method.

use super::{CrossFit, Target};
use crate::offline::estimate::{Asked, Estimate};
use crate::utility::Utility;
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::vector::dot;

/// The plane that touches a utility at a policy's estimated totals.
pub(super) struct Tangent<'a> {
    /// The log under its derivatives.
    pub fit: CrossFit<'a>,
    /// Its height where all totals are zero.
    intercept: f64,
    /// The least utility with any one total at an end of its interval. The plane lies above the utility, so it cannot tell that.
    least: f64,
}

impl Tangent<'_> {
    /// Turns an `estimate` under the derivatives into one of the utility.
    pub(super) fn bend(&self, estimate: &mut Estimate) {
        let utility = &mut estimate.utility;
        for value in [&mut utility.estimate, &mut utility.lower, &mut utility.upper, &mut estimate.point] {
            *value += self.intercept;
        }
        estimate.doubts.unknown[0] += (utility.lower - self.least).max(0.0);
        utility.lower = utility.lower.min(self.least);
    }
}

impl<'a> CrossFit<'a> {
    /// The mean total of the signal at this `place` of an occupancy, under the `targets` of the two folds.
    pub(crate) fn total(&self, place: usize, targets: [Target; 2], asked: Asked) -> Result<Estimate> {
        Self::paying(self.problem, self.episodes, self.continues, &self.problem.cells.layout.only(place, 1.0))?
            .value(targets, asked)
    }

    /// The tangent at `targets`, unless the utility is linear.
    pub(super) fn tangent(&self, targets: [Target; 2], asked: Asked) -> Result<Option<Tangent<'a>>> {
        let (goal, layout) = (&self.problem.goal, &self.problem.cells.layout);
        if goal.is_linear() {
            return Ok(None);
        }
        let mut occupancy = layout.zeros();
        let mut ends = Vec::new();
        for place in (0..layout.signals).map(|signal| layout.signal(signal)) {
            let total = self.total(place, targets, asked)?;
            occupancy[place] = total.point;
            ends.extend([(place, total.utility.lower), (place, total.utility.upper)]);
        }
        let value = goal.value(&occupancy);
        if !value.is_finite() {
            refuse!("the utility is not defined at the policy's estimated totals, as when a barrier is crossed");
        }
        let at_end = |&(place, end): &(usize, f64)| {
            let mut moved = occupancy.clone();
            moved[place] = end;
            goal.value(&moved).max(f64::NEG_INFINITY)
        };
        let derivatives = goal.tangent(&occupancy, 0.0).shadow_reward;
        Ok(Some(Tangent {
            fit: Self::paying(self.problem, self.episodes, self.continues, &derivatives)?,
            intercept: value - dot(&derivatives, &occupancy),
            least: ends.iter().map(at_end).fold(value, f64::min),
        }))
    }
}
