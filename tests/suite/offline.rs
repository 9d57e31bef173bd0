//! `estimate`, `collect` and `train --data` on tabular logs.

use crate::support::{Scratch, all, assert_close, at};
use crate::theory::experiments::World;
use fitgrad_common::policy::Policy;
use fitgrad_learner::offline::improve;
use fitgrad_numerics::vector::{mean_and_error, norm};

const GARNET: &str = "estimate --data reference/logs/garnet.csv --policy reference/policies/garnet.csv --discount 0.9";

#[test]
fn the_bootstrap_and_the_covariance_agree_with_the_jackknife() {
    let scratch = Scratch::new();
    let errors = all(&scratch.run(&format!("{GARNET} --covariance all.csv")), "/gradient/std_error");
    let diagonal = |(i, line): (usize, &str)| line.split(',').nth(i).unwrap().parse::<f64>().unwrap().sqrt();
    assert_close(&scratch.text("all.csv").lines().skip(1).enumerate().map(diagonal).collect::<Vec<_>>(), &errors, 1e-9);
    assert_close(
        &[norm(&all(&scratch.run(&format!("{GARNET} --bootstrap")), "/gradient/std_error")) / norm(&errors)],
        &[1.0],
        0.15,
    );
}

#[test]
fn the_readable_result_names_decisions() {
    let text = String::from_utf8(Scratch::new().output(GARNET).stdout).unwrap();
    assert!(text.contains("take more often") && text.contains("can the log tell?") && text.lines().count() < 20, "{text}");
}

#[test]
fn every_utility_is_estimated_by_both_estimators_from_a_collected_log() {
    let (scratch, policy) = (Scratch::new(), "--policy reference/policies/frozenlake-8x8.csv --discount 0.95");
    scratch.run(&format!("collect --env FrozenLake8x8-v1 {policy} --episodes 4000 --out log.parquet"));
    for (case, _) in crate::support::cases("optima").iter().skip(5).take(5) {
        let companion = match case["utility"].as_str().unwrap() {
            "coverage" => "coverage --coverage-features reference/features/frozenlake-8x8.csv",
            "imitation" => "imitation --demonstrations reference/logs/frozenlake-8x8-demonstrations.csv",
            "worst-case" => "worst-case --signals cost,survey",
            name => name,
        };
        let truth =
            at(&scratch.run(&format!("evaluate --env FrozenLake8x8-v1 {policy} --utility {companion}")), "/exact/utility");
        for estimator in ["fitted", "importance"] {
            let found = scratch.run(&format!(
                "estimate --data log.parquet {policy} --utility {companion} --estimator {estimator} --confidence 0.999"
            ));
            assert!(
                (at(&found, "/utility/lower")..at(&found, "/utility/upper")).contains(&truth),
                "{companion}, {estimator}: {}",
                found["utility"]
            );
        }
    }
}

#[test]
fn importance_sampling_refuses_a_log_without_probabilities() {
    let scratch = Scratch::new();
    scratch.write("log.csv", "episode,state,action,reward,terminated\n1,a,x,1,1\n");
    scratch.write("policy.csv", "state,action,probability\na,x,1\n");
    scratch.fails("estimate --data log.csv --policy policy.csv --estimator importance", 2, &["probability", "fitted"]);
}

#[test]
fn an_action_that_was_never_logged_widens_the_interval() {
    let scratch = Scratch::new();
    let rows: String = (0..1000).map(|i| format!("{i},a,x,{},1\n", i % 2)).collect();
    scratch.write("log.csv", format!("episode,state,action,reward,terminated\n{rows}"));
    scratch.write("policy.csv", "state,action,probability\na,x,0.7\na,y,0.3\n");
    let found = scratch.run("estimate --data log.csv --policy policy.csv --horizon 1");
    assert_close(&[at(&found, "/uncovered")], &[0.3], 1e-12);
    assert!(at(&found, "/utility/lower") < 0.35 && at(&found, "/utility/upper") > 0.65);
    assert!(at(&found, "/gradient/lower/1") < -0.1 && at(&found, "/gradient/upper/1") > 0.1);
    assert_eq!(found["uncovered_pairs"][0], "action `y` in state `a`");
}

#[test]
fn one_long_episode_still_gets_honest_intervals() {
    let (scratch, mut covered) = (Scratch::new(), 0);
    let moves = "a,x,a,0.7,0,1\na,x,b,0.3,0,0\na,y,b,1,0,2\nb,x,a,0.4,0,0\nb,x,b,0.6,0,-1\n";
    scratch.write("model.csv", format!("{}\n,,a,1,0,0\n{moves}", crate::support::MODEL_HEADER));
    scratch.write("policy.csv", "state,action,probability\na,x,0.8\na,y,0.2\nb,x,1\n");
    let truth = at(&scratch.run("evaluate --env model.csv --policy policy.csv --discount 0.9"), "/exact/utility");
    for seed in 0..100 {
        scratch.run(&format!("collect --env model.csv --episodes 1 --seed {seed} --out {seed}.csv"));
        let found = scratch.run(&format!("estimate --data {seed}.csv --policy policy.csv --discount 0.9"));
        covered += u32::from((at(&found, "/utility/lower")..at(&found, "/utility/upper")).contains(&truth));
    }
    assert!((85..100).contains(&covered), "{covered}");
}

