//! Small, seeded versions of the experiments of docs/theory.md.

#[path = "../../examples/theory/experiments.rs"]
pub mod experiments;

use experiments::{Penalised, World, slope};
use fitgrad_learner::problem::Estimator;
use fitgrad_learner::utility::Goal;

fn lake(entropy: bool) -> (World, fitgrad_common::policy::Tabular) {
    let world = World::new("FrozenLake-v1", 0.95, entropy);
    let policy = world.reference_policy("frozenlake-4x4");
    (world, policy)
}

#[test]
fn double_fitted_iteration_is_the_plug_in_gradient() {
    let (world, policy) = lake(false);
    assert!(world.plug_in_distances(&policy, 1000).iter().all(|distance| *distance < 1e-11));
}

#[test]
fn the_fitted_gradient_meets_the_cramer_rao_bound() {
    let (world, policy) = lake(false);
    let bound = world.cramer_rao(&policy, &policy);
    for episodes in [4000, 16_000] {
        let ratio = world.fitted_error(&policy, &policy, episodes, 300) * f64::from(episodes) / bound;
        assert!((0.8..1.25).contains(&ratio), "{episodes}: {ratio}");
    }
}

#[test]
fn the_variational_error_falls_as_one_over_n() {
    let (world, policy) = lake(true);
    let found = slope(&[500, 2000, 8000].map(|episodes| (episodes.into(), world.variational_error(&policy, episodes, 60))));
    assert!((-1.2..-0.8).contains(&found), "{found}");
}

#[test]
fn exact_ascent_reaches_the_optimum_from_every_start() {
    let gaps = World::new("garnet", 0.9, true).ascent_gaps(20, 1000, 2.0);
    assert!(gaps[999] < gaps[99] / 10.0 && gaps[999] < 1e-3, "{} then {}", gaps[99], gaps[999]);
    let mut strong = World::new("garnet", 0.9, false);
    strong.problem.goal = Goal::of(Penalised(10.0, strong.problem.cells.layout.pairs()));
    assert!(strong.ascent_gaps(20, 1000, 0.1)[999] < 1e-6);
}

#[test]
fn the_sampled_gap_falls_with_the_episodes() {
    let world = World::new("FrozenLake-v1", 0.99, false);
    for estimator in [Estimator::Fitted, Estimator::Variational, Estimator::VarianceReduced] {
        let gaps = [100, 10_000].map(|episodes| world.trained_gap(estimator, episodes, 6));
        assert!(gaps[1] < gaps[0] / 5.0, "{estimator:?}: {gaps:?}");
    }
}

#[test]
fn intervals_cover_the_truth() {
    for (world, policy) in [lake(false), lake(true)] {
        for behaviour in [policy.clone(), world.uniform()] {
            let (utility, gradient) = world.coverage(&policy, &behaviour, 2000, 200);
            assert!(utility > 0.9 && (0.92..=0.98).contains(&gradient), "{utility}, {gradient}");
        }
    }
}

#[test]
fn fitting_beats_importance_sampling() {
    let (world, policy) = lake(false);
    for (behaviour, least) in [(policy.clone(), 8.0), (world.uniform(), 100.0)] {
        let ratio = world.importance_error(&policy, &behaviour, 2000, 400) / world.fitted_error(&policy, &behaviour, 2000, 400);
        assert!(ratio >= least, "{ratio}");
    }
}
