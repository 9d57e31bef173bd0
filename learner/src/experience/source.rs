//! Minibatches: steps of the replay, seen through the current scaling, shadow reward and policy.

use super::replay::{Episode, Place, Replay};
use super::time_input;
use crate::problem::Problem;
use fitgrad_common::policy::gaussian::Component;
use fitgrad_common::policy::{Network, scaling::INPUT_LIMIT};
use fitgrad_common::random::{Random, normal};
use fitgrad_common::spaces::unit_scale;
use fitgrad_numerics::floats::Floats;
use fitgrad_numerics::layers::{Mlp, Tape};
use rand::RngExt;
use serde::{Deserialize, Serialize};

/// The range of returns that a critic can express. Critics measure values as a share of its width.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Support {
    pub low: f64,
    pub width: f64,
}

/// States, each with an action.
#[derive(Clone, Default)]
pub(crate) struct Pairs {
    pub rows: usize,
    /// The scaled observation of each, followed by its time if there is a horizon.
    pub inputs: Floats,
    /// A weight on each discrete action, or a continuous action in units where its bounds are ±1.
    pub actions: Vec<f32>,
}

impl Pairs {
    pub(crate) fn input_rows(&self) -> std::slice::ChunksExact<'_, f32> {
        self.inputs.chunks_exact(self.inputs.len() / self.rows)
    }

    pub(crate) fn action_rows(&self) -> std::slice::ChunksExact<'_, f32> {
        self.actions.chunks_exact(self.actions.len() / self.rows)
    }
}

/// One component of an action that the policy drew.
#[derive(Clone, Copy)]
pub(crate) struct Draw {
    pub component: Component,
    pub noise: f64,
}

/// States with the policy's own actions: its probabilities, or one draw.
#[derive(Clone, Default)]
pub(crate) struct Choices {
    pub pairs: Pairs,
    /// The policy's forward pass.
    pub tape: Tape,
    /// For continuous actions, the draws behind each.
    pub draws: Vec<Draw>,
    probabilities: Vec<f64>,
}

/// What equation (2) of the talk regresses: Q(now) on reward + carry × Q(next).
#[derive(Clone, Default)]
pub(crate) struct Transitions {
    pub now: Pairs,
    /// The discounted sum of the shadow reward up to `next`, as a share of the support's width.
    pub rewards: Vec<f32>,
    /// The discount at `next`, or zero if the episode ended.
    pub carries: Vec<f32>,
    pub next: Pairs,
    choices: Choices,
}

/// All that a minibatch is made from.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub problem: &'a Problem,
    pub replay: &'a Replay,
    pub shadow_reward: &'a [f64],
    /// How far the run has come, from 0 to 1.
    pub progress: f64,
    pub discount: f64,
    pub support: Support,
    /// The policy's scaling and head.
    pub policy: &'a Network,
    /// Its layers, which within a round are newer than its parameters.
    pub layers: &'a Mlp,
}

/// What `shadow_reward` pays for a step of `episode`.
#[inline]
pub(crate) fn reward(problem: &Problem, shadow_reward: &[f64], episode: &Episode, step: usize) -> f64 {
    let layout = &problem.cells.layout;
    let pair = episode.pairs.get(step).copied().unwrap_or(u32::MAX);
    layout.pay(shadow_reward, pair, &episode.steps.signals[step * layout.signals..][..layout.signals])
}

/// Whether nothing follows the first `steps` steps of `episode`.
#[inline]
pub(crate) fn ends_after(problem: &Problem, episode: &Episode, steps: usize) -> bool {
    steps == episode.length() && episode.steps.terminated[0] || problem.objective.horizon.is_some_and(|end| steps >= end as usize)
}

