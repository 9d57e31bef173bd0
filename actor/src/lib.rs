//! The acting side of fitgrad: environments, batched rollouts, and the client that works for a learner.

pub mod client;
pub mod environments;
pub mod leaving;
mod memory;
pub mod rollout;
pub mod worker;
