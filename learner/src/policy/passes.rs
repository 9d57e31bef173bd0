//! Passes of a network over chosen observations.

use fitgrad_common::episodes::{Episodes, VectorSteps, spans};
use fitgrad_common::policy::Network;
use fitgrad_common::policy::gaussian::{Component, Gaussian};
use fitgrad_numerics::layers::convolution::{ConvolutionTape, Convolutions};
use fitgrad_numerics::layers::{Gradient, Mlp, Tape};
use std::ops::Range;

/// The most rows worth passing at once: more would leave the cache.
const BLOCK: usize = 96;

/// The row of each step's observation.
pub(crate) fn observation_rows(episodes: &Episodes) -> Vec<u32> {
    let mut rows = Vec::with_capacity(episodes.step_count());
    spans(&episodes.lengths)
        .enumerate()
        .for_each(|(episode, span)| rows.extend((span.start + episode) as u32..(span.end + episode) as u32));
    rows
}

/// The rows of all observations.
pub(crate) fn all_rows(steps: &VectorSteps) -> Vec<u32> {
    (0..(steps.log_probabilities.len() + steps.terminated.len()) as u32).collect()
}

/// The network at one observation, with places for the derivatives of an objective.
pub(crate) struct Row<'a> {
    network: &'a Network,
    steps: &'a VectorSteps,
    choices: &'a [Range<usize>],
    /// The probability of each option, within its choice.
    pub probabilities: &'a [f64],
    /// The real components.
    pub components: &'a [Component],
    /// The derivatives by the outputs.
    pub derivatives: &'a mut [f32],
    /// The derivatives by the shared log deviations, which all rows add to.
    deviation_derivatives: &'a mut [f64],
}

impl<'a> Row<'a> {
    #[inline]
    fn action(&self, step: usize) -> &'a [f32] {
        let width = self.choices.len() + self.components.len();
        &self.steps.actions[step * width..][..width]
    }

    /// The real components of a step's action.
    pub(crate) fn components_of(&self, step: usize) -> &'a [f32] {
        &self.action(step)[self.choices.len()..]
    }

    /// The option that a step took in each choice.
    #[inline]
    fn taken(&self, step: usize) -> impl Iterator<Item = usize> + use<'a> {
        self.choices.iter().zip(self.action(step)).map(|(choice, &position)| choice.start + position as usize)
    }

    /// The noise behind component `j` of a step's action, and the logarithm of its density.
    #[inline]
    fn explain(&self, step: usize, j: usize) -> (f64, f64) {
        self.network.explain(self.components[j], self.action(step)[self.choices.len() + j], j)
    }

    /// The logarithm of the probability or density of a step's action.
    #[inline]
    pub(crate) fn log_probability(&self, step: usize) -> f64 {
        let of_choices = self.taken(step).map(|option| self.probabilities[option].max(1e-300).ln());
        of_choices.chain((0..self.components.len()).map(|j| self.explain(step, j).1)).sum()
    }

    /// That probability, over the one that the action was drawn with.
    #[inline]
    pub(crate) fn ratio(&self, step: usize) -> f64 {
        let behaviour = self.steps.log_probabilities[step];
        match (self.choices, self.components) {
            ([_], []) => self.probabilities[self.steps.actions[step] as usize] * f64::from((-behaviour).exp()),
            _ => (self.log_probability(step) - f64::from(behaviour)).exp(),
        }
    }

    /// Adds derivatives by the mean and by the log deviation of component `j`.
    #[inline]
    pub(crate) fn add_gaussian(&mut self, j: usize, by_mean: f64, by_log_deviation: f64) {
        if self.network.is_pinned(j) {
            return;
        }
        let mean = self.probabilities.len() + j;
        self.derivatives[mean] += by_mean as f32;
        self.deviation_derivatives[j] += by_log_deviation;
        if self.network.gaussian == Gaussian::Squashed {
            self.derivatives[mean + self.components.len()] += by_log_deviation as f32 * self.components[j].gate;
        }
    }

    /// Adds `weight` × ∇ log π of a step's action.
    #[inline]
    pub(crate) fn add_score(&mut self, step: usize, weight: f64) {
        self.add_score_of_choices(step, weight);
        for j in 0..self.components.len() {
            let noise = self.explain(step, j).0;
            self.add_gaussian(j, weight * noise / f64::from(self.components[j].deviation), weight * (noise * noise - 1.0));
        }
    }

    /// The same for its choices alone.
    #[inline]
    pub(crate) fn add_score_of_choices(&mut self, step: usize, weight: f64) {
        self.derivatives.iter_mut().zip(self.probabilities).for_each(|(slope, p)| *slope -= (weight * p) as f32);
        for option in self.taken(step) {
            self.derivatives[option] += weight as f32;
        }
    }

    /// Adds a pull of `entropy` towards uniform logits, and one of `restraint` on means that have strayed from their bounds.
    #[inline]
    pub(crate) fn add_restraint(&mut self, entropy: f64, restraint: f64) {
        for choice in self.choices {
            let probabilities = &self.probabilities[choice.clone()];
            let uniform = 1.0 / probabilities.iter().filter(|p| **p > 0.0).count() as f64;
            for (slope, p) in self.derivatives[choice.clone()].iter_mut().zip(probabilities).filter(|(_, p)| **p > 0.0) {
                *slope += (entropy * (uniform - p)) as f32;
            }
        }
        for (slope, component) in self.derivatives[self.probabilities.len()..].iter_mut().zip(self.components) {
            *slope -= (restraint * component.straying()) as f32;
        }
    }
}

