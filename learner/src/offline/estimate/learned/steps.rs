//! A log of vectors as a critic reads it, and what a policy would do at each of its observations.

use super::Target;
use crate::problem::Problem;
use crate::replay::moments::Moments;
use crate::replay::time_input;
use fitgrad_common::actions::Slot;
use fitgrad_common::episodes::{Episodes, VectorSteps, spans};
use fitgrad_common::policy::Chosen;
use fitgrad_common::policy::network::Pass;
use fitgrad_common::policy::scaling::{INPUT_LIMIT, Scaling};
use fitgrad_common::random::{Random, choose};
use fitgrad_common::spaces::{Actions, VectorSpaces};
use fitgrad_numerics::vector::mean_and_deviation;

/// A critic sees a real component of an action times this, which gives it about the size of a scaled observation.
const ACTION_GAIN: f32 = 1.5;

/// A choice's options are all taken at their probabilities if at most this many have any.
const MOST_LISTED: usize = 6;
/// Otherwise the policy stands for this many draws.
const DRAWS: usize = 4;
/// One draw of a real action will do in a log with more observations than this, which average its noise away.
const AMPLE: usize = 50_000;
/// An option with less probability than this is left out.
const NEGLIGIBLE: f64 = 1e-5;

#[derive(Clone, Copy)]
pub(super) struct Step {
    /// Its observation. The next one follows it.
    pub node: u32,
    pub episode: u32,
    pub reward: f64,
    /// The discount of what follows, which is zero after an end.
    pub carry: f64,
    /// γᵗ.
    pub weight: f64,
}

/// How one real component of an action is shown.
struct Dial {
    low: f32,
    high: f32,
    mean: f32,
    scale: f32,
}

impl Dial {
    #[inline]
    fn show(&self, value: f32) -> f32 {
        ((value.clamp(self.low, self.high) - self.mean) * self.scale).clamp(-INPUT_LIMIT, INPUT_LIMIT)
    }
}

pub(super) struct Steps<'a> {
    pub spaces: &'a VectorSpaces,
    pub logged: &'a VectorSteps,
    /// The steps within the horizon, of the even episodes and of the odd ones.
    pub folds: [Vec<Step>; 2],
    /// Each episode that starts as future ones will, and its first observation.
    pub starts: Vec<(u32, u32)>,
    pub episodes: usize,
    /// The inputs for a state.
    pub state_inputs: usize,
    scaling: Scaling,
    /// The input for the time of each observation. Empty with no horizon.
    times: Vec<f32>,
    dials: Vec<Dial>,
    action_gain: f32,
}

impl<'a> Steps<'a> {
    /// Lays out `episodes`, whose steps pay their signals times `weights`. Those that `continues` marks go on from the one before.
    pub(super) fn new(
        problem: &Problem,
        spaces: &'a VectorSpaces,
        episodes: &'a Episodes,
        weights: &[f64],
        continues: &[bool],
    ) -> Self {
        let (logged, objective) = (episodes.vector(), problem.objective);
        let (mut folds, mut starts, mut times) = ([Vec::new(), Vec::new()], Vec::new(), Vec::new());
        for (episode, span) in spans(&episodes.lengths).enumerate() {
            let end = objective.horizon.map_or(usize::MAX, |horizon| horizon as usize);
            for ((t, step), weight) in span.clone().enumerate().take(end).zip(objective.weights()) {
                let has_ended = t + 1 == end || step + 1 == span.end && logged.terminated[episode];
                folds[episode % 2].push(Step {
                    node: (step + episode) as u32,
                    episode: episode as u32,
                    reward: fitgrad_numerics::vector::dot(weights, episodes.signals(step)),
                    carry: if has_ended { 0.0 } else { objective.solvable_discount() },
                    weight,
                });
            }
            starts.extend((continues.get(episode) != Some(&true)).then_some((episode as u32, (span.start + episode) as u32)));
            times.extend(objective.horizon.into_iter().flat_map(|horizon| (0..=span.len()).map(move |t| time_input(t, horizon))));
        }
        let (width, choices) = (spaces.actions.width(), spaces.actions.choices().count());
        let ranges = spaces.slots().into_iter().filter_map(|slot| match slot {
            Slot::Quantity { low, high, .. } => Some((low as f32, high as f32)),
            Slot::Choice { .. } => None,
        });
        let dial = |(j, (low, high)): (usize, (f32, f32))| {
            let column: Vec<f64> =
                logged.actions.iter().skip(choices + j).step_by(width).map(|x| x.clamp(low, high).into()).collect();
            let (mean, deviation) = mean_and_deviation(&column);
            Dial { low, high, mean: mean as f32, scale: if deviation > 0.0 { deviation.recip() as f32 } else { 1.0 } }
        };
        Self {
            scaling: Moments::of(spaces.axes.len(), &logged.observations).scaling(&spaces.axes),
            dials: ranges.enumerate().map(dial).collect(),
            action_gain: ACTION_GAIN,
            state_inputs: spaces.inputs() + usize::from(objective.horizon.is_some()),
            episodes: episodes.lengths.len(),
            spaces,
            logged,
            folds,
            starts,
            times,
        }
    }

