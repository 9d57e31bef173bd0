//! TSIVR-PG (Zhang, Ni, Yu, Szepesvári and Wang, 2021).
//!
//! An epoch opens with a large batch, which gives λ₀, z₀ = z₋₁ = ∇F(λ₀) and g₀. Each later step draws a small batch under
//! θⱼ and, with importance weights w towards θⱼ₋₁, sets
//!
//! ```text
//! λⱼ = λⱼ₋₁ + mean[λ̂ - λ̂_w]      zⱼ = ∇F(λⱼ)      gⱼ = gⱼ₋₁ + mean[ĝ(θⱼ, zⱼ₋₁) - ĝ_w(θⱼ₋₁, zⱼ₋₂)]
//! ```

use super::{Critic, Sampler, accumulate, scores};
use crate::problem::{Estimator, Problem};
use crate::uncertainty::variance_of_mean;
use crate::utility::Utility;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Policy;
use fitgrad_numerics::vector::{add_scaled, shifted};
use serde::{Deserialize, Serialize};

/// The steps of an epoch, which is also how much larger its first batch is.
const EPOCH: u64 = 3;

/// The state of the recursion.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Recursion {
    /// λⱼ. It can be negative in places.
    pub occupancy: Vec<f64>,
    /// gⱼ.
    pub gradient: Vec<f64>,
    /// The trace of its covariance: the sum of its terms', each from the spread of a few minibatches. NaN if one had a single episode.
    #[serde(default)]
    pub variance: f64,
    /// zⱼ and zⱼ₋₁.
    shadow_rewards: [Vec<f64>; 2],
    previous: Option<Policy>,
    updates: u64,
}

impl Recursion {
    fn opens_epoch(&self) -> bool {
        self.updates.is_multiple_of(EPOCH)
    }

    /// How many times the usual size the next batch should be.
    pub(crate) fn relative_size(&self, problem: &Problem) -> u64 {
        if problem.settings.estimator == Estimator::VarianceReduced && self.opens_epoch() { EPOCH } else { 1 }
    }

    /// Takes `episodes` of the sampler's policy.
    pub fn update(
        &mut self,
        sampler: &Sampler,
        critic: &impl Critic,
        episodes: &Episodes,
        (utility, slack): (&dyn Utility, f64),
    ) {
        let (previous, parts) =
            (self.previous.replace(sampler.policy.clone()).filter(|_| !self.opens_epoch()), episodes.split(4));
        let share = |part: &Episodes| part.lengths.len() as f64 / episodes.lengths.len() as f64;
        let terms: Vec<Vec<f64>> = match &previous {
            None => {
                self.occupancy = sampler.occupancy(critic, episodes, None);
                self.shadow_rewards[0] = utility.tangent(&self.occupancy, slack).shadow_reward;
                self.gradient.clear();
                self.variance = 0.0;
                parts.iter().map(|part| sampler.score_gradient(critic, part, &self.shadow_rewards[0], None)).collect()
            }
            Some(previous) => {
                let before = Sampler { policy: previous, ..*sampler };
                let term = |part: &Episodes| {
                    let logarithms = shifted(
                        &scores::log_probabilities(previous, part),
                        -1.0,
                        &scores::log_probabilities(sampler.policy, part),
                    );
                    let ratios = accumulate(part, logarithms, |sum| sum.min(30.0).exp());
                    add_scaled(&mut self.occupancy, share(part), &sampler.occupancy(critic, part, None));
                    add_scaled(&mut self.occupancy, -share(part), &before.occupancy(critic, part, Some(&ratios)));
                    let [newer, older] = &self.shadow_rewards;
                    shifted(
                        &sampler.score_gradient(critic, part, newer, None),
                        -1.0,
                        &before.score_gradient(critic, part, older, Some(&ratios)),
                    )
                };
                parts.iter().map(term).collect()
            }
        };
        self.gradient.resize(terms[0].len(), 0.0);
        terms.iter().zip(&parts).for_each(|(term, part)| add_scaled(&mut self.gradient, share(part), term));
        self.shadow_rewards =
            [utility.tangent(&self.occupancy, slack).shadow_reward, std::mem::take(&mut self.shadow_rewards[0])];
        self.variance += variance_of_mean(&terms).unwrap_or(f64::NAN);
        self.updates += 1;
    }
}
