//! What surrounds a training run: its folder, records, addresses and processes.

pub(crate) mod children;
pub(crate) mod findings;
pub(crate) mod folder;
pub(crate) mod journal;
pub(crate) mod memory;
pub(crate) mod network;
pub(crate) mod picture;
pub(crate) mod report;
pub(crate) mod results;
mod tensorboard;
pub(crate) mod tether;
pub(crate) mod truth;
