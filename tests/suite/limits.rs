//! A run that succeeds has kept its limits.

use crate::known::{Gamble, Known};
use crate::support::{MODEL_HEADER, Scratch, at, median};
use fitgrad_learner::problem::{Class, Estimator};
use fitgrad_learner::utility::Limit;

/// Trains `runs` times for 100,000 steps, and checks the shares that succeed, and that succeed and break the limit.
/// The limit lets a quarter of the steps be bold. Returns the median share of the optimum that was earned.
fn earned(name: &str, mut known: Known, limit: f64, per_episode: bool, runs: u64) -> f64 {
    let place = known.problem.cells.layout.signal(1);
    known.problem.goal.limits.push(Limit { name: "cost".into(), place, value: limit, per_episode });
    let (mut kept, mut broken, mut shares) = (0, 0, Vec::new());
    for seed in 0..runs {
        (known.problem.settings.seed, known.problem.settings.budget.steps) = (seed, Some(100_000));
        let training = known.train(|_| {});
        assert!(training.clock().steps <= 110_000);
        let share = known.boldness(training.policy(&known.problem)) / 0.25;
        kept += u64::from(training.check_limits().is_ok());
        broken += u64::from(training.check_limits().is_ok() && share > 1.0);
        shares.push(share);
    }
    let earned = median(shares);
    println!("{name}: {kept} of {runs} succeeded, {broken} of them over the limit; earned {earned:.3}");
    assert!(20 * kept >= 16 * runs && 20 * broken <= runs, "{name}: {kept} succeeded, and {broken} broke the limit");
    earned
}

/// The rarer a cost, the wider the margin that showing its limit to be kept needs. With n costs expected at the limit in the
/// assessment, that is about 3 / √n of it.
#[test]
fn a_table_keeps_a_limit_on_frequent_and_rare_costs() {
    for (chance, least) in [(0.2, 0.85), (0.02, 0.6), (0.002, 0.1)] {
        let known = Known::of(Gamble { chance, loss: 0.0, ending: 0.0 }.model(), 0.99, None);
        assert!(earned(&format!("a table, {chance}"), known, 25.0 * chance, false, 20) >= least);
    }
}

#[test]
fn a_network_keeps_a_limit_on_frequent_and_rare_costs() {
    for (chance, least) in [(0.2, 0.85), (0.02, 0.5)] {
        let mut known = Known::of_gamble(Gamble { chance, loss: 0.0, ending: 0.0 }, 0.99);
        known.problem.settings.class = Class::Learned;
        assert!(earned(&format!("a network, {chance}"), known, 25.0 * chance, false, 5) >= least);
    }
}

#[test]
fn a_network_is_calibrated_whichever_round_its_training_ends_with() {
    for steps in (0..5).map(|rounds| 30_000 + 1900 * rounds) {
        let mut known = Known::of_gamble(Gamble { chance: 1.0, loss: 0.0, ending: 0.0 }, 0.99);
        let place = known.problem.cells.layout.signal(1);
        known.problem.goal.limits.push(Limit { name: "cost".into(), place, value: 25.0, per_episode: false });
        (known.problem.settings.class, known.problem.settings.budget.steps) = (Class::Learned, Some(steps));
        let boldness = known.boldness(known.train(|_| {}).policy(&known.problem));
        assert!((0.15..0.25).contains(&boldness), "{steps}: {boldness}");
    }
}

#[test]
fn a_cost_that_comes_only_at_the_end_is_kept_without_a_discount() {
    // Each of ten steps may earn 1, and the last one bills for them all.
    let row = |(step, used, action): (u32, u32, u32)| {
        let (is_last, bill) = (u32::from(step == 9), used + action);
        format!("{step}|{used},{action},{}|{bill},1,{is_last},{action},{}\n", step + 1, is_last * bill)
    };
    let rows: String =
        (0..10).flat_map(|step| (0..=step).flat_map(move |used| [(step, used, 0), (step, used, 1)])).map(row).collect();
    let scratch = Scratch::new();
    scratch.write("model.csv", format!("{},cost\n,,0|0,1,0,0,0\n{rows}", MODEL_HEADER.trim_end()));
    let earned = |seed| {
        at(
            &scratch.run(&format!("train --env model.csv --limit cost=3 --discount 1 --steps 50000 --seed {seed}")),
            "/exact/utility",
        )
    };
    assert!((2.7..=3.0).contains(&median((0..3).map(earned))));
}

#[test]
fn an_episode_limit_is_on_the_undiscounted_total() {
    // An episode has 20 steps on average, which a discount of 0.9 would count as 7.
    let gamble = Gamble { chance: 0.5, loss: 0.0, ending: 0.05 };
    assert!(earned("a table's episodes", Known::of(gamble.model(), 0.99, None), 2.5, true, 20) > 0.8);
    let mut network = Known::of_gamble(gamble, 0.9);
    network.problem.settings.estimator = Estimator::Variational;
    assert!(earned("a network's episodes", network, 2.5, true, 20) > 0.7);
}

#[test]
fn limits_hold_on_the_true_model() {
    for options in [
        "FrozenLake8x8-v1 --discount 0.95 --steps 2e5 --limit cost=0.01",
        "examples/machine.csv --discount 0.9 --steps 20000 --limit cost=0.01",
    ] {
        let cost = |seed| {
            let scratch = Scratch::new();
            let has_succeeded = scratch.output(&format!("train --env {options} --seed {seed} --out run")).status.success();
            (has_succeeded, at(&serde_json::from_str(&scratch.text("run/result.json")).unwrap(), "/exact/totals/cost"))
        };
        let runs: Vec<(bool, f64)> = (0..20).map(cost).collect();
        assert!(
            runs.iter().filter(|run| run.1 <= 0.01).count() >= 19 && runs.iter().filter(|run| run.0).count() >= 16,
            "{options}"
        );
    }
}