    pub(super) fn taken(&self, step: &Step) -> &'a [f32] {
        let width = self.spaces.actions.width();
        &self.logged.actions[(step.node - step.episode) as usize * width..][..width]
    }

    /// One number of the observation at which `step` acts.
    pub(super) fn observed(&self, step: &Step, axis: usize) -> f64 {
        self.logged.observations.at(step.node as usize * self.spaces.axes.len() + axis)
    }

    /// How many logged deviations the real `part` of `action` is from its logged mean.
    pub(super) fn standardised(&self, action: &[f32], part: usize) -> f32 {
        self.dials[part + self.dials.len() - action.len()].show(action[part])
    }

    /// Writes the inputs for an observation, and then for an `action` if `row` has room for that.
    #[inline]
    pub(super) fn write(&self, node: u32, action: &[f32], row: &mut [f32]) {
        let (state, rest) = row.split_at_mut(self.state_inputs);
        self.scaling.apply(&self.spaces.axes, &self.logged.observations, node as usize, state);
        if let Some(&time) = self.times.get(node as usize) {
            state[state.len() - 1] = time;
        }
        if rest.is_empty() {
            return;
        }
        let (options, components) = rest.split_at_mut(self.spaces.actions.options());
        options.fill(0.0);
        for (choice, &position) in self.spaces.actions.choices().zip(action) {
            options[choice.start + position as usize] = self.action_gain;
        }
        for ((input, dial), value) in components.iter_mut().zip(&self.dials).zip(self.spaces.actions.components(action)) {
            *input = dial.show(*value);
        }
    }
}

/// A policy at every observation, as a few weighted actions.
pub(super) struct Draws {
    /// Where each observation's start.
    offsets: Vec<u32>,
    weights: Vec<f32>,
    actions: Vec<f32>,
    /// The numbers of an action. The logged behaviour is valued by states alone, and has none.
    pub width: usize,
}

impl Draws {
    pub(super) fn new(steps: &Steps, target: Target, random: &mut Random) -> Self {
        let (actions, nodes) = (&steps.spaces.actions, steps.logged.log_probabilities.len() + steps.episodes);
        let mut draws = Self { offsets: vec![0], weights: Vec::new(), actions: Vec::new(), width: actions.width() };
        let (mut chances, mut action) = (vec![0.0; actions.options()], vec![0.0; actions.width()]);
        match target {
            Target::Logged => (draws.offsets, draws.weights, draws.width) = ((0..=nodes as u32).collect(), vec![1.0; nodes], 0),
            Target::Chosen(Chosen::Actions(all)) => {
                (draws.offsets, draws.weights, draws.actions) = ((0..=nodes as u32).collect(), vec![1.0; nodes], all.clone());
            }
            Target::Chosen(Chosen::Probabilities(all)) => {
                for row in all.chunks_exact(actions.options()) {
                    chances.iter_mut().zip(row).for_each(|(to, &from)| *to = from.into());
                    draws.push_choice(&chances, random);
                }
            }
            Target::Network(network) => {
                let (mut pass, observations) = (Pass::new(network), &steps.logged.observations);
                let (width, mask_axes, mut mask) = (pass.width(), network.spaces.mask_axes(), Vec::new());
                let count = if nodes > AMPLE { 1 } else { DRAWS };
                for first in (0..nodes).step_by(96) {
                    let block = first..nodes.min(first + 96);
                    for (node, outputs) in
                        block.clone().zip(pass.forward(network, block.map(|node| (observations, node))).chunks_exact(width))
                    {
                        let first = node * network.spaces.axes.len();
                        mask.clear();
                        observations.narrow_mask(mask_axes.clone().map(|axes| first + axes.start..first + axes.end), &mut mask);
                        if let Actions::Discrete(_) = actions {
                            network.probabilities(outputs, &mask, &mut chances);
                            draws.push_choice(&chances, random);
                            continue;
                        }
                        for _ in 0..count {
                            network.act(outputs, &mask, Some(random), &mut chances, &mut action);
                            draws.actions.extend(&action);
                            draws.weights.push((count as f32).recip());
                        }
                        draws.offsets.push(draws.weights.len() as u32);
                    }
                }
            }
        }
        draws
    }

    fn push_choice(&mut self, chances: &[f64], random: &mut Random) {
        let likely = chances.iter().enumerate().filter(|(_, chance)| **chance >= NEGLIGIBLE);
        if likely.clone().count() <= MOST_LISTED {
            let total: f64 = likely.clone().map(|(_, chance)| chance).sum();
            self.actions.extend(likely.clone().map(|(option, _)| option as f32));
            self.weights.extend(likely.map(|(_, chance)| (chance / total) as f32));
        } else {
            self.actions.extend((0..DRAWS).map(|_| choose(chances, random) as f32));
            self.weights.extend([(DRAWS as f32).recip(); DRAWS]);
        }
        self.offsets.push(self.weights.len() as u32);
    }

    /// The weights and the actions at an observation.
    pub(super) fn at(&self, node: u32) -> impl ExactSizeIterator<Item = (f32, &[f32])> + Clone {
        let range = self.offsets[node as usize] as usize..self.offsets[node as usize + 1] as usize;
        range.map(|i| (self.weights[i], &self.actions[i * self.width..][..self.width]))
    }
}
