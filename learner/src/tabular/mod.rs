//! Finite models: evaluating and optimising policies on them, and fitting them to episodes.

pub(crate) mod bound;
pub mod chain;
mod confidence;
pub mod counts;
pub mod exact;
mod explore;
pub mod first_order;
mod fitted;
#[cfg(test)]
mod gauge_tests;
pub(crate) mod learner;
pub(crate) mod margins;
pub(crate) mod offline;
pub mod on_policy;
mod optimism;
pub mod plan;
mod region;
pub(crate) mod resolvent;
pub(crate) mod search;
pub mod settling;
pub(crate) mod shared_features;
pub(crate) mod uncertainty;
