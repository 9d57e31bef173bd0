//! What turns a gradient into a step.

pub(crate) mod adam;
mod patches;
pub(crate) mod soap;

/// How a gradient becomes a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Optimizer {
    /// The natural gradient.
    Natural,
    /// Plain gradient ascent.
    Gradient,
    /// Adam.
    Adam,
    /// Adam in the eigenbasis of each layer's gradients: one-sided SOAP.
    Soap,
    /// Gradient ascent on a table's probabilities themselves, projected back on the simplex.
    Projected,
}

/// The rate of a model with no hidden layer is this many times higher, since it has far fewer weights to move with.
pub(crate) const LINEAR_GAIN: f64 = 10.0;

/// The share of the full learning rates at a `progress` between 0 and 1. It falls linearly to a tenth.
pub(crate) fn fading(progress: f64) -> f64 {
    1.0 - 0.9 * progress
}
