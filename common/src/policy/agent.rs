//! A policy in use, outside any run.

use super::network::Pass;
use super::tabular::likeliest;
use super::{Policy, Tabular};
use crate::actions::{Slot, realise};
use crate::observations::Observations;
use crate::random::{Purpose, Random, choose, stream};
use crate::spaces::{is_usable, joint_label};
use crate::{Result, refuse, with_numbers};
use foldhash::HashMap;
use std::ops::Range;

/// A network is run on this many observations at a time, which stay in the cache.
const BLOCK: usize = 96;

/// How to act.
#[derive(Clone, Copy, Default)]
pub struct Manner<'a> {
    /// Whether to take the likeliest action.
    pub is_greedy: bool,
    /// Whether each option is allowed: for all observations alike, or for each in turn. Empty if all are.
    pub masks: &'a [bool],
    /// The step of the episode, which only a timed table heeds.
    pub step: usize,
}

/// Gives a policy's actions for batches of observations.
pub struct Agent {
    policy: Policy,
    states: HashMap<String, usize>,
    slots: Vec<Slot>,
    mask_axes: Option<Range<usize>>,
    pass: Option<Pass>,
    random: Random,
    chances: Vec<f64>,
}

impl Agent {
    /// The same `seed` gives the same samples.
    pub fn new(policy: Policy, seed: u64) -> Self {
        let (states, slots, mask_axes, options) = match &policy {
            Policy::Tabular(Tabular { table, .. }) => {
                let count = table.actions.len();
                (
                    table.states.iter().cloned().zip(0..).collect(),
                    vec![Slot::Choice { first: 0, count: count as u32 }],
                    None,
                    count,
                )
            }
            Policy::Network(network) => {
                (HashMap::default(), network.spaces.slots(), network.spaces.mask_axes(), network.spaces.actions.options())
            }
        };
        Self {
            policy,
            states,
            slots,
            mask_axes,
            pass: None,
            random: stream(seed, Purpose::Episode, 0),
            chances: vec![0.0; options],
        }
    }

    /// The policy.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The numbers of an action. A table's is the position of its label, as is a network's if its labels do not count upwards.
    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// How many numbers one observation has.
    pub fn width(&self) -> usize {
        match &self.policy {
            Policy::Tabular(policy) => policy.table.states[0].split('|').count(),
            Policy::Network(network) => network.spaces.axes.len(),
        }
    }

    /// The chance that each option had at the last observation.
    pub fn chances(&self) -> &[f64] {
        &self.chances
    }

    /// The mask of each of this many `rows`.
    fn masks<'a>(&self, masks: &'a [bool], rows: usize) -> Result<impl Iterator<Item = &'a [bool]> + use<'a>> {
        let options = self.chances.len();
        if ![0, options, rows * options].contains(&masks.len()) {
            refuse!("the action mask has {} entries, for {rows} observations of {options} options", masks.len());
        }
        if !masks.chunks(options.max(1)).all(|mask| mask.contains(&true)) {
            refuse!("the action mask allows no action");
        }
        Ok(masks.chunks(options.max(1)).cycle().chain(std::iter::repeat(&[][..])))
    }

    /// The action at each of a table's states, given by their `labels`.
    pub fn act_on_labels(&mut self, labels: impl ExactSizeIterator<Item = String>, manner: Manner) -> Result<Vec<f64>> {
        let masks = self.masks(manner.masks, labels.len())?;
        let Policy::Tabular(policy) = &self.policy else { refuse!("the observation is text, and the policy takes numbers") };
        let mut actions = Vec::with_capacity(labels.len());
        for (label, mask) in labels.zip(masks) {
            let Some(&state) = self.states.get(&label) else {
                refuse!("the observation `{label}` is not one of the policy's states")
            };
            policy.probabilities(state, manner.step, mask, &mut self.chances);
            actions
                .push(if manner.is_greedy { likeliest(&self.chances) } else { choose(&self.chances, &mut self.random) } as f64);
        }
        Ok(actions)
    }

    /// The action at each row of `observations`, in rows of [`Agent::slots`]. Each is one that the environment takes.
    pub fn act(&mut self, observations: &Observations, manner: Manner) -> Result<Vec<f64>> {
        let width = self.width();
        let rows = observations.len() / width;
        if rows * width != observations.len()
            || !with_numbers!(observations, all => all.iter().fold(true, |is, &x| is & is_usable(crate::observations::widen(x))))
        {
            refuse!(
                "an observation must be {width} finite numbers; got {} numbers, or one that is not finite",
                observations.len()
            );
        }
        let Policy::Network(network) = &self.policy else {
            let label =
                |row: usize| joint_label(&(row * width..(row + 1) * width).map(|i| observations.at(i)).collect::<Vec<_>>());
            return self.act_on_labels((0..rows).map(label), manner);
        };
        let mut masks = self.masks(manner.masks, rows)?;
        let pass = self.pass.get_or_insert_with(|| Pass::new(network));
        let (mut action, mut mask, mut actions) =
            (vec![0.0; self.slots.len()], Vec::new(), Vec::with_capacity(rows * self.slots.len()));
        for first in (0..rows).step_by(BLOCK) {
            let (block, length) = (first..rows.min(first + BLOCK), pass.width());
            let outputs = pass.forward(network, block.clone().map(|row| (observations, row)));
            for ((row, outputs), given) in block.zip(outputs.chunks_exact(length)).zip(&mut masks) {
                mask.clear();
                mask.extend(given);
                observations
                    .narrow_mask(self.mask_axes.clone().map(|axes| row * width + axes.start..row * width + axes.end), &mut mask);
                network.act(outputs, &mask, (!manner.is_greedy).then_some(&mut self.random), &mut self.chances, &mut action);
                realise(&self.slots, &action, &mut actions);
            }
        }
        Ok(actions)
    }
}
