//! What users have stored keeps opening. Each released format has its files under tests/stored, never to be rewritten.

use crate::support::{Scratch, assert_close, at};

const RUNS: [&str; 4] = ["table-fitted", "table-variance-reduced", "network-fitted", "network-variational"];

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
fn a_later_format_is_refused_by_name() {
    let scratch = Scratch::new();
    let mut policy = scratch.bytes("stored/1/table-fitted/policy.safetensors");
    let place = policy.windows(11).position(|text| text == b"version\\\":1").unwrap();
    policy[place + 10] = b'9';
    scratch.write("later.safetensors", policy);
    scratch.fails("evaluate --env FrozenLake-v1 --policy later.safetensors", 2, &["format 9", "upgrade"]);
}
