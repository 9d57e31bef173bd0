//! How a network policy is made, run and moved.

pub(crate) mod ascent;
pub(crate) mod cloning;
pub(crate) mod demonstrated;
pub(crate) mod gradient;
pub(crate) mod narrowing;
pub(crate) mod networks;
pub(crate) mod passes;
pub(crate) mod steps;
pub(crate) mod trainable;
