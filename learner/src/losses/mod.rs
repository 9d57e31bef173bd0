//! The formulas of learning, each as a pure function beside its test.
//!
//! The optimisers ascend, so every derivative here is that of an objective to maximise.

pub(crate) mod advantage;
pub(crate) mod categorical;
pub(crate) mod entropy;
pub(crate) mod policy;
pub(crate) mod surrogate;
