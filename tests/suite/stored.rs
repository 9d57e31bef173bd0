//! What users have stored keeps opening. Each released format has its files under tests/stored, never to be rewritten.

use crate::support::{Scratch, assert_close, at};
use fitgrad_common::observations::Element;
use fitgrad_common::policy::{Network, Policy, gaussian::Gaussian};
use fitgrad_common::random::{Purpose, stream};
use fitgrad_common::spaces::{Actions, Axis, Part, VectorSpaces};
use fitgrad_numerics::layers::Activation;
use rand::RngExt;
use std::collections::BTreeSet;

/// The runs of `gym:` environments are resumed by the Python package's tests.
const RUNS: [&str; 20] = [
    "1/table-fitted",
    "1/table-limit",
    "1/table-timed",
    "1/table-variance-reduced",
    "1/table-variational",
    "1/network-continuous",
    "1/network-entropy",
    "1/network-fitted",
    "1/network-limit",
    "1/network-on-table",
    "1/network-variance-reduced",
    "1/network-variational",
    "2/table-limit",
    "2/network-continuous",
    "2/network-grid",
    "2/network-limit",
    "2/network-variational",
    "3/network-lanes-limit",
    "3/network-retired",
    "3/network-sampled",
];

/// A folder whose `run` is a copy of a stored one.
fn copy_of(name: &str) -> Scratch {
    let scratch = Scratch::new();
    let copied =
        std::process::Command::new("cp").arg("-R").args([scratch.path(&format!("stored/{name}")), scratch.path("run")]).status();
    assert!(copied.unwrap().success());
    scratch
}

#[test]
fn run_folders_of_every_format_resume_and_report() {
    for name in RUNS {
        let scratch = copy_of(name);
        let (before, policy) = (scratch.progress("run"), scratch.bytes("run/policy.safetensors"));
        scratch.run("report run");
        scratch.run("train --out run --resume");
        assert!(scratch.bytes("run/policy.safetensors") == policy, "{name}");
        // It takes more steps to show a limit to be kept.
        let resumed =
            scratch.run(&format!("train --out run --resume --steps {}", if name.ends_with("limit") { 20_000 } else { 4000 }));
        assert_eq!(resumed["resumed_from_steps"], before.last().unwrap()["steps"]);
        assert_eq!(scratch.progress("run")[..before.len()], before);
    }
}

#[test]
fn a_run_that_was_stopped_in_the_middle_of_its_episodes_goes_on() {
    let scratch = copy_of("3/network-lanes");
    let resumed = scratch.run("train --out run --resume");
    assert_eq!((&resumed["resumed_from_steps"], &resumed["stopped"]), (&750.into(), &"steps".into()));
}

#[test]
fn a_run_that_began_from_a_clone_goes_on() {
    let scratch = copy_of("3/network-imitation");
    let steps = scratch.progress("run").last().unwrap()["steps"].clone();
    assert_eq!(scratch.run("train --out run --resume --demonstrations run/shown.csv --steps 2500")["resumed_from_steps"], steps);
}

#[test]
fn retired_settings_are_dropped_from_a_stored_run_and_refused_as_options() {
    let scratch = copy_of("3/network-retired");
    for command in ["train --config run/run.toml --out again", "train --out run --resume --steps 2400"] {
        let output = scratch.output(command);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && said.contains("least_updates=0, narrow_width=8, solve_steps=64, trace=0.5 under"),
            "{said}"
        );
    }
    // What the user chose stays, and what was only the default of its day gives way.
    let recorded = scratch.text("run/run.toml");
    assert!(recorded.contains("pessimism = 0.75") && recorded.contains("\nwidth = 0") && !recorded.contains("narrow_width"));
    scratch.run("train --out run --resume --steps 3000");
    scratch.fails("train --env Pendulum-v1 --learning narrow_width=8", 2, &["no longer a setting", "CHANGELOG"]);
}

#[test]
fn a_policy_from_a_log_keeps_its_columns() {
    let scratch = Scratch::new();
    // It offers to those in the north whose age is known, whatever the order of the columns. Only that pays.
    let row = |i: usize| {
        let (age, region, action) = (["", "31.5", "57"][i % 3], ["north", "south"][i / 3 % 2], ["offer", "wait"][i / 6 % 2]);
        format!("{action},{age},{region},{},1\n", u8::from((action == "offer") == (region == "north" && !age.is_empty())))
    };
    scratch.write("log.csv", format!("action,age,region,reward,terminated\n{}", (0..240).map(row).collect::<String>()));
    assert!(at(&scratch.run("estimate --data log.csv --policy stored/3/columns.safetensors"), "/utility/estimate") > 0.95);
}

#[test]
fn policies_of_format_1_act_as_they_did() {
    let scratch = Scratch::new();
    let found = scratch.run("evaluate --env FrozenLake-v1 --utility entropy --policy stored/1/table-fitted");
    assert_close(
        &[at(&found, "/exact/utility")],
        &[at(scratch.progress("stored/1/table-fitted").last().unwrap(), "/exact_utility")],
        1e-12,
    );
    assert!(at(&scratch.run("evaluate --env CartPole-v1 --policy stored/1/network-fitted"), "/mean_return") > 50.0);
}

