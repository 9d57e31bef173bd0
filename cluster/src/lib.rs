//! The learner among its actors: work orders, the gRPC server and metrics.

mod assembly;
pub mod dispatch;
pub mod feeder;
pub mod fleet;
pub mod ledger;
pub mod metrics;
mod placement;
mod server;
mod sockets;
pub mod waiting;
