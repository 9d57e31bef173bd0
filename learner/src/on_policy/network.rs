//! The on-policy estimators' update of a network.
//!
//! `variational` steps along the minimax's x = Σ weight × ∇ log π, with weights from generalised advantage estimation.
//! `natural` and `gradient` take one step on that sum. `adam` follows the same terms a minibatch at a time, under PPO's clip.

use crate::losses::policy::RESTRAINT;
use crate::losses::surrogate::clipped_score_weight;
use crate::on_policy::state_values::{StateValues, has_ended, lambda_returns};
use crate::on_policy::variance_reduced::Recursion;
use crate::on_policy::variational::Minimax;
use crate::on_policy::{Critic, Sampler, scores};
use crate::optimizer::Optimizer;
use crate::optimizer::adam::Adam;
use crate::policy::passes::observation_rows;
use crate::policy::steps::{Epoch, trust_region_step};
use crate::problem::{Estimator, Problem};
use crate::uncertainty::{Blend, Discounting, Gauges, discounting, variance_of_mean};
use crate::utility::Utility;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::Random;
use fitgrad_numerics::vector::{add_scaled, dot, norm, scaled};
use rand::{Rng, seq::SliceRandom};
use serde::{Deserialize, Serialize};

/// The baseline is fitted to this many of a round's steps, or to a sixteenth of them if that is more.
const BASELINE_STEPS: usize = 3000;
/// After n steps, the policy moves 1 / √(1 + n / `FADING_STEPS`) times as far as at first.
const FADING_STEPS: f64 = 20_000.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct OnPolicy {
    critic: Option<StateValues>,
    adam: Adam,
    pub recursion: Recursion,
}

/// A round of the policy's own episodes.
#[derive(Clone, Copy)]
pub(crate) struct Fresh<'a> {
    pub problem: &'a Problem,
    pub episodes: &'a Episodes,
    /// The steps of the run so far.
    pub steps: u64,
    /// The utility with its limits priced in, and the slack that smooths it.
    pub smoothed: (&'a dyn Utility, f64),
    /// Its shadow reward at the recent occupancy.
    pub shadow_reward: &'a [f64],
    /// The weight of the pull of each choice towards the uniform one.
    pub entropy_weight: f64,
}

/// The critic of one round. Without values it still knows how to continue an occupancy past a cut.
pub(crate) struct Baseline<'a> {
    pub problem: &'a Problem,
    pub values: Option<&'a StateValues>,
}

impl Baseline<'_> {
    /// The weight of each step's score in ∇V(θ; z): its advantage, times γᵗ blended with uniform weights.
    fn score_weights(&self, episodes: &Episodes, shadow_reward: &[f64]) -> Vec<f64> {
        let critic = self.values.expect("gradients have a baseline");
        let (rewards, values) = (self.problem.cells.rewards(episodes, shadow_reward), critic.at(episodes));
        let mut weights = lambda_returns(self.problem, episodes, &rewards, &values, critic.discount);
        for (episode, span) in spans(&episodes.lengths).enumerate() {
            add_scaled(&mut weights[span.clone()], -1.0, &values[span.start + episode..]);
        }
        let mean_advantage = weights.iter().sum::<f64>() / weights.len() as f64;
        let Discounting { powers, mean: mean_power, chi_square: shift } = discounting(self.problem, episodes);
        let share = Blend::up_to(self.problem.settings.learning.occupancy_share).share_for(shift);
        let each = 1.0 / episodes.lengths.len() as f64;
        for span in spans(&episodes.lengths) {
            for (weight, power) in weights[span].iter_mut().zip(&powers) {
                *weight = (*weight - mean_advantage) * (share * power + (1.0 - share) * mean_power) * each;
            }
        }
        weights
    }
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
        let zeros = || vec![0.0; episodes.step_count() + episodes.lengths.len()];
        let mut values = self.values.map_or_else(zeros, |critic| critic.at(episodes));
        for (episode, span) in
            spans(&episodes.lengths).enumerate().filter(|(episode, _)| has_ended(self.problem, episodes, *episode))
        {
            values[span.end + episode] = 0.0;
        }
        values
    }

    fn gradient(&self, sampler: &Sampler, episodes: &Episodes, shadow_reward: &[f64]) -> Vec<f64> {
        scores::weighted_sum(sampler.policy, episodes, &self.score_weights(episodes, shadow_reward))
    }
}

