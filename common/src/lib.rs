//! What fitgrad's actors and learner both speak: spaces, episodes, policies, tabular models and their files.

pub mod actions;
pub mod episodes;
pub mod error;
pub mod files;
pub mod log;
pub mod model;
pub mod observations;
pub mod policy;
pub mod random;
pub mod segments;
pub mod signals;
pub mod spaces;
pub mod work;

pub use error::{Error, Result};
