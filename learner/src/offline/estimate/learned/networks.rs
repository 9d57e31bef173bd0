//! A critic that is trained on one fold, to be used on the other.
//!
//! The critic is fitted Q evaluation by least squares. Training's own critics will not do, since they are pessimistic, and
//! need the policy as a network.

use super::steps::{Draws, Step, Steps};
use crate::learning::Learning;
use crate::optimizer::fading;
use crate::optimizer::soap::{Pace, Soap, WIDEST_ROTATION};
use fitgrad_common::policy::network::first_parameters;
use fitgrad_common::random::Random;
use fitgrad_numerics::layers::{Activation, Gradient, Mlp, Shape, Tape};
use fitgrad_numerics::vector::mean_and_deviation;
use rand::RngExt;

/// An observation and an action.
pub(super) type Pair<'a> = (u32, &'a [f32]);

/// A log, a policy on it, and the settings.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub steps: &'a Steps<'a>,
    pub draws: &'a Draws,
    pub learning: &'a Learning,
    /// The least and the most that Q can be.
    pub range: (f64, f64),
}

impl<'a> Setting<'a> {
    fn inputs(self) -> usize {
        self.steps.state_inputs + if self.draws.width > 0 { self.steps.spaces.actions.count() } else { 0 }
    }

    pub(super) fn taken(self, step: &Step) -> Pair<'a> {
        (step.node, self.steps.taken(step))
    }

    /// The policy's pairs at each of `nodes` in turn.
    pub(super) fn chosen(self, nodes: impl Iterator<Item = u32>) -> Vec<Pair<'a>> {
        nodes.flat_map(|node| self.draws.at(node).map(move |(_, action)| (node, action))).collect()
    }

    /// The mean at each of `nodes` of the `values` of those pairs.
    pub(super) fn expected(self, nodes: impl Iterator<Item = u32>, mut values: impl Iterator<Item = f64>) -> Vec<f64> {
        nodes
            .map(|node| self.draws.at(node).zip(&mut values).map(|((weight, _), value)| f64::from(weight) * value).sum())
            .collect()
    }

    fn load(self, layers: &Mlp, tape: &mut Tape, pairs: &[Pair]) {
        layers.inputs(tape, pairs.len()).zip(pairs).for_each(|(row, &(node, action))| self.steps.write(node, action, row));
    }

    /// The output of `layers` at each of `pairs`.
    pub(super) fn run<'t>(self, layers: &Mlp, tape: &'t mut Tape, pairs: &[Pair]) -> impl Iterator<Item = f64> + use<'t> {
        self.load(layers, tape, pairs);
        layers.forward(tape).iter().step_by(layers.width()).map(|&output| output.into())
    }
}

/// The learning rate of the networks of an estimate.
const RATE: f64 = 0.002;

/// A network of one output, in training.
pub(super) struct Trainee {
    pub online: Mlp,
    pub slow: Mlp,
    optimizer: Soap,
    pub tape: Tape,
    gradient: Gradient,
}

impl Trainee {
    pub(super) fn new(setting: Setting, random: &mut Random) -> Self {
        let (inputs, learning) = (setting.inputs(), setting.learning);
        let shapes = Shape::all(
            &[inputs, learning.width_for(inputs.min(setting.steps.state_inputs)), learning.log_features, 1],
            Activation::NormalisedRelu,
        );
        let active = setting.steps.spaces.axes.len() + setting.draws.width;
        let slow = Mlp::new(&shapes, &first_parameters(&shapes, active, random));
        let optimizer = Soap::new(&slow, WIDEST_ROTATION);
        Self { online: slow.clone().trainable(0), slow, optimizer, tape: Tape::default(), gradient: Gradient::default() }
    }

