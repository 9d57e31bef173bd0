//! Vector observations and continuous actions.

use crate::support::{Scratch, all, at, median};
use fitgrad_common::policy::{Network, Policy};
use fitgrad_common::random::{Purpose, normal, stream};
use fitgrad_common::spaces::{Actions, Axis, VectorSpaces};
use fitgrad_learner::learning::Learning;

fn score(env: &str, options: &str, seeds: u64) -> f64 {
    median((0..seeds).map(|seed| {
        let scratch = Scratch::new();
        scratch.run(&format!("train --env {env} {options} --seed {seed} --out run"));
        at(&scratch.run(&format!("evaluate --env {env} --policy run")), "/mean_return")
    }))
}

#[test]
fn control_tasks_are_solved_with_the_defaults() {
    for (env, steps, goal) in [
        ("CartPole-v1", 8000, 475.0),
        ("Acrobot-v1", 20_000, -95.0),
        ("MountainCar-v0", 60_000, -110.0),
        ("Pendulum-v1", 10_000, -170.0),
    ] {
        let found = score(env, &format!("--steps {steps}"), 3);
        assert!(found >= goal, "{env}: {found}");
    }
}

#[test]
fn a_network_stops_at_a_target_that_it_has_reached() {
    // The wait for the first reward has a long tail, so the steps are judged by their median.
    let steps = (0..5).map(|seed| {
        let scratch = Scratch::new();
        let result = scratch.run(&format!("train --env Acrobot-v1 --target-return -110 --steps 60000 --seed {seed} --out run"));
        assert!(result["stopped"] == "target", "{result}");
        assert!(at(&scratch.run("evaluate --env Acrobot-v1 --policy run"), "/mean_return") > -110.0);
        at(&result, "/steps")
    });
    assert!(median(steps) < 20_000.0);
}

#[test]
fn the_variational_estimator_solves_cart_pole_and_stops() {
    assert!(score("CartPole-v1", "--estimator variational", 5) >= 475.0);
}

#[test]
fn every_class_policy_estimator_and_optimiser_learns() {
    for options in [
        "--features tiles",
        "--features polynomial",
        "--features fourier:100 --policy mlp:16",
        "--policy linear",
        "--optimizer adam",
        "--optimizer natural",
        "--optimizer gradient",
        "--discount 1 --horizon 300",
        "--estimator variational --optimizer natural --steps 60000",
        "--estimator variance-reduced --steps 200000",
    ] {
        let budget = if options.contains("--steps") { "" } else { "--steps 10000 --learning early_steps=0" };
        let found = score("CartPole-v1", &format!("{budget} {options}"), 1);
        assert!(found > 100.0, "{options}: {found}, where acting at random gives 22");
    }

    assert!(score("Pendulum-v1", "--estimator variational --discount 0.95 --steps 1e6", 5) > -200.0);
}

#[test]
fn the_number_of_threads_does_not_change_the_policy() {
    let scratch = Scratch::new();
    for env in ["Pendulum-v1", "Acrobot-v1"] {
        let policies = ["1", "2", "5"].map(|threads| {
            let mut train =
                scratch.command(&format!("train --env {env} --steps 2000 --learning batch=256 --out {env}-{threads}"));
            assert!(train.env("RAYON_NUM_THREADS", threads).output().unwrap().status.success());
            scratch.bytes(&format!("{env}-{threads}/policy.safetensors"))
        });
        assert!(policies[0] == policies[1] && policies[0] == policies[2], "{env}");
    }
}

#[test]
fn a_resume_with_more_steps_gives_a_better_policy() {
    let scratch = Scratch::new();
    let returns = [1200, 8000].map(|steps| {
        scratch.run(&format!("train --env Pendulum-v1 --steps {steps} --out run --resume"));
        at(&scratch.run("evaluate --env Pendulum-v1 --policy run"), "/mean_return")
    });
    assert!(returns[0] < -400.0 && returns[1] > -200.0, "{returns:?}");
}

#[test]
fn the_last_policy_is_tried_however_long_the_rounds_are() {
    for options in ["--steps 4000 --round-steps 1000", "--steps 2000", "--episodes 7 --round-steps 5000"] {
        let scratch = Scratch::new();
        scratch.run(&format!("train --env Pendulum-v1 {options} --learning early_steps=0 --out run"));
        let Policy::Network(written) = fitgrad::load_policy(&scratch.path("run")).unwrap() else {
            panic!("a network was trained")
        };
        assert_eq!(written.log_deviations(), [-8f32.ln()], "{options}");
    }
}

