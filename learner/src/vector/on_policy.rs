//! The on-policy estimators' update of a network.

use super::fitted::Findings;
use super::passes::observation_rows;
use super::state_values::{StateValues, TRACE};
use super::steps::{ascend, bounded_step};
use super::timeline::Timeline;
use crate::on_policy::variance_reduced::Recursion;
use crate::on_policy::variational::Minimax;
use crate::on_policy::{Critic, Sampler, scores};
use crate::optimizer::{Adam, Optimizer};
use crate::problem::{Estimator, Problem};
use crate::utility::Utility;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::Random;
use fitgrad_common::spaces::VectorSpaces;
use fitgrad_numerics::vector::{mean_and_error, norm};
use rand::{Rng, seq::SliceRandom};
use serde::{Deserialize, Serialize};

/// The critic is fitted to about this many of a round's steps.
const CRITIC_STEPS: usize = 3000;
/// A step counts only while its action's probability has changed by less than this share, as in PPO.
const CLIP: f64 = 0.25;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct OnPolicy {
    critic: Option<StateValues>,
    adam: Adam,
    pub recursion: Recursion,
}

/// The critic of one round. Without one it still knows how to continue an occupancy past a cut.
pub(super) struct Baseline<'a> {
    pub problem: &'a Problem,
    pub spaces: &'a VectorSpaces,
    pub values: Option<&'a StateValues>,
}

impl Critic for Baseline<'_> {
    /// An episode that was cut short is taken to go on as it did in its last quarter.
    fn tail(&self, episodes: &Episodes, weights: &[f64]) -> Vec<f64> {
        let (objective, mut spread) = (self.problem.objective, vec![0.0; weights.len()]);
        for (episode, span) in spans(&episodes.lengths).enumerate() {
            let (left, last) = (objective.remaining(span.len()), objective.discount.powi(span.len() as i32 - 1));
            if !episodes.vector().terminated[episode] && left.is_finite() && last > 0.0 {
                let (count, weight) = (span.len().div_ceil(4), weights[span.end - 1]);
                spread[span.end - count..span.end].fill(weight / last * left / count as f64);
            }
        }
        self.problem.cells.measure(episodes, &spread)
    }

    fn state_values(&self, episodes: &Episodes, _: &[f64]) -> Vec<f64> {
        let timeline = Timeline::new(self.problem, self.spaces, episodes);
        let mut values = self.values.map_or_else(
            || vec![0.0; episodes.step_count() + episodes.lengths.len()],
            |critic| critic.at(&timeline.observations),
        );
        spans(&episodes.lengths)
            .enumerate()
            .filter(|(episode, _)| timeline.ended[*episode])
            .for_each(|(episode, span)| values[span.end + episode] = 0.0);
        values
    }
}

impl OnPolicy {
    /// Improves `policy`, which made `episodes`, for a smoothed utility whose recent shadow reward is given.
    pub(super) fn update(
        &mut self,
        problem: &Problem,
        policy: &mut Network,
        (episodes, steps_so_far): (&Episodes, u64),
        (smoothed, shadow_reward): ((&dyn Utility, f64), &[f64]),
        random: &mut Random,
    ) -> Findings {
        let (spaces, every) =
            (policy.spaces.clone(), episodes.step_count().div_ceil(CRITIC_STEPS.max(episodes.step_count() / 16)));
        let some = episodes.select(|episode| episode % every == 0);
        let timeline = Timeline::new(problem, &spaces, &some);
        let features = timeline
            .features(&StateValues::class(problem, spaces.inputs()), 1, random.next_u64())
            .expect("the class was checked at the start");
        let critic =
            StateValues::fit(problem, &timeline, &problem.cells.pay(&some, shadow_reward), features, self.critic.as_ref());
        let (acting, baseline) = (Policy::Network(policy.clone()), Baseline { problem, spaces: &spaces, values: Some(&critic) });
        let (sampler, variational) = (Sampler { problem, policy: &acting }, problem.settings.estimator == Estimator::Variational);
        // For a linear utility the saddle point's z is known, and its x is the plain mean that the passes below follow.
        let saddle =
            (variational && !smoothed.0.is_linear()).then(|| Minimax::of(problem).solve(&sampler, &baseline, episodes, smoothed));
        let pay = problem.cells.pay(episodes, saddle.as_ref().map_or(shadow_reward, |saddle| &saddle.tangent.shadow_reward));
        let (timeline, rows) = (Timeline::new(problem, &spaces, episodes), observation_rows(episodes));
        let values = critic.at(&timeline.observations);
        let mut advantages = timeline.returns(&pay, &values, (f64::MIN, f64::MAX), |_, row| (TRACE, values[row]));
        advantages.iter_mut().zip(&rows).for_each(|(advantage, &row)| *advantage -= values[row as usize]);
        let (mean, optimizer) = (mean_and_error(&advantages).0, problem.optimizer());
        advantages.iter_mut().for_each(|advantage| *advantage -= mean);
        let fade = (1.0 + steps_so_far as f64 / 2e4).sqrt().recip();
        if !variational {
            self.recursion.update(&sampler, &baseline, episodes, smoothed);
            bounded_step(policy, (optimizer, &mut self.adam), episodes, &self.recursion.gradient, 0.01 * fade.sqrt());
        } else if optimizer != Optimizer::Adam {
            bounded_step(
                policy,
                (optimizer, &mut self.adam),
                episodes,
                &scores::weighted_sum(&acting, episodes, &advantages),
                0.02 * fade.sqrt(),
            );
        } else {
            let (scale, steps) = ((rows.len() as f64).sqrt() / norm(&advantages).max(1e-300), episodes.vector());
            // A large round is shuffled in short runs of steps, which share their lines of the cache.
            let run = 1 + rows.len() / 5000;
            let mut firsts: Vec<usize> = (0..rows.len()).step_by(run).collect();
            firsts.shuffle(random);
            let mut order = Vec::with_capacity(rows.len());
            firsts.into_iter().for_each(|first| order.extend(first as u32..rows.len().min(first + run) as u32));
            let shuffled: Vec<u32> = order.iter().map(|&step| rows[step as usize]).collect();
            let batch = (rows.len() / 12).clamp(32, 1536);
            ascend(policy, &mut self.adam, (steps, &shuffled), (batch, 3e-3 * fade), |i, row| {
                let step = order[i] as usize;
                let (ratio, advantage) = (row.likelihood(step) / f64::from(steps.probabilities[step]), scale * advantages[step]);
                if (ratio - 1.0) * advantage.signum() < CLIP {
                    row.add_score(step, ratio.min(3.0) * advantage);
                }
                row.add_restraint(0.01 * fade);
            });
        }
        self.critic = Some(critic);
        Findings { advantages, regrets: Vec::new(), ratios: Vec::new() }
    }
}
