//! The action values of a network policy, fitted to the replay. Only the function class varies.

pub(crate) mod categorical;
mod counterfactuals;
mod effects;
mod encoder;
pub(crate) mod features;
mod last_layer;
mod support;
mod table;
mod tilts;
mod vision;

use crate::losses::entropy::EntropyTarget;
use crate::occupancy::solves::{self, Solution};
use crate::policy::gradient::Shard;
use crate::policy::trainable::Trainable;
use crate::problem::{Class, Problem};
use crate::replay::StepIndex;
use crate::replay::batch::{Batch, Dataset, Pairs};
use categorical::Categorical;
use fitgrad_common::Result;
use fitgrad_common::policy::Network;
use fitgrad_common::random::Random;
use fitgrad_numerics::layers::Tape;
use fitgrad_numerics::layers::convolution::Convolutions;
use serde::{Deserialize, Serialize};
use support::Support;
use table::Table;

/// What a critic is made of.
#[derive(Clone, Copy)]
pub(crate) struct Architecture<'a> {
    pub class: &'a Class,
    /// The numbers that it sees of a state.
    pub inputs: usize,
    /// The number and the width of the hidden layers of the learned class.
    pub layers: usize,
    pub width: usize,
    /// The networks of the learned class.
    pub members: usize,
    pub atoms: usize,
    pub seed: u64,
}

/// How a critic is fitted in one update.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub rate: f64,
    /// The learning rate of the convolutions that it shares with the policy, if they are to move.
    pub image_rate: Option<f64>,
    /// The weight decay of learned features.
    pub decay: f64,
    /// The weight of an L2 penalty on the weights of fixed features, in one minibatch.
    pub ridge: f64,
    pub target_rate: f64,
    /// The weight of the lowest member while no episode has terminated. With none, the members are always averaged.
    pub pessimism: Option<f64>,
    /// The entropy that the policy is held at, if targets are to pay for entropy above it.
    pub soft: Option<EntropyTarget>,
    /// The steps from which it learns what actions do to the next state.
    pub effect_steps: usize,
    /// Whether the shadow reward can change, so that old returns must be looked at again.
    pub has_moving_reward: bool,
}

/// Action values, in units of [`Critic::unit`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Critic {
    values: Values,
    support: Support,
}

#[derive(Clone, Serialize, Deserialize)]
enum Values {
    Table(Box<Table>),
    Categorical(Box<Categorical>),
}

/// One thread's scratch space.
#[derive(Clone, Default)]
pub(crate) struct Workspace {
    /// The pass of each member, and the means of its distributions.
    tapes: Vec<Tape>,
    means: Vec<Vec<f32>>,
    /// What the encoder has computed.
    features: Vec<f32>,
}

impl Critic {
    /// A network on learned or fixed features.
    pub(crate) fn categorical(architecture: Architecture, policy: &Network) -> Result<Self> {
        Ok(Self { values: Values::Categorical(Box::new(Categorical::new(architecture, policy)?)), support: Support::default() })
    }

    /// A value for each pair of `problem`'s table.
    pub(crate) fn table(problem: &Problem) -> Self {
        Self { values: Values::Table(Box::new(Table::new(&problem.cells.layout))), support: Support::default() }
    }

    /// The return that a value of 1 stands for.
    pub(crate) fn unit(&self) -> f64 {
        self.support.unit()
    }

    /// Takes up the new steps and the shadow reward of `data`. A table is then fitted exactly, on the model of `problem`.
    pub(crate) fn prepare(
        &mut self,
        problem: &Problem,
        data: &Dataset,
        policy: &Trainable,
        settings: &Settings,
        random: &mut Random,
    ) {
        self.support.observe(data, settings.has_moving_reward);
        match &mut self.values {
            Values::Table(table) => table.fit(problem, data, &policy.network, self.support.unit()),
            Values::Categorical(critic) => {
                critic.place_atoms(&self.support);
                // An action that is overrated may end its episode. Where none can, trying it is cheap, and is how rewards are found.
                critic.pessimism = settings.pessimism.map_or(0.0, |share| if self.support.has_ends { 1.0 } else { share as f32 });
                critic.learn_effects(data, policy, settings.effect_steps, random);
            }
        }
    }

    /// One step of fitted iteration: Q(s, a) moves towards z + γ E Q(s′, a′), with a′ from `policy` at this `temperature`.
    pub(crate) fn fit(
        &mut self,
        batch: &mut Batch,
        policy: &mut Trainable,
        temperature: f64,
        settings: &Settings,
        random: &mut Random,
    ) {
        if let Values::Categorical(critic) = &mut self.values {
            critic.fit(batch, policy, temperature, settings, random);
        }
    }

    /// The mean squared error of its values against their targets, over the minibatches since it was last asked. A table has none.
    pub(crate) fn take_loss(&mut self) -> Option<f64> {
        let Values::Categorical(critic) = &mut self.values else { return None };
        let (sum, count) = std::mem::take(&mut critic.squared_errors);
        (count > 0).then(|| sum / count as f64 * self.support.unit().powi(2))
    }

    /// Writes a row for each of `pairs`: Q with each option in place of the one taken, and then its derivative by each real
    /// component. The values of a choice may all be off by one constant.
    pub(crate) fn action_values(&self, pairs: &Pairs, workspace: &mut Workspace, values: &mut Vec<f32>) {
        match &self.values {
            Values::Table(table) => table.action_values(pairs, values),
            Values::Categorical(critic) => critic.action_values(pairs, workspace, values),
        }
    }

    /// The forward solve on these `steps`. `chosen` has the policy's own actions at their states.
    pub(crate) fn solve(&self, steps: &[StepIndex], chosen: &Shard, inputs: solves::Inputs, random: &mut Random) -> Solution {
        match &self.values {
            Values::Table(table) => table.solve(steps, &chosen.pairs, inputs, random),
            Values::Categorical(critic) => solves::solve(&critic.last_layer(), steps, &chosen.pairs, inputs, random),
        }
    }

    /// The running average of the convolutions that it trains, if it trains any.
    pub(crate) fn average_convolutions(&self) -> Option<&Convolutions> {
        if let Values::Categorical(critic) = &self.values { Some(&critic.vision.average) } else { None }
    }
}