#[test]
fn a_written_policy_can_start_another_run() {
    let scratch = Scratch::new();
    let train = "train --env Pendulum-v1 --steps 1000 --learning early_steps=0";
    scratch.run(&format!("{train} --out first"));
    scratch.run(&format!("{train} --policy first --steps 6000 --seed 1 --out second"));
    let [first, second] = ["first", "second"].map(|run| match fitgrad::load_policy(&scratch.path(run)).unwrap() {
        Policy::Network(network) => network,
        Policy::Tabular(_) => panic!("a network was trained"),
    });
    assert!(first.scaling == second.scaling && first.log_deviations() == second.log_deviations() && first != second);
}

#[test]
fn a_networks_run_toml_serves_other_estimators_and_commands() {
    let scratch = Scratch::new();
    scratch.run("train --env CartPole-v1 --steps 300 --discount 0.9 --out run");
    scratch.run("train --config run/run.toml --estimator variational --out other");
    assert!(scratch.text("other/run.toml").contains("optimizer = \"adam\""));
    scratch.run("collect --config run/run.toml --policy run --episodes 50 --out log.csv");
    assert!(at(&scratch.run("estimate --config run/run.toml --data log.csv --policy run"), "/utility/estimate") < 10.5);
}

#[test]
fn a_setting_is_taken_from_a_flag_or_a_file_and_kept_by_a_resume() {
    let scratch = Scratch::new();
    let train = "train --env CartPole-v1 --steps 600";
    scratch.write("mine.toml", "[learning]\nbatch = 32\ncritic_rate = 0.01");
    scratch.run(&format!("{train} --config mine.toml --learning critic-rate=3e-3 --out a"));
    scratch.run(&format!("{train} --learning batch=32 --learning critic_rate=0.003 --out b"));
    scratch.run(&format!("{train} --learning batch=32 --out c"));
    let [a, b, c] = ["a", "b", "c"].map(|run| scratch.progress(run).last().unwrap()["gradient_norm"].clone());
    assert!(a == b && a != c);
    scratch.run("train --out a --resume --steps 900");
    scratch.fails("train --out a --resume --learning width=16", 2, &["--learning width was 0"]);
    assert!(scratch.text("a/run.toml").contains("\nbatch = 32"));
    scratch.fails(&format!("{train} --learning bach=3"), 2, &["batch"]);
    scratch.fails(&format!("{train} --learning batch=0.5"), 2, &["whole number from 0"]);
    scratch.fails("train --env Taxi-v4 --learning batch=8", 2, &["table"]);
}

#[test]
fn every_setting_is_documented_with_its_default() {
    let documented: Vec<&str> = include_str!("../../docs/settings.md").lines().filter(|line| line.starts_with("| `")).collect();
    let rows: Vec<String> =
        Learning::ALL.iter().map(|(name, default, text)| format!("| `{name}` | {default} |{text} |")).collect();
    assert_eq!(documented, rows);
}

#[test]
fn a_network_can_learn_a_table() {
    let reached = |seed| {
        at(&Scratch::new().run(&format!("train --env FrozenLake-v1 --policy mlp --steps 60000 --seed {seed}")), "/exact/utility")
    };
    assert!(median((0..3).map(reached)) > 0.3, "acting at random gives 0.012");
}

#[test]
fn entropy_alone_drives_the_car_to_the_goal() {
    let scratch = Scratch::new();
    let arrivals = |policy: &str, log: &str| {
        scratch.run(&format!("collect --env MountainCar-v0 {policy} --out {log}"));
        scratch.text(log).lines().filter(|line| line.ends_with(",1,0")).count()
    };
    scratch.run("train --env MountainCar-v0 --utility entropy --discount 1 --horizon 120 --steps 100000 --out run");
    assert!(arrivals("--policy run", "trained.csv") >= 300 && arrivals("", "uniform.csv") == 0);
}

#[test]
fn coverage_and_imitation_work_on_vectors() {
    let scratch = Scratch::new();
    scratch.run("train --env MountainCar-v0 --utility coverage --steps 50000 --out cover");
    let progress = scratch.progress("cover");
    assert!(at(progress.last().unwrap(), "/utility") > 10.0 * at(&progress[0], "/utility"));
    scratch.run("train --env MountainCar-v0 --steps 60000 --out expert");
    scratch.run("collect --env MountainCar-v0 --policy expert --episodes 200 --out shown.csv");
    scratch.run("train --env MountainCar-v0 --utility imitation --demonstrations shown.csv --steps 100000 --out copy");
    assert!(at(&scratch.run("evaluate --env MountainCar-v0 --policy copy"), "/mean_return") > -150.0);
}

