//! What fitgrad's actors and learner both speak: spaces, episodes, policies and tabular models.

pub mod actions;
pub mod columns;
pub mod disk;
pub mod episodes;
pub mod error;
pub mod labels;
pub mod model;
pub mod observations;
pub mod policy;
pub mod random;
pub mod segments;
pub mod signals;
pub mod spaces;
pub mod work;

pub use error::{Error, Result};