    /// One step on the inputs that are loaded, along the `slope` that each row has at its output.
    pub(super) fn step(&mut self, slope: impl Fn(usize, f64) -> f64, progress: f64, learning: &Learning) {
        self.online.forward(&mut self.tape);
        let (outputs, derivatives) = self.tape.outputs_and_derivatives();
        let rows = outputs.iter().zip(derivatives).step_by(self.online.width());
        rows.enumerate().for_each(|(row, (&output, to))| *to = slope(row, output.into()) as f32);
        self.gradient.clear();
        self.online.backward(&mut self.tape, &mut self.gradient);
        let pace =
            Pace { rate: fading(progress) * RATE, following: learning.log_target_rate, ridge: 0.0, decay: learning.log_decay };
        self.optimizer.step(&mut self.online, &mut self.slow, &[&self.gradient], pace);
    }
}

/// The minibatches for this many `passes` over `fold`, each with how far training has come.
pub(super) fn minibatches<'a>(fold: &'a [Step], passes: f64, learning: &'a Learning) -> impl Iterator<Item = f64> + 'a {
    let share = passes / learning.log_passes;
    let count = (passes * fold.len() as f64 / learning.log_batch as f64)
        .max(share * learning.least_log_updates)
        .min(share * learning.most_log_updates);
    (0..count as usize).map(move |number| number as f64 / count)
}

pub(super) fn sample(fold: &[Step], learning: &Learning, random: &mut Random) -> Vec<Step> {
    (0..learning.log_batch).map(|_| fold[random.random_range(0..fold.len())]).collect()
}

/// Q = offset + scale × the output.
pub(super) struct Critic {
    layers: Mlp,
    offset: f64,
    scale: f64,
}

impl Critic {
    pub(super) fn fit(setting: Setting, fold: &[Step], random: &mut Random) -> Self {
        let (learning, (low, high)) = (setting.learning, setting.range);
        // It starts from the best constant, and its outputs have about the size of the logged returns' deviation.
        let leak: f64 = fold.iter().map(|step| 1.0 - step.carry).sum();
        let offset = (fold.iter().map(|step| step.reward).sum::<f64>() / leak).max(low).min(high);
        let (mut returns, mut later) = (Vec::with_capacity(fold.len()), (u32::MAX, 0.0));
        for step in fold.iter().rev() {
            later = (step.episode, step.reward + step.carry * if later.0 == step.episode { later.1 } else { offset });
            returns.push(later.1);
        }
        let scale = mean_and_deviation(&returns).1.max(1e-6 * (high - low)).max(1e-100);

        let (mut trainee, mut tape) = (Trainee::new(setting, random), Tape::default());
        for progress in minibatches(fold, learning.log_passes, learning) {
            let batch = sample(fold, learning, random);
            let nexts = || batch.iter().map(|step| step.node + 1);
            let later = setting.expected(nexts(), setting.run(&trainee.slow, &mut tape, &setting.chosen(nexts())));
            let target = |row: usize| batch[row].reward + batch[row].carry * (offset + scale * later[row]).max(low).min(high);
            setting.load(&trainee.online, &mut trainee.tape, &batch.iter().map(|step| setting.taken(step)).collect::<Vec<_>>());
            trainee.step(|row, output| (target(row) - offset) / scale - output, progress, learning);
        }
        Self { layers: trainee.slow, offset, scale }
    }

    /// The length of a row of [`Critic::describe`].
    pub(super) fn width(&self) -> usize {
        self.layers.layers()[self.layers.layers().len() - 1].shape().inputs + 2
    }

    /// A row for each of `pairs`: the features that its last layer reads, then 1, then Q.
    pub(super) fn describe(&self, setting: Setting, tape: &mut Tape, pairs: &[Pair]) -> Vec<f64> {
        let values: Vec<f64> = setting.run(&self.layers, tape, pairs).collect();
        let mut rows = Vec::with_capacity(pairs.len() * self.width());
        for (features, value) in self.layers.features(tape).zip(values) {
            rows.extend(features.iter().map(|&feature| f64::from(feature)));
            rows.extend([1.0, self.offset + self.scale * value]);
        }
        rows
    }
}
