//! The learning side of fitgrad.
//!
//! Episodes become statistics, those an occupancy λ, that a shadow reward z = ∇F(λ), and that a gradient.
//! [`training::Training`] is the synchronous core, which knows no sockets; `fitgrad_cluster` feeds it from actors.
//! [`offline`] works from a log alone.

mod agent;
pub mod assessment;
pub mod cells;
mod critic;
mod dual;
mod ending;
pub mod ends;
#[cfg(test)]
mod examples;
mod findings;
pub mod halt;
pub mod learning;
mod losses;
pub mod markov;
pub mod objective;
mod occupancy;
pub mod offline;
pub mod on_policy;
pub mod optimizer;
mod phases;
mod policy;
pub mod problem;
pub mod progress;
mod replay;
mod rounds;
mod sections;
mod start;
pub mod stored;
pub mod stream;
pub mod tabular;
pub mod training;
pub mod uncertainty;
pub mod utility;
