//! What analysts ask of a log: its own worth, a rule's, their difference, and where to act differently.

use crate::support::{MODEL_HEADER, Scratch, assert_close, at};
use fitgrad_common::episodes::{Episodes, Steps, VectorSteps};
use fitgrad_common::observations::Observations;
use fitgrad_common::policy::Chosen;
use fitgrad_common::policy::Network;
use fitgrad_common::random::{Purpose, normal, stream};
use fitgrad_common::signals::Signal;
use fitgrad_common::spaces::{Actions, Axis, Spaces, Spec, VectorSpaces};
use fitgrad_learner::cells::Cells;
use fitgrad_learner::objective::Objective;
use fitgrad_learner::offline::estimate::learned::{CrossFit, Target};
use fitgrad_learner::offline::estimate::{Asked, Interval};
use fitgrad_learner::problem::{Problem, Settings};
use fitgrad_learner::utility::{Goal, Linear};
use fitgrad_numerics::vector::{mean_and_error, quantile};
use serde_json::Value;

const MOVES: &str = "a,x,a,0.7,0,1\na,x,b,0.3,0,0\na,y,b,1,0,2\nb,x,a,0.4,0,0\nb,x,b,0.6,0,-1\n";

fn holds(found: &Value, key: &str, truth: f64) -> u32 {
    u32::from((at(found, &format!("/{key}/lower"))..=at(found, &format!("/{key}/upper"))).contains(&truth))
}

#[test]
fn the_behaviour_and_a_paired_difference_have_honest_and_narrow_intervals() {
    let scratch = Scratch::new();
    scratch.write("model.csv", format!("{MODEL_HEADER},,a,1,0,0\n{MOVES}"));
    scratch.write("near.csv", "state,action,probability\na,x,0.55\na,y,0.45\nb,x,1\n");
    let exact = |policy: &str| at(&scratch.run(&format!("evaluate --env model.csv --discount 0.8 {policy}")), "/exact/utility");
    let (uniform, near) = (exact(""), exact("--policy near.csv"));
    let (mut held, mut values, mut errors) = ([0; 2], Vec::new(), Vec::new());
    for seed in 0..400 {
        scratch.run(&format!("collect --env model.csv --discount 0.8 --episodes 40 --seed {seed} --out {seed}.csv"));
        let own = scratch.run(&format!("estimate --data {seed}.csv --discount 0.8"));
        let paired = scratch.run(&format!("estimate --data {seed}.csv --discount 0.8 --policy near.csv --baseline logged"));
        held = [held[0] + holds(&own, "utility", uniform), held[1] + holds(&paired, "difference", near - uniform)];
        values.push(at(&own, "/utility/estimate"));
        errors.push(at(&own, "/utility/std_error"));
        assert!(at(&paired, "/difference/std_error") < 0.6 * errors[seed]);
    }
    assert!(held.iter().all(|held| (360..398).contains(held)), "{held:?}");
    assert_close(&[quantile(&errors, 0.5) / (20.0 * mean_and_error(&values).1)], &[1.0], 0.2);
}

#[test]
fn a_rule_is_told_of_a_better_action_that_it_never_takes() {
    let scratch = Scratch::new();
    let rows: String = (0..40).map(|i| format!("{i},s,{},{},1\n", ["bad", "good"][i % 2], 10 * (i % 2) + i / 2 % 2)).collect();
    scratch.write("log.csv", format!("episode,state,action,reward,terminated\n{rows}"));
    scratch.write("rule.csv", "state,action\ns,bad\n");
    let found = scratch.run("estimate --data log.csv --policy rule.csv");
    assert!(found["advice"][0]["action"] == "good" && at(&found, "/advice/0/gain/lower") > 5.0, "{found}");
    assert_close(&[at(&found, "/utility/estimate"), at(&found, "/advice/0/gain/estimate")], &[0.5, 10.0], 0.02);

    scratch.write("rule.csv", "state,action\ns,untried\n");
    let found = scratch.run("estimate --data log.csv --policy rule.csv --baseline logged");
    assert!(found["utility"]["estimate"].is_null() && found["difference"]["estimate"].is_null(), "{found}");
    assert!(found["reason"].as_str().unwrap().contains("`untried`") && at(&found, "/utility/upper") >= 11.0);
}

