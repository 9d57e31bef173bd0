//! Finite models: fitting them to episodes, and evaluating and planning on them.

pub mod chain;
pub mod counts;
pub(crate) mod evidence;
pub mod plan;
pub(crate) mod resolvent;
mod triangles;

use crate::objective::Objective;
use fitgrad_common::{Result, refuse, spaces::MOST_PAIRS};

/// Refuses a horizon whose sweeps would not fit in memory.
pub(crate) fn check_size(pairs: usize, objective: Objective) -> Result<()> {
    match objective.horizon {
        Some(horizon) if pairs * horizon as usize > MOST_PAIRS => {
            refuse!(
                "--horizon {horizon} times {pairs} pairs is over the limit of {MOST_PAIRS}; shorten it, or use a discount alone"
            )
        }
        _ => Ok(()),
    }
}
