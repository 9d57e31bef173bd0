//! Times the parts that no command runs alone, and prints them as JSON. `benches/run.py` sets them beside the peers.

use fitgrad::recipe;
use fitgrad_actor::environments::no_host;
use fitgrad_actor::rollout::Rollouts;
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::spaces::Spaces;
use fitgrad_common::work::Order;
use fitgrad_learner::cells::Cells;
use fitgrad_learner::objective::Objective;
use fitgrad_learner::offline::estimate::{Study, literal::Ridge};
use fitgrad_learner::problem::{Class, Problem, Settings};
use fitgrad_learner::utility::{Goal, Linear};
use std::{hint::black_box, time::Instant};

fn seconds<T>(repeats: usize, mut work: impl FnMut() -> T) -> Vec<f64> {
    let once = |_| {
        let started = Instant::now();
        black_box(work());
        started.elapsed().as_secs_f64()
    };
    (0..repeats).map(once).collect()
}

/// The reward in `env`, and a policy that acts at random there.
fn setup(env: &str, class: Class) -> (Problem, Policy, Rollouts) {
    let mut rollouts = Rollouts::new(&recipe(env).unwrap(), 0, no_host).unwrap();
    let (spec, objective) = (rollouts.spec().clone(), Objective::new(0.9, None).unwrap());
    let policy = match &spec.spaces {
        Spaces::Vector(spaces) => Policy::Network(Network::new(spaces.clone(), &[64, 64], 0)),
        spaces => Policy::uniform(spaces),
    };
    rollouts.follow(policy.clone(), false);
    let cells = Cells::new(&spec, objective);
    let goal = Goal::of(Linear { place: cells.layout.signal(0), weight: 1.0 });
    (Problem { spec, objective, cells, goal, settings: Settings { class, ..Settings::default() } }, policy, rollouts)
}

/// Steps a second of a trained policy on CartPole.
fn rollouts(policy: &str) -> Vec<f64> {
    let (mut rollouts, order) = (setup("CartPole-v1", Class::Usual).2, Order::new(0, 4000, 500));
    rollouts.follow(fitgrad::load_policy(policy.as_ref()).unwrap(), false);
    let steps = rollouts.run(order).unwrap().step_count() as f64;
    seconds(5, || rollouts.run(order)).iter().map(|seconds| steps / seconds).collect()
}

/// The two solves on 100,000 steps, with `weights` features shared between CartPole's two actions.
fn update(weights: &str) -> Vec<f64> {
    let (problem, policy, mut rollouts) = setup("CartPole-v1", Class::Fourier(weights.parse::<usize>().unwrap() / 2));
    let log = rollouts.run(Order::new(0, 4500, 500)).unwrap();
    let study = Study::new(&problem, &policy, &log).unwrap();
    let weights = study.design.weigh(|_| 1.0);
    seconds(5, || study.fit(&weights, None)).iter().map(|seconds| seconds * 1e5 / log.step_count() as f64).collect()
}

/// The gradient in two solves and by the literal iteration, on a model of 2,000 pairs.
fn literal(model: &str) -> Vec<f64> {
    let (problem, policy, mut rollouts) = setup(model, Class::Usual);
    let log = rollouts.run(Order::new(0, 100, 40)).unwrap();
    let study = Study::new(&problem, &policy, &log).unwrap();
    let fit = || study.fit(&study.design.weigh(|_| 1.0), None);
    let shadow_reward = fit().tangent.shadow_reward;
    let slow = seconds(1, || study.iterate(&mut Ridge::new(0.0), &shadow_reward, &[1.0; 100], 1e-2).unwrap());
    [seconds(1, || study.gradient(&fit().sensitivity)), slow].concat()
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let found = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["rollouts", policy, ..] => rollouts(policy),
        ["update", weights, ..] => update(weights),
        ["literal", model, ..] => literal(model),
        _ => return eprintln!("run `python3 benches/run.py`, which gives this program its work"),
    };
    println!("{found:?}");
}
