//! The variational policy gradient, by the talk's stochastic minimax iteration:
//!
//! ∇F(λ(θ)) = lim as δ → 0 of argmax over x, inf over |z| ≤ ℓ, of V(θ; z) + δ ∇V(θ; z)ᵀx - F\*(z) - δ‖x‖²/2.
//!
//! Euclidean steps in z are badly conditioned on rare states, so z descends in mirror form: m = ∇F\*(z) moves towards
//! λᵢ + δ Jᵢ x, and z = ∇F(m). Meanwhile x ascends towards ∇V(θ; z) on the same episodes.

use super::{Critic, Sampler, accumulate, scores};
use crate::problem::Problem;
use crate::utility::{Tangent, Utility};
use fitgrad_common::episodes::Episodes;
use fitgrad_numerics::vector::{add_scaled, shifted};

/// The settings of the iteration.
#[derive(Clone, Copy)]
pub struct Minimax {
    /// δ.
    pub delta: f64,
    /// ℓ, the box on z.
    pub bound: f64,
    /// The number of minibatches that the episodes are cut into.
    pub parts: usize,
    /// The passes over them.
    pub passes: usize,
}

/// Where the iteration ended.
pub struct Saddle {
    /// m.
    pub occupancy: Vec<f64>,
    /// z, with its conjugate F\*(z).
    pub tangent: Tangent,
    /// x, the estimate of the gradient.
    pub gradient: Vec<f64>,
    /// Each minibatch's gradient in the last pass.
    pub parts: Vec<Vec<f64>>,
    /// The z that each of those is the gradient under.
    pub shadow_rewards: Vec<Vec<f64>>,
}

impl Minimax {
    pub(crate) fn of(problem: &Problem) -> Self {
        Self { delta: problem.settings.delta, bound: problem.settings.shadow_box, parts: 4, passes: 1 }
    }

    /// `shadow_reward`, brought within the box.
    pub(crate) fn boxed(self, shadow_reward: &[f64]) -> Vec<f64> {
        shadow_reward.iter().map(|z| z.clamp(-self.bound, self.bound)).collect()
    }

    /// Runs the iteration on `episodes` of the sampler's policy, for a utility smoothed by a slack.
    pub fn solve(
        self,
        sampler: &Sampler,
        critic: &impl Critic,
        episodes: &Episodes,
        (utility, slack): (&dyn Utility, f64),
    ) -> Saddle {
        let parts = episodes.split(self.parts);
        let boxed = |occupancy: &[f64]| {
            let tangent = utility.tangent(occupancy, slack);
            Tangent { shadow_reward: self.boxed(&tangent.shadow_reward), ..tangent }
        };
        // m starts at the mean of all the episodes, which counts as one pass.
        let occupancy = sampler.occupancy(critic, episodes, None);
        let mut saddle =
            Saddle { tangent: boxed(&occupancy), occupancy, gradient: Vec::new(), parts: Vec::new(), shadow_rewards: Vec::new() };
        let mut seen = 0.0;
        for pass in 1..=self.passes {
            saddle.parts.clear();
            saddle.shadow_rewards.clear();
            for part in &parts {
                // Later passes weigh more, so that the start is forgotten faster than by a plain mean.
                let weight = pass as f64 * part.lengths.len() as f64 / episodes.lengths.len() as f64;
                seen += weight;
                if !utility.is_linear() {
                    // Weighing each step by 1 + δ x·(the scores so far) gives λᵢ + δ Jᵢ x.
                    let tilt = |x: &[f64]| accumulate(part, scores::along(sampler.policy, part, x), |sum| 1.0 + self.delta * sum);
                    let tilted = (!saddle.gradient.is_empty()).then(|| tilt(&saddle.gradient));
                    let towards = shifted(&sampler.occupancy(critic, part, tilted.as_deref()), -1.0, &saddle.occupancy);
                    add_scaled(&mut saddle.occupancy, weight / (1.0 + seen), &towards);
                    saddle.tangent = boxed(&saddle.occupancy);
                }
                let gradient = critic.gradient(sampler, part, &saddle.tangent.shadow_reward);
                saddle.gradient.resize(gradient.len(), 0.0);
                let towards = shifted(&gradient, -1.0, &saddle.gradient);
                add_scaled(&mut saddle.gradient, weight / seen, &towards);
                saddle.parts.push(gradient);
                saddle.shadow_rewards.push(saddle.tangent.shadow_reward.clone());
            }
        }
        saddle
    }
}
