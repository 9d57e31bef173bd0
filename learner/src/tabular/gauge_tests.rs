//! A table's gauges, against the spread over many logs of a known model.

use crate::examples::{assert_near, lake, problem, rollouts, true_shift, true_variance};
use crate::markov::chain::{Chain, Process};
use crate::markov::counts::Counts;
use crate::markov::evidence::Evidence;
use crate::objective::Objective;
use crate::on_policy::Sampler;
use crate::on_policy::variance_reduced::Recursion;
use crate::on_policy::variational::Minimax;
use crate::problem::{Estimator, Problem};
use crate::progress::Diagnostics;
use crate::training::Training;
use crate::utility::{Goal, Linear, Utility};
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::random::{Purpose, stream};
use fitgrad_numerics::vector::{mean_and_error, norm};

/// The chance of falling into a hole, which every episode tells something of.
fn falling() -> (Problem, Vec<f64>, Tabular) {
    let mut problem = problem("FrozenLake-v1", 0.9);
    problem.goal = Goal::of(Linear { place: problem.cells.layout.signal(1), weight: 1.0 });
    let shadow_reward = problem.goal.tangent(&problem.cells.layout.zeros(), 0.0).shadow_reward;
    let uniform = Tabular::uniform(problem.cells.layout.table.clone(), 1);
    (problem, shadow_reward, uniform)
}

fn fit(problem: &Problem, episodes: &Episodes) -> (Counts, Process) {
    let mut counts = Counts::new(problem.cells.layout.table.clone(), problem.spec.signals.len());
    counts.add(episodes);
    let process = counts.fit(&problem.spec, problem.objective, &problem.goal);
    (counts, process)
}

#[test]
fn the_fitted_gauges_are_true_even_of_a_policy_that_is_nearly_deterministic() {
    let (problem, shadow_reward, uniform) = falling();
    let truth = lake(&problem);
    let visits = Chain::new(&truth.under(Objective::new(1.0, Some(100)).unwrap()), uniform.clone()).occupancy;
    for rest in [0.3, 1e-18] {
        let weights = (0..uniform.probabilities.len()).map(|pair| if pair % 4 == pair / 4 % 3 { 1.0 } else { rest }).collect();
        let exact = Chain::new(&truth, Tabular::from_weights(uniform.table.clone(), weights));
        let (mut gradients, mut advantages, mut reported) = (Vec::new(), Vec::new(), Vec::new());
        for seed in 0..150 {
            let (counts, process) = fit(&problem, &rollouts("FrozenLake-v1", &Policy::Tabular(uniform.clone()), 4000, seed));
            let chain = Chain::new(&process, exact.policy.clone());
            gradients.push(chain.policy_gradient(&shadow_reward));
            let own = chain.values(&process.rewards(&shadow_reward), &[]).advantages;
            let share = |pair: usize| 0.25 * exact.weights[pair / 4] / exact.mass();
            advantages.push(own.iter().enumerate().map(|(pair, advantage)| advantage * share(pair).sqrt()).collect());
            let evidence = Evidence { counts: &counts, process: &process };
            let (gauges, variance) =
                evidence.gauges(&chain, |_| shadow_reward.clone(), 4, &mut stream(seed, Purpose::Resample, 0));
            reported.push([gauges.norm, gauges.variance, gauges.chi_square, variance]);
        }
        let mean = |i: usize| mean_and_error(&reported.iter().map(|gauges| gauges[i]).collect::<Vec<_>>()).0;
        let pairs = exact.occupancy.iter().zip(&visits).take(uniform.probabilities.len());
        assert_near(mean(2), crate::uncertainty::chi_square(pairs.map(|(mass, visits)| (*visits, mass / visits))), 0.05);
        assert_near(mean(3), true_variance(&advantages), 0.15);
        if rest > 0.1 {
            assert_near(mean(0), norm(&exact.policy_gradient(&shadow_reward)), 0.05);
            assert_near(mean(1), true_variance(&gradients), 0.15);
        } else {
            assert!(mean(1) < 1e-20 && mean(3) > 1e-5);
        }
    }
}

#[test]
fn the_on_policy_gauges_are_those_of_the_sampled_gradient() {
    let (mut problem, shadow_reward, uniform) = falling();
    let (policy, truth) = (Policy::Tabular(uniform.clone()), lake(&problem));
    for estimator in [Estimator::Variational, Estimator::VarianceReduced] {
        problem.settings.estimator = estimator;
        let (mut gradients, mut reported) = (Vec::new(), Vec::new());
        for seed in 0..150 {
            let (episodes, mut training) = (rollouts("FrozenLake-v1", &policy, 2000, seed), Training::new(&problem).unwrap());
            training.learn(&problem, &episodes).unwrap();
            reported.push(training.diagnostics().clone());
            let (process, sampler) = (fit(&problem, &episodes).1, Sampler { problem: &problem, policy: &policy });
            let (critic, mut recursion) = (Chain::new(&process, uniform.clone()), Recursion::default());
            recursion.update(&sampler, &critic, &episodes, (&problem.goal, 0.0));
            let x = Minimax::of(&problem).solve(&sampler, &critic, &episodes, (&problem.goal, 0.0)).gradient;
            gradients.push(if estimator == Estimator::Variational { x } else { recursion.gradient });
        }
        let mean = |of: fn(&Diagnostics) -> f64| mean_and_error(&reported.iter().map(of).collect::<Vec<_>>()).0;
        assert_near(
            mean(|found| found.gradient_norm),
            norm(&Chain::new(&truth, uniform.clone()).policy_gradient(&shadow_reward)),
            0.1,
        );
        assert_near(mean(|found| found.gradient_variance), true_variance(&gradients), 0.2);
        assert_near(mean(|found| found.chi_square), true_shift(&truth, &uniform), 0.03);
    }
}
