//! Action values on learned or fixed features.
//!
//! Each member of the ensemble gives a distribution of returns on a few atoms, and is fitted by cross-entropy to one-step
//! targets from slow copies of the members (C51). With fixed features there is one member, and it has no hidden layer.

use super::counterfactuals::Counterfactuals;
use super::effects::Effects;
use super::encoder::{Encoder, Kind};
use super::features::Features;
use super::support::Support;
use super::tilts::Tilts;
use super::vision::Vision;
use super::{Architecture, Settings, Workspace};
use crate::losses::categorical::{member_weight, write_likelihood_derivatives, write_mean_derivatives};
use crate::optimizer::LINEAR_GAIN;
use crate::optimizer::soap::{Pace, Soap, WIDEST_ROTATION};
use crate::policy::trainable::{Sample, Trainable};
use crate::problem::Class;
use crate::replay::batch::{Batch, Dataset, Pairs, Transitions};
use fitgrad_common::policy::network::{MOST_PARAMETERS, Network, first_parameters};
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::spaces::Actions;
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::atoms::Atoms;
use fitgrad_numerics::layers::{Activation, Gradient, Mlp, Shape};
use fitgrad_numerics::simd::{self, WIDE_LANES};
use rand::Rng;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A lone choice has a distribution for each of up to this many options. More would be slow, so they get [`Tilts`].
const MOST_HEADS: usize = 16;
/// The size of all of an action's inputs, over the size of all of a state's, for actions at their bounds.
const ACTION_WEIGHT: f64 = 0.6;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    pub online: Mlp,
    target: Mlp,
    optimizer: Soap,
}

/// The work on one shard of a minibatch.
#[derive(Clone, Default)]
struct Shard {
    workspace: Workspace,
    /// The policy at the next states.
    sample: Sample,
    /// The distribution that each transition's Q is fitted to.
    targets: Vec<f32>,
    /// That of each member.
    gradients: Vec<Gradient>,
    /// The sum over the members of the derivatives by the images' features.
    feature_derivatives: Vec<f32>,
    /// The gradient of each convolution.
    of_images: Vec<Gradient>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Categorical {
    pub encoder: Encoder,
    pub members: Vec<Member>,
    pub counterfactuals: Counterfactuals,
    pub vision: Vision,
    atom_count: usize,
    /// The number of distributions for one state. A lone choice has one for each option, after the logits that they all add to.
    heads: usize,
    tilts: Tilts,
    /// The layers' inputs that are features of images.
    image_features: Range<usize>,
    /// The atoms of this update, and the return that a place of 1 stands for.
    #[serde(skip)]
    atoms: Option<(Atoms, f64)>,
    /// The weight of the lowest member in this update: see [`member_weight`].
    #[serde(skip)]
    pub pessimism: f32,
    /// The sum of the squared errors of the members' mean, and their number.
    #[serde(skip)]
    pub squared_errors: (f64, usize),
    #[serde(skip)]
    shards: Vec<Shard>,
}

/// The members' mean of distribution number `index` in the last prediction.
fn value(means: &[Vec<f32>], index: usize) -> f32 {
    means.iter().map(|own| own[index]).sum::<f32>() / means.len() as f32
}

impl Categorical {
    /// A critic that finds every atom as likely as any other.
    pub(super) fn new(architecture: Architecture, policy: &Network) -> Result<Self> {
        let Architecture { class, inputs, seed, .. } = architecture;
        let actions = &policy.spaces.actions;
        let (heads, tilted) = match actions {
            Actions::Discrete(labels) if labels.len() > MOST_HEADS => (1, labels.len()),
            Actions::Discrete(labels) => (1 + labels.len(), 0),
            _ => (1, 0),
        };
        let is_input = heads == 1 && tilted == 0;
        let components = if is_input { actions.count() } else { 0 };
        let trained = if *class == Class::Learned { policy.image_features() } else { 0 };
        let image_features = components + policy.inputs() - trained..components + policy.inputs();
        let (kind, hidden, members) = if *class == Class::Learned {
            // The last layer of the convolutions takes the place of the first hidden one.
            let hidden = vec![architecture.width; (architecture.layers - usize::from(trained > 0)).max(1)];
            // Neither a wide state nor a wide action drowns the other.
            let action_gain = ACTION_WEIGHT * (policy.active_inputs() as f64 / actions.width() as f64).sqrt();
            (Kind::Learned { inputs, action_gain: action_gain as f32, effects: Effects::default() }, hidden, architecture.members)
        } else {
            let usual = Class::Fourier((WIDEST_ROTATION / (1 + 2 * components)).max(16));
            let class = if *class == Class::Usual { &usual } else { class };
            // Fixed features make the fit convex, so several members would be the same one.
            (Kind::Fixed(Features::new(class, inputs, policy.active_inputs(), 1 + 2 * components, seed)?), Vec::new(), 1)
        };
        let encoder = Encoder { components, kind };
        let atom_count = architecture.atoms.next_multiple_of(WIDE_LANES);
        let widths = [&[encoder.width()], &hidden[..], &[heads * atom_count + tilted]].concat();
        let shapes = Shape::all(&widths, Activation::NormalisedRelu);
        if shapes.iter().map(|shape| shape.size()).sum::<usize>() > MOST_PARAMETERS {
            refuse!("the critic would have more than {MOST_PARAMETERS} parameters; give it fewer features or units");
        }
        let member = |number: usize| {
            let mut random = stream(seed, Purpose::Parameters, 1 + number as u64);
            let active = policy.active_inputs() + components.min(actions.width());
            let reach = if trained > 0 { image_features.end } else { 0 }.max(encoder.reach());
            let online = Mlp::new(&shapes, &first_parameters(&shapes, active, &mut random)).trainable(reach);
            Member { optimizer: Soap::new(&online, WIDEST_ROTATION), target: online.clone(), online }
        };
        Ok(Self {
            members: (0..members).map(member).collect(),
            encoder,
            counterfactuals: Counterfactuals::new(actions.choices().filter(|_| is_input).collect()),
            vision: Vision::new(policy),
            atom_count,
            heads,
            tilts: Tilts::new(tilted, atom_count),
            image_features,
            atoms: None,
            pessimism: 0.0,
            squared_errors: (0.0, 0),
            shards: Vec::new(),
        })
    }

