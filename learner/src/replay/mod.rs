//! Vector episodes, and what every learner of a network does with them: keeping, scaling and passing over them.

pub(crate) mod batch;
mod episodes;
pub(crate) mod moments;
pub(crate) mod numbered;

pub(crate) use episodes::{Episode, Labels, Place, Replay, joined};

use crate::problem::Problem;

/// The discount of a critic, for episodes of this mean `length`.
pub(crate) fn critic_discount(problem: &Problem, length: f64) -> f64 {
    let learning = &problem.settings.learning;
    if problem.objective.total().is_finite() {
        return problem.objective.discount;
    }
    1.0 - learning.inner_fading / length.clamp(learning.inner_length, 10.0 * learning.inner_length)
}

/// How a critic sees step number `step` of a `horizon`: at about the size of a scaled observation.
pub(crate) fn time_input(step: usize, horizon: u32) -> f32 {
    3.0 * (step as f32 / horizon as f32).min(1.0) - 1.5
}