#[test]
fn one_long_history_has_error_bars_and_trains() {
    let scratch = Scratch::new();
    scratch.write("model.csv", format!("{MODEL_HEADER},,a,1,0,0\n{MOVES}b,y,a,0.5,0,1\nb,y,b,0.5,0,1\n"));
    let (mut values, mut errors) = (Vec::new(), Vec::new());
    for seed in 0..60 {
        scratch.run(&format!("collect --env model.csv --episodes 1 --seed {seed} --out {seed}.csv"));
        let found = scratch.run(&format!("estimate --data {seed}.csv --discount 0.9"));
        values.push(at(&found, "/utility/estimate"));
        errors.push(at(&found, "/utility/std_error"));
        assert_eq!(found["episodes"], 1);
    }
    assert_close(&[quantile(&errors, 0.5) / (60f64.sqrt() * mean_and_error(&values).1)], &[1.0], 0.25);
    let trained = scratch.run("train --data 0.csv --discount 0.9 --out run");
    let truth = at(&scratch.run("evaluate --env model.csv --policy run --discount 0.9"), "/exact/utility");
    assert!(trained["stopped"] == "improved" && holds(&trained, "utility", truth) == 1, "{trained}, {truth}");
}

#[test]
fn a_fixed_point_that_fitted_iteration_would_run_from_is_refused() {
    let scratch = Scratch::new();
    let rows: String =
        (0..205).map(|i| format!("{i},{},x,b,{},0\n", if i < 200 { "a" } else { "b" }, u8::from(i >= 200))).collect();
    scratch.write("log.csv", format!("episode,state,action,next_state,reward,terminated\n{rows}"));
    scratch.write("features.csv", "state,f\na,1\nb,2\n");
    scratch.write("rule.csv", "state,action\na,x\nb,x\n");
    scratch.fails("estimate --data log.csv --policy rule.csv --features features.csv", 2, &["diverged"]);
}

/// x′ = 0.8 x + 0.5 u + 0.3 noise, which pays -x². A policy is u = gain × x + deviation × noise.
const DISCOUNT: f64 = 0.8;

/// The value from x ~ N(0, 1), by the recursion of the variance.
fn exact(gain: f64, deviation: f64) -> f64 {
    let (kept, added) = ((0.8 + 0.5 * gain).powi(2), 0.09 + 0.25 * deviation * deviation);
    -(1.0 + DISCOUNT * added / (1.0 - DISCOUNT)) / (1.0 - DISCOUNT * kept)
}

fn regulator(seed: u64) -> (Problem, Episodes) {
    let (mut random, mut steps, mut observations) = (stream(seed, Purpose::Episode, 0), VectorSteps::default(), Vec::new());
    for _ in 0..600 {
        let mut x = normal(&mut random);
        for _ in 0..12 {
            let u = -0.2 * x + normal(&mut random);
            observations.push(x as f32);
            steps.actions.push(u as f32);
            steps.signals.push(-x * x);
            steps.log_probabilities.push(f32::NAN);
            x = 0.8 * x + 0.5 * u + 0.3 * normal(&mut random);
        }
        observations.push(x as f32);
        steps.terminated.push(false);
    }
    steps.observations = Observations::Singles(observations);
    let spaces = Spaces::Vector(VectorSpaces::new(vec![Axis::Real(None)], Actions::Box(vec![None])));
    let spec = Spec { spaces, signals: vec![Signal::new("reward", Some((-20.0, 0.0)))], time_limit: None };
    let objective = Objective::new(DISCOUNT, None).unwrap();
    let cells = Cells::new(&spec, objective);
    let goal = Goal::of(Linear { place: cells.layout.signal(0), weight: 1.0 });
    (
        Problem { spec, objective, cells, goal, settings: Settings::default() },
        Episodes { lengths: vec![12; 600], steps: Steps::Vector(steps) },
    )
}

