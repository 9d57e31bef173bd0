//! Policies: tables and small networks.

mod adapt;
mod agent;
pub mod gaussian;
pub mod images;
pub mod network;
pub mod scaling;
pub mod tabular;

pub use agent::{Agent, Manner};
pub use network::Network;
pub use tabular::Tabular;

use crate::spaces::Spaces;
use crate::{Result, refuse};
use serde::{Deserialize, Serialize};

/// A rule for choosing actions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "policies are few, and their parameters dwarf this")]
pub enum Policy {
    /// A probability for each state and action.
    Tabular(Tabular),
    /// A linear or neural policy over vectors.
    Network(Network),
}

impl Policy {
    /// The policy that acts at random: uniformly, or by a unit Gaussian over continuous actions.
    pub fn uniform(spaces: &Spaces) -> Self {
        match spaces {
            Spaces::Table(table) => Self::Tabular(Tabular::uniform(table.clone(), 1)),
            Spaces::Vector(spaces) => Self::Network(Network::new(spaces.clone(), &[], 0)),
        }
    }

    /// The states and actions that the policy is for.
    pub fn spaces(&self) -> Spaces {
        match self {
            Self::Tabular(policy) => Spaces::Table(policy.table.clone()),
            Self::Network(policy) => Spaces::Vector(policy.spaces.clone()),
        }
    }

    /// The same policy for an environment's `spaces`. Tables are matched by label.
    pub fn adapt(self, spaces: &Spaces) -> Result<Self> {
        match (self, spaces) {
            (Self::Tabular(policy), Spaces::Table(table)) => policy.adapt(table).map(Self::Tabular),
            (Self::Network(policy), Spaces::Vector(spaces)) => policy.adapt(spaces).map(Self::Network),
            (Self::Network(policy), Spaces::Table(table)) => policy.tabulate(table).map(Self::Tabular),
            (Self::Tabular(_), _) => refuse!("the policy is a table, but the observations are vectors"),
        }
    }

    /// The number of parameters.
    pub fn parameter_count(&self) -> usize {
        match self {
            Self::Tabular(policy) => policy.probabilities.len(),
            Self::Network(policy) => policy.parameters.len(),
        }
    }

    /// Whether every parameter is a finite number.
    pub fn is_finite(&self) -> bool {
        match self {
            Self::Tabular(policy) => policy.probabilities.iter().all(|p| p.is_finite()),
            Self::Network(policy) => {
                policy.parameters.iter().chain(&policy.scaling.scale).all(|x| x.is_finite())
                    && policy.scaling.shift.iter().all(|x| x.is_finite())
            }
        }
    }
}

/// What a policy does at each observation of a log of vectors.
pub enum Chosen {
    /// A row of probabilities over the labels of a lone choice.
    Probabilities(Vec<f32>),
    /// An action, as a network holds it.
    Actions(Vec<f32>),
}
