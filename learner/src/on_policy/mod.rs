//! Estimators of the policy gradient: fitted on all episodes, or Monte Carlo on fresh ones.

pub(crate) mod network;
mod sampler;
pub mod scores;
pub(crate) mod state_values;
pub mod variance_reduced;
pub mod variational;

pub use sampler::{Critic, NoCritic, Sampler, accumulate};
