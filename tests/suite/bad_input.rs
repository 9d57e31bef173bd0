//! Mistakes get an exit code and a message that names them, and cost nothing.

use crate::support::{MODEL_HEADER, Scratch};

#[test]
fn mistyped_names_get_a_suggestion() {
    let scratch = Scratch::new();
    scratch.write("typo.toml", "stepz = 5");
    for (options, meant) in [
        ("--env FrozenLake8x8", "FrozenLake8x8-v1"),
        ("--env Taxi-v4 --utility entrpy", "entropy"),
        ("--env Taxi-v4 --estimator fited", "fitted"),
        ("--env FrozenLake-v1 --limit cots=1", "cost"),
        ("--env Taxi-v4 --config typo.toml", "steps"),
    ] {
        scratch.fails(&format!("train {options}"), 2, &[meant]);
    }
    assert!(!scratch.path("runs").exists());
}

#[test]
fn faults_in_a_model_are_named_with_their_row() {
    let scratch = Scratch::new();
    for (rows, words) in [
        ("a,go,a,0.5,0,1", ["row 3", "sum to 0.5"]),
        ("a,go,a,1,0,NaN", ["row 3", "`reward`"]),
        ("a,go,b,1,0,1", ["row 3", "`b` has no rows"]),
        ("a,go,a,-1,0,1", ["row 3", "not a probability"]),
        ("a,go,a,1,maybe,1", ["row 3", "`terminated`"]),
    ] {
        scratch.write("model.csv", format!("{MODEL_HEADER},,a,1,0,0\n{rows}\n"));
        scratch.fails("train --env model.csv", 2, &["model.csv", words[0], words[1]]);
    }
}

#[test]
fn objectives_without_a_meaning_are_refused() {
    let scratch = Scratch::new();
    scratch.write("loop.csv", format!("{MODEL_HEADER},,a,1,0,0\na,go,a,1,0,1\n"));
    scratch.fails("train --env loop.csv --discount 1", 2, &["must end", "--horizon"]);
    scratch.write("goal.csv", format!("{MODEL_HEADER},,a,1,0,0\na,go,b,1,0,-2\nb,rest,b,1,0,0\n"));
    assert!((crate::support::at(&scratch.run("solve --env goal.csv --discount 1"), "/optimum") + 2.0).abs() < 1e-6);
    scratch.fails("train --env FrozenLake-v1 --discount 1 --utility entropy", 2, &["--horizon"]);
    scratch.fails("train --env FrozenLake-v1 --discount 1.5", 2, &["between 0 and 1"]);
    scratch.fails("train --env FrozenLake-v1 --utility entropy:-1", 2, &["concave"]);
    scratch.fails("train --env gym:CartPole-v1", 2, &["Python package"]);
    scratch.fails("train --env CartPole-v1 --policy mlp:100000,100000", 2, &["parameters"]);
}

#[test]
fn nothing_is_overwritten() {
    let scratch = Scratch::new();
    scratch.run("train --env FrozenLake-v1 --steps 500 --out run");
    let before = scratch.bytes("run/policy.csv");
    scratch.fails("train --env Taxi-v4 --out run", 2, &["--resume"]);
    scratch.fails("collect --env Taxi-v4 --out run/policy.csv", 2, &["exists"]);
    scratch.fails("solve --env Taxi-v4 --out run/policy.csv", 2, &["exists"]);
    assert_eq!(scratch.bytes("run/policy.csv"), before);
}

#[test]
fn a_port_in_use_is_named() {
    let (scratch, taken) = (Scratch::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    for flag in ["--listen", "--metrics"] {
        scratch.fails(&format!("train --env Taxi-v4 --out run {flag} {address}"), 1, &[flag, &address]);
    }
    assert!(!scratch.path("run").exists());
}

#[test]
fn a_setting_that_would_not_act_is_refused() {
    let scratch = Scratch::new();
    let (pole, log) = ("--env CartPole-v1", "--data reference/logs/garnet.csv");
    for (options, name) in [
        (format!("{pole} --estimator variational --delta 1000"), "--delta"),
        (format!("{pole} --estimator variational --shadow-box 0"), "--shadow-box"),
        (format!("{pole} --estimator variational --utility entropy --delta 0.5"), "--delta"),
        (format!("{pole} --shadow-box 5"), "--shadow-box"),
        (format!("{pole} --caution 2"), "--caution"),
        (format!("{pole} --bins 5"), "--bins"),
        (format!("{pole} --episodes-end truncated"), "--episodes-end"),
        (format!("{pole} --learning clip=0.1"), "clip"),
        (format!("{pole} --learning integral_gain=1"), "a limit"),
        (format!("{pole} --estimator variational --learning atoms=64"), "atoms"),
        ("--env Taxi-v4 --estimator variational --ridge 1".into(), "--ridge"),
        (format!("{log} --steps 100"), "budget"),
        (format!("{log} --optimizer adam"), "--optimizer"),
    ] {
        scratch.fails(&format!("train {options}"), 2, &[name, "leave it out"]);
    }
    assert!(!scratch.path("runs").exists());
}
