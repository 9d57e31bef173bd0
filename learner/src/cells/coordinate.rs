//! What a utility of vectors may be measured on.

use fitgrad_common::episodes::VectorSteps;

/// One number of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coordinate {
    /// A position in the observation.
    Axis(usize),
    /// The signal at this position.
    Signal(usize),
}

impl Coordinate {
    /// Its value at a `step`, whose observation is in this `row`.
    #[inline]
    pub fn at(self, steps: &VectorSteps, [axes, signals]: [usize; 2], row: usize, step: usize) -> f64 {
        match self {
            Self::Axis(j) => steps.observations.at(row * axes + j),
            Self::Signal(j) => steps.signals[step * signals + j],
        }
    }
}
