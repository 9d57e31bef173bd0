//! Action values on learned or fixed features.
//!
//! A critic gives a distribution of returns on a few atoms, and is fitted by cross-entropy to the targets of a slow copy of
//! itself (C51). What its last layer reads is a linear class, on which the two solves run. With fixed features there is
//! no other layer.

use super::counterfactuals::Counterfactuals;
use super::encoder::{Encoder, Kind};
use super::features::Features;
use super::last_layer::LastLayer;
use super::tilts::Tilts;
use super::{Regression, Solution, Workspace};
use crate::occupancy::solves;
use crate::optimizer::soap::{Pace, Soap};
use crate::problem::{Class, Problem};
use crate::replay::Place;
use crate::replay::batch::{Pairs, Source, Transitions, critic_inputs};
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

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    pub online: Mlp,
    target: Mlp,
    optimizer: Soap,
}

/// The work on one shard of a minibatch.
#[derive(Clone, Default)]
struct Shard {
    transitions: Transitions,
    workspace: Workspace,
    /// The distribution that each transition's Q is fitted to.
    targets: Vec<f32>,
    gradients: Vec<Gradient>,
    /// The sum over the members of the derivatives by the images' features, and the gradient of each convolution.
    feature_derivatives: Vec<f32>,
    of_images: Vec<Gradient>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Critic {
    pub(super) encoder: Encoder,
    pub(super) members: Vec<Member>,
    atoms: Atoms,
    /// The number of distributions for one state. A few discrete actions have one each, after the logits that they share.
    heads: usize,
    #[serde(default)]
    tilts: Tilts,
    dueling: f32,
    policy_pessimism: f32,
    #[serde(default)]
    pub(super) counterfactuals: Counterfactuals,
    /// The layers' inputs that are features of images.
    #[serde(default)]
    image_features: Range<usize>,
    #[serde(skip)]
    shards: Vec<Shard>,
}

/// The weight of `member`'s distribution number `index`: `pessimism` goes to the one with the lowest mean.
#[inline(always)]
fn member_weight(means: &[Vec<f32>], member: usize, index: usize, pessimism: f32) -> f32 {
    let lowest =
        (1..means.len()).fold(0, |lowest, other| if means[other][index] < means[lowest][index] { other } else { lowest });
    (1.0 - pessimism) / means.len() as f32 + if member == lowest { pessimism } else { 0.0 }
}

impl Critic {
    /// A critic of the problem's class that expects the middle of its support everywhere.
    pub(crate) fn new(problem: &Problem, policy: &Network) -> Result<Self> {
        let (settings, learning) = (&problem.settings, &problem.settings.learning);
        let inputs = critic_inputs(problem, policy);
        let (components, heads, tilted, choices): (_, _, _, Vec<_>) = match &policy.spaces.actions {
            Actions::Discrete(labels) if labels.len() > learning.most_heads => (0, 1, labels.len(), Vec::new()),
            Actions::Discrete(labels) => (0, 1 + labels.len(), 0, Vec::new()),
            actions => (actions.count(), 1, 0, actions.choices().collect()),
        };
        let trained = if settings.class == Class::Learned { policy.image_features() } else { 0 };
        let image_features = components + policy.inputs() - trained..components + policy.inputs();
        let (kind, hidden, count) = match &settings.class {
            Class::Learned => {
                let layers = (learning.critic_layers - usize::from(trained > 0)).max(1);
                let hidden = vec![learning.width_for(policy.inputs()); layers];
                // Many choices would drown a small state, whose interplay with each of them is what matters.
                let share = (inputs as f64 / choices.len().max(1) as f64).min(1.0);
                (Kind::Learned { inputs, action_gain: (learning.action_gain * share.sqrt()) as f32 }, hidden, learning.critics)
            }
            // Fixed features make the fit convex, so several critics would be the same one.
            class => {
                let class = if *class == Class::Usual {
                    &Class::Fourier((learning.widest_rotation / (1 + 2 * components)).max(16))
                } else {
                    class
                };
                (
                    Kind::Fixed(Features::new(class, inputs, policy.active_inputs(), 1 + 2 * components, settings.seed)?),
                    Vec::new(),
                    1,
                )
            }
        };
        let encoder = Encoder { components, kind };
        let atoms = learning.atoms.next_multiple_of(WIDE_LANES);
        let shapes =
            Shape::all(&[&[encoder.width()], &hidden[..], &[heads * atoms + tilted]].concat(), Activation::NormalisedRelu);
        if shapes.iter().map(|shape| shape.size()).sum::<usize>() > MOST_PARAMETERS {
            refuse!("the critic would have more than {MOST_PARAMETERS} parameters; give it fewer features or units");
        }
        let member = |number: usize| {
            let mut random = stream(settings.seed, Purpose::Parameters, 1 + number as u64);
            let target = Mlp::new(
                &shapes,
                &first_parameters(&shapes, policy.active_inputs() + components.min(policy.spaces.actions.width()), &mut random),
            );
            Member {
                online: target.clone().trainable(if trained > 0 { image_features.end } else { encoder.reach() }),
                optimizer: Soap::new(&target, learning.widest_rotation),
                target,
            }
        };
        Ok(Self {
            members: (0..count).map(member).collect(),
            encoder,
            atoms: Atoms::new(atoms),
            heads,
            tilts: Tilts::new(tilted, atoms, learning.tilt_gain as f32),
            dueling: learning.dueling as f32,
            policy_pessimism: if trained > 0 && components == 0 { learning.image_pessimism } else { learning.policy_pessimism }
                as f32,
            counterfactuals: Counterfactuals::new(choices, learning.counterfactuals),
            image_features,
            shards: Vec::new(),
        })
    }

