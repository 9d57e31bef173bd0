//! `train` on tabular problems, judged by the exact value of the written policy.

use crate::known::{Gamble, Known};
use crate::support::{MODEL_HEADER, Scratch, assert_close, at, median};
use fitgrad_common::{Error, Result};
use fitgrad_learner::stored::Checkpoint;
use fitgrad_learner::training::Training;
use fitgrad_learner::utility::{Linear, Tangent, Utility};
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

fn reached(options: &str, seeds: u64) -> f64 {
    median((0..seeds).map(|seed| at(&Scratch::new().run(&format!("train {options} --seed {seed}")), "/exact/utility")))
}

#[test]
fn grid_worlds_are_learned_from_few_steps() {
    for (options, goal) in [
        ("FrozenLake-v1 --steps 10000", 0.51),
        ("FrozenLake8x8-v1 --steps 60000", 0.39),
        ("Taxi-v4 --steps 60000", 6.0),
        ("CliffWalking-v1 --steps 10000", -12.4),
        ("FrozenLake8x8-v1 --utility entropy --discount 0.95 --steps 60000", 3.564),
    ] {
        let found = reached(&format!("--env {options}"), 9);
        assert!(found >= goal, "{options} reached {found}");
    }
}

#[test]
fn the_variational_estimator_reaches_the_entropy_goal() {
    assert!(reached("--env FrozenLake8x8-v1 --utility entropy --discount 0.95 --estimator variational --steps 5e6", 1) >= 3.564);
}

#[test]
fn a_run_with_no_budget_stops_by_itself_in_a_new_folder() {
    let scratch = Scratch::new();
    let result = scratch.run("train --env FrozenLake8x8-v1 --utility entropy");
    assert!(["converged", "stalled"].contains(&result["stopped"].as_str().unwrap()));
    assert!(at(&result, "/exact/suboptimality") < 0.01);
    let out = result["out"].as_str().unwrap();
    for file in ["policy.csv", "policy.safetensors"] {
        let written = scratch.run(&format!("evaluate --env FrozenLake8x8-v1 --utility entropy --policy {out}/{file}"));
        assert_close(&[at(&written, "/exact/utility")], &[at(&result, "/exact/utility")], 1e-12);
    }
    assert_eq!(scratch.progress(out).last().unwrap()["steps"], result["steps"]);
}

#[test]
fn a_large_reward_behind_a_small_one_is_found() {
    let (scratch, mut model) = (Scratch::new(), format!("{MODEL_HEADER},,0,1,0,0\n"));
    for s in 0..40 {
        model += &format!("{s},back,0,1,0,{}\n{s},on,{},0.9,0,{}\n", u8::from(s == 0), 39.min(s + 1), 5000 * u32::from(s == 39));
        model += &format!("{s},on,{},0.1,0,0\n", 1.max(s) - 1);
    }
    scratch.write("chain.csv", model);
    for env in ["chain.csv", "examples/machine.csv", "reference/models/garnet.csv"] {
        let result = scratch.run(&format!("train --env {env}"));
        assert!(at(&result, "/exact/utility") >= 0.97 * at(&result, "/exact/optimum"), "{env}: {result}");
    }
}

#[test]
fn the_number_of_actors_does_not_change_the_policy() {
    let scratch = Scratch::new();
    for (i, options) in [
        "FrozenLake8x8-v1 --utility entropy --steps 2e6",
        "Taxi-v4 --estimator variational --steps 3e5",
        "CartPole-v1 --steps 3000",
    ]
    .iter()
    .enumerate()
    {
        let policy = |actors: u32, seed: u32| {
            scratch.run(&format!("train --env {options} --actors {actors} --parallel 2 --seed {seed} --out {i}-{actors}-{seed}"));
            scratch.bytes(&format!("{i}-{actors}-{seed}/policy.safetensors"))
        };
        let alone = policy(1, 4);
        assert!(alone == policy(3, 4) && alone != policy(1, 5), "{options}");
    }
}