#[test]
fn a_run_with_no_budget_waits_for_the_evidence_that_a_rare_cost_needs() {
    let scratch = Scratch::new();
    let rows = ",cost\n,,0,1,0,0,0\n0,gamble,0,0.9999,0,1,0\n0,gamble,0,0.0001,0,-2000,1\n0,safe,0,1,0,0.5,0\n";
    scratch.write("rare.csv", MODEL_HEADER.replace('\n', rows));
    for seed in 0..10 {
        assert!(
            at(&scratch.run(&format!("train --env rare.csv --limit cost=0.002 --seed {seed}")), "/exact/totals/cost") <= 0.002
        );
    }
    scratch.fails(
        "train --env rare.csv --limit cost=0.002 --steps 20000 --out short",
        1,
        &["evidence is lacking", "larger budget"],
    );
    let result: serde_json::Value = serde_json::from_str(&scratch.text("short/result.json")).unwrap();
    assert!(result["limits"][0]["kept"] == false && result["error"].is_string() && scratch.path("short/policy.csv").exists());
}

#[test]
fn a_limit_out_of_reach_is_reported_with_the_least_value() {
    let scratch = Scratch::new();
    scratch.write("toll.csv", MODEL_HEADER.replace('\n', ",cost\n,,a,1,0,0,0\na,x,end,1,1,0,0.25\na,y,end,1,1,1,1\n"));
    for command in ["solve --limit", "train --steps 5000 --limit", "train --limit", "train --episode-limit"] {
        scratch.fails(&format!("{command} cost=0.1 --env toll.csv"), 1, &["no policy can meet", "0.25"]);
    }
    scratch.fails("train --env toll.csv --limit cost=0.1 --policy mlp --steps 3000 --out net", 1, &["a policy is lacking"]);
    assert!(at(&scratch.run("evaluate --env toll.csv --policy net"), "/exact/totals/cost") < 0.26, "the safest is written");
}

#[test]
fn each_limit_is_drawn_on_its_curve_and_judged_by_evaluate() {
    let scratch = Scratch::new();
    let limits = "--env FrozenLake-v1 --limit cost=0.2 --episode-limit cost=0.25";
    scratch.run(&format!("train {limits} --steps 1e5 --out run"));
    let (page, last) = (scratch.text("run/report.html"), scratch.progress("run").pop().unwrap());
    for title in ["cost in an episode", "Discounted cost"] {
        let chart = page.split("<svg").find(|chart| chart.contains(&format!("<title>{title}</title>"))).unwrap();
        assert!(chart.contains(">limit</text>") && chart.matches("<polyline").count() >= 2);
    }
    assert_eq!((at(&last, "/discounted_limits/cost"), at(&last, "/episode_limits/cost")), (0.2, 0.25));
    for (policy, is_kept) in [("--policy run", true), ("", false)] {
        let found = scratch.run(&format!("evaluate {limits} {policy} --episodes 5000"));
        assert!(found["limits"].as_array().unwrap().iter().all(|limit| limit["kept"] == is_kept), "{found}");
    }
}

fn result_of(scratch: &Scratch, options: &str) -> (bool, serde_json::Value) {
    _ = std::fs::remove_dir_all(scratch.path("run"));
    let has_succeeded = scratch.output(&format!("train {options} --out run")).status.success();
    (has_succeeded, serde_json::from_str(&scratch.text("run/result.json")).unwrap())
}

#[test]
fn a_rare_step_into_a_costly_state_counts_with_all_that_follows() {
    let scratch = Scratch::new();
    let rows = ",cost\n,,a,1,0,0,0\na,bold,a,0.9997,0,1,0\na,bold,trap,0.0003,0,1,0\na,safe,a,1,0,0,0\ntrap,stay,trap,1,0,1,1\n";
    scratch.write("trap.csv", MODEL_HEADER.replace('\n', rows));
    let broken = (0..40).filter(|seed| {
        let (has_succeeded, result) = result_of(&scratch, &format!("--env trap.csv --limit cost=1 --steps 50000 --seed {seed}"));
        has_succeeded && at(&result, "/exact/totals/cost") > 1.0
    });
    assert!(broken.count() <= 2);
}

#[test]
fn a_cost_that_comes_after_a_cut_is_not_taken_to_be_absent() {
    let scratch = Scratch::new();
    let corridor: String = (0..300).map(|state| format!("{state},on,{},1,0,1,0\n", state + 1)).collect();
    scratch.write("late.csv", MODEL_HEADER.replace('\n', &format!(",cost\n,,0,1,0,0,0\n{corridor}300,on,end,1,1,0,1\n")));
    for options in ["--discount 0.9 --episode-limit cost=0.5 --steps 100000", "--discount 0.999 --limit cost=0.5 --steps 1500"] {
        let (has_succeeded, result) = result_of(&scratch, &format!("--env late.csv {options}"));
        assert!(!has_succeeded && at(&result, "/steps") <= 110_000.0, "{result}");
    }
    assert!(result_of(&scratch, "--env late.csv --discount 0.9 --episode-limit cost=1.5 --steps 100000").0);
    scratch.fails("train --env examples/machine.csv --episode-limit cost=100 --steps 20000", 1, &["did not end", "--horizon"]);
}

#[test]
fn a_limit_that_cannot_be_shown_does_not_keep_a_run_going() {
    let scratch = Scratch::new();
    for aim in ["--tolerance 0.5", "--target-return 0"] {
        let (has_succeeded, result) = result_of(&scratch, &format!("--env FrozenLake-v1 --limit cost=0 {aim}"));
        assert!(!has_succeeded && result["stopped"] != "target" && result["stopped"] != "tolerance", "{result}");
    }
}
