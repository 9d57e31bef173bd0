//! From action values to the gradient by the policy's parameters, on one shard of states.

use super::trainable::{Sample, Trainable, forward};
use crate::critic::{Critic, Workspace};
use crate::losses::entropy::EntropyTarget;
use crate::losses::policy::{Shaping, gaussian_derivatives, softmax_derivatives};
use crate::replay::batch::Pairs;
use fitgrad_common::policy::Network;
use fitgrad_common::policy::gaussian::Gaussian;
use fitgrad_common::random::Random;
use fitgrad_numerics::layers::{Gradient, Mlp, Tape};
use fitgrad_numerics::vector::add_scaled;

/// A policy to stay near. It has the head and the scaling of the one that is learned.
pub(crate) struct Anchor {
    pub policy: Network,
    pub layers: Mlp,
    /// The mean KL divergence from it that is allowed.
    pub divergence: f64,
}

/// What the policy ascends at each state, beside its expected Q.
#[derive(Clone, Copy, Default)]
pub(crate) struct Regulariser<'a> {
    pub shaping: Shaping,
    /// The prior of the divergence. With none, the prior is uniform and `entropy` is the target.
    pub anchor: Option<&'a Anchor>,
    pub entropy: EntropyTarget,
}

impl Regulariser<'_> {
    /// What is left for the part of the gradient that is linear in Q.
    pub(crate) fn of_values_alone(self) -> Self {
        Self { shaping: Shaping { temperature: 0.0, ..self.shaping }, anchor: None, ..self }
    }
}

/// The work on some states, and its result.
#[derive(Clone, Default)]
pub(crate) struct Shard {
    /// The states, with the policy's own actions.
    pub pairs: Pairs,
    pub sample: Sample,
    /// The rows of [`Critic::action_values`].
    pub values: Vec<f32>,
    /// The gradient by the layers.
    pub gradient: Gradient,
    /// The gradient by the log deviations that all states share.
    pub by_deviation: Vec<f64>,
    /// The sum over the states of how far the divergence is above its target, in units of about 1.
    pub excess: f64,
    /// The sum of the magnitudes of the derivatives by the policy's outputs.
    pub size: f64,
    workspace: Workspace,
    anchor_tape: Tape,
}

impl Shard {
    /// Runs the policy and then the critic at its states.
    pub(crate) fn evaluate(&mut self, policy: &Trainable, critic: &Critic, random: &mut Random) {
        policy.act(&mut self.pairs, &mut self.sample, random);
        critic.action_values(&self.pairs, &mut self.workspace, &mut self.values);
    }

    /// Finds a gradient of this `size` that moves the policy's actions towards the actions of its pairs, by squared distance.
    pub(crate) fn imitate(&mut self, policy: &Trainable, size: f64, random: &mut Random) {
        self.values = self.pairs.actions.clone();
        self.pairs.actions.fill(0.0);
        policy.act(&mut self.pairs, &mut self.sample, random);
        let Sample { probabilities, draws, .. } = &mut self.sample;
        let (options, components) = (probabilities.len() / self.pairs.rows, draws.len() / self.pairs.rows);
        for (row, values) in self.values.chunks_exact_mut(options + components).enumerate() {
            let means = draws[row * components..][..components].iter().map(|draw| draw.component.bounded(0.0).0 as f32);
            for (value, own) in values.iter_mut().zip(probabilities[row * options..][..options].iter().copied().chain(means)) {
                *value -= own;
            }
        }
        for draw in draws {
            draw.noise = 0.0;
        }
        self.write_derivatives(policy, Regulariser::default(), |_| 1.0);
        let factor = size / self.size.max(1e-30);
        self.differentiate(policy, Regulariser::default(), |_| factor);
    }

    /// Finds the gradient of the sum of the objective over its states, each with the `weight` of its row.
    pub(crate) fn differentiate(&mut self, policy: &Trainable, regulariser: Regulariser, weight: impl Fn(usize) -> f64) {
        self.write_derivatives(policy, regulariser, weight);
        self.gradient.clear();
        policy.layers.backward(&mut self.sample.tape, &mut self.gradient);
    }

    /// Writes the derivatives of that sum by the policy's outputs.
    fn write_derivatives(&mut self, policy: &Trainable, regulariser: Regulariser, weight: impl Fn(usize) -> f64) {
        let Regulariser { shaping, anchor, entropy } = regulariser;
        let (network, actions) = (&policy.network, &policy.network.spaces.actions);
        let (count, width) = (actions.count(), policy.layers.width());
        let (options, components) = (actions.options(), network.deviation_count());
        if let Some(anchor) = anchor {
            forward(&anchor.layers, &self.pairs, &mut self.anchor_tape);
        }
        self.by_deviation = vec![0.0; components];
        self.excess = 0.0;
        self.size = 0.0;
        let mut prior = vec![1.0; options];
        let of_choices: f64 = actions.choices().map(|choice| (choice.len().max(2) as f64).ln()).sum();
        let unit = (of_choices + policy.free_components().count() as f64).max(0.5);
        let Sample { tape, probabilities, draws } = &mut self.sample;
        let rows = tape.outputs_and_derivatives().1.chunks_exact_mut(width).zip(self.values.chunks_exact(count));
        for (row, (derivatives, values)) in rows.enumerate() {
            let (mask, weight) = (self.pairs.mask(row), weight(row));
            let anchored = anchor.map(|anchor| (anchor, &self.anchor_tape.outputs()[row * width..][..width]));
            if let Some((_, outputs)) = anchored {
                network.probabilities(outputs, mask, &mut prior);
            }
            let mut divergence = 0.0;
            for choice in actions.choices() {
                let own = &probabilities[row * options..][choice.clone()];
                divergence += softmax_derivatives(
                    own,
                    mask.get(choice.clone()).unwrap_or_default(),
                    &prior[choice.clone()],
                    &values[choice.clone()],
                    shaping,
                    &mut derivatives[choice],
                );
            }
            for j in policy.free_components() {
                let draw = draws[row * components + j];
                let prior = anchored.map(|(anchor, outputs)| anchor.policy.component(&outputs[options..], j));
                let found = gaussian_derivatives(draw, prior, values[options + j].into(), shaping);
                derivatives[options + j] = found.by_mean as f32;
                if network.gaussian == Gaussian::Squashed {
                    derivatives[count + j] = found.by_log_deviation as f32 * draw.component.gate;
                }
                self.by_deviation[j] += weight * found.by_log_deviation;
                divergence += found.divergence;
            }
            for derivative in derivatives.iter_mut() {
                *derivative *= weight as f32;
            }
            self.size += f64::from(derivatives[..count].iter().map(|derivative| derivative.abs()).sum::<f32>());
            self.excess += match anchor {
                Some(anchor) => divergence / anchor.divergence.max(1e-9) - 1.0,
                None => (divergence + policy.wanted_entropy(entropy, mask)) / unit,
            };
        }
    }

    /// Adds the gradient to `total`, which is laid out as the policy's parameters are.
    pub(crate) fn add_to(&self, policy: &Trainable, total: &mut [f64]) {
        policy.layers.add_gradient(&self.gradient, total);
        let first = total.len() - self.by_deviation.len();
        add_scaled(&mut total[first..], 1.0, &self.by_deviation);
    }
}
