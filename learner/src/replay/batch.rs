//! Minibatches: steps of the replay, seen through the current scaling, shadow reward and policy.

use super::time_input;
use super::{Episode, Place, Replay};
use crate::problem::Problem;
use fitgrad_common::policy::gaussian::Component;
use fitgrad_common::policy::{Network, scaling::INPUT_LIMIT};
use fitgrad_common::random::{Random, choose, normal};
use fitgrad_common::spaces::Actions;
use fitgrad_numerics::floats::Floats;
use fitgrad_numerics::layers::convolution::{ConvolutionTape, Convolutions};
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
    /// The policy's inputs at each, followed by its time if there is a horizon, any lattice, and any signals that z reads.
    pub inputs: Floats,
    /// A weight on each option, and then each real component in the policy's units.
    pub actions: Vec<f32>,
    /// The pass that gave the features of its images.
    pub image_tape: ConvolutionTape,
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

/// States with the policy's own actions: the probabilities of a lone choice among few options, or else one draw.
#[derive(Clone, Default)]
pub(crate) struct Choices {
    pub pairs: Pairs,
    /// The policy's forward pass.
    pub tape: Tape,
    /// The draws behind each row's real components.
    pub draws: Vec<Draw>,
    /// The probabilities of each row's options.
    pub chances: Vec<f32>,
    probabilities: Vec<f64>,
}

/// What equation (2) of the talk regresses: Q(now) on reward + carry × Q(next).
#[derive(Clone, Default)]
pub(crate) struct Transitions {
    pub now: Pairs,
    /// The discounted sum of the shadow reward up to `next`, as a share of the support's width.
    pub rewards: Vec<f32>,
    /// The discount at `next`, or zero if the episode ended.
    pub discounts: Vec<f32>,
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
    /// What a target pays for each nat by which the policy's entropy at a later step exceeds its aim.
    pub entropy_bonus: f64,
    /// The policy's scaling and head.
    pub policy: &'a Network,
    /// Its layers, which within a round are newer than its parameters.
    pub layers: &'a Mlp,
    /// Likewise its convolutions, which the critic shares and trains.
    pub convolutions: &'a Convolutions,
}

/// What `shadow_reward` pays for a step of `episode`.
#[inline]
pub(crate) fn reward(problem: &Problem, shadow_reward: &[f64], episode: &Episode, step: usize) -> f64 {
    let layout = &problem.cells.layout;
    let pair = episode.pairs.get(step).copied().unwrap_or(u32::MAX);
    let labels = episode.labels.rewards.get(step * layout.estimated..).unwrap_or_default();
    let of_labels: f64 = shadow_reward[layout.signal(layout.signals)..].iter().zip(labels).map(|(weight, z)| weight * z).sum();
    layout.reward(shadow_reward, pair, &episode.steps.signals[step * layout.signals..][..layout.signals]) + of_labels
}

