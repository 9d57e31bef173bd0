//! All that could be wrong with an estimate, kept apart so that two estimates from one log can be compared in pairs.

use super::{Asked, Estimate, Interval};
use fitgrad_numerics::vector::{norm, shifted};

/// An estimate is withheld if more than this share of the policy's episodes go where the log has no evidence.
const MOST_UNCOVERED: f64 = 0.5;

#[derive(Clone, Debug, Default)]
pub(crate) struct Doubts {
    /// Each episode's influence.
    pub influences: Vec<f64>,
    /// What one unseen outcome of each pair of a table could add.
    pub rare: Vec<f64>,
    /// The error of approximation, as a standard error.
    pub approximation: f64,
    /// How much less, and more, the steps with no evidence could be worth.
    pub unknown: [f64; 2],
}

impl Doubts {
    pub(super) fn interval(&self, estimate: f64, asked: Asked) -> Interval<f64> {
        let (std_error, deviations) = (norm(&self.influences), asked.deviations_among(self.influences.len()));
        let reach = if deviations.is_finite() {
            deviations * norm(&[std_error, norm(&self.rare), self.approximation])
        } else {
            deviations
        };
        Interval { estimate, std_error, lower: estimate - reach - self.unknown[0], upper: estimate + reach + self.unknown[1] }
    }
}

impl Estimate {
    /// Leaves only the interval if the log says too little of the policy, or if that `is_blank`: as wide as the rewards allow.
    pub(super) fn withhold_if_unsupported(&mut self, is_blank: bool) {
        self.point = self.utility.estimate;
        if self.uncovered > MOST_UNCOVERED {
            let pairs = fitgrad_common::error::listed(&self.uncovered_pairs);
            let what = if pairs.is_empty() { "actions that were hardly ever taken in such states" } else { &pairs };
            self.reason = Some(format!("the policy relies on what the log has no evidence for: {what}"));
        } else if is_blank {
            self.reason = Some("the log has too few episodes that go where the policy does".into());
        }
        if self.reason.is_some() {
            (self.utility.estimate, self.utility.std_error) = (f64::NAN, f64::NAN);
        }
    }

    /// By how much its utility exceeds that of a `baseline` from the same log.
    pub fn minus(&self, baseline: &Self, asked: Asked) -> Interval<f64> {
        let (own, other) = (&self.doubts, &baseline.doubts);
        let doubts = Doubts {
            influences: shifted(&own.influences, -1.0, &other.influences),
            rare: shifted(&own.rare, -1.0, &other.rare),
            approximation: own.approximation.hypot(other.approximation),
            unknown: [own.unknown[0] + other.unknown[1], own.unknown[1] + other.unknown[0]],
        };
        let paired = doubts.interval(self.point - baseline.point, asked);
        // Pairing can only narrow what the two intervals allow, each at its far end.
        let lower = paired.lower.max((self.utility.lower - baseline.utility.upper).min(paired.estimate));
        let upper = paired.upper.min((self.utility.upper - baseline.utility.lower).max(paired.estimate));
        match self.reason.is_some() || baseline.reason.is_some() {
            true => Interval { estimate: f64::NAN, std_error: f64::NAN, lower, upper },
            false => Interval { lower, upper, ..paired },
        }
    }
}
