//! How time is weighed.

use fitgrad_common::{Result, refuse};
use serde::{Deserialize, Serialize};

/// The longest rollout, and the longest horizon.
pub const LONGEST_EPISODE: u32 = 1_000_000;
/// A γᵗ below this counts for nothing.
const NEGLIGIBLE: f64 = 1e-4;

/// A discount γ and a horizon H.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    /// γ.
    pub discount: f64,
    /// H, if it is finite.
    pub horizon: Option<u32>,
}

impl Objective {
    /// Checks the two numbers.
    pub fn new(discount: f64, horizon: Option<u32>) -> Result<Self> {
        if !(0.0..=1.0).contains(&discount) {
            refuse!("--discount {discount} must lie between 0 and 1");
        }
        if horizon.is_some_and(|horizon| !(1..=LONGEST_EPISODE).contains(&horizon)) {
            refuse!("--horizon must lie between 1 and {LONGEST_EPISODE}");
        }
        Ok(Self { discount, horizon })
    }

    /// T = Σ γᵗ, which is infinite for undiscounted episodes.
    pub fn total(self) -> f64 {
        self.remaining(0)
    }

    /// Σ γᵗ over the steps from `step` on.
    pub fn remaining(self, step: usize) -> f64 {
        let end = self.horizon.map_or(f64::INFINITY, f64::from);
        match self.discount {
            _ if step as f64 >= end => 0.0,
            1.0 => end - step as f64,
            discount => (discount.powf(step as f64) - discount.powf(end)) / (1.0 - discount),
        }
    }

    /// The same over the steps after `step`, where that has a weight of 1.
    pub fn after(self, step: usize) -> f64 {
        Self { horizon: self.horizon.map(|horizon| horizon.saturating_sub(step as u32)), ..self }.remaining(1)
    }

    /// γᵗ for each step in turn, and zero from the horizon on.
    pub fn weights(self) -> impl Iterator<Item = f64> {
        let powers =
            std::iter::successors(Some(1.0), move |&weight| Some(if weight > 1e-200 { weight * self.discount } else { 0.0 }));
        powers.take(self.horizon.map_or(usize::MAX, |horizon| horizon as usize)).chain(std::iter::repeat(0.0))
    }

    /// The step that no episode of an environment with this time limit goes past, if there is one.
    pub fn end(self, time_limit: Option<u32>) -> Option<u32> {
        time_limit.into_iter().chain(self.horizon).min().map(|end| end.clamp(1, LONGEST_EPISODE))
    }

    /// That step, or else the one from which the discount leaves nothing. Only an episode that shows no [end](crate::ends) is cut there.
    pub fn cut(self, time_limit: Option<u32>) -> u32 {
        let faded = if self.discount < 1.0 { (NEGLIGIBLE.ln() / self.discount.ln()).ceil() as u32 } else { LONGEST_EPISODE };
        self.end(time_limit).unwrap_or(faded.clamp(1, LONGEST_EPISODE))
    }

    /// The discount that solvers use. It stays a hair under 1, so that a policy that loops for ever has a value.
    pub(crate) fn solvable_discount(self) -> f64 {
        if self.horizon.is_some() { self.discount } else { self.discount.min(1.0 - 1e-11) }
    }

    /// The least and greatest discounted sum of rewards within `(low, high)`, over episodes of at most `longest` steps.
    pub(crate) fn value_range(self, (low, high): (f64, f64), longest: f64) -> (f64, f64) {
        let total = if self.total().is_finite() { self.total() } else { longest };
        (if low < 0.0 { low * total } else { low }, if high > 0.0 { high * total } else { high })
    }
}