#[test]
fn budgets_are_spent_in_full_and_barely_overshot() {
    for options in
        ["Taxi-v4", "CliffWalking-v1 --estimator variational", "FrozenLake-v1 --estimator variance-reduced", "CartPole-v1"]
    {
        let steps = at(&Scratch::new().run(&format!("train --env {options} --steps 12000")), "/steps");
        assert!((12_000.0..=13_200.0).contains(&steps), "{options}: {steps}");
        assert_eq!(Scratch::new().run(&format!("train --env {options} --episodes 37"))["episodes"], 37);
    }
}

#[test]
fn undiscounted_episodes_are_learned() {
    let result = Scratch::new().run("train --env CliffWalking-v1 --discount 1 --steps 20000");
    assert_close(&[at(&result, "/exact/optimum")], &[-13.0], 1e-6);
    assert!(at(&result, "/exact/utility") > -13.2);
}

#[test]
fn only_a_timed_policy_reaches_the_finite_horizon_optimum() {
    let scratch = Scratch::new();
    // Waiting pays 1 a step and leaving pays 5 once, so the best plan leaves at the last step, for 8.
    scratch.write("wait.csv", format!("{MODEL_HEADER},,a,1,0,0\na,wait,a,1,0,1\na,leave,end,1,1,5\n"));
    let value = |more: &str| {
        at(&scratch.run(&format!("train --env wait.csv --discount 1 --horizon 4 --steps 20000 {more}")), "/exact/utility")
    };
    let stationary = |p: f64| (0..4).map(|t| (1.0 - p).powi(t) * (1.0 + 4.0 * p)).sum::<f64>();
    let best = (0..=1000).map(|i| stationary(f64::from(i) / 1000.0)).fold(0.0, f64::max);
    assert_close(&[value("--time-in-state"), value("--time-in-state --ridge 1e-9"), value("")], &[8.0, 8.0, best], 0.03);
    let climbed = ["natural", "gradient", "adam"].map(|name| value(&format!("--time-in-state --ridge 1e-9 --optimizer {name}")));
    assert_close(&climbed, &[8.0; 3], 0.03);
}

#[test]
fn a_ridge_leaves_the_choice_of_optimiser_in_force() {
    let options = "--env reference/models/garnet.csv --discount 0.9 --steps 3000 --ridge 1e-3";
    // All of them end at the optimum of the fit, so it is their paths that differ.
    let scratch = Scratch::new();
    let mut paths = ["natural", "gradient", "adam", "projected"].map(|name| {
        scratch.run(&format!("train {options} --optimizer {name} --out {name}"));
        scratch.progress(name).iter().map(|record| at(record, "/exact_utility")).sum::<f64>()
    });
    paths.sort_by(f64::total_cmp);
    assert!(paths.windows(2).all(|pair| pair[0] != pair[1]), "{paths:?}");
}

#[test]
fn every_optimiser_climbs() {
    for optimizer in ["natural", "gradient", "adam", "projected"] {
        for estimator in ["fitted", "variational", "variance-reduced"] {
            let found = reached(
                &format!(
                    "--env reference/models/garnet.csv --discount 0.9 --steps 5e5 --optimizer {optimizer} --estimator {estimator}"
                ),
                1,
            );
            let ends = ["evaluate", "solve"]
                .map(|command| Scratch::new().run(&format!("{command} --env reference/models/garnet.csv --discount 0.9")));
            let (uniform, optimum) = (at(&ends[0], "/exact/utility"), at(&ends[1], "/optimum"));
            assert!(found - uniform > 0.8 * (optimum - uniform), "{optimizer}, {estimator}: {found} of {optimum}");
        }
    }
}

#[test]
fn flags_win_over_the_file_and_run_toml_repeats_the_run() {
    let scratch = Scratch::new();
    scratch.write("mine.toml", "env = 'FrozenLake-v1'\nepisodes = 50\nutility = ['reward', 'entropy:0.1']\nseed = 3\n");
    assert_eq!(scratch.run("train --config mine.toml --episodes 80 --out a")["episodes"], 80);
    scratch.run("train --config a/run.toml --out b");
    assert_eq!(scratch.text("a/policy.csv"), scratch.text("b/policy.csv"));
}

