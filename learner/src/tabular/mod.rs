//! Optimising tabular policies, on a known model or a fitted one.

pub(crate) mod bound;
mod confidence;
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
mod region;
pub(crate) mod search;
pub mod settling;
pub(crate) mod shared_features;
