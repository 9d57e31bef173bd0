//! The baseline of the on-policy estimators: V, linear in a few fixed features, fitted to the latest round.
//!
//! It is no [`Critic`](crate::critic::Critic). It runs on every step of estimators whose point is speed, and they need no Q.

use crate::critic::features::{Features, Inputs};
use crate::losses::advantage::write_lambda_returns;
use crate::policy::passes::observation_rows;
use crate::problem::{Class, Problem};
use crate::replay::critic_discount;
use fitgrad_common::Result;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::spaces::VectorSpaces;
use fitgrad_numerics::dense::Lu;
use fitgrad_numerics::simd;
use fitgrad_numerics::vector::{extent, mean_and_error};
use serde::{Deserialize, Serialize};

/// The Fourier features for each input, of which there are 48 to 256 in all.
const FEATURES_PER_INPUT: usize = 12;
/// The ridge, as a share of one step's squared features, unless `--ridge` gives one.
const RIDGE: f64 = 0.02;
/// The fitted iterations in a round.
const ITERATIONS: usize = 3;

/// V = offset + unit × ψᵀw.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StateValues {
    inputs: Inputs,
    features: Features,
    weights: Vec<f32>,
    offset: f64,
    unit: f64,
    /// The discount that V is under.
    pub discount: f64,
}

/// Whether nothing follows the episode with this `number`.
pub(crate) fn has_ended(problem: &Problem, episodes: &Episodes, number: usize) -> bool {
    episodes.vector().terminated[number] || problem.objective.horizon.is_some_and(|end| episodes.lengths[number] >= end)
}

/// The λ-return of each step: G = reward + γ((1 - λ) V′ + λ G′). `values` has V of each observation.
pub(crate) fn lambda_returns(problem: &Problem, episodes: &Episodes, rewards: &[f64], values: &[f64], discount: f64) -> Vec<f64> {
    let trace = problem.settings.learning.advantage_trace;
    let mut returns = vec![0.0; rewards.len()];
    for (episode, span) in spans(&episodes.lengths).enumerate() {
        let own = &values[span.start + episode..=span.end + episode];
        let after = if has_ended(problem, episodes, episode) { 0.0 } else { own[span.len()] };
        write_lambda_returns(&rewards[span.clone()], own, after, discount, trace, &mut returns[span]);
    }
    returns
}

/// The range of V when steps pay `rewards`. What only last steps pay is earned once.
fn value_range(problem: &Problem, episodes: &Episodes, rewards: &[f64], discount: f64) -> (f64, f64) {
    let ends = || spans(&episodes.lengths).enumerate().map(|(episode, span)| (span, has_ended(problem, episodes, episode)));
    let going =
        extent(ends().flat_map(|(span, ended)| &rewards[span.start..span.end - usize::from(ended)]).copied().chain([0.0]));
    let last = extent(ends().filter(|(_, ended)| *ended).map(|(span, _)| rewards[span.end - 1]).chain([0.0]));
    let total = problem.objective.total().min(1.0 / (1.0 - discount));
    (going.0 * total + last.0, going.1 * total + last.1)
}

impl StateValues {
    /// Features of the problem's class. The usual one is small.
    pub(crate) fn features(problem: &Problem, spaces: &VectorSpaces, seed: u64) -> Result<Features> {
        let timed = usize::from(problem.objective.horizon.is_some());
        let usual = Class::Fourier((FEATURES_PER_INPUT * spaces.inputs()).clamp(48, 256).next_multiple_of(16));
        let class = if problem.settings.class == Class::Usual { &usual } else { &problem.settings.class };
        Features::new(class, spaces.inputs() + timed, spaces.axes.len() + timed, 1, seed)
    }

    fn append(&self, features: &[f32], values: &mut Vec<f64>) {
        simd::vectorised(
            #[inline(always)]
            || {
                for row in features.chunks_exact(self.weights.len()) {
                    values.push(self.offset + self.unit * f64::from(simd::dot(row, &self.weights)));
                }
            },
        );
    }

    /// V of each observation.
    pub(crate) fn at(&self, episodes: &Episodes) -> Vec<f64> {
        let mut values = Vec::new();
        self.features.blocks(&self.inputs, episodes, |block| self.append(block, &mut values));
        values
    }

    /// Fits V to steps that pay `rewards`, by a few iterations that start from the `earlier` critic.
    /// Features are drawn afresh from `seed`, which averages out the errors of any one draw.
    pub(crate) fn fit(
        problem: &Problem,
        spaces: &VectorSpaces,
        episodes: &Episodes,
        rewards: &[f64],
        earlier: Option<&Self>,
        seed: u64,
    ) -> Self {
        let features = Self::features(problem, spaces, seed).expect("the class was checked at the start");
        let inputs = Inputs::new(&spaces.axes, episodes, problem.objective.horizon);
        let (width, rows) = (features.width(), observation_rows(episodes));
        let mut all = Vec::with_capacity((rows.len() + episodes.lengths.len()) * width);
        features.blocks(&inputs, episodes, |block| all.extend(block));
        let own = |step: usize| &all[rows[step] as usize * width..][..width];
        let mut gram = simd::gram(rows.len(), width, |step, row| row.copy_from_slice(own(step)));
        let trace = gram.diag().sum();
        let ridge = problem.settings.ridge.unwrap_or(RIDGE * trace / rows.len() as f64).max(1e-8 * trace);
        gram.diag_mut().mapv_inplace(|x| x + ridge);
        let factors = Lu::new(&gram);

        let discount = critic_discount(problem.objective, rows.len() as f64 / episodes.lengths.len() as f64);
        let (low, high) = value_range(problem, episodes, rewards, discount);
        let mut values = earlier.map_or_else(|| vec![0.0; all.len() / width], |critic| critic.at(episodes));
        let mut critic = Self { inputs, features, weights: Vec::new(), offset: 0.0, unit: (high - low).max(1e-100), discount };
        for _ in 0..ITERATIONS {
            let mut targets = lambda_returns(problem, episodes, rewards, &values, discount);
            targets.iter_mut().for_each(|target| *target = target.max(low).min(high));
            critic.offset = mean_and_error(&targets).0;
            let mut sums = vec![0.0; width];
            simd::vectorised(
                #[inline(always)]
                || {
                    for (step, target) in targets.iter().enumerate() {
                        let scale = (target - critic.offset) / critic.unit;
                        sums.iter_mut().zip(own(step)).for_each(|(sum, &x)| *sum += scale * f64::from(x));
                    }
                },
            );
            critic.weights =
                factors.solve(&sums, false).iter().map(|&x| if (x as f32).is_finite() { x as f32 } else { 0.0 }).collect();
            values.clear();
            critic.append(&all, &mut values);
        }
        critic
    }
}
