//! The on-policy estimators, against the true model.

use crate::theory::experiments::{World, squared_distance};
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::work::Order;
use fitgrad_learner::markov::chain::Chain;
use fitgrad_learner::markov::counts::Counts;
use fitgrad_learner::on_policy::variational::Minimax;
use fitgrad_learner::on_policy::{NoCritic, Sampler, variance_reduced::Recursion};
use fitgrad_learner::utility::Utility;
use fitgrad_learner::{optimizer::Optimizer, problem::Estimator, training::Training};
use fitgrad_numerics::vector::{dot, mean_and_error, norm};

/// Checks that each component's mean over `samples` is within four standard errors of `truth`.
#[track_caller]
fn assert_unbiased(samples: &[Vec<f64>], truth: &[f64]) {
    for (i, truth) in truth.iter().enumerate() {
        let (mean, error) = mean_and_error(&samples.iter().map(|sample| sample[i]).collect::<Vec<_>>());
        assert!((mean - truth).abs() < 4.0 * error + 1e-3 * truth.abs(), "component {i}: {mean} ± {error}, not {truth}");
    }
}

#[test]
fn the_minimax_iteration_reaches_the_plug_in_gradient_as_delta_vanishes() {
    let world = World::new("FrozenLake-v1", 0.95, true);
    let policy = world.reference_policy("frozenlake-4x4");
    let (log, sampler) =
        (world.log(&policy, 400, 0), Sampler { problem: &world.problem, policy: &Policy::Tabular(policy.clone()) });
    let shadow_reward = world.problem.goal.tangent(&sampler.occupancy(&NoCritic, &log, None), 0.0).shadow_reward;
    let plug_in = sampler.score_gradient(&NoCritic, &log, &shadow_reward, None);
    let distances = [1.0, 0.1, 0.001]
        .map(|delta| squared_distance(&world.variational(&policy, &log, delta, 300), &plug_in).sqrt() / norm(&plug_in));
    assert!(distances[1] < distances[0] / 5.0 && distances[2] < distances[1] / 5.0 && distances[2] < 2e-3, "{distances:?}");
}

#[test]
fn the_variance_reduced_recursion_is_unbiased_along_a_fixed_path() {
    let world = World::new("garnet", 0.8, false);
    let (first, truth) = (world.random_policy(0), world.truth());
    let path = [1.0, 0.9, 0.8]
        .map(|power| Tabular::from_weights(first.table.clone(), first.probabilities.iter().map(|p| p.powf(power)).collect()));
    let run = |seed: u64| {
        let mut recursion = Recursion::default();
        for (step, policy) in (0..).zip(&path) {
            let sampler = Sampler { problem: &world.problem, policy: &Policy::Tabular(policy.clone()) };
            recursion.update(&sampler, &NoCritic, &world.log(policy, 200, 3 * seed + step), (&world.problem.goal, 0.0));
        }
        [recursion.occupancy, recursion.gradient].concat()
    };
    let expected = [Chain::new(&truth, path[2].clone()).occupancy, world.evaluate(&truth, &path[2]).1].concat();
    assert_unbiased(&(0..400).map(run).collect::<Vec<_>>(), &expected);
}

#[test]
fn a_table_steps_along_the_minimaxs_x() {
    for (optimizer, delta) in [(Optimizer::Gradient, 1e-3), (Optimizer::Natural, 1e-3), (Optimizer::Natural, 0.5)] {
        let mut world = World::new("garnet", 0.8, true);
        let settings = &mut world.problem.settings;
        (settings.estimator, settings.optimizer, settings.delta) = (Estimator::Variational, Some(optimizer), delta);
        let (problem, before) = (&world.problem, world.uniform());
        let (log, mut training) = (world.log(&before, 4000, 0), Training::new(problem).unwrap());
        training.learn(problem, &log).unwrap();
        let Policy::Tabular(after) = training.policy(problem) else { panic!("a table was trained") };

        let mut counts = Counts::new(before.table.clone(), problem.spec.signals.len());
        counts.add(&log);
        let model = counts.fit(&problem.spec, problem.objective, &problem.goal);
        let critic = Chain::new(&model, before.clone());
        let sampler = Sampler { problem, policy: &Policy::Tabular(before.clone()) };
        let x = Minimax { delta, bound: 1e6, parts: 4, passes: 1 }.solve(&sampler, &critic, &log, (&problem.goal, 1e-3)).gradient;

        let mut step = Vec::new();
        for row in after.table.rows() {
            let logits: Vec<f64> = after.probabilities[row.clone()].iter().map(|p| p.ln()).collect();
            // The natural step is F⁻¹x, and under a uniform policy F is each pair's occupancy.
            let fisher = if optimizer == Optimizer::Natural { critic.occupancy[row.start] } else { 1.0 };
            step.extend(logits.iter().map(|logit| fisher * (logit - mean_and_error(&logits).0)));
        }
        let cosine = dot(&step, &x) / norm(&step) / norm(&x);
        assert!(cosine > 0.95, "{optimizer:?} at δ = {delta}: {cosine}");
    }
}

#[test]
fn truncated_episodes_bootstrap() {
    let world = World::new("garnet", 0.95, false);
    let (policy, truth) = (world.random_policy(1), world.truth());
    let (critic, wrapped) = (Chain::new(&truth, policy.clone()), Policy::Tabular(policy.clone()));
    let sampler = Sampler { problem: &world.problem, policy: &wrapped };
    let reward = world.problem.goal.tangent(&critic.occupancy, 0.0).shadow_reward;
    let cut_short = |seed| world.rollouts(seed, wrapped.clone()).run(Order::new(0, 2000, 5)).unwrap();
    let logs: Vec<_> = (0..60).map(cut_short).collect();
    assert_unbiased(&logs.iter().map(|log| sampler.occupancy(&critic, log, None)).collect::<Vec<_>>(), &critic.occupancy);
    assert_unbiased(&logs.iter().map(|log| world.fitted(&policy, log)).collect::<Vec<_>>(), &critic.policy_gradient(&reward));
}