    /// The options of a lone choice, which are outputs. Zero if the action is an input.
    pub(super) fn options(&self) -> usize {
        self.heads - 1 + self.tilts.options
    }

    /// Runs one network of each member on `pairs`.
    pub(super) fn run<'a>(&self, networks: impl ExactSizeIterator<Item = &'a Mlp>, pairs: &Pairs, workspace: &mut Workspace) {
        workspace.tapes.resize_with(networks.len(), Default::default);
        workspace.means.resize_with(networks.len(), Vec::new);
        for (network, tape) in networks.zip(&mut workspace.tapes) {
            self.encoder.write(pairs, network, tape, &mut workspace.features);
            network.forward(tape);
        }
    }

    /// The same, after which their outputs start with the probabilities of each row's heads.
    fn predict<'a>(&self, networks: impl ExactSizeIterator<Item = &'a Mlp>, pairs: &Pairs, workspace: &mut Workspace) {
        let atoms = self.atoms.places().len();
        self.run(networks, pairs, workspace);
        for (tape, means) in workspace.tapes.iter_mut().zip(&mut workspace.means) {
            if self.tilts.options > 0 {
                self.atoms.softmax(self.tilts.of_taken(tape.outputs_mut(), pairs.action_rows()), means);
                continue;
            }
            simd::vectorised(
                #[inline(always)]
                || {
                    for row in tape.outputs_mut().chunks_exact_mut(self.heads * atoms) {
                        let (shared, own) = row.split_at_mut(atoms);
                        own.chunks_exact_mut(atoms).for_each(|logits| simd::add_scaled(logits, self.dueling, shared));
                    }
                },
            );
            self.atoms.softmax(tape.outputs_mut(), means);
        }
    }

    /// The heads that an action uses, and their weights.
    #[inline(always)]
    fn heads_of<'a>(&self, action: &'a [f32]) -> impl Iterator<Item = (usize, f32)> + 'a {
        let (first, weights) = if self.heads == 1 { (0, &[1.0][..]) } else { (1, action) };
        (first..).zip(weights.iter().copied()).filter(|(_, weight)| *weight > 0.0)
    }

    /// The distribution of reward + carry × Q(next), by the target networks.
    fn find_targets(&self, shard: &mut Shard, source: &Source) {
        let Shard { transitions, workspace, targets, .. } = shard;
        self.predict(self.members.iter().map(|member| &member.target), &transitions.next, workspace);
        let atoms = self.atoms.places().len();
        let learning = &source.problem.settings.learning;
        let pessimism =
            if !self.image_features.is_empty() && self.options() > 0 { learning.image_pessimism } else { learning.pessimism }
                as f32;
        let low = (source.support.low / source.support.width) as f32;
        let mut mixture = vec![0.0; atoms];
        targets.clear();
        targets.resize(transitions.next.rows * atoms, 0.0);
        simd::vectorised(
            #[inline(always)]
            || {
                for (row, (action, target)) in transitions.next.action_rows().zip(targets.chunks_exact_mut(atoms)).enumerate() {
                    mixture.fill(0.0);
                    for (head, weight) in self.heads_of(action) {
                        let index = row * self.heads + head;
                        for (member, tape) in workspace.tapes.iter().enumerate() {
                            let weight = weight * member_weight(&workspace.means, member, index, pessimism);
                            simd::add_scaled(&mut mixture, weight, &tape.outputs()[index * atoms..][..atoms]);
                        }
                    }
                    let carry = transitions.discounts[row];
                    self.atoms.project(&mixture, transitions.rewards[row] + (carry - 1.0) * low, carry, target);
                }
            },
        );
    }

    /// Each member's gradient of the log-likelihood of the targets.
    fn find_gradients(&self, shard: &mut Shard, source: &Source) {
        let Shard { transitions, workspace, targets, gradients, feature_derivatives, of_images } = shard;
        feature_derivatives.clear();
        feature_derivatives.resize(transitions.now.rows * self.image_features.len(), 0.0);
        self.predict(self.members.iter().map(|member| &member.online), &transitions.now, workspace);
        let atoms = self.atoms.places().len();
        gradients.resize_with(self.members.len(), Gradient::default);
        for ((member, tape), gradient) in self.members.iter().zip(&mut workspace.tapes).zip(gradients) {
            let (probabilities, derivatives) = tape.outputs_and_derivatives();
            simd::vectorised(
                #[inline(always)]
                || {
                    for (row, (action, target)) in transitions.now.action_rows().zip(targets.chunks_exact(atoms)).enumerate() {
                        let (head, _) = self.heads_of(action).next().expect("an action was taken");
                        let (before, own) = derivatives[row * member.online.width()..].split_at_mut(head * atoms);
                        let found = &probabilities[(row * self.heads + head) * atoms..][..atoms];
                        own.iter_mut().zip(target).zip(found).for_each(|((slope, target), found)| *slope = target - found);
                        simd::add_scaled(before, self.dueling, &own[..atoms]);
                        if self.tilts.options > 0 {
                            self.tilts.pull_back(action, own);
                        }
                    }
                },
            );
            gradient.clear();
            member.online.backward(tape, gradient);
            if !feature_derivatives.is_empty() {
                let rows =
                    feature_derivatives.chunks_exact_mut(self.image_features.len()).zip(member.online.finish_backward(tape));
                rows.for_each(|(sums, derivatives)| {
                    sums.iter_mut().zip(&derivatives[self.image_features.clone()]).for_each(|(sum, x)| *sum += x)
                });
            }
        }
        if !feature_derivatives.is_empty() {
            of_images.iter_mut().for_each(Gradient::clear);
            source.convolutions.backward(&mut transitions.now.image_tape, feature_derivatives, of_images);
        }
    }

    /// Q of distribution number `index` of the last prediction, as the policy's step weighs the members.
    fn value(&self, means: &[Vec<f32>], index: usize) -> f32 {
        (0..means.len()).map(|member| member_weight(means, member, index, self.policy_pessimism) * means[member][index]).sum()
    }

    /// Appends Q of every tilted option at each of `pairs`.
    fn tilted_values(&self, pairs: &Pairs, workspace: &mut Workspace, values: &mut Vec<f32>) {
        self.run(self.members.iter().map(|member| &member.online), pairs, workspace);
        let (options, width) = (self.tilts.options, self.members[0].online.width());
        let mut logits = vec![0.0; options * self.atoms.places().len()];
        for row in 0..pairs.rows {
            for (tape, means) in workspace.tapes.iter().zip(&mut workspace.means) {
                self.tilts.of_all(&tape.outputs()[row * width..][..width], &mut logits);
                self.atoms.softmax(&mut logits, means);
            }
            values.extend((0..options).map(|option| self.value(&workspace.means, option)));
        }
    }

    fn pace(&self, source: &Source) -> Pace {
        let (settings, learning) = (&source.problem.settings, &source.problem.settings.learning);
        let is_fixed = matches!(self.encoder.kind, Kind::Fixed(_));
        // The penalty is on the sum over the replay, of which a minibatch is a share.
        let ridge = settings.ridge.filter(|_| is_fixed).unwrap_or(0.0) * learning.batch_for(source.policy) as f64
            / source.replay.step_count() as f64;
        Pace {
            rate: learning.fading(source.progress) * learning.critic_rate * if is_fixed { learning.linear_gain } else { 1.0 },
            following: learning.target_rate,
            ridge,
        }
    }
}

