//! Checkpoints: what a run needs to go on, in a form that every later release can open.

mod checkpoint;
mod format_1;
mod outline;
mod store;

pub use checkpoint::Checkpoint;
pub use store::Store;
