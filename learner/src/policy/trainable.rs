//! A policy while an update trains it, and the actions that it draws at the states of a minibatch.

use crate::losses::entropy::EntropyTarget;
use crate::losses::policy::Draw;
use crate::replay::batch::Pairs;
use fitgrad_common::policy::{Network, scaling::INPUT_LIMIT};
use fitgrad_common::random::{Random, choose, normal};
use fitgrad_numerics::layers::convolution::Convolutions;
use fitgrad_numerics::layers::{Mlp, Tape};

/// A network laid out for passes.
pub(crate) struct Trainable {
    /// Its spaces, scaling and deviations. The other parameters here are older than those of `layers` and `convolutions`.
    pub network: Network,
    pub layers: Mlp,
    /// The critics share these, and train them.
    pub convolutions: Convolutions,
}

/// The policy's distribution at some states, and the noise behind the actions that it drew there.
#[derive(Clone, Default)]
pub(crate) struct Sample {
    /// The forward pass.
    pub tape: Tape,
    /// The probability of each option, row by row.
    pub probabilities: Vec<f32>,
    /// Each real component, row by row.
    pub draws: Vec<Draw>,
}

/// Runs a policy's `layers` on the states of `pairs`.
pub(crate) fn forward(layers: &Mlp, pairs: &Pairs, tape: &mut Tape) {
    for (to, from) in layers.inputs(tape, pairs.rows).zip(pairs.input_rows()) {
        to.copy_from_slice(&from[..to.len()]);
    }
    layers.forward(tape);
}

impl Trainable {
    pub(crate) fn new(network: &Network) -> Self {
        Self { network: network.clone(), layers: network.mlp().trainable(0), convolutions: network.convolutions().trainable() }
    }

    /// The network as it has been trained.
    pub(crate) fn into_network(mut self) -> Network {
        self.network.adopt(&self.layers, &self.convolutions);
        self.network
    }

    /// The real components that can vary.
    pub(crate) fn free_components(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.network.deviation_count()).filter(|&j| !self.network.is_pinned(j))
    }

    /// Draws an action at each state of `pairs`, whose actions must be zeros.
    pub(crate) fn act(&self, pairs: &mut Pairs, sample: &mut Sample, random: &mut Random) {
        forward(&self.layers, pairs, &mut sample.tape);
        let (network, actions) = (&self.network, &self.network.spaces.actions);
        let (options, count) = (actions.options(), actions.count());
        let mut probabilities = vec![0.0; options];
        sample.probabilities.clear();
        sample.draws.clear();
        for (row, outputs) in sample.tape.outputs().chunks_exact(self.layers.width()).enumerate() {
            network.probabilities(outputs, pairs.mask(row), &mut probabilities);
            sample.probabilities.extend(probabilities.iter().map(|&p| p as f32));
            let action = &mut pairs.actions[row * count..][..count];
            for choice in actions.choices() {
                action[choice.start + choose(&probabilities[choice], random)] = 1.0;
            }
            for (j, unit) in action[options..].iter_mut().enumerate() {
                let draw = Draw { component: network.component(&outputs[options..], j), noise: normal(random) };
                if !network.is_pinned(j) {
                    *unit = (draw.component.bounded(draw.noise).0 as f32).clamp(-INPUT_LIMIT, INPUT_LIMIT);
                }
                sample.draws.push(draw);
            }
        }
    }

    /// The entropy that `target` asks for at a state with this `mask`.
    pub(crate) fn wanted_entropy(&self, target: EntropyTarget, mask: &[bool]) -> f64 {
        target.of(self.network.spaces.actions.choices(), mask, self.free_components().count())
    }

    /// The entropy at one `row` of `sample`. That of the real components is estimated from their draw.
    pub(crate) fn entropy(&self, sample: &Sample, row: usize) -> f64 {
        let (options, components) = (self.network.spaces.actions.options(), self.network.deviation_count());
        let of_choices: f32 = sample.probabilities[row * options..][..options].iter().map(|p| p * p.max(1e-30).ln()).sum();
        let draws = &sample.draws[row * components..];
        let of_components: f64 = self.free_components().map(|j| draws[j].component.log_density(draws[j].noise)).sum();
        -f64::from(of_choices) - of_components
    }
}
