//! What a run reports of its policy, against the truth.

use crate::known::{Gamble, Known, random_model};
use crate::support::{MODEL_HEADER, Scratch, assert_close, at};
use fitgrad_common::policy::Policy;
use fitgrad_learner::problem::Estimator;
use fitgrad_learner::utility::{Divergence, Goal, Utility};

/// Whether the final interval of each seed's run holds its `truth`.
fn hits(known: &mut Known, steps: u64, seeds: u64, truth: impl Fn(&Known, Policy) -> f64) -> Vec<bool> {
    let hit = |seed| {
        (known.problem.settings.seed, known.problem.settings.budget.steps) = (seed, Some(steps));
        let training = known.train(|_| {});
        let utility = &training.report().unwrap().utility;
        (utility.lower..=utility.upper).contains(&truth(known, training.policy(&known.problem)))
    };
    (0..seeds).map(hit).collect()
}

fn of_table(known: &Known, policy: Policy) -> f64 {
    known.problem.goal.value(&known.occupancy(policy))
}

#[track_caller]
fn assert_nominal(name: &str, hits: &[bool]) {
    let count = hits.iter().filter(|&&hit| hit).count();
    println!("{name}: {count} of {}", hits.len());
    assert!((90 * hits.len()..=99 * hits.len()).contains(&(100 * count)), "{name}: {count} of {}", hits.len());
}

#[test]
fn a_tables_interval_holds_the_truth_95_times_in_100() {
    let mut all = Vec::new();
    for (states, ending, discount, steps, seeds) in [
        (10, 0.0, 0.99, 100_000, 100),
        (10, 0.05, 0.99, 20_000, 100),
        (100, 0.0, 0.9, 50_000, 60),
        (1000, 0.01, 0.95, 100_000, 30),
    ] {
        all.extend(hits(&mut Known::of(random_model(states, ending, 0.0, 1), discount, None), steps, seeds, of_table));
    }
    assert_nominal("10 to 1,000 states", &all);
}

/// `FITGRAD_LARGE_RUNS` sets the number of runs.
#[test]
fn a_large_tables_interval_is_not_fooled_by_its_own_optimism() {
    let runs = std::env::var("FITGRAD_LARGE_RUNS").map_or(3, |runs| runs.parse().unwrap());
    let found = hits(&mut Known::of(random_model(30_000, 0.0, 0.0, 1), 0.95, None), 600_000, runs, of_table);
    let misses = found.iter().filter(|&&hit| !hit).count() as u64;
    println!("30,000 states: {} of {runs}", runs - misses);
    assert!(10 * misses <= runs);
}

#[test]
fn the_interval_of_a_curved_utility_holds_the_truth() {
    let mut all = Vec::new();
    for (states, steps) in [(8, 60_000), (60, 8000)] {
        let mut known = Known::of(random_model(states, 0.05, 0.0, 2), 0.9, None);
        known.problem.goal = Goal::of(Divergence::entropy(&known.problem.cells.layout));
        known.problem.settings.estimator = Estimator::Variational;
        all.extend(hits(&mut known, steps, 100, of_table));
    }
    assert_nominal("entropy", &all);
}

#[test]
fn a_networks_interval_holds_the_truth_95_times_in_100() {
    let mut all = Vec::new();
    for (ending, steps, estimator, seeds) in [
        (0.1, 30_000, Estimator::Variational, 120),
        (0.0, 30_000, Estimator::Variational, 120),
        (0.3, 3000, Estimator::Fitted, 40),
    ] {
        let mut known = Known::of_gamble(Gamble { chance: 0.3, loss: 2.0, ending }, 0.9);
        let settings = &mut known.problem.settings;
        (settings.estimator, settings.learning.width, settings.learning.early_steps) = (estimator, 16, 0.0);
        settings.learning.updates_per_step = 0.05;
        all.extend(hits(&mut known, steps, seeds, |known, policy| known.boldness(policy) * 0.4 / (1.0 - 0.9 * (1.0 - ending))));
    }
    assert_nominal("networks", &all);
}

#[test]
fn the_running_estimate_of_a_table_owns_up_to_its_optimism() {
    let mut known = Known::of(random_model(2000, 0.0, 0.0, 3), 0.95, None);
    known.problem.settings.budget.steps = Some(1_000_000);
    let mut errors = Vec::new();
    known.train(|training| {
        let found = training.diagnostics();
        errors.push((found.utility - of_table(&known, training.policy(&known.problem))) / found.std_error);
    });
    assert!(10 * errors.iter().filter(|error| error.abs() > 2.0).count() <= errors.len(), "{errors:.1?}");
}

