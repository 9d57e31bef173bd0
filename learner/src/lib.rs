//! The learning side of fitgrad.
//!
//! Episodes become statistics, those an occupancy λ, that a shadow reward z = ∇F(λ), and that a gradient.
//! [`training::Training`] is the synchronous core, which knows no sockets; [`cluster`] feeds it from actors.
//! [`estimate`] and [`offline`] work from a log alone.

pub mod assessment;
pub mod cells;
pub mod cluster;
mod ending;
pub mod estimate;
pub mod estimator;
#[cfg(test)]
mod examples;
mod experience;
mod findings;
pub mod halt;
pub mod lanes;
pub mod learning;
pub mod markov;
mod network;
pub mod objective;
pub mod offline;
pub mod optimizer;
pub mod problem;
pub mod progress;
mod regression;
mod rounds;
mod sections;
pub mod stored;
pub mod tabular;
pub mod training;
mod trial;
pub mod uncertainty;
pub mod utility;