impl Regression for Critic {
    fn fit(&mut self, source: &Source, random: &mut Random) {
        let learning = &source.problem.settings.learning;
        let (seed, sizes) = (random.next_u64(), learning.shard_sizes(source.policy));
        let is_wide = source.policy.deviation_count() > learning.trace_components;
        let longest = if is_wide && source.problem.goal.is_cumulative() { 1 } else { learning.longest_trace };
        let mut shards = std::mem::take(&mut self.shards);
        shards.resize_with(sizes.len(), Shard::default);
        shards.par_iter_mut().zip(sizes).enumerate().for_each(|(number, (shard, rows))| {
            let mut random = stream(seed, Purpose::Update, number as u64);
            let places: Vec<Place> = (0..rows).map(|_| source.random_place(&mut random)).collect();
            shard.transitions.now.image_tape.is_kept = true;
            source.transitions(&places, longest, &mut shard.transitions, &mut random);
            self.find_targets(shard, source);
            self.find_gradients(shard, source);
        });
        let pace = self.pace(source);
        self.members.par_iter_mut().enumerate().for_each(|(number, member)| {
            let parts: Vec<&Gradient> = shards.iter().map(|shard| &shard.gradients[number]).collect();
            member.optimizer.step(&mut member.online, &mut member.target, &parts, pace, learning);
        });
        self.shards = shards;
    }