#[test]
fn networks_of_format_1_take_the_very_actions_that_they_took() {
    for (name, env) in [("network-fitted", "CartPole-v1"), ("network-continuous", "Pendulum-v1")] {
        let scratch = Scratch::new();
        scratch.run(&format!("collect --env {env} --policy stored/1/{name} --episodes 1 --out now.csv"));
        // Rounding differs between types of CPU, and a pendulum amplifies it, so only the first steps are compared.
        let numbers = |file: &str| -> Vec<f64> {
            let text = scratch.text(file);
            text.lines().skip(1).take(30).flat_map(|line| line.split(',')).map(|cell| cell.parse().unwrap()).collect()
        };
        assert_close(&numbers("now.csv"), &numbers(&format!("stored/1/{name}/episode.csv")), 1e-4);
    }
}

#[test]
fn a_later_format_is_refused_by_name() {
    let scratch = Scratch::new();
    let mut policy = scratch.bytes("stored/1/table-fitted/policy.safetensors");
    let place = policy.windows(11).position(|text| text == b"version\\\":1").unwrap();
    policy[place + 10] = b'9';
    scratch.write("later.safetensors", policy);
    scratch.fails("evaluate --env FrozenLake-v1 --policy later.safetensors", 2, &["format 9", "upgrade"]);
}

#[test]
fn a_run_of_format_1_resumes_under_its_own_file_though_the_defaults_have_changed() {
    let scratch = copy_of("1/network-variational");
    scratch.write("mine.toml", "env = 'Pendulum-v1'\nestimator = 'variational'\nsteps = 5000");
    assert!(at(&scratch.run("train --config mine.toml --out run --resume"), "/resumed_from_steps") > 0.0);
}

#[test]
fn the_replay_of_format_1_is_kept_and_refits_the_critic() {
    let scratch = copy_of("1/network-fitted");
    let episodes = scratch.run("train --out run --resume")["episodes"].clone();
    assert!(shards(&scratch).iter().any(|name| name.starts_with(&format!("0-{episodes}-"))));
    scratch.run("train --out run --resume --steps 12000");
    assert!(at(&scratch.run("evaluate --env CartPole-v1 --policy run"), "/mean_return") > 200.0);
}

fn shards(scratch: &Scratch) -> BTreeSet<String> {
    let entries = std::fs::read_dir(scratch.path("run/checkpoint.replay")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_checkpoint_writes_only_new_episodes_and_drops_forgotten_ones() {
    let scratch = Scratch::new();
    let train =
        "train --env Pendulum-v1 --replay-size 1 --learning early_steps=0 --learning updates_per_step=0.002 --out run --resume";
    scratch.run(&format!("{train} --steps 4000"));
    let first = shards(&scratch);
    scratch.run(&format!("{train} --steps 8000"));
    let added: Vec<String> = shards(&scratch).difference(&first).cloned().collect();
    assert!(shards(&scratch).is_superset(&first) && added.len() == 1 && added[0].starts_with("20-40-"), "{added:?}");

    std::fs::remove_file(scratch.path("run/checkpoint.replay").join(&added[0])).unwrap();
    assert_eq!(scratch.run(&format!("{train} --steps 150000 --checkpoint-every 0"))["resumed_from_steps"], 8000);
    let size = |name: &String| scratch.bytes(&format!("run/checkpoint.replay/{name}")).len();
    assert!(shards(&scratch).is_disjoint(&first) && shards(&scratch).iter().map(size).sum::<usize>() < 2 << 20);
    assert_eq!(scratch.run(&format!("{train} --steps 151000"))["resumed_from_steps"], 150_000);
}

#[test]
fn a_later_checkpoint_is_refused_and_a_damaged_version_gives_way() {
    let scratch = Scratch::new();
    scratch.run("train --env FrozenLake-v1 --steps 1000 --out run --checkpoint-every 0");
    let mut bytes = scratch.bytes("run/checkpoint.bin");
    bytes[8] = 9;
    scratch.write("run/checkpoint.bin", &bytes);
    scratch.fails("train --out run --resume", 0, &["damaged", "previous checkpoint"]);
    bytes[16] = 9;
    let checksum = crc32fast::hash(&bytes[16..]);
    bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    scratch.write("run/checkpoint.bin", &bytes);
    scratch.fails("train --out run --resume", 2, &["format 9", "upgrade"]);
}

#[test]
fn any_network_is_read_as_it_was_written() {
    let scratch = Scratch::new();
    for seed in 0..64 {
        let mut random = stream(seed, Purpose::Parameters, 0);
        let actions = if random.random() { Actions::numbered(-1, 3) } else { Actions::Box(vec![None, Some((0.0, 3.0))]) };
        let mut spaces = VectorSpaces::new(vec![Axis::Real(None), Axis::Whole(2, 4)], actions);
        spaces.parts.extend(random.random_bool(0.3).then(|| Part {
            name: "a.0".into(),
            shape: vec![2],
            element: Element::Double,
        }));
        let activation = if random.random() { Activation::Tanh } else { Activation::NormalisedRelu };
        let gaussian = if random.random() { Gaussian::Clipped } else { Gaussian::Squashed };
        let mut network = Network::of_kind(spaces, Vec::new(), &[5, 17][..random.random_range(0..3)], activation, gaussian, seed);
        network.parameters.iter_mut().for_each(|x| *x = random.random());
        network.scaling.shift[0] = if random.random() { 0.5 } else { 1e9 + 0.1 };
        let policy = Policy::Network(network);
        fitgrad::save_policy(&policy, &scratch.path("policy.safetensors")).unwrap();
        assert_eq!(fitgrad::load_policy(&scratch.path("policy.safetensors")).unwrap(), policy);
    }
}