#[test]
fn a_diverging_fit_is_refused() {
    let scratch = Scratch::new();
    // The classic case: one weight, a step from feature 1 to feature 2, and hardly any data from there.
    let rows: String = (0..41).map(|i| format!("{i},a,x,b,1,0\n")).collect();
    scratch.write("log.csv", format!("episode,state,action,next_state,reward,terminated\n{rows}z,c,x,,0,1\n"));
    scratch.write("features.csv", "state,f\na,1\nb,2\nc,6.4\n");
    scratch.write("policy.csv", "state,action,probability\na,x,1\nb,x,1\nc,x,1\n");
    scratch.fails("estimate --data log.csv --policy policy.csv --features features.csv", 2, &["diverged", "--ridge"]);
}

#[test]
fn offline_training_is_safe_and_its_reported_gain_is_not_inflated() {
    for env in ["FrozenLake-v1", "garnet"] {
        let (world, mut excess) = (World::new(env, 0.9, false), Vec::new());
        let truth = world.truth();
        let best = fitgrad_learner::tabular::exact::solve(&truth, &world.problem.goal, 1e9).unwrap();
        let near_best = best.policy.probabilities.iter().map(|p| p + 0.1).collect();
        for behaviour in [world.uniform(), fitgrad_common::policy::Tabular::from_weights(best.policy.table.clone(), near_best)] {
            let (logged, mut gains) = (world.evaluate(&truth, &behaviour).0, Vec::new());
            let range = best.optimum - world.evaluate(&truth, &world.uniform()).0;
            for episodes in [20, 100, 500, 4000] {
                gains.clear();
                for seed in 0..100 {
                    let found = improve(&world.problem, &world.log(&behaviour, episodes, seed), &[], 1.0, &|| Ok(())).unwrap();
                    let Ok(Policy::Tabular(policy)) = found.policy.adapt(&world.problem.spec.spaces) else {
                        panic!("not a table")
                    };
                    gains.push(world.evaluate(&truth, &policy).0 - logged);
                    excess.push((found.gain.estimate - gains[seed as usize]) / range);
                }
                let losses = gains.iter().filter(|gain| **gain < -range / f64::from(episodes).sqrt()).count();
                println!("{env}, {episodes} episodes: {losses} of 100 lose more than the tolerance");
                assert!(losses <= 5, "{gains:?}");
            }
            assert!(mean_and_error(&gains).0 > 0.5 * (best.optimum - logged), "{env}: {gains:?}");
        }
        println!("{env}: the reported gain exceeds the true one by {:.3?} of the range", mean_and_error(&excess));
        assert!(mean_and_error(&excess).0 < 0.01);
    }
}

#[test]
fn a_log_trains_any_utility_and_respects_limits() {
    let (scratch, common) = (Scratch::new(), "--discount 0.95 --utility entropy --limit cost=0.3");
    scratch.run("collect --env FrozenLake-v1 --episodes 20000 --out log.csv");
    scratch.run(&format!("train --data log.csv {common} --out run"));
    let found = scratch.run(&format!("evaluate --env FrozenLake-v1 --policy run {common}"));
    assert!(at(&found, "/exact/totals/cost") <= 0.3);
    assert!(at(&found, "/exact/utility") > 0.95 * at(&scratch.run(&format!("solve --env FrozenLake-v1 {common}")), "/optimum"));
}

#[test]
fn a_log_gives_online_training_a_head_start() {
    let scratch = Scratch::new();
    scratch.run("collect --env Taxi-v4 --episodes 1000 --out log.csv");
    let reached = |more| at(&scratch.run(&format!("train --env Taxi-v4 --steps 1000 {more}")), "/exact/utility");
    assert!(reached("--data log.csv") > 6.0 && reached("") < 0.0);
}

#[test]
fn the_gauges_of_training_on_a_log_are_those_that_estimate_finds() {
    let scratch = Scratch::new();
    scratch.run("collect --env reference/models/garnet.csv --discount 0.8 --episodes 300 --out log.csv");
    scratch.run("train --data log.csv --discount 0.8 --out run");
    // A copy of the table does not know its log.
    scratch.write("copy.csv", scratch.bytes("run/policy.csv"));
    let (line, found) =
        (scratch.progress("run").remove(0), scratch.run("estimate --data log.csv --discount 0.8 --policy copy.csv"));
    let squares = |pointer| crate::support::all(&found, pointer).iter().map(|x| x * x).sum::<f64>();
    assert!((at(&line, "/chi_square") / at(&found, "/chi_square") - 1.0).abs() < 1e-6);
    assert!((at(&line, "/gradient_norm").powi(2) / squares("/gradient/estimate") - 1.0).abs() < 1e-6);
    assert!((0.7..1.4).contains(&(at(&line, "/gradient_variance") / squares("/gradient/std_error"))), "{line}");
}
