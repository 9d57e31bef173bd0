//! The suboptimality bound, and the stops that rest on it.

use crate::known::{Gamble, Known, random_model};
use crate::support::{Scratch, at};
use fitgrad_common::policy::Policy;
use fitgrad_learner::problem::Estimator;
use fitgrad_learner::progress::Stop;
use fitgrad_learner::tabular::exact;
use fitgrad_learner::utility::{Divergence, Goal, Utility, WorstCase};

/// Sizes, discounts, horizons, endings, rare losses and utilities, in turns of different lengths.
fn varied(seed: u64) -> Known {
    let turn = seed as usize;
    let model = random_model([1, 2, 5, 12, 30][turn % 5], [0.0, 0.05, 0.3][turn % 3], [1e-3, 0.0, 1e-4, 1e-5][turn % 4], seed);
    let mut known = Known::of(model, [0.5, 0.9, 0.9, 0.95, 0.99, 0.8, 0.9][turn % 7], (turn % 11 == 3).then_some(6));
    let (layout, problem) = (known.problem.cells.layout.clone(), &mut known.problem);
    (problem.settings.seed, problem.settings.timed) = (seed, problem.objective.horizon.is_some());
    match turn % 13 {
        4 => problem.goal = Goal::of(Divergence::entropy(&layout)),
        9 => problem.goal = Goal::of(WorstCase(vec![layout.signal(0), layout.signal(1)])),
        _ => {}
    }
    // A third of the runs stop by themselves.
    problem.settings.budget.steps = (turn % 9 >= 3).then_some([3000, 30_000, 300_000][turn / 9 % 3]);
    known
}

#[test]
fn the_bound_holds_at_every_update_and_converged_is_true() {
    const RUNS: u64 = 240;
    let (mut broken, mut converged, mut updates) = (0, 0, 0);
    for seed in 0..RUNS {
        let known = varied(seed);
        let (problem, optimum) = (&known.problem, exact::solve(&known.truth(), &known.problem.goal, 1e10).unwrap().optimum);
        let gap = |policy: Policy| optimum - problem.goal.value(&known.occupancy(policy));
        let mut is_broken = false;
        let training = known.train(|training| {
            let bound = training.diagnostics().suboptimality_bound.expect("the model declares its ranges");
            is_broken |= bound < gap(training.policy(problem)) - 1e-9;
            updates += 1;
        });
        broken += u64::from(is_broken);
        if training.stop(problem) == Some(Stop::Converged) {
            converged += 1;
            assert!(gap(training.policy(problem)) <= 0.02 * gap(Policy::uniform(&problem.spec.spaces)) + 1e-9, "seed {seed}");
        }
    }
    println!("{broken} of {RUNS} runs had a bound under the gap, in {updates} updates; {converged} converged");
    assert!(100 * broken <= RUNS && converged > 0);
}

#[test]
fn a_rare_loss_is_waited_for() {
    let scratch = Scratch::new();
    for (chance, loss) in [(1e-3, -2e3), (1e-5, -2e5)] {
        let rows = format!(",,0,1,0,0\n0,gamble,0,{},0,1\n0,gamble,0,{chance},0,{loss}\n0,safe,0,1,0,0.5\n", 1.0 - chance);
        scratch.write("rare.csv", crate::support::MODEL_HEADER.to_owned() + &rows);
        for seed in 0..10 {
            let result = scratch.run(&format!("train --env rare.csv --seed {seed}"));
            assert!(at(&result, "/exact/utility") > 49.0, "{chance}: {result}");
        }
    }
}

#[test]
fn the_bound_is_of_use_on_the_grid_worlds() {
    let scratch = Scratch::new();
    for env in ["Taxi-v4", "CliffWalking-v1"] {
        let result = scratch.run(&format!("train --env {env} --steps 2e6"));
        let first_gap = at(&result, "/exact/optimum") - at(&scratch.run(&format!("evaluate --env {env}")), "/exact/utility");
        assert!(at(&result, "/suboptimality_bound") < 0.1 * first_gap, "{result}");
    }
    scratch.run("train --env FrozenLake8x8-v1 --steps 2e6 --out lake");
    let bounds: Vec<f64> = scratch.progress("lake").iter().map(|line| at(line, "/suboptimality_bound")).collect();
    assert!(bounds.iter().all(|&bound| bound <= 1.0) && bounds[bounds.len() - 1] < 0.25, "{bounds:?}");
}

#[test]
fn a_tolerance_stops_the_run_once_the_bound_is_under_it() {
    let result = Scratch::new().run("train --env FrozenLake8x8-v1 --utility entropy --discount 0.95 --tolerance 0.05");
    assert_eq!(result["stopped"], "tolerance");
    let bound = at(&result, "/suboptimality_bound");
    assert!(at(&result, "/exact/suboptimality") <= bound && bound < 0.05);
}

#[test]
fn a_tolerance_out_of_reach_ends_with_the_reason() {
    for (options, reason) in [
        ("FrozenLake-v1 --tolerance 1e-6", "would not fall that far"),
        ("FrozenLake-v1 --discount 1 --horizon 20 --tolerance 1e-3", "would not fall that far"),
        ("CartPole-v1 --estimator variational --tolerance 1e-3", "a network has no"),
    ] {
        let result = Scratch::new().run(&format!("train --env {options}"));
        assert!(result["stopped"] != "tolerance" && result["reason"].as_str().unwrap().contains(reason), "{result}");
    }
}

#[test]
fn a_network_has_converged_only_when_fresh_episodes_show_it() {
    for seed in 0..5 {
        let scratch = Scratch::new();
        let result = scratch.run(&format!("train --env CartPole-v1 --estimator variational --seed {seed} --out run"));
        let gap = 100.0 - at(&scratch.run("evaluate --env CartPole-v1 --policy run --episodes 2000"), "/utility/estimate");
        assert!(result["stopped"] == "converged" && gap < 1.6, "{gap}: {result}");
        assert!((at(&result, "/suboptimality_estimate") - gap).abs() < 1.0, "{gap}: {result}");
        assert!(scratch.progress("run").iter().rev().skip(1).all(|line| line["suboptimality_estimate"].is_null()));
    }
    let unfinished = Scratch::new().run("train --env CartPole-v1 --estimator variational --steps 5000");
    assert!(unfinished["suboptimality_estimate"].is_null());
}

#[test]
fn a_networks_estimate_is_near_the_true_gap_or_null() {
    let mut given = 0;
    // Without a loss the optimum is at the ceiling of 10. With one it is 4, and the ceiling says nothing.
    for (loss, steps, seed) in
        (0..40).map(|seed| ([0.0, 2.0][seed % 2], [2000, 10_000, 50_000, 400_000][seed / 2 % 4], seed as u64))
    {
        let mut known = Known::of_gamble(Gamble { chance: 0.3, loss, ending: 0.0 }, 0.9);
        known.problem.spec.signals[0].range = Some((-loss, 1.0));
        let settings = &mut known.problem.settings;
        (settings.estimator, settings.seed, settings.budget.steps) = (Estimator::Variational, seed, Some(steps));
        let training = known.train(|_| {});
        let gap = (10.0 - 3.0 * loss) * (1.0 - known.boldness(training.policy(&known.problem)));
        if let Some(estimate) = training.diagnostics().suboptimality_estimate {
            given += 1;
            assert!(loss == 0.0 && (estimate - gap).abs() < 0.1, "{estimate}, where the gap is {gap}");
        }
    }
    assert!(given >= 5, "{given}");
}