/// A network laid out for passes, with their scratch space.
pub(crate) struct Sweeper {
    layers: Mlp,
    tape: Tape,
    gradient: Gradient,
    convolutions: Convolutions,
    image_tape: ConvolutionTape,
}

impl Sweeper {
    pub(crate) fn new(network: &Network) -> Self {
        Self {
            layers: network.mlp().trainable(if network.images.is_empty() { 0 } else { network.inputs() }),
            tape: Tape::default(),
            gradient: Gradient::default(),
            convolutions: network.convolutions().trainable(),
            image_tape: ConvolutionTape::default(),
        }
    }

    /// Takes up new parameters of the same network.
    pub(crate) fn load(&mut self, network: &Network) {
        self.layers.load(network.layer_parameters());
        self.convolutions = network.convolutions().trainable();
    }

    /// Runs `network` on these `rows` of the observations, and shows each to `each` with its position.
    /// With a `total`, the derivatives that `each` sets are propagated back and added to it.
    pub(crate) fn sweep(
        &mut self,
        network: &Network,
        steps: &VectorSteps,
        rows: &[u32],
        total: Option<&mut [f64]>,
        mut each: impl FnMut(usize, &mut Row),
    ) {
        let Self { layers, tape, gradient, convolutions, image_tape } = self;
        let (options, width) = (network.spaces.actions.options(), layers.width());
        let choices: &Vec<_> = &network.spaces.actions.choices().collect();
        let mut deviation_derivatives = vec![0.0; network.deviation_count()];
        let mut probabilities = vec![0.0; options];
        let mut components = Vec::new();
        let mut of_images = Vec::new();
        gradient.clear();
        image_tape.is_kept = total.is_some();
        for (number, block) in rows.chunks(BLOCK).enumerate() {
            let observations = block.iter().map(|&row| (&steps.observations, row as usize));
            network.write_inputs(convolutions, image_tape, layers.inputs(tape, block.len()).zip(observations));
            layers.forward(tape);
            let (outputs, derivatives) = tape.outputs_and_derivatives();
            for (i, (outputs, derivatives)) in outputs.chunks_exact(width).zip(derivatives.chunks_exact_mut(width)).enumerate() {
                let mask = steps.masks.get(block[i] as usize * options..(block[i] as usize + 1) * options);
                network.probabilities(outputs, mask.unwrap_or_default(), &mut probabilities);
                components.clear();
                components.extend((0..deviation_derivatives.len()).map(|j| network.component(&outputs[options..], j)));
                let deviation_derivatives = &mut deviation_derivatives;
                let mut row = Row {
                    network,
                    steps,
                    choices,
                    probabilities: &probabilities,
                    components: &components,
                    derivatives,
                    deviation_derivatives,
                };
                each(number * BLOCK + i, &mut row);
            }
            if total.is_some() {
                layers.backward(tape, gradient);
            }
            if total.is_some() && !network.images.is_empty() {
                let features = layers.finish_backward(tape).flat_map(|row| &row[row.len() - convolutions.width()..]);
                convolutions.backward(image_tape, &features.copied().collect::<Vec<_>>(), &mut of_images);
            }
        }
        if let Some(total) = total {
            layers.add_gradient(gradient, total);
            convolutions.add_gradients(&of_images, &mut total[network.of_images()]);
            let first = total.len() - deviation_derivatives.len();
            fitgrad_numerics::vector::add_scaled(&mut total[first..], 1.0, &deviation_derivatives);
        }
    }
}
