//! Problems and episodes for the tests.

use crate::cells::Cells;
use crate::objective::Objective;
use crate::problem::{Problem, Settings};
use crate::utility::{Goal, Linear};
use fitgrad_actor::environments::{no_host, recipe};
use fitgrad_actor::rollout::Rollouts;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::policy::Policy;
use fitgrad_common::spaces::Spec;
use fitgrad_common::work::Order;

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
