//! The steps that a network learns from: how they are kept, scaled and drawn into minibatches.

pub(crate) mod batch;
mod episodes;
pub(crate) mod moments;
pub(crate) mod numbered;

pub(crate) use episodes::{Episode, Labels, Replay, StepIndex, joined};

use crate::objective::Objective;

/// How much training favours recent steps: see [`batch::Dataset::recency`].
pub(crate) const RECENCY: f64 = 0.5;

/// The discount of a critic, for episodes of this mean `length`.
///
/// Fitted iteration needs a contraction. So with no discount and no horizon it is 1 - 0.3 / length, within 0.99 and 0.999.
pub(crate) fn critic_discount(objective: Objective, length: f64) -> f64 {
    if objective.total().is_finite() { objective.discount } else { 1.0 - 0.3 / length.clamp(30.0, 300.0) }
}

/// How a critic sees step number `step` of a `horizon`: at about the size of a scaled observation.
pub(crate) fn time_input(step: usize, horizon: u32) -> f32 {
    3.0 * (step as f32 / horizon as f32).min(1.0) - 1.5
}
