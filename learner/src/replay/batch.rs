//! Minibatches: steps of the replay, as the networks' inputs and with the newest shadow reward.

use super::{Episode, Replay, StepIndex, time_input};
use crate::cells::Cells;
use crate::objective::Objective;
use crate::policy::trainable::Trainable;
use fitgrad_common::policy::{Network, scaling::INPUT_LIMIT};
use fitgrad_common::random::Random;
use fitgrad_numerics::floats::Floats;
use fitgrad_numerics::layers::convolution::ConvolutionTape;
use fitgrad_numerics::simd;
use rand::RngExt;
use rayon::prelude::*;

/// The most steps in a shard of a minibatch. Threads share out whole shards, so their number never reaches the result.
pub(crate) const SHARD: usize = 64;

/// States, each with an action.
#[derive(Clone, Default)]
pub(crate) struct Pairs {
    pub rows: usize,
    /// The policy's inputs at each, followed by its time if there is a horizon, and by any signals that the shadow reward reads.
    pub inputs: Floats,
    /// Whether each option is allowed at each. Empty if all are.
    pub masks: Vec<bool>,
    /// Each action: its options one-hot, and then its real components in the policy's units.
    pub actions: Vec<f32>,
    /// The pass that gave the features of the images.
    pub image_tape: ConvolutionTape,
}

impl Pairs {
    pub(crate) fn input_rows(&self) -> std::slice::ChunksExact<'_, f32> {
        self.inputs.chunks_exact(self.inputs.len() / self.rows)
    }

    pub(crate) fn action_rows(&self) -> std::slice::ChunksExact<'_, f32> {
        self.actions.chunks_exact(self.actions.len() / self.rows)
    }

    pub(crate) fn mask(&self, row: usize) -> &[bool] {
        let options = self.masks.len() / self.rows;
        &self.masks[row * options..][..options]
    }
}

/// What fitted iteration regresses: Q(now) on reward + discount × Q(next).
#[derive(Clone, Default)]
pub(crate) struct Transitions {
    pub now: Pairs,
    pub rewards: Vec<f64>,
    /// Zero where the episode ended.
    pub discounts: Vec<f32>,
    /// The next states. Their actions are for the policy to fill in.
    pub next: Pairs,
}

/// A minibatch, in shards.
#[derive(Clone, Default)]
pub(crate) struct Batch {
    pub shards: Vec<Transitions>,
}

/// The number of steps in each shard of a minibatch of `size`. There are at least two shards, so that two threads can work.
pub(crate) fn shard_sizes(size: usize) -> Vec<usize> {
    let shard = SHARD.min(size.div_ceil(2));
    (0..size).step_by(shard).map(|first| shard.min(size - first)).collect()
}

/// The replay, as one update sees it.
#[derive(Clone, Copy)]
pub(crate) struct Dataset<'a> {
    pub replay: &'a Replay,
    /// What the shadow reward is laid out over.
    pub cells: &'a Cells,
    pub shadow_reward: &'a [f64],
    /// The critics' discount and horizon.
    pub objective: Objective,
    /// A step is drawn with a density in proportion to its position in the replay, oldest first, to this power.
    pub recency: f64,
}

/// The numbers that a critic sees of a state.
pub(crate) fn critic_inputs(policy: &Network, cells: &Cells, horizon: Option<u32>) -> usize {
    policy.inputs() + usize::from(horizon.is_some()) + cells.over_signals().count()
}

