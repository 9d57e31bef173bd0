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
