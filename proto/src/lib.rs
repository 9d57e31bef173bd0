//! The wire protocol between a fitgrad learner and its actors. Generated message types stop here.

mod batch;
mod environment;
pub mod frames;
pub mod join;
pub mod messages;
mod policy;

#[allow(missing_docs, clippy::all)]
mod wire {
    tonic::include_proto!("fitgrad.v1");
}

pub use wire::{Frame, learner_client::LearnerClient, learner_server};

/// The protocol's version. Peers of different versions refuse each other.
pub const VERSION: &str = "6";
/// The metadata key that carries [`VERSION`].
pub const VERSION_KEY: &str = "fitgrad-protocol";
/// The metadata key that carries an actor's name.
pub const NAME_KEY: &str = "fitgrad-actor";
/// The metadata key that says how the last actor of that name crashed, if it did.
pub const CRASH_KEY: &str = "fitgrad-crash";
/// The encoded descriptors, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
/// How often a quiet connection is probed, and how long the answer may take.
pub const KEEPALIVE: std::time::Duration = std::time::Duration::from_secs(10);
/// The HTTP/2 flow-control window, in bytes.
pub const WINDOW: u32 = 4 << 20;
