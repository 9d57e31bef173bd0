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
use fitgrad_numerics::layers::Activation;
use gaussian::{Component, Gaussian};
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
    /// The policy that acts at random: uniformly, but by a unit Gaussian for a real component that lacks a bound.
    pub fn uniform(spaces: &Spaces) -> Self {
        match spaces {
            Spaces::Table(table) => Self::Tabular(Tabular::uniform(table.clone(), 1)),
            Spaces::Vector(spaces) => {
                Self::Network(Network { gaussian: Gaussian::Uniform, ..Network::new(spaces.clone(), &[], 0) })
            }
        }
    }

    /// The nearest policy that a file can hold. A uniform component becomes the squashed Gaussian with the same mean and variance.
    pub fn storable(self) -> Self {
        /// tanh of a normal variable with this deviation has a variance of 1/3.
        const DEVIATION: f32 = 0.8517;
        let Self::Network(Network { gaussian: Gaussian::Uniform, spaces, .. }) = self else { return self };
        let mut network = Network::of_kind(spaces, Vec::new(), &[], Activation::Tanh, Gaussian::Squashed, 0);
        let usual = Component::new(0.0, 0.0, Some(0.0), None).log_deviation;
        for j in 0..network.deviation_count() {
            network.log_deviations_mut()[j] = if network.bounds(j).is_some() { DEVIATION.ln() } else { 0.0 } - usual;
        }
        Self::Network(network)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observations::Observations;
    use crate::spaces::{Actions, Axis, VectorSpaces};

    #[test]
    fn random_actions_fill_each_quarter_of_their_bounds_alike() {
        let spaces = Spaces::Vector(VectorSpaces::new(vec![Axis::Real(None)], Actions::Box(vec![Some((2.0, 6.0))])));
        for (policy, tolerance) in [(Policy::uniform(&spaces), 0.005), (Policy::uniform(&spaces).storable(), 0.015)] {
            let actions = Agent::new(policy, 0).act(&Observations::Singles(vec![0.0; 100_000]), Manner::default()).unwrap();
            for quarter in [2.0, 3.0, 4.0, 5.0] {
                let share = actions.iter().filter(|action| action.floor() == quarter).count() as f64 / actions.len() as f64;
                assert!((share - 0.25).abs() < tolerance, "{quarter}: {share}");
            }
        }
    }
}
