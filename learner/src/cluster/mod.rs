//! The learner among its actors: work orders, the gRPC server, metrics and checkpoints.

pub mod dispatch;
pub mod fleet;
pub mod metrics;
mod server;