/// The weight of each step's score in the minimax's x.
fn weights_of_x(fresh: Fresh, sampler: &Sampler, baseline: &Baseline) -> Vec<f64> {
    let (minimax, episodes) = (Minimax::of(fresh.problem), fresh.episodes);
    // For a linear utility the saddle point's z is known, so the iteration is over before it starts.
    if fresh.smoothed.0.is_linear() {
        return baseline.score_weights(episodes, &minimax.boxed(fresh.shadow_reward));
    }
    let saddle = minimax.solve(sampler, baseline, episodes, fresh.smoothed);
    let of_part = |(part, shadow_reward): (&Episodes, &Vec<f64>)| {
        scaled(part.lengths.len() as f64 / episodes.lengths.len() as f64, &baseline.score_weights(part, shadow_reward))
    };
    episodes.split(minimax.parts).iter().zip(&saddle.shadow_rewards).flat_map(of_part).collect()
}

impl OnPolicy {
    /// Improves `policy`, which made the episodes.
    pub(crate) fn update(&mut self, fresh: Fresh, policy: &mut Network, random: &mut Random) -> Gauges {
        let Fresh { problem, episodes, .. } = fresh;
        let learning = &problem.settings.learning;
        let every = episodes.step_count().div_ceil(BASELINE_STEPS.max(episodes.step_count() / 16));
        let some = episodes.select(|episode| episode % every == 0);
        let rewards = problem.cells.rewards(&some, fresh.shadow_reward);
        let critic = StateValues::fit(problem, &policy.spaces, &some, &rewards, self.critic.as_ref(), random.next_u64());

        let acting = Policy::Network(policy.clone());
        let sampler = Sampler { problem, policy: &acting };
        let baseline = Baseline { problem, values: Some(&critic) };
        let fading = (1.0 + fresh.steps as f64 / FADING_STEPS).sqrt().recip();
        let divergence = learning.trust_region * fading.sqrt();
        let chi_square = discounting(problem, episodes).chi_square;
        let gauges = if problem.settings.estimator == Estimator::VarianceReduced {
            self.recursion.update(&sampler, &baseline, episodes, fresh.smoothed);
            trust_region_step(policy, problem.optimizer(), &mut self.adam, episodes, &self.recursion.gradient, divergence / 2.0);
            Gauges { norm: norm(&self.recursion.gradient), variance: self.recursion.variance, chi_square }
        } else {
            let weights = weights_of_x(fresh, &sampler, &baseline);
            let mut gauges = Gauges { chi_square, ..describe(&acting, episodes, &weights) };
            if problem.optimizer() == Optimizer::Adam {
                self.clipped_ratio_pass(fresh, policy, &weights, fading, random);
            } else {
                let x = scores::weighted_sum(&acting, episodes, &weights);
                trust_region_step(policy, problem.optimizer(), &mut self.adam, episodes, &x, divergence);
                gauges.norm = norm(&x);
            }
            gauges
        };
        self.critic = Some(critic);
        gauges
    }

