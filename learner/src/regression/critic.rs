//! Action values on learned or fixed features.
//!
//! A critic gives a distribution of returns on a few atoms, and is fitted by cross-entropy to the targets of a slow copy of
//! itself (C51). What its last layer reads is a linear class, on which the two solves run. With fixed features there is
//! no other layer.

use super::encoder::{Encoder, Kind};
use super::features::Features;
use super::solves::{self, LinearClass};
use super::{Regression, Solution, Workspace};
use crate::experience::replay::Place;
use crate::experience::source::{Pairs, Source, Transitions};
use crate::optimizer::soap::{Pace, Soap};
use crate::problem::{Class, Problem};
use fitgrad_common::policy::network::{MOST_PARAMETERS, first_parameters};
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_common::spaces::{Actions, VectorSpaces};
use fitgrad_common::{Result, refuse};
use fitgrad_numerics::atoms::Atoms;
use fitgrad_numerics::layers::{Activation, Gradient, Mlp, Shape};
use fitgrad_numerics::simd::{self, WIDE_LANES};
use rand::Rng;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Member {
    online: Mlp,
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
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Critic {
    encoder: Encoder,
    members: Vec<Member>,
    atoms: Atoms,
    /// The number of distributions for one state. Discrete actions have one each, after the logits that they share.
    heads: usize,
    dueling: f32,
    policy_pessimism: f32,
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
    pub(crate) fn new(problem: &Problem, spaces: &VectorSpaces) -> Result<Self> {
        let (settings, learning) = (&problem.settings, &problem.settings.learning);
        let inputs = spaces.inputs() + usize::from(problem.objective.horizon.is_some());
        let (components, heads) = match &spaces.actions {
            Actions::Discrete(labels) => (0, 1 + labels.len()),
            Actions::Box(bounds) => (bounds.len(), 1),
        };
        let (kind, hidden, count) = match &settings.class {
            Class::Learned => {
                let hidden = vec![learning.width_for(spaces.inputs()); learning.critic_layers];
                (Kind::Learned { inputs, action_gain: learning.action_gain as f32 }, hidden, learning.critics)
            }
            // Fixed features make the fit convex, so several critics would be the same one.
            class => {
                let class = if *class == Class::Usual {
                    &Class::Fourier((learning.widest_rotation / (1 + 2 * components)).max(16))
                } else {
                    class
                };
                (Kind::Fixed(Features::new(class, inputs, spaces.axes.len(), 1 + 2 * components, settings.seed)?), Vec::new(), 1)
            }
        };
        let encoder = Encoder { components, kind };
        let atoms = learning.atoms.next_multiple_of(WIDE_LANES);
        let shapes = Shape::all(&[&[encoder.width()], &hidden[..], &[heads * atoms]].concat(), Activation::NormalisedRelu);
        if shapes.iter().map(|shape| shape.size()).sum::<usize>() > MOST_PARAMETERS {
            refuse!("the critic would have more than {MOST_PARAMETERS} parameters; give it fewer features or units");
        }
        let member = |number: usize| {
            let mut random = stream(settings.seed, Purpose::Parameters, 1 + number as u64);
            let target = Mlp::new(&shapes, &first_parameters(&shapes, spaces.axes.len() + components, &mut random));
            Member {
                online: target.clone().trainable(encoder.reach()),
                optimizer: Soap::new(&target, learning.widest_rotation),
                target,
            }
        };
        Ok(Self {
            members: (0..count).map(member).collect(),
            encoder,
            atoms: Atoms::new(atoms),
            heads,
            dueling: learning.dueling as f32,
            policy_pessimism: learning.policy_pessimism as f32,
            shards: Vec::new(),
        })
    }

    /// Runs one network of each member on `pairs`. Their outputs become probabilities.
    fn predict<'a>(&self, networks: impl ExactSizeIterator<Item = &'a Mlp>, pairs: &Pairs, workspace: &mut Workspace) {
        let atoms = self.atoms.places().len();
        workspace.tapes.resize_with(networks.len(), Default::default);
        workspace.means.resize_with(networks.len(), Vec::new);
        for ((network, tape), means) in networks.zip(&mut workspace.tapes).zip(&mut workspace.means) {
            self.encoder.write(pairs, network, tape, &mut workspace.features);
            network.forward(tape);
            simd::vectorised(
                #[inline(always)]
                || {
                    for row in tape.outputs_mut().chunks_exact_mut(network.width()) {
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
        let pessimism = source.problem.settings.learning.pessimism as f32;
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
                    let carry = transitions.carries[row];
                    self.atoms.project(&mixture, transitions.rewards[row] + (carry - 1.0) * low, carry, target);
                }
            },
        );
    }

    /// Each member's gradient of the log-likelihood of the targets.
    fn find_gradients(&self, shard: &mut Shard) {
        let Shard { transitions, workspace, targets, gradients } = shard;
        self.predict(self.members.iter().map(|member| &member.online), &transitions.now, workspace);
        let atoms = self.atoms.places().len();
        gradients.resize_with(self.members.len(), Gradient::default);
        for ((member, tape), gradient) in self.members.iter().zip(&mut workspace.tapes).zip(gradients) {
            let (probabilities, slopes) = tape.outputs_and_slopes();
            simd::vectorised(
                #[inline(always)]
                || {
                    for (row, (action, target)) in transitions.now.action_rows().zip(targets.chunks_exact(atoms)).enumerate() {
                        let (head, _) = self.heads_of(action).next().expect("an action was taken");
                        let (before, own) = slopes[row * self.heads * atoms..].split_at_mut(head * atoms);
                        let found = &probabilities[(row * self.heads + head) * atoms..][..atoms];
                        own.iter_mut().zip(target).zip(found).for_each(|((slope, target), found)| *slope = target - found);
                        simd::add_scaled(before, self.dueling, &own[..atoms]);
                    }
                },
            );
            gradient.clear();
            member.online.backward(tape, gradient);
        }
    }

    fn pace(&self, source: &Source) -> Pace {
        let (settings, learning) = (&source.problem.settings, &source.problem.settings.learning);
        let is_fixed = matches!(self.encoder.kind, Kind::Fixed(_));
        // The penalty is on the sum over the replay, of which a minibatch is a share.
        let ridge = settings.ridge.filter(|_| is_fixed).unwrap_or(0.0) * learning.batch_for(source.policy.spaces.inputs()) as f64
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
        let (seed, sizes) = (random.next_u64(), learning.shard_sizes(learning.batch_for(source.policy.spaces.inputs())));
        let mut shards = std::mem::take(&mut self.shards);
        shards.resize_with(sizes.len(), Shard::default);
        shards.par_iter_mut().zip(sizes).enumerate().for_each(|(number, (shard, rows))| {
            let mut random = stream(seed, Purpose::Update, number as u64);
            let places: Vec<Place> = (0..rows).map(|_| source.random_place(&mut random)).collect();
            source.transitions(&places, learning.longest_trace, &mut shard.transitions, &mut random);
            self.find_targets(shard, source);
            self.find_gradients(shard);
        });
        let pace = self.pace(source);
        self.members.par_iter_mut().enumerate().for_each(|(number, member)| {
            let parts: Vec<&Gradient> = shards.iter().map(|shard| &shard.gradients[number]).collect();
            member.optimizer.step(&mut member.online, &mut member.target, &parts, pace, learning);
        });
        self.shards = shards;
    }

    fn action_values(&self, pairs: &Pairs, workspace: &mut Workspace, values: &mut Vec<f32>) {
        self.predict(self.members.iter().map(|member| &member.online), pairs, workspace);
        let Workspace { tapes, means, features } = workspace;
        let weight = |member: usize, index: usize| member_weight(means, member, index, self.policy_pessimism);
        values.clear();
        if self.heads > 1 {
            let indices = (0..pairs.rows).flat_map(|row| row * self.heads + 1..(row + 1) * self.heads);
            return values
                .extend(indices.map(|i| (0..means.len()).map(|member| weight(member, i) * means[member][i]).sum::<f32>()));
        }
        values.resize(pairs.actions.len(), 0.0);
        let places = self.atoms.places();
        for (number, (member, tape)) in self.members.iter().zip(tapes).enumerate() {
            let (probabilities, slopes) = tape.outputs_and_slopes();
            simd::vectorised(
                #[inline(always)]
                || {
                    let rows = slopes.chunks_exact_mut(places.len()).zip(probabilities.chunks_exact(places.len()));
                    for (row, (slopes, probabilities)) in rows.enumerate() {
                        let (weight, mean) = (weight(number, row), means[number][row]);
                        for ((slope, p), place) in slopes.iter_mut().zip(probabilities).zip(places) {
                            *slope = weight * p * (place - mean);
                        }
                    }
                },
            );
            self.encoder.add_action_slopes(pairs, features, member.online.input_slopes(tape), values);
        }
    }

    fn occupancy_weights(&self, source: &Source, places: &[Place], chosen: &Pairs, random: &mut Random) -> Solution {
        let layers = &self.members[0].online;
        let available = layers.layers()[layers.layers().len() - 1].shape().inputs;
        let slots = (self.heads - 1).max(1);
        let learning = &source.problem.settings.learning;
        let most = if let Kind::Fixed(_) = self.encoder.kind { learning.solve_fixed_features } else { learning.solve_features };
        let used = (most / slots).saturating_sub(1).min(available);
        solves::solve(&LastLayer { critic: self, slots, used, available }, source, places, chosen, random)
    }
}

/// The first `used` features of the first member's last layer and a constant, in a slot for each discrete action.
struct LastLayer<'a> {
    critic: &'a Critic,
    slots: usize,
    used: usize,
    available: usize,
}