impl Dataset<'_> {
    fn episode(&self, index: StepIndex) -> &Episode {
        &self.replay.episodes()[index.episode]
    }

    /// The shadow reward of a `step` of `episode`.
    #[inline]
    pub(crate) fn reward(&self, episode: &Episode, step: usize) -> f64 {
        let layout = &self.cells.layout;
        let pair = episode.pairs.get(step).copied().unwrap_or(u32::MAX);
        let signals = &episode.steps.signals[step * layout.signals..][..layout.signals];
        let labels = episode.labels.rewards.get(step * layout.estimated..).unwrap_or_default();
        let weights = &self.shadow_reward[layout.signal(layout.signals)..];
        layout.reward(self.shadow_reward, pair, signals) + weights.iter().zip(labels).map(|(weight, z)| weight * z).sum::<f64>()
    }

    /// Whether nothing follows the first `steps` steps of `episode`.
    #[inline]
    pub(crate) fn ends_after(&self, episode: &Episode, steps: usize) -> bool {
        let has_terminated = steps == episode.length() && episode.steps.terminated[0];
        has_terminated || self.objective.horizon.is_some_and(|horizon| steps >= horizon as usize)
    }

    /// The step at a `quantile`, between 0 and 1, of the distribution that minibatches are drawn from.
    pub(crate) fn step_at(&self, quantile: f64) -> StepIndex {
        self.replay.index((quantile.powf((1.0 + self.recency).recip()) * self.replay.step_count() as f64) as u64)
    }

    /// A stratified sample of this many `steps` from that distribution, or of as many as the replay has.
    pub(crate) fn spread(&self, steps: usize, random: &mut Random) -> Vec<StepIndex> {
        let count = steps.min(self.replay.step_count() as usize);
        (0..count).map(|i| self.step_at((i as f64 + random.random::<f64>()) / count as f64)).collect()
    }

    /// Fills `batch` with `size` steps at random.
    pub(crate) fn draw(&self, size: usize, policy: &Trainable, batch: &mut Batch, random: &mut Random) {
        let quantiles = |rows: usize| (0..rows).map(|_| random.random()).collect();
        let all: Vec<Vec<f64>> = shard_sizes(size).into_iter().map(quantiles).collect();
        batch.shards.resize_with(all.len(), Transitions::default);
        batch.shards.par_iter_mut().zip(all).for_each(|(shard, quantiles)| {
            let steps: Vec<StepIndex> = quantiles.into_iter().map(|quantile| self.step_at(quantile)).collect();
            shard.now.image_tape.is_kept = true;
            self.write_transitions(&steps, policy, shard);
        });
    }

    /// Writes the transitions of these `steps`.
    pub(crate) fn write_transitions(&self, steps: &[StepIndex], policy: &Trainable, transitions: &mut Transitions) {
        let next: Vec<StepIndex> = steps.iter().map(|index| StepIndex { step: index.step + 1, ..*index }).collect();
        self.write_pairs(steps, policy, &mut transitions.now);
        self.write_states(&next, policy, &mut transitions.next);
        let discount =
            |next: &StepIndex| if self.ends_after(self.episode(*next), next.step) { 0.0 } else { self.objective.discount };
        transitions.discounts = next.iter().map(|next| discount(next) as f32).collect();
        transitions.rewards = steps.iter().map(|&index| self.reward(self.episode(index), index.step)).collect();
    }

    /// Writes the states of these `steps`, with actions of zeros.
    pub(crate) fn write_states(&self, steps: &[StepIndex], policy: &Trainable, pairs: &mut Pairs) {
        let (network, horizon) = (&policy.network, self.objective.horizon);
        let inputs = network.inputs();
        let options = network.spaces.actions.options();
        let width = critic_inputs(network, self.cells, horizon);
        let signals = self.cells.over_signals().count();
        pairs.rows = steps.len();
        pairs.actions.clear();
        pairs.actions.resize(steps.len() * network.spaces.actions.count(), 0.0);
        pairs.masks.clear();
        for (row, &index) in steps.iter().enumerate().filter(|_| options > 0) {
            if let Some(mask) = self.episode(index).steps.masks.get(index.step * options..(index.step + 1) * options) {
                pairs.masks.resize(steps.len() * options, true);
                pairs.masks[row * options..][..options].copy_from_slice(mask);
            }
        }
        let rows = pairs.inputs.reuse(steps.len() * width).chunks_exact_mut(width).zip(steps).map(|(row, &index)| {
            let episode = self.episode(index);
            if let Some(horizon) = horizon {
                row[inputs] = time_input(index.step, horizon);
            }
            if signals > 0 {
                row[width - signals..].copy_from_slice(&episode.labels.context[index.step * signals..][..signals]);
            }
            (&mut row[..inputs], (&episode.steps.observations, index.step))
        });
        simd::vectorised(
            #[inline(always)]
            || network.write_inputs(&policy.convolutions, &mut pairs.image_tape, rows),
        );
    }

    /// Writes the states of these `steps`, with the actions that were taken.
    pub(crate) fn write_pairs(&self, steps: &[StepIndex], policy: &Trainable, pairs: &mut Pairs) {
        self.write_states(steps, policy, pairs);
        let (network, actions) = (&policy.network, &policy.network.spaces.actions);
        let (options, width) = (actions.options(), actions.width());
        for (row, &index) in pairs.actions.chunks_exact_mut(actions.count()).zip(steps) {
            let action = &self.episode(index).steps.actions[index.step * width..][..width];
            for (choice, &position) in actions.choices().zip(action) {
                row[choice.start + position as usize] = 1.0;
            }
            for (j, &value) in actions.components(action).iter().enumerate().filter(|&(j, _)| !network.is_pinned(j)) {
                let (centre, half) = network.unit(j);
                let limit = if network.bounds(j).is_some() { 1.0 } else { INPUT_LIMIT };
                row[options + j] = (((f64::from(value) - centre) / half) as f32).clamp(-limit, limit);
            }
        }
    }
}
