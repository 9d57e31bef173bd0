//! The convolutions that a policy shares with its critics. Only the critics train them, as in DrQ (Kostrikov and others, 2021).

use crate::agent::Task;
use crate::optimizer::soap::{Pace, Soap};
use crate::problem::Problem;
use fitgrad_common::policy::Network;
use fitgrad_numerics::layers::Gradient;
use fitgrad_numerics::layers::convolution::Convolutions;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Vision {
    /// That of each layer.
    optimizers: Vec<Soap>,
    /// Their running average, which spans the same part of the run as the policy's.
    pub average: Convolutions,
    steps: u64,
}

impl Vision {
    pub(crate) fn new(problem: &Problem, policy: &Network) -> Self {
        let (average, widest) = (policy.convolutions(), problem.settings.learning.widest_rotation);
        let layers = average.layers().iter().zip(policy.images.iter().flat_map(|image| &image.tower));
        Self { optimizers: layers.map(|(layer, &stage)| Soap::of_stage(layer, stage, widest)).collect(), average, steps: 0 }
    }

    /// One step along the gradients of some `shards`, which have one for each layer. Under an anchor, whose features they are too, they stay.
    pub(crate) fn step(&mut self, task: Task, convolutions: &mut Convolutions, shards: &[&[Gradient]]) {
        if shards.is_empty() || task.anchor.is_some() {
            return;
        }
        let learning = &task.problem.settings.learning;
        self.steps += 1;
        let following = (1.0 + learning.averaging * self.steps as f64).recip();
        let pace = Pace { rate: learning.fading(task.progress) * learning.image_rate, following, ridge: 0.0 };
        let layers = convolutions.layers_mut().par_iter_mut().zip(self.average.layers_mut()).zip(&mut self.optimizers);
        layers.enumerate().for_each(|(i, ((layer, average), optimizer))| {
            optimizer.step(layer, average, &shards.iter().map(|shard| &shard[i]).collect::<Vec<_>>(), pace, learning);
        });
    }
}
