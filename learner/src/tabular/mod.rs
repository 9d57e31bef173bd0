//! Finite models: evaluating and optimising policies on them, and fitting them to episodes.

pub(crate) mod bound;
pub mod chain;
pub mod counts;
pub mod exact;
mod explore;
pub mod first_order;
mod fitted;
pub(crate) mod learner;
pub(crate) mod offline;
pub mod on_policy;
pub mod plan;
pub(crate) mod resolvent;
pub(crate) mod search;
pub(crate) mod shared_features;
pub(crate) mod uncertainty;