#[test]
fn learned_features_give_the_value_and_the_gradient_of_a_regulator() {
    let (gain, deviation, mut misses) = (-0.7, 0.5, 0);
    let slope = |change: [f64; 2]| {
        let at = |sign: f64| exact(gain + sign * change[0], deviation * (sign * change[1]).exp());
        (at(1e-5) - at(-1e-5)) / 2e-5
    };
    for seed in 0..4 {
        let (problem, episodes) = regulator(seed);
        let Spaces::Vector(spaces) = &problem.spec.spaces else { panic!("the states are vectors") };
        let network =
            Network { parameters: vec![gain as f32, 0.0, deviation.ln() as f32], ..Network::new(spaces.clone(), &[], 0) };
        let all = &episodes.vector().observations;
        let chosen = Chosen::Actions((0..all.len()).map(|row| (gain * all.at(row)) as f32).collect());
        let fit = CrossFit::new(&problem, &episodes, &[]).unwrap();
        let [own, rule, logged] = [Target::Network(&network), Target::Chosen(&chosen), Target::Logged]
            .map(|one| fit.estimate(one, None, 0, Asked::default()).unwrap().0);
        let of = |i: usize| Interval { lower: own.gradient.lower[i], upper: own.gradient.upper[i], ..Interval::default() };
        for (found, truth) in [
            (own.utility.clone(), exact(gain, deviation)),
            (rule.utility, exact(gain, 0.0)),
            (own.minus(&logged, Asked::default()), exact(gain, deviation) - exact(-0.2, 1.0)),
            (logged.utility, exact(-0.2, 1.0)),
            (of(0), slope([1.0, 0.0])),
            (of(2), slope([0.0, 1.0])),
        ] {
            println!("{found:.3?} for {truth:.3}");
            misses += u32::from(!(found.lower..found.upper).contains(&truth));
            let is_value = found.std_error > 0.0;
            assert!(
                if is_value { found.upper - found.lower < 0.6 * truth.abs() } else { found.upper < 0.0 },
                "{found:?} for {truth}"
            );
        }
    }
    assert!(misses <= 2, "{misses} of 24");
}

#[test]
fn actions_far_from_the_logged_ones_get_no_estimate() {
    let (problem, episodes) = regulator(0);
    let chosen = Chosen::Actions(vec![8.0; episodes.vector().observations.len()]);
    let found =
        CrossFit::new(&problem, &episodes, &[]).unwrap().of_folds([Target::Chosen(&chosen); 2], Asked::default()).unwrap();
    assert!(found.utility.estimate.is_nan() && found.utility.lower < -90.0 && found.uncovered > 0.9, "{:?}", found.utility);
}

#[test]
fn a_policy_from_a_log_runs_where_more_is_offered() {
    let scratch = Scratch::new();
    let quick = "--learning offline_rungs=1 --learning offline_updates=5 --learning least_log_updates=20 --learning log_passes=1";
    let log = |header: &str, states: &str, actions: [&str; 2]| {
        let rows: String =
            (0..40).map(|i| format!("0.0{i},{states},{},0,1\n", actions[i % 2].replace('#', &i.to_string()))).collect();
        format!("{header},action,reward,terminated\n{rows}")
    };
    scratch.write("car.csv", log("state_0,state_1", "0", ["2", "2"]));
    scratch.run(&format!("train --data car.csv --out car {quick}"));
    scratch.run("collect --env MountainCar-v0 --policy car --episodes 1 --out pushes.csv");
    let pushes = scratch.text("pushes.csv");
    let column = pushes.split(',').position(|name| name == "action").unwrap();
    assert!(pushes.lines().skip(1).all(|row| row.split(',').nth(column) == Some("2")));

    scratch.write("swing.csv", log("state_0,state_1,state_2", "1,0", ["0.5#", "-0.5#"]));
    scratch.run(&format!("train --data swing.csv --out swing {quick} --column numbers=action"));
    assert!(at(&scratch.run("evaluate --env Pendulum-v1 --policy swing --episodes 2"), "/mean_return") < 0.0);
}