#[test]
fn a_limit_on_vectors_is_kept_by_a_policy_that_has_learned() {
    let scratch = Scratch::new();
    let worths = [0, 1, 2].map(|seed| {
        scratch.run(&format!("train --env CartPole-v1 --limit reward=50 --steps 60000 --seed {seed} --out run{seed}"));
        at(&scratch.run(&format!("evaluate --env CartPole-v1 --policy run{seed} --episodes 2000")), "/utility/estimate")
    });
    assert!(worths.iter().all(|worth| *worth <= 50.0), "{worths:?}");
    assert!(worths.iter().sum::<f64>() / 3.0 >= 25.0, "{worths:?}, where acting at random gives 19.5");
}

/// The value of u = ks + σε where s' = 0.8s + 0.5u + 0.3ε', the reward is -s² - u²/2, s₀ is standard normal and γ = 0.8.
fn quadratic_value(gain: f64, log_deviation: f64) -> f64 {
    let (slope, variance) = ((1.0 + 0.5 * gain * gain) / (1.0 - 0.8 * (0.8 + 0.5 * gain).powi(2)), (2.0 * log_deviation).exp());
    -slope - (0.5 * variance + 0.8 * slope * (0.25 * variance + 0.09)) / 0.2
}

#[test]
fn linear_quadratic_gradients_are_covered_by_their_intervals() {
    let (scratch, mut covered) = (Scratch::new(), 0);
    let mut policy = Network::new(VectorSpaces::new(vec![Axis::Real(None)], Actions::Box(vec![None])), &[], 0);
    policy.parameters = vec![-0.25, 0.0, -0.5];
    fitgrad::save_policy(&Policy::Network(policy), &scratch.path("policy.safetensors")).unwrap();
    let slope = |a: f64, b: f64| (quadratic_value(-0.25 + a, -0.5 + b) - quadratic_value(-0.25 - a, -0.5 - b)) / 2e-6;
    let truth = [quadratic_value(-0.25, -0.5), slope(1e-6, 0.0), 0.0, slope(0.0, 1e-6)];
    for seed in 0..25 {
        let (mut random, mut log) =
            (stream(seed, Purpose::Episode, 0), "episode,state,action,next_state,reward,terminated\n".to_owned());
        for episode in 0..400 {
            let mut state = normal(&mut random);
            for _ in 0..10 {
                let action = normal(&mut random) - 0.5 * state;
                let next = 0.8 * state + 0.5 * action + 0.3 * normal(&mut random);
                log += &format!("{episode},{state},{action},{next},{},0\n", -state * state - 0.5 * action * action);
                state = next;
            }
        }
        scratch.write("log.csv", log);
        let found = scratch.run("estimate --data log.csv --policy policy.safetensors --discount 0.8 --features polynomial:2");
        let [lower, upper] = ["lower", "upper"]
            .map(|end| [vec![at(&found, &format!("/utility/{end}"))], all(&found, &format!("/gradient/{end}"))].concat());
        covered += (0..4).filter(|&i| (lower[i]..upper[i]).contains(&truth[i])).count();
        assert!(upper[1] - lower[1] < 0.6 * truth[1].abs(), "{found}");
    }
    assert!(covered >= 88, "{covered} of 100");
}

#[test]
fn a_vector_log_is_improved_on_and_evaluated() {
    let scratch = Scratch::new();
    scratch.run("collect --env CartPole-v1 --episodes 600 --out log.parquet");
    scratch.run("train --data log.parquet --discount 0.9 --out run");
    assert!(at(&scratch.run("evaluate --env CartPole-v1 --policy run"), "/mean_return") > 60.0);
    scratch.fails("estimate --data log.parquet --policy run", 2, &["trained on episodes of"]);
    scratch.run("collect --env CartPole-v1 --episodes 600 --seed 1 --out later.parquet");
    let linear = scratch.run("estimate --data later.parquet --policy run --discount 0.9 --features raw");
    assert!((7.0..=10.0).contains(&at(&linear, "/utility/estimate")), "{}", linear["utility"]);
    let found = scratch.run("estimate --data later.parquet --policy run --discount 0.9");
    assert!((9.0..=1.0 / (1.0 - 0.9)).contains(&at(&found, "/utility/estimate")), "{}", found["utility"]);
    assert!(all(&found, "/gradient/std_error").iter().filter(|error| **error > 0.0).count() > 4000);
}