#[test]
fn a_file_is_typed_as_flags_are() {
    let scratch = Scratch::new();
    let lake = "env = 'FrozenLake-v1'\n";
    scratch.write("a.toml", format!("{lake}steps = 2e3\ndiscount = '0.9'\nlimit = {{cost = 0.9}}\nutility = 'reward'"));
    scratch.run("train --config a.toml --out a");
    scratch.run("train --env FrozenLake-v1 --steps 2000 --discount 0.9 --limit cost=0.9 --out b");
    assert_eq!(scratch.text("a/run.toml"), scratch.text("b/run.toml"));
    for (line, words) in [
        ("seed = [0, 1]", ["--seed", "one value"]),
        ("steps = -5", ["--steps", "whole number"]),
        ("estimator = 'best'", ["--estimator", "variational"]),
        ("linger = 'yes'", ["--linger", "true or false"]),
    ] {
        scratch.write("wrong.toml", format!("{lake}{line}"));
        scratch.fails("train --config wrong.toml", 2, &words);
    }
    scratch.write("export.toml", "policy = 'a'");
    scratch.fails("export --config export.toml", 2, &["--out is needed"]);
    scratch.run("export --config export.toml --out a.onnx");
}

#[test]
fn labels_stay_text_in_reports_and_spreadsheets() {
    let scratch = Scratch::new();
    scratch.write("odd.csv", format!("{MODEL_HEADER},,<script>,1,0,0\n<script>,=SUM(A1),<script>,1,0,1\n<script>,b,end,1,1,0\n"));
    scratch.run("train --env odd.csv --steps 1000 --out run");
    assert!(scratch.text("run/report.html").contains("&lt;script&gt;") && !scratch.text("run/report.html").contains("<script>"));
    assert!(scratch.text("run/policy.csv").contains(",'=SUM(A1),"));
    assert!(at(&scratch.run("evaluate --env odd.csv --policy run/policy.csv"), "/exact/utility") > 99.0);
}

/// The reward, until it has been asked for some number of tangents.
struct Failing(Linear, AtomicIsize);

impl Utility for Failing {
    fn value(&self, occupancy: &[f64]) -> f64 {
        self.0.value(occupancy)
    }

    fn tangent(&self, occupancy: &[f64], slack: f64) -> Tangent {
        self.1.fetch_sub(1, Ordering::Relaxed);
        self.0.tangent(occupancy, slack)
    }

    fn check(&self) -> Result<()> {
        if self.1.load(Ordering::Relaxed) < 0 { Err(Error::Interrupted) } else { Ok(()) }
    }
}

#[test]
fn an_update_that_fails_leaves_no_trace() {
    let gamble = Gamble { chance: 0.1, loss: 3.0, ending: 0.1 };
    for mut known in [Known::of(gamble.model(), 0.9, None), Known::of_gamble(gamble, 0.9)] {
        let utility = Arc::new(Failing(Linear { place: known.problem.cells.layout.signal(0), weight: 1.0 }, isize::MAX.into()));
        known.problem.goal.terms = vec![(1.0, utility.clone())];
        let settings = &mut known.problem.settings;
        (settings.budget.steps, settings.learning.early_steps, settings.learning.width) = (Some(2000), 0.0, 8);
        let problem = &known.problem;
        let bytes = |training: &mut Training| Checkpoint::new(training, problem, "", 0.0).unwrap().encode();
        let (mut training, mut rollouts) = (Training::new(problem).unwrap(), known.rollouts());
        while training.stop(problem).is_none() {
            let (round, before) = (training.round(problem), bytes(&mut training));
            rollouts.follow(round.policy, false);
            let episodes = rollouts.run(round.order).unwrap();
            utility.1.store(0, Ordering::Relaxed);
            if training.learn(problem, &episodes) == Err(Error::Interrupted) {
                assert!(bytes(&mut training) == before);
                utility.1.store(isize::MAX, Ordering::Relaxed);
                training.learn(problem, &episodes).unwrap();
            }
        }
        utility.1.store(isize::MAX, Ordering::Relaxed);
        assert!(bytes(&mut training) == bytes(&mut known.train(|_| {})));
    }
}