/// One-step decisions. An offer costs 1, and pays 3 in the north to those over 60, who are a fifth of everyone there.
fn offers(scratch: &Scratch) {
    let mut random = stream(0, Purpose::Episode, 0);
    let row = |i: usize| {
        let (region, age, is_offered) = (["north", "south"][i / 2 % 2], 20.0 + (i * 37 % 500) as f64 / 10.0, i % 8 < 4);
        let sales = 3.0 * f64::from(is_offered && region == "north" && age >= 60.0) + 0.3 * normal(&mut random);
        let (action, cost) = if is_offered { ("offer", 1.0) } else { ("wait", 0.0) };
        format!("{i},{region},{age},{action},{},{cost},{},1\n", sales - cost, 1.0 - cost)
    };
    scratch.write(
        "offers.csv",
        format!("episode,region,age,action,reward,cost,calm,terminated\n{}", (0..4000).map(row).collect::<String>()),
    );
}

const OFFERS: &str = "--data offers.csv --column state=region,age";

#[test]
fn advice_on_measurements_names_the_columns_and_holds_the_true_gains() {
    let scratch = Scratch::new();
    offers(&scratch);
    let found = scratch.run(&format!("estimate {OFFERS}"));
    let advice = found["advice"].as_array().unwrap();
    // Half of the decisions are offers, so a whole share more of either action gains half of their difference.
    let truth = |state: &str, action: &str| {
        let (share, offer) = match state {
            "region north" => (0.5, -0.4),
            "region south" => (0.5, -1.0),
            "age 60.0 to 69.9" => (0.2, 0.5),
            _ => (0.2, -1.0),
        };
        share * if action == "offer" { offer / 2.0 } else { -offer / 2.0 }
    };
    assert_eq!((&advice[0]["state"], &advice[0]["action"]), (&"region south".into(), &"wait".into()));
    assert!(advice.iter().any(|row| row["action"] == "offer" && row["state"].as_str().unwrap().starts_with("age 60")), "{found}");
    for row in advice {
        assert_eq!(holds(row, "gain", truth(row["state"].as_str().unwrap(), row["action"].as_str().unwrap())), 1, "{row}");
    }
}

#[test]
fn a_barrier_and_a_limit_on_measurements_are_judged_on_learned_features() {
    let scratch = Scratch::new();
    offers(&scratch);
    let found = scratch.run(&format!("estimate {OFFERS} --utility barrier --barrier cost=2"));
    assert!(holds(&found, "utility", 1.5f64.ln()) == 1 && at(&found, "/utility/lower") > 0.35, "{found}");
    // Left alone, a tenth would get the offer. Under this limit at least 30% must, and that earns at most 0.
    let trained = scratch.run(&format!("train {OFFERS} --limit calm=0.7 --out run"));
    assert!(at(&trained, "/improvement/lower") > 0.05 && at(&trained, "/utility/lower") < 0.0, "{trained}");
}

#[test]
fn amounts_of_one_currency_are_numbers() {
    let scratch = Scratch::new();
    let estimate = "estimate --data log.csv --episodes-end terminated";
    for rows in [
        "state,action,reward\ns,a,\"$1,250.50\"\ns,a,-$50\ns,a,($0.50)\n",
        "state;action;reward\ns;a;1.250,50 €\ns;a;-50 €\ns;a;-0,50 €\n",
    ] {
        scratch.write("log.csv", rows);
        assert_close(&[at(&scratch.run(estimate), "/utility/estimate")], &[400.0], 1e-9);
    }
    scratch.write("log.csv", "state,action,reward\ns,a,$5\ns,a,£5\n");
    scratch.fails(estimate, 2, &["row 3", "another currency"]);
}

#[test]
fn histories_that_would_run_together_and_a_misspelled_action_are_refused() {
    let scratch = Scratch::new();
    let rows: String = (0..60).map(|i| format!("{i},c{},s,Phone call,1,{}\n", i % 20, u8::from(i >= 40))).collect();
    scratch.write("log.csv", format!("Row ID,Customer-ID,state,action,reward,terminated\n{rows}"));
    scratch.fails("estimate --data log.csv", 2, &["episode=Customer-ID"]);
    assert_eq!(scratch.run("estimate --data log.csv --episodes-end truncated")["episodes"], 20);
    let estimate = "estimate --data log.csv --column episode=Customer-ID --discount 1";
    assert_close(&[at(&scratch.run(estimate), "/utility/estimate")], &[3.0], 1e-6);
    scratch.write("rule.csv", "state,action\ns,Phone Call\n");
    scratch.fails(&format!("{estimate} --policy rule.csv"), 2, &["did you mean `Phone call`"]);
}
