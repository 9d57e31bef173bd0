//! What users have stored keeps opening. Each released format has its files under tests/stored, never to be rewritten.

use crate::support::{Scratch, assert_close, at};

/// The runs of `gym:` environments are resumed by the Python package's tests.
const RUNS: [&str; 12] = [
    "table-fitted",
    "table-limit",
    "table-timed",
    "table-variance-reduced",
    "table-variational",
    "network-continuous",
    "network-entropy",
    "network-fitted",
    "network-limit",
    "network-on-table",
    "network-variance-reduced",
    "network-variational",
];

#[test]
fn run_folders_of_format_1_resume_and_report() {
    for name in RUNS {
        let scratch = Scratch::new();
        std::fs::create_dir(scratch.path("run")).unwrap();
        for file in ["run.toml", "checkpoint.bin", "progress.jsonl", "policy.safetensors"] {
            scratch.write(&format!("run/{file}"), scratch.bytes(&format!("stored/1/{name}/{file}")));
        }
        let (before, policy) = (scratch.progress("run"), scratch.bytes("run/policy.safetensors"));
        scratch.run("report run");
        scratch.run("train --out run --resume");
        assert!(scratch.bytes("run/policy.safetensors") == policy, "{name}");
        assert_eq!(scratch.run("train --out run --resume --steps 4000")["resumed_from_steps"], before.last().unwrap()["steps"]);
        assert_eq!(scratch.progress("run")[..before.len()], before);
    }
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
