//! Function approximation: linear critics on features, and networks as policies.

mod action_values;
pub(crate) mod features;
mod fitted;
pub(crate) mod heads;
mod keeper;
pub(crate) mod learner;
mod numbered;
pub(crate) mod offline;
mod on_policy;
pub(crate) mod passes;
mod replay;
pub(crate) mod scaling;
mod shadow;
mod state_values;
mod steps;
mod timeline;
