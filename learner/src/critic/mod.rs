//! The regressions of fitted policy gradient for a network policy. Only the function class varies.

pub(crate) mod categorical;
mod counterfactuals;
pub(crate) mod encoder;
pub(crate) mod features;
mod last_layer;
pub(crate) mod support;
pub(crate) mod table;
mod tilts;
pub(crate) mod vision;

use crate::replay::Place;
use crate::replay::batch::{Pairs, Source};
use fitgrad_common::random::Random;
use fitgrad_numerics::layers::{Gradient, Tape};

/// A class of action values, fitted to the replay.
pub(crate) trait Regression: Sync {
    /// One step of fitted iteration, equation (2) of the talk.
    fn fit(&mut self, source: &Source, random: &mut Random);

    /// What the last step found for the policy's convolutions, in shards with a gradient for each. Empty if it trains none.
    fn image_gradients(&self) -> Vec<&[Gradient]> {
        Vec::new()
    }

    /// Writes a row for each of `pairs`: Q with each option in place of the one taken, and its derivative by each real
    /// component. Values are shares of the support's width, and may be off by a constant in each choice.
    fn action_values(&self, pairs: &Pairs, workspace: &mut Workspace, values: &mut Vec<f32>);

    /// The forward solve, on the steps at `places`. `chosen` has the policy's own actions at their states.
    fn occupancy_weights(&self, source: &Source, places: &[Place], chosen: &Pairs, random: &mut Random) -> Solution;
}

/// What the forward solve says of a sample of steps.
pub(crate) struct Solution {
    /// ω of each step: Σ ω f estimates the expected discounted total of f under the policy.
    pub weights: Vec<f64>,
    /// The χ² shift from the data to the policy.
    pub chi_square: f64,
    /// Draws of the sampling error.
    pub errors: Vec<Perturbation>,
}

/// How the solves change, to first order, when the data are reweighted at random by as much as sampling does.
pub(crate) struct Perturbation {
    /// The change in each ω.
    pub weights: Vec<f64>,
    /// The change in each row of [`Regression::action_values`].
    pub values: Vec<f32>,
}

/// One thread's scratch space.
#[derive(Clone, Default)]
pub(crate) struct Workspace {
    /// The pass of each critic, and the means of its distributions.
    tapes: Vec<Tape>,
    means: Vec<Vec<f32>>,
    /// Fixed features of the states.
    features: Vec<f32>,
}