impl LastLayer<'_> {
    fn run(&self, pairs: &Pairs) -> (&Mlp, Workspace) {
        let (layers, mut workspace) = (&self.critic.members[0].online, Workspace::default());
        self.critic.predict([layers].into_iter(), pairs, &mut workspace);
        (layers, workspace)
    }
}

impl LinearClass for LastLayer<'_> {
    fn size(&self) -> usize {
        self.slots * (self.used + 1)
    }

    fn features(&self, pairs: &Pairs, rows: std::slice::ChunksExactMut<f32>) {
        let (layers, workspace) = self.run(pairs);
        for ((row, features), action) in rows.zip(layers.features(&workspace.tapes[0])).zip(pairs.action_rows()) {
            for (head, weight) in self.critic.heads_of(action) {
                let slot = &mut row[head.saturating_sub(1) * (self.used + 1)..][..=self.used];
                slot.iter_mut().zip(features).for_each(|(to, feature)| *to = weight * feature);
                slot[self.used] = weight;
            }
        }
    }

    fn action_values(&self, pairs: &Pairs, all_weights: &[Vec<f32>]) -> Vec<Vec<f32>> {
        let (layers, mut workspace) = self.run(pairs);
        let tape = &mut workspace.tapes[0];
        let under = |weights: &Vec<f32>| {
            if self.critic.heads > 1 {
                let value = |features: &[f32], slot: &[f32]| {
                    slot[self.used] + features.iter().zip(&slot[..self.used]).map(|(a, b)| a * b).sum::<f32>()
                };
                let slots = || weights.chunks_exact(self.used + 1);
                return layers.features(tape).flat_map(|features| slots().map(move |slot| value(features, slot))).collect();
            }
            let mut weights = weights[..self.used].to_vec();
            weights.resize(self.available, 0.0);
            let mut values = vec![0.0; pairs.actions.len()];
            self.critic.encoder.add_action_slopes(pairs, &workspace.features, layers.feature_slopes(tape, &weights), &mut values);
            values
        };
        all_weights.iter().map(under).collect()
    }
}