impl Source<'_> {
    fn episode(&self, place: Place) -> &Episode {
        &self.replay.episodes()[place.episode]
    }

    /// A step at random, with newer ones more likely.
    pub(crate) fn random_place(&self, random: &mut Random) -> Place {
        let share = random.random::<f64>().powf((1.0 + self.problem.settings.learning.recency).recip());
        self.replay.place((share * self.replay.step_count() as f64) as u64)
    }

    /// Which actions are allowed at `place`. Empty if all are.
    pub(crate) fn mask(&self, place: Place) -> &[bool] {
        let count = self.policy.spaces.actions.count();
        self.episode(place).steps.masks.get(place.step * count..(place.step + 1) * count).unwrap_or_default()
    }

    /// The entropy that the temperature aims for at `place`.
    pub(crate) fn target_entropy(&self, place: Place) -> f64 {
        let (learning, count) = (&self.problem.settings.learning, self.policy.spaces.actions.count());
        if !self.policy.bounds().is_empty() {
            return learning.component_entropy * count as f64;
        }
        let allowed = count - self.mask(place).iter().filter(|allowed| !**allowed).count();
        learning.entropy_share * (allowed.max(1) as f64).ln()
    }

    fn logged_action(&self, place: Place) -> &[f32] {
        let width = self.policy.spaces.actions.width();
        &self.episode(place).steps.actions[place.step * width..][..width]
    }

    /// Writes the states at `places`, and makes room for their actions.
    fn gather(&self, places: &[Place], pairs: &mut Pairs) {
        let (policy, horizon) = (self.policy, self.problem.objective.horizon);
        let inputs = policy.spaces.inputs();
        let width = inputs + usize::from(horizon.is_some());
        pairs.rows = places.len();
        pairs.actions.clear();
        pairs.actions.resize(places.len() * policy.spaces.actions.count(), 0.0);
        let rows = pairs.inputs.reuse(places.len() * width).chunks_exact_mut(width);
        fitgrad_numerics::simd::vectorised(
            #[inline(always)]
            || {
                for (row, &place) in rows.zip(places) {
                    let observations = &self.episode(place).steps.observations;
                    policy.scaling.apply(&policy.spaces.axes, observations, place.step, &mut row[..inputs]);
                    if let Some(horizon) = horizon {
                        row[inputs] = time_input(place.step, horizon);
                    }
                }
            },
        );
    }

    /// Writes the steps at `places`, with the actions that were taken.
    fn logged(&self, places: &[Place], pairs: &mut Pairs) {
        self.gather(places, pairs);
        let bounds = self.policy.bounds();
        for (row, &place) in pairs.actions.chunks_exact_mut(self.policy.spaces.actions.count()).zip(places) {
            let action = self.logged_action(place);
            if bounds.is_empty() {
                row[action[0] as usize] = 1.0;
            }
            for ((unit, &x), &bounds) in row.iter_mut().zip(action).zip(bounds) {
                let (centre, half) = unit_scale(bounds);
                let limit = if bounds.is_some() { 1.0 } else { INPUT_LIMIT };
                *unit = (((f64::from(x) - centre) / half) as f32).clamp(-limit, limit);
            }
        }
    }

    /// Runs a policy's `layers` on the states of `pairs`.
    pub(crate) fn run(layers: &Mlp, pairs: &Pairs, tape: &mut Tape) {
        for (to, from) in layers.inputs(tape, pairs.rows).zip(pairs.input_rows()) {
            to.copy_from_slice(&from[..to.len()]);
        }
        layers.forward(tape);
    }

    /// Writes the states at `places`, with the policy's own actions.
    pub(crate) fn choose(&self, places: &[Place], choices: &mut Choices, random: &mut Random) {
        let Choices { pairs, tape, draws, probabilities } = choices;
        self.gather(places, pairs);
        Self::run(self.layers, pairs, tape);
        let count = self.policy.spaces.actions.count();
        draws.clear();
        probabilities.resize(count, 0.0);
        let rows = tape.outputs().chunks_exact(self.layers.width()).zip(pairs.actions.chunks_exact_mut(count));
        for ((outputs, action), &place) in rows.zip(places) {
            if self.policy.bounds().is_empty() {
                Network::probabilities(outputs, self.mask(place), probabilities);
                action.iter_mut().zip(&*probabilities).for_each(|(weight, &p)| *weight = p as f32);
                continue;
            }
            for (j, unit) in action.iter_mut().enumerate() {
                let draw = Draw { component: self.policy.component(outputs, j), noise: normal(random) };
                *unit = (draw.component.bounded(draw.noise).0 as f32).clamp(-INPUT_LIMIT, INPUT_LIMIT);
                draws.push(draw);
            }
        }
    }

    /// π/μ of the step at `place`, which is `row` of `choices`. NaN if a log did not give μ.
    fn ratio(&self, place: Place, choices: &Choices, row: usize) -> f64 {
        let (action, count) = (self.logged_action(place), self.policy.spaces.actions.count());
        let behaviour = f64::from(self.episode(place).steps.log_probabilities[place.step]);
        if choices.draws.is_empty() {
            return f64::from(choices.pairs.actions[row * count + action[0] as usize]) * (-behaviour).exp();
        }
        let draws = choices.draws[row * count..][..count].iter().enumerate();
        (draws.map(|(j, draw)| self.policy.explain(draw.component, action, j).1).sum::<f64>() - behaviour).exp()
    }

    /// Writes the transitions that start at `places`, each of at most `longest` steps.
    ///
    /// A transition takes the next logged step with Retrace's chance λ min(1, π/μ), so it is long only where the logged
    /// actions are ones that the policy would take itself.
    pub(crate) fn transitions(&self, places: &[Place], longest: usize, out: &mut Transitions, random: &mut Random) {
        let Transitions { now, rewards, carries, next, choices } = out;
        self.logged(places, now);
        let (width, count) = (now.inputs.len() / now.rows, now.actions.len() / now.rows);
        next.rows = now.rows;
        next.inputs.reuse(now.inputs.len());
        next.actions.resize(now.actions.len(), 0.0);
        *rewards = vec![0.0; places.len()];
        *carries = vec![1.0; places.len()];
        let mut open: Vec<usize> = (0..places.len()).collect();
        let mut cursors = places.to_vec();
        for length in 1..=longest {
            for (&row, cursor) in open.iter().zip(&mut cursors) {
                let episode = self.episode(*cursor);
                rewards[row] +=
                    carries[row] * (reward(self.problem, self.shadow_reward, episode, cursor.step) / self.support.width) as f32;
                cursor.step += 1;
                carries[row] *= if ends_after(self.problem, episode, cursor.step) { 0.0 } else { self.discount as f32 };
            }
            self.choose(&cursors, choices, random);
            let mut kept = 0;
            for i in 0..open.len() {
                let (row, cursor) = (open[i], cursors[i]);
                let threshold = random.random::<f64>() / self.problem.settings.learning.trace;
                let can_go_on = length < longest && carries[row] > 0.0 && cursor.step < self.episode(cursor).length();
                if can_go_on && threshold < 1.0 && threshold < self.ratio(cursor, choices, i) {
                    open[kept] = row;
                    cursors[kept] = cursor;
                    kept += 1;
                } else {
                    next.inputs[row * width..][..width].copy_from_slice(&choices.pairs.inputs[i * width..][..width]);
                    next.actions[row * count..][..count].copy_from_slice(&choices.pairs.actions[i * count..][..count]);
                }
            }
            if kept == 0 {
                return;
            }
            open.truncate(kept);
            cursors.truncate(kept);
        }
    }
}