    /// One pass of Adam up PPO's clipped surrogate (Schulman and others, 2017), whose gradient at the start is x.
    fn clipped_ratio_pass(&mut self, fresh: Fresh, policy: &mut Network, weights: &[f64], fading: f64, random: &mut Random) {
        let learning = &fresh.problem.settings.learning;
        let rows = observation_rows(fresh.episodes);
        // A large round is shuffled in short runs of steps, which share their lines of the cache.
        let run = 1 + rows.len() / 5000;
        let mut firsts: Vec<usize> = (0..rows.len()).step_by(run).collect();
        firsts.shuffle(random);
        let mut order = Vec::with_capacity(rows.len());
        firsts.into_iter().for_each(|first| order.extend(first as u32..rows.len().min(first + run) as u32));
        let shuffled: Vec<u32> = order.iter().map(|&step| rows[step as usize]).collect();
        let batch = (rows.len() / learning.on_policy_batches).clamp(32, 1536);
        let epoch = Epoch { steps: fresh.episodes.vector(), rows: &shuffled, batch, rate: learning.on_policy_rate * fading };
        let unit = (rows.len() as f64).sqrt() / norm(weights).max(1e-300);
        epoch.ascend(policy, &mut self.adam, |i, row| {
            let step = order[i] as usize;
            if let Some(weight) = clipped_score_weight(row.ratio(step), unit * weights[step], learning.clip) {
                row.add_score(step, weight);
            }
            row.add_restraint(fresh.entropy_weight * fading, RESTRAINT);
        });
    }
}