/// The numbers that a critic sees of a state.
pub(crate) fn critic_inputs(problem: &Problem, policy: &Network) -> usize {
    policy.inputs()
        + usize::from(problem.objective.horizon.is_some())
        + problem.cells.lattice.inputs()
        + problem.cells.over_signals().count()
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

    /// Which options are allowed at `place`. Empty if all are.
    pub(crate) fn mask(&self, place: Place) -> &[bool] {
        let count = self.policy.spaces.actions.options();
        self.episode(place).steps.masks.get(place.step * count..(place.step + 1) * count).unwrap_or_default()
    }

    /// The entropy that the temperature aims for at `place`.
    pub(crate) fn target_entropy(&self, place: Place) -> f64 {
        let (learning, mask) = (&self.problem.settings.learning, self.mask(place));
        let of_choice = |choice: std::ops::Range<usize>| {
            let allowed = choice.len() - mask.get(choice).unwrap_or_default().iter().filter(|allowed| !**allowed).count();
            (allowed.max(1) as f64).ln()
        };
        let free = (0..self.policy.deviation_count()).filter(|&j| !self.policy.is_pinned(j)).count();
        learning.entropy_share * self.policy.spaces.actions.choices().map(of_choice).sum::<f64>()
            + learning.component_entropy * free as f64
    }

    fn logged_action(&self, place: Place) -> &[f32] {
        let width = self.policy.spaces.actions.width();
        &self.episode(place).steps.actions[place.step * width..][..width]
    }

    /// Writes the states at `places`, and makes room for their actions.
    fn gather(&self, places: &[Place], pairs: &mut Pairs) {
        let (policy, horizon) = (self.policy, self.problem.objective.horizon);
        let inputs = policy.inputs();
        let (width, hidden) = (critic_inputs(self.problem, policy), self.problem.cells.over_signals().count());
        let lattice = &self.problem.cells.lattice;
        let coded = lattice.inputs();
        pairs.rows = places.len();
        pairs.actions.clear();
        pairs.actions.resize(places.len() * policy.spaces.actions.count(), 0.0);
        let rows = pairs.inputs.reuse(places.len() * width).chunks_exact_mut(width).zip(places).map(|(row, &place)| {
            if let Some(horizon) = horizon {
                row[inputs] = time_input(place.step, horizon);
            }
            if coded > 0 {
                lattice.code(&self.episode(place).steps.observations, place.step, &mut row[width - hidden - coded..][..coded]);
            }
            if hidden > 0 {
                row[width - hidden..].copy_from_slice(&self.episode(place).labels.context[place.step * hidden..][..hidden]);
            }
            (&mut row[..inputs], (&self.episode(place).steps.observations, place.step))
        });
        fitgrad_numerics::simd::vectorised(
            #[inline(always)]
            || policy.write_inputs(self.convolutions, &mut pairs.image_tape, rows),
        );
    }

    /// Writes the steps at `places`, with the actions that were taken.
    pub(crate) fn logged(&self, places: &[Place], pairs: &mut Pairs) {
        self.gather(places, pairs);
        let (policy, actions) = (self.policy, &self.policy.spaces.actions);
        let options = actions.options();
        for (row, &place) in pairs.actions.chunks_exact_mut(actions.count()).zip(places) {
            let action = self.logged_action(place);
            for (choice, &position) in actions.choices().zip(action) {
                row[choice.start + position as usize] = 1.0;
            }
            for (j, (unit, &x)) in row[options..].iter_mut().zip(actions.components(action)).enumerate() {
                let (centre, half) = policy.unit(j);
                let limit = if policy.bounds(j).is_some() { 1.0 } else { INPUT_LIMIT };
                *unit = if policy.is_pinned(j) { 0.0 } else { (((f64::from(x) - centre) / half) as f32).clamp(-limit, limit) };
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
        let Choices { pairs, tape, draws, chances, probabilities } = choices;
        self.gather(places, pairs);
        Self::run(self.layers, pairs, tape);
        let (policy, actions) = (self.policy, &self.policy.spaces.actions);
        let options = actions.options();
        draws.clear();
        chances.clear();
        probabilities.resize(options, 0.0);
        let rows = tape.outputs().chunks_exact(self.layers.width()).zip(pairs.actions.chunks_exact_mut(actions.count()));
        for ((outputs, action), &place) in rows.zip(places) {
            policy.probabilities(outputs, self.mask(place), probabilities);
            chances.extend(probabilities.iter().map(|&p| p as f32));
            if matches!(actions, Actions::Discrete(_)) && options <= self.problem.settings.learning.most_heads {
                action.copy_from_slice(&chances[chances.len() - options..]);
                continue;
            }
            for choice in actions.choices() {
                action[choice.start + choose(&probabilities[choice], random)] = 1.0;
            }
            for (j, unit) in action[options..].iter_mut().enumerate() {
                let draw = Draw { component: policy.component(&outputs[options..], j), noise: normal(random) };
                let drawn = (draw.component.bounded(draw.noise).0 as f32).clamp(-INPUT_LIMIT, INPUT_LIMIT);
                *unit = if policy.is_pinned(j) { 0.0 } else { drawn };
                draws.push(draw);
            }
        }
    }

    /// π/μ of the step at `place`, which is `row` of `choices`. NaN if a log did not give μ.
    fn ratio(&self, place: Place, choices: &Choices, row: usize) -> f64 {
        let (action, actions) = (self.logged_action(place), &self.policy.spaces.actions);
        let behaviour = f64::from(self.episode(place).steps.log_probabilities[place.step]);
        let (chances, values) = (&choices.chances[row * actions.options()..], actions.components(action));
        let taken = actions.choices().zip(action).map(|(choice, &position)| f64::from(chances[choice.start + position as usize]));
        let draws = choices.draws[row * values.len()..].iter().zip(values).enumerate();
        let log_density: f64 = draws.map(|(j, (draw, &value))| self.policy.explain(draw.component, value, j).1).sum();
        taken.product::<f64>() * (log_density - behaviour).exp()
    }

    /// How far the entropy of the real components exceeds its aim, by the draw at `row` of `choices`.
    fn spare_entropy(&self, choices: &Choices, row: usize) -> f64 {
        let (components, aim) = (self.policy.deviation_count(), self.problem.settings.learning.component_entropy);
        let draws = choices.draws[row * components..][..components].iter().enumerate();
        draws.filter(|&(j, _)| !self.policy.is_pinned(j)).map(|(_, draw)| -draw.component.log_density(draw.noise) - aim).sum()
    }

    /// Writes the transitions that start at `places`, each of at most `longest` steps.
    ///
    /// A transition takes the next logged step with Retrace's chance λ min(1, π/μ), so it is long only where the logged
    /// actions are ones that the policy would take itself.
    pub(crate) fn transitions(&self, places: &[Place], longest: usize, out: &mut Transitions, random: &mut Random) {
        let Transitions { now, rewards, discounts, next, choices } = out;
        self.logged(places, now);
        let (width, count) = (now.inputs.len() / now.rows, now.actions.len() / now.rows);
        next.rows = now.rows;
        next.inputs.reuse(now.inputs.len());
        next.actions.resize(now.actions.len(), 0.0);
        *rewards = vec![0.0; places.len()];
        *discounts = vec![1.0; places.len()];
        let mut open: Vec<usize> = (0..places.len()).collect();
        let mut cursors = places.to_vec();
        for length in 1..=longest {
            for (&row, cursor) in open.iter().zip(&mut cursors) {
                let episode = self.episode(*cursor);
                rewards[row] +=
                    discounts[row] * (reward(self.problem, self.shadow_reward, episode, cursor.step) / self.support.width) as f32;
                cursor.step += 1;
                discounts[row] *= if ends_after(self.problem, episode, cursor.step) { 0.0 } else { self.discount as f32 };
            }
            self.choose(&cursors, choices, random);
            let mut kept = 0;
            for i in 0..open.len() {
                let (row, cursor) = (open[i], cursors[i]);
                if self.entropy_bonus > 0.0 {
                    rewards[row] += discounts[row] * (self.entropy_bonus * self.spare_entropy(choices, i)) as f32;
                }
                let threshold = random.random::<f64>() / self.problem.settings.learning.trace;
                let can_go_on = length < longest && discounts[row] > 0.0 && cursor.step < self.episode(cursor).length();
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
