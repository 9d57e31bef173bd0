//! Monte Carlo estimators over fresh episodes, for tables and networks alike.

use super::scores;
use crate::problem::Problem;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::policy::Policy;
use fitgrad_numerics::vector::add_scaled;

/// Supplies what a time limit hides, and a baseline.
pub trait Critic {
    /// The occupancy that follows the episodes which were cut short, where each step has the given weight.
    fn tail(&self, episodes: &Episodes, weights: &[f64]) -> Vec<f64>;

    /// V under `shadow_reward` before each step of each episode and after its last, where it is zero if that terminated.
    fn state_values(&self, episodes: &Episodes, shadow_reward: &[f64]) -> Vec<f64>;

    /// The episodes' estimate of ∇V(θ; z).
    fn gradient(&self, sampler: &Sampler, episodes: &Episodes, shadow_reward: &[f64]) -> Vec<f64> {
        sampler.score_gradient(self, episodes, shadow_reward, None)
    }
}

/// The critic that knows nothing: no baseline, and nothing after a cut.
pub struct NoCritic;

impl Critic for NoCritic {
    fn tail(&self, _: &Episodes, _: &[f64]) -> Vec<f64> {
        Vec::new()
    }

    fn state_values(&self, episodes: &Episodes, _: &[f64]) -> Vec<f64> {
        vec![0.0; episodes.step_count() + episodes.lengths.len()]
    }
}

/// Sample means for one policy. `ratios`, where given, weigh each step: the product of importance ratios up to it.
pub struct Sampler<'a> {
    /// The problem.
    pub problem: &'a Problem,
    /// The policy.
    pub policy: &'a Policy,
}

impl Sampler<'_> {
    /// γᵗ × ratio / K for each step.
    fn weights(&self, episodes: &Episodes, ratios: Option<&[f64]>) -> Vec<f64> {
        let longest = episodes.lengths.iter().max().map_or(0, |&length| length as usize);
        let powers: Vec<f64> =
            self.problem.objective.weights().take(longest).map(|power| power / episodes.lengths.len() as f64).collect();
        let mut weights = Vec::with_capacity(episodes.step_count());
        episodes.lengths.iter().for_each(|&length| weights.extend(&powers[..length as usize]));
        weights.iter_mut().zip(ratios.unwrap_or_default()).for_each(|(weight, ratio)| *weight *= ratio);
        weights
    }

    /// λ̂.
    pub fn occupancy(&self, critic: &(impl Critic + ?Sized), episodes: &Episodes, ratios: Option<&[f64]>) -> Vec<f64> {
        let weights = self.weights(episodes, ratios);
        let mut occupancy = self.problem.cells.measure(episodes, &weights);
        add_scaled(&mut occupancy, 1.0, &critic.tail(episodes, &weights));
        occupancy
    }

    /// Each episode's discounted sum of the shadow reward.
    pub fn returns(&self, critic: &(impl Critic + ?Sized), episodes: &Episodes, shadow_reward: &[f64]) -> Vec<f64> {
        let (rewards, values) =
            (self.problem.cells.rewards(episodes, shadow_reward), critic.state_values(episodes, shadow_reward));
        let total = |(episode, span): (usize, std::ops::Range<usize>)| {
            let terms = rewards[span.clone()].iter().chain([&values[span.end + episode]]);
            terms.zip(self.problem.objective.weights()).map(|(term, power)| term * power).sum()
        };
        spans(&episodes.lengths).enumerate().map(total).collect()
    }

    /// ĝ: each step's score times what followed it, less the critic's baseline.
    pub fn score_gradient(
        &self,
        critic: &(impl Critic + ?Sized),
        episodes: &Episodes,
        shadow_reward: &[f64],
        ratios: Option<&[f64]>,
    ) -> Vec<f64> {
        let (rewards, values) =
            (self.problem.cells.rewards(episodes, shadow_reward), critic.state_values(episodes, shadow_reward));
        let (mut weights, discount) = (self.weights(episodes, ratios), self.problem.objective.discount);
        for (episode, span) in spans(&episodes.lengths).enumerate() {
            let mut following = discount * weights[span.end - 1] * values[span.end + episode];
            for step in span.rev() {
                following += weights[step] * rewards[step];
                weights[step] = following - weights[step] * values[step + episode];
            }
        }
        scores::weighted_sum(self.policy, episodes, &weights)
    }
}

/// Replaces each step's value by `finish` of the sum of its episode's values up to it.
pub fn accumulate(episodes: &Episodes, mut values: Vec<f64>, finish: impl Fn(f64) -> f64) -> Vec<f64> {
    for span in spans(&episodes.lengths) {
        let mut sum = 0.0;
        for value in &mut values[span] {
            sum += *value;
            *value = finish(sum);
        }
    }
    values
}