    /// Spreads the atoms over `support`.
    pub(super) fn place_atoms(&mut self, support: &Support) {
        self.atoms = Some((Atoms::new(&support.places(self.atom_count)), support.unit()));
    }

    /// Learns what actions do to the next state, from this many `steps` of `data`, if actions are inputs of learned features.
    pub(super) fn learn_effects(&mut self, data: &Dataset, policy: &Trainable, steps: usize, random: &mut Random) {
        if let Kind::Learned { effects, .. } = &mut self.encoder.kind
            && self.encoder.components > 0
        {
            let mut transitions = Transitions::default();
            data.write_transitions(&data.spread(steps, random), policy, &mut transitions);
            effects.regress(&transitions, policy.network.inputs());
        }
    }

    fn atoms(&self) -> &(Atoms, f64) {
        self.atoms.as_ref().expect("an update places the atoms first")
    }

    /// The options of a lone choice, which are outputs. Zero if the action is an input.
    pub(super) fn options(&self) -> usize {
        self.heads - 1 + self.tilts.options
    }

    fn online(&self) -> impl ExactSizeIterator<Item = &Mlp> {
        self.members.iter().map(|member| &member.online)
    }

    /// The running averages of the members. They give the targets. A lone choice follows them too, since they have less of the
    /// noise of single steps, which can exceed all that an option changes.
    fn targets(&self) -> impl ExactSizeIterator<Item = &Mlp> {
        self.members.iter().map(|member| &member.target)
    }

    /// Runs one network of each member on `pairs`.
    pub(super) fn run<'a>(&self, networks: impl ExactSizeIterator<Item = &'a Mlp>, pairs: &Pairs, workspace: &mut Workspace) {
        workspace.tapes.resize_with(networks.len(), Default::default);
        workspace.means.resize_with(networks.len(), Vec::new);
        self.encoder.compute(pairs, &mut workspace.features);
        for (network, tape) in networks.zip(&mut workspace.tapes) {
            self.encoder.write(pairs, &workspace.features, network, tape);
            network.forward(tape);
        }
    }

