//! The dual player, which turns a utility and its limits into a shadow reward.

pub(crate) mod calibration;
pub(crate) mod multipliers;
pub(crate) mod shadow;