/// The length and the variance of Σ weight × ∇ log π, from the spread among groups of the first few episodes.
fn describe(policy: &Policy, episodes: &Episodes, weights: &[f64]) -> Gauges {
    const ENOUGH_STEPS: usize = 600;
    const GROUPS: usize = 16;
    let count = episodes.lengths.len();
    let few = spans(&episodes.lengths).take_while(|span| span.start < ENOUGH_STEPS).count().max(2).min(count);
    let (groups, each, mut first) = (few.min(GROUPS), few / few.min(GROUPS), 0);
    let of_group = |group: usize| {
        let own = episodes.select(|episode| episode / each == group);
        let steps = first..first + own.step_count();
        first = steps.end;
        scores::weighted_sum(policy, &own, &scaled(count as f64 / each as f64, &weights[steps]))
    };
    let parts: Vec<Vec<f64>> = (0..groups).map(of_group).collect();
    let mut mean = vec![0.0; parts[0].len()];
    parts.iter().for_each(|part| add_scaled(&mut mean, 1.0 / parts.len() as f64, part));
    let (of_few, share) = (variance_of_mean(&parts), (groups * each) as f64 / count as f64);
    Gauges {
        norm: (dot(&mean, &mean) - of_few.unwrap_or(0.0) * (1.0 - share)).max(0.0).sqrt(),
        variance: of_few.map_or(f64::NAN, |variance| variance * share),
        ..Gauges::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::{assert_near, lake, problem, rollouts, true_shift, true_variance};
    use crate::policy::steps::FISHER_DAMPING;
    use crate::replay::numbered::{as_vectors, tabulate, vectorise};
    use crate::utility::{Divergence, Goal, Linear};
    use fitgrad_common::random::{Purpose, stream};
    use fitgrad_common::spaces::Spaces;

    fn cosine(a: &[f64], b: &[f64]) -> f64 {
        dot(a, b) / norm(a) / norm(b)
    }

    /// The step that `optimizer` takes for the entropy of a cart-pole, the minimax's x, and F times that step.
    fn step_and_x(optimizer: Optimizer) -> [Vec<f64>; 3] {
        let mut problem = problem("CartPole-v1", 0.95);
        let Spaces::Vector(spaces) = problem.spec.spaces.clone() else { panic!("a cart-pole has vectors") };
        problem.cells = problem.cells.with_grid(&spaces, Some(6)).unwrap();
        problem.goal = Goal::of(Divergence::entropy(&problem.cells.layout));
        problem.settings.estimator = Estimator::Variational;
        problem.settings.optimizer = Some(optimizer);
        problem.settings.delta = 0.05;
        problem.settings.learning.on_policy_batches = 1;
        let before = Network::new(spaces, &[], 0);
        let acting = Policy::Network(before.clone());
        let episodes = rollouts("CartPole-v1", &acting, 60, 0);
        let sampler = Sampler { problem: &problem, policy: &acting };
        let occupancy = sampler.occupancy(&Baseline { problem: &problem, values: None }, &episodes, None);
        let shadow_reward = &problem.goal.tangent(&occupancy, 0.1).shadow_reward;
        let fresh = Fresh {
            problem: &problem,
            episodes: &episodes,
            steps: 0,
            smoothed: (&problem.goal, 0.1),
            shadow_reward,
            entropy_weight: 0.0,
        };
        let (mut estimator, mut after) = (OnPolicy::default(), before.clone());
        estimator.update(fresh, &mut after, &mut stream(0, Purpose::Update, 0));

        let baseline = Baseline { problem: &problem, values: estimator.critic.as_ref() };
        let x = Minimax::of(&problem).solve(&sampler, &baseline, &episodes, fresh.smoothed).gradient;
        let step: Vec<f64> = after.parameters.iter().zip(&before.parameters).map(|(a, b)| f64::from(a - b)).collect();
        let changes = scaled(1.0 / episodes.step_count() as f64, &scores::along(&acting, &episodes, &step));
        let mut curved = scores::weighted_sum(&acting, &episodes, &changes);
        add_scaled(&mut curved, FISHER_DAMPING, &step);
        [step, x, curved]
    }

    #[test]
    fn the_gauges_are_those_of_the_gradient_that_moves_the_network() {
        let mut lake_problem = problem("FrozenLake-v1", 0.9);
        lake_problem.goal = Goal::of(Linear { place: lake_problem.cells.layout.signal(1), weight: 1.0 });
        let (problem, spaces) = as_vectors(&lake_problem);
        let (mut problem, before) = (problem.into_owned(), Network::new(spaces, &[], 0));
        let table = tabulate(&before, &problem.cells.layout.table);
        let shadow_reward = &problem.cells.layout.only(problem.cells.layout.signal(1), 1.0);
        for estimator in [Estimator::Variational, Estimator::VarianceReduced] {
            problem.settings.estimator = estimator;
            let (mut gradients, mut reported) = (Vec::new(), Vec::new());
            for seed in 0..150 {
                let episodes = &vectorise(&rollouts("FrozenLake-v1", &Policy::Tabular(table.clone()), 1000, seed), &table);
                let fresh = Fresh {
                    problem: &problem,
                    episodes,
                    steps: 0,
                    smoothed: (&problem.goal, 0.0),
                    shadow_reward,
                    entropy_weight: 0.0,
                };
                let mut learner = OnPolicy::default();
                reported.push(learner.update(fresh, &mut before.clone(), &mut stream(seed, Purpose::Update, 0)));
                let baseline = Baseline { problem: &problem, values: learner.critic.as_ref() };
                let x = baseline.gradient(
                    &Sampler { problem: &problem, policy: &Policy::Network(before.clone()) },
                    episodes,
                    shadow_reward,
                );
                gradients.push(if estimator == Estimator::Variational { x } else { learner.recursion.gradient });
            }
            let mean = |of: fn(&Gauges) -> f64| reported.iter().map(of).sum::<f64>() / 150.0;
            assert_near(mean(|gauges| gauges.norm), gradients.iter().map(|gradient| norm(gradient)).sum::<f64>() / 150.0, 0.1);
            assert_near(mean(|gauges| gauges.variance), true_variance(&gradients), 0.2);
            assert_near(mean(|gauges| gauges.chi_square), true_shift(&lake(&problem), &table), 0.03);
        }
    }

    #[test]
    fn a_network_steps_along_the_minimaxs_x() {
        let [step, x, _] = step_and_x(Optimizer::Gradient);
        assert!(cosine(&step, &x) > 0.9999);
        let [_, x, curved] = step_and_x(Optimizer::Natural);
        assert!(cosine(&curved, &x) > 0.999);
        // Adam's first step is the sign of each component.
        let [step, x, _] = step_and_x(Optimizer::Adam);
        assert!(cosine(&step, &x.iter().map(|x| x.signum()).collect::<Vec<_>>()) > 0.9999);
    }
}
