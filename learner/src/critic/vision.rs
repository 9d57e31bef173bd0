//! The convolutions that a policy shares with its critics. Only the critics train them, as in DrQ (Kostrikov and others, 2021).

use crate::optimizer::soap::{Pace, Soap};
use crate::policy::ascent::averaging_rate;
use fitgrad_common::policy::Network;
use fitgrad_numerics::layers::Gradient;
use fitgrad_numerics::layers::convolution::Convolutions;
use fitgrad_numerics::threads::pooled;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Vision {
    /// That of each layer.
    optimizers: Vec<Soap>,
    /// Their running average, which spans the same part of the run as the policy's.
    pub average: Convolutions,
    steps: u64,
}

impl Vision {
    pub(super) fn new(policy: &Network) -> Self {
        let average = policy.convolutions();
        let optimizers =
            average.layers().iter().zip(policy.stages()).map(|(layer, stage)| Soap::of_stage(layer, stage)).collect();
        Self { optimizers, average, steps: 0 }
    }

    /// One step along the gradients of some `shards`, which have one for each layer.
    pub(super) fn step(&mut self, convolutions: &mut Convolutions, shards: &[&[Gradient]], rate: f64, decay: f64) {
        self.steps += 1;
        let pace = Pace { rate, following: averaging_rate(self.steps), ridge: 0.0, decay };
        let layers = convolutions.layers_mut().par_iter_mut().zip(self.average.layers_mut()).zip(&mut self.optimizers);
        pooled(|| {
            layers.enumerate().for_each(|(i, ((layer, average), optimizer))| {
                optimizer.step(layer, average, &shards.iter().map(|shard| &shard[i]).collect::<Vec<_>>(), pace);
            })
        });
    }
}