    fn image_gradients(&self) -> Vec<&[Gradient]> {
        self.shards.iter().map(|shard| &shard.of_images[..]).filter(|gradients| !gradients.is_empty()).collect()
    }

    fn action_values(&self, pairs: &Pairs, workspace: &mut Workspace, values: &mut Vec<f32>) {
        values.clear();
        if self.tilts.options > 0 {
            return self.tilted_values(pairs, workspace, values);
        }
        self.predict(self.members.iter().map(|member| &member.online), pairs, workspace);
        let Workspace { tapes, means, features } = workspace;
        let weight = |member: usize, index: usize| member_weight(means, member, index, self.policy_pessimism);
        if self.heads > 1 {
            let indices = (0..pairs.rows).flat_map(|row| row * self.heads + 1..(row + 1) * self.heads);
            return values.extend(indices.map(|index| self.value(means, index)));
        }
        values.resize(pairs.actions.len(), 0.0);
        let places = self.atoms.places();
        for (number, (member, tape)) in self.members.iter().zip(tapes).enumerate() {
            let (probabilities, derivatives) = tape.outputs_and_derivatives();
            simd::vectorised(
                #[inline(always)]
                || {
                    let rows = derivatives.chunks_exact_mut(places.len()).zip(probabilities.chunks_exact(places.len()));
                    for (row, (derivatives, probabilities)) in rows.enumerate() {
                        let (weight, mean) = (weight(number, row), means[number][row]);
                        for ((slope, p), place) in derivatives.iter_mut().zip(probabilities).zip(places) {
                            *slope = weight * p * (place - mean);
                        }
                    }
                },
            );
            self.encoder.add_action_derivatives(pairs, features, member.online.input_derivatives(tape), values);
        }
        self.counterfactuals.write(pairs, values, |changed| {
            self.predict(self.members.iter().map(|member| &member.online), changed, workspace);
            (0..changed.rows).map(|row| self.value(&workspace.means, row)).collect()
        });
    }

    fn occupancy_weights(&self, source: &Source, places: &[Place], chosen: &Pairs, random: &mut Random) -> Solution {
        let layers = &self.members[0].online;
        let available = layers.layers()[layers.layers().len() - 1].shape().inputs;
        let slots = self.options().max(1);
        let learning = &source.problem.settings.learning;
        let most = if let Kind::Fixed(_) = self.encoder.kind { learning.solve_fixed_features } else { learning.solve_features };
        let used = (most / slots).saturating_sub(1).min(available);
        solves::solve(&LastLayer { critic: self, slots, used, available }, source, places, chosen, random)
    }
}
