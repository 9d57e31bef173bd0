//! Problems and episodes for the tests.

use crate::cells::Cells;
use crate::markov::chain::{Chain, Process};
use crate::objective::Objective;
use crate::problem::{Problem, Settings};
use crate::utility::{Goal, Linear};
use fitgrad_actor::environments::{no_host, recipe};
use fitgrad_actor::rollout::Rollouts;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::spaces::Spec;
use fitgrad_common::work::{Order, Recipe};

/// The reward of an environment that declares `spec`.
pub(crate) fn problem_of(spec: Spec, discount: f64) -> Problem {
    let objective = Objective::new(discount, None).unwrap();
    let cells = Cells::new(&spec, objective);
    let goal = Goal::of(Linear { place: cells.layout.signal(0), weight: 1.0 });
    Problem { spec, objective, cells, goal, settings: Settings::default() }
}

/// The reward of a built-in environment.
pub(crate) fn problem(env: &str, discount: f64) -> Problem {
    problem_of(Rollouts::new(&recipe(env).unwrap(), 0, no_host).unwrap().spec().clone(), discount)
}

pub(crate) fn rollouts(env: &str, policy: &Policy, count: u32, seed: u64) -> Episodes {
    let mut rollouts = Rollouts::new(&recipe(env).unwrap(), seed, no_host).unwrap();
    rollouts.follow(policy.clone(), false);
    rollouts.run(Order::new(0, count, 1000)).unwrap()
}

/// The true model of the small lake.
pub(crate) fn lake(problem: &Problem) -> Process {
    let Ok(Recipe::Model(model)) = recipe("FrozenLake-v1") else { panic!("it is a model") };
    Process::new(model, problem.objective)
}

/// The χ² of the weights γᵗ on a policy's own episodes, which are cut at the model's time limit.
pub(crate) fn true_shift(truth: &Process, policy: &Tabular) -> f64 {
    let mass = |power: i32| {
        let objective = Objective::new(truth.objective.discount.powi(power), truth.model.time_limit).unwrap();
        Chain::new(&truth.under(objective), policy.clone()).mass()
    };
    mass(0) * mass(2) / mass(1).powi(2) - 1.0
}

/// The trace of the covariance of `samples`.
pub(crate) fn true_variance(samples: &[Vec<f64>]) -> f64 {
    crate::uncertainty::variance_of_mean(samples).unwrap() * samples.len() as f64
}

#[track_caller]
pub(crate) fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found / expected - 1.0).abs() < share, "{found}, not {expected}");
}
