//! The files that users bring and take away: logs, models and policies. No other crate knows their formats.

pub mod log;
pub mod model;
mod policy;
pub mod policy_table;
pub mod tables;

pub use policy::{Stored, load_policy, save_policy};