    /// The same, after which their outputs start with the probabilities of each row's heads.
    fn predict<'a>(&self, networks: impl ExactSizeIterator<Item = &'a Mlp>, pairs: &Pairs, workspace: &mut Workspace) {
        let (atoms, count) = (&self.atoms().0, self.atom_count);
        self.run(networks, pairs, workspace);
        for (tape, means) in workspace.tapes.iter_mut().zip(&mut workspace.means) {
            if self.tilts.options > 0 {
                atoms.softmax(self.tilts.of_taken(tape.outputs_mut(), pairs.action_rows()), means);
                continue;
            }
            simd::vectorised(
                #[inline(always)]
                || {
                    for row in tape.outputs_mut().chunks_exact_mut(self.heads * count) {
                        let (shared, own) = row.split_at_mut(count);
                        for logits in own.chunks_exact_mut(count) {
                            simd::add_scaled(logits, 1.0, shared);
                        }
                    }
                },
            );
            atoms.softmax(tape.outputs_mut(), means);
        }
    }

    /// The heads that an action uses, and their weights, given the weight of each of its `options`.
    #[inline(always)]
    fn heads_of<'a>(&self, options: &'a [f32]) -> impl Iterator<Item = (usize, f32)> + 'a {
        let (first, weights) = if self.heads == 1 { (0, &[1.0][..]) } else { (1, options) };
        (first..).zip(weights.iter().copied()).filter(|(_, weight)| *weight > 0.0)
    }

    /// One step of fitted iteration on `batch`.
    pub(super) fn fit(
        &mut self,
        batch: &mut Batch,
        policy: &mut Trainable,
        temperature: f64,
        settings: &Settings,
        random: &mut Random,
    ) {
        let seed = random.next_u64();
        let mut shards = std::mem::take(&mut self.shards);
        shards.resize_with(batch.shards.len(), Shard::default);
        shards.par_iter_mut().zip(&mut batch.shards).enumerate().for_each(|(number, (shard, transitions))| {
            policy.act(&mut transitions.next, &mut shard.sample, &mut stream(seed, Purpose::Update, number as u64));
            self.find_targets(shard, transitions, policy, temperature, settings);
            self.find_gradients(shard, transitions, policy);
        });
        self.add_errors(&shards[0], &batch.shards[0].now);
        // Decay keeps probabilities from zero, which moves a mean in proportion to how far the atoms reach. Even ones span 1.
        let places = self.atoms().0.places();
        let decay = settings.decay / f64::from(places[places.len() - 1] - places[0]);
        let mut pace = Pace { rate: settings.rate, following: settings.target_rate, ridge: 0.0, decay };
        if let Kind::Fixed(_) = self.encoder.kind {
            pace = Pace { rate: LINEAR_GAIN * settings.rate, ridge: settings.ridge, decay: 0.0, ..pace };
        }
        self.members.par_iter_mut().enumerate().for_each(|(number, member)| {
            let parts: Vec<&Gradient> = shards.iter().map(|shard| &shard.gradients[number]).collect();
            member.optimizer.step(&mut member.online, &mut member.target, &parts, pace);
        });
        if let Some(rate) = settings.image_rate.filter(|_| !self.image_features.is_empty()) {
            let parts: Vec<&[Gradient]> = shards.iter().map(|shard| &shard.of_images[..]).collect();
            self.vision.step(&mut policy.convolutions, &parts, rate, settings.decay);
        }
        self.shards = shards;
    }

    /// Adds the squared errors of the first few `pairs` of a `shard` that has been fitted. Those are a fair sample.
    fn add_errors(&mut self, shard: &Shard, pairs: &Pairs) {
        const ROWS: usize = 8;
        for (row, (action, target)) in pairs.action_rows().zip(shard.targets.chunks_exact(self.atom_count)).take(ROWS).enumerate()
        {
            let (head, _) = self.heads_of(action).next().expect("an action was taken");
            let wanted: f32 = target.iter().zip(self.atoms().0.places()).map(|(probability, place)| probability * place).sum();
            self.squared_errors.0 += f64::from(wanted - value(&shard.workspace.means, row * self.heads + head)).powi(2);
            self.squared_errors.1 += 1;
        }
    }

    /// The distribution of reward + discount × (Q(next) + temperature × spare entropy), by the target networks.
    fn find_targets(
        &self,
        shard: &mut Shard,
        transitions: &Transitions,
        policy: &Trainable,
        temperature: f64,
        settings: &Settings,
    ) {
        let Shard { workspace, sample, targets, .. } = shard;
        let ((atoms, unit), count, next) = (self.atoms(), self.atom_count, &transitions.next);
        self.predict(self.targets(), next, workspace);
        let options = self.heads - 1;
        let mut mixture = vec![0.0; count];
        targets.clear();
        targets.resize(next.rows * count, 0.0);
        simd::vectorised(
            #[inline(always)]
            || {
                for (row, target) in targets.chunks_exact_mut(count).enumerate() {
                    mixture.fill(0.0);
                    for (head, probability) in self.heads_of(&sample.probabilities[row * options..][..options]) {
                        let index = row * self.heads + head;
                        for (member, tape) in workspace.tapes.iter().enumerate() {
                            let means = workspace.means.iter().map(|own| own[index]);
                            let weight = probability * member_weight(means, member, self.pessimism);
                            simd::add_scaled(&mut mixture, weight, &tape.outputs()[index * count..][..count]);
                        }
                    }
                    let spare = |wanted| policy.entropy(sample, row) - policy.wanted_entropy(wanted, next.mask(row));
                    let bonus = temperature * settings.soft.map_or(0.0, spare);
                    let discount = transitions.discounts[row];
                    atoms.project(&mixture, (transitions.rewards[row] / unit) as f32 + discount * bonus as f32, discount, target);
                }
            },
        );
    }

    /// Each member's gradient of the log-likelihood of the targets.
    fn find_gradients(&self, shard: &mut Shard, transitions: &mut Transitions, policy: &Trainable) {
        let Shard { workspace, targets, gradients, feature_derivatives, of_images, .. } = shard;
        let (now, count) = (&mut transitions.now, self.atom_count);
        feature_derivatives.clear();
        feature_derivatives.resize(now.rows * self.image_features.len(), 0.0);
        self.predict(self.online(), now, workspace);
        gradients.resize_with(self.members.len(), Gradient::default);
        for ((network, tape), gradient) in self.online().zip(&mut workspace.tapes).zip(gradients) {
            let (probabilities, derivatives) = tape.outputs_and_derivatives();
            simd::vectorised(
                #[inline(always)]
                || {
                    for (row, (action, target)) in now.action_rows().zip(targets.chunks_exact(count)).enumerate() {
                        let (head, _) = self.heads_of(action).next().expect("an action was taken");
                        let (shared, own) = derivatives[row * network.width()..].split_at_mut(head * count);
                        write_likelihood_derivatives(target, &probabilities[(row * self.heads + head) * count..][..count], own);
                        simd::add_scaled(shared, 1.0, &own[..count]);
                        if self.tilts.options > 0 {
                            self.tilts.pull_back(action, own);
                        }
                    }
                },
            );
            gradient.clear();
            network.backward(tape, gradient);
            if !feature_derivatives.is_empty() {
                for (sums, own) in
                    feature_derivatives.chunks_exact_mut(self.image_features.len()).zip(network.finish_backward(tape))
                {
                    sums.iter_mut().zip(&own[self.image_features.clone()]).for_each(|(sum, x)| *sum += x);
                }
            }
        }
        if !feature_derivatives.is_empty() {
            of_images.iter_mut().for_each(Gradient::clear);
            policy.convolutions.backward(&mut now.image_tape, feature_derivatives, of_images);
        }
    }

    /// See [`Critic::action_values`](super::Critic::action_values).
    pub(super) fn action_values(&self, pairs: &Pairs, workspace: &mut Workspace, values: &mut Vec<f32>) {
        values.clear();
        if self.tilts.options > 0 {
            return self.tilted_values(pairs, workspace, values);
        }
        if self.heads > 1 {
            self.predict(self.targets(), pairs, workspace);
            let indices = (0..pairs.rows).flat_map(|row| row * self.heads + 1..(row + 1) * self.heads);
            return values.extend(indices.map(|index| value(&workspace.means, index)));
        }
        self.predict(self.online(), pairs, workspace);
        let Workspace { tapes, means, features } = workspace;
        values.resize(pairs.actions.len(), 0.0);
        let places = self.atoms().0.places();
        for (member, (network, tape)) in self.online().zip(tapes).enumerate() {
            let (probabilities, derivatives) = tape.outputs_and_derivatives();
            simd::vectorised(
                #[inline(always)]
                || {
                    let rows = derivatives.chunks_exact_mut(places.len()).zip(probabilities.chunks_exact(places.len()));
                    for (row, (derivatives, probabilities)) in rows.enumerate() {
                        let weight = member_weight(means.iter().map(|own| own[row]), member, self.pessimism);
                        write_mean_derivatives(probabilities, places, means[member][row], weight, derivatives);
                    }
                },
            );
            self.encoder.add_action_derivatives(pairs, features, network.input_derivatives(tape), values);
        }
        self.counterfactuals.write(pairs, values, |changed| {
            self.predict(self.online(), changed, workspace);
            (0..changed.rows).map(|row| value(&workspace.means, row)).collect()
        });
    }

    /// Appends Q of every tilted option at each of `pairs`.
    fn tilted_values(&self, pairs: &Pairs, workspace: &mut Workspace, values: &mut Vec<f32>) {
        self.run(self.targets(), pairs, workspace);
        let (options, width) = (self.tilts.options, self.members[0].online.width());
        let mut logits = vec![0.0; options * self.atom_count];
        for row in 0..pairs.rows {
            for (tape, means) in workspace.tapes.iter().zip(&mut workspace.means) {
                self.tilts.of_all(&tape.outputs()[row * width..][..width], &mut logits);
                self.atoms().0.softmax(&mut logits, means);
            }
            values.extend((0..options).map(|option| value(&workspace.means, option)));
        }
    }
}