#[test]
fn one_episode_has_no_error_of_zero() {
    let scratch = Scratch::new();
    let found = scratch.run("evaluate --env Pendulum-v1 --episodes 1");
    assert!(found["std_error"].is_null() && found["utility"]["std_error"].is_null() && at(&found, "/utility/lower") < -1600.0);
    for arguments in
        ["evaluate --env CartPole-v1 --episodes 1", "train --env CartPole-v1 --episodes 1", "train --env Taxi-v4 --episodes 2"]
    {
        let text = String::from_utf8(scratch.output(arguments).stdout).unwrap();
        assert!((text.contains("mean return") || text.contains("utility")) && !text.contains('±'), "{text}");
    }
}

#[test]
fn an_interval_owns_up_to_what_lies_past_a_time_limit() {
    let scratch = Scratch::new();
    // The car never arrives, so its true value is -10,000, of which its 200 steps show 198.
    let found = scratch.run("evaluate --env MountainCar-v0 --discount 0.9999");
    assert!(at(&found, "/utility/lower") <= -9999.0 && at(&found, "/utility/upper") >= -199.0, "{found}");
    assert_eq!((at(&found, "/return/mean"), at(&found, "/episode_length")), (-200.0, 200.0));
    // The lake's own counts know what follows its limit.
    let found = scratch
        .run("evaluate --env FrozenLake-v1 --policy reference/policies/frozenlake-4x4.csv --discount 0.999 --episodes 2e4");
    assert_close(&[at(&found, "/utility/estimate")], &[at(&found, "/exact/utility")], 3.0 * at(&found, "/utility/std_error"));
    assert!(at(&found, "/utility/std_error") < 0.005);
}

#[test]
fn totals_are_those_of_the_written_policy() {
    let scratch = Scratch::new();
    // Three steps that each pay 2 and cost 0.5, where exploring would end the episode at once.
    let rows =
        ",cost\n,,a,1,0,0,0\na,on,b,1,0,2,0.5\nb,on,c,1,0,2,0.5\nc,on,end,1,1,2,0.5\na,off,end,1,1,0,0\nb,off,end,1,1,0,0\n";
    scratch.write("walk.csv", MODEL_HEADER.replace('\n', rows));
    for command in ["train --steps 2000 --out run", "evaluate --policy run"] {
        let result = scratch.run(&format!("{command} --env walk.csv --discount 0.5"));
        let found =
            ["/return/mean", "/episode_length", "/episode_totals/cost/mean", "/utility/estimate"].map(|key| at(&result, key));
        assert_close(&found, &[6.0, 3.0, 1.5, 3.5], 1e-9);
    }
    let lines = scratch.progress("run");
    lines.iter().for_each(|line| assert_close(&[at(line, "/return")], &[4.0 * at(line, "/episode_totals/cost")], 1e-9));
    assert!(at(&lines[0], "/episode_length") < 3.0 && at(lines.last().unwrap(), "/return") == 6.0);
}

#[test]
fn a_target_return_stops_the_run_once_it_is_shown() {
    for (options, target) in [("CartPole-v1 --estimator variational", 475.0), ("Taxi-v4", 5.0), ("FrozenLake-v1", 0.6)] {
        for seed in 0..4 {
            let scratch = Scratch::new();
            let result =
                scratch.run(&format!("train --env {options} --steps 3e6 --target-return {target} --seed {seed} --out run"));
            assert!(
                result["stopped"] == "target" && at(&result, "/steps") < 5e5 && at(&result, "/return/mean") >= target,
                "{result}"
            );
            let env = options.split(' ').next().unwrap();
            assert!(
                at(&scratch.run(&format!("evaluate --env {env} --policy run --episodes 2000")), "/mean_return") > 0.97 * target
            );
        }
    }
    let result = Scratch::new().run("train --env CliffWalking-v1 --discount 1 --steps 1e6 --target-return -13");
    assert!(
        result["stopped"] == "target" && at(&result, "/steps") < 2e5,
        "a policy that loops must not use the budget up: {result}"
    );
    let result = Scratch::new().run("train --env CliffWalking-v1 --steps 30000 --target-return -12");
    assert!(result["stopped"] == "steps" && result["reason"].as_str().unwrap().contains("--target-return"), "{result}");
}
