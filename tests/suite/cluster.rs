//! Real processes: joining, metrics, signals, checkpoints and crashes.

use crate::support::{Process, Scratch, at, eventually};
use fitgrad_common::random::{Purpose, stream};
use rand::RngExt;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

const ENDLESS: &str = "--env FrozenLake8x8-v1 --utility entropy --steps 1e13";

/// The processes whose current folder is the scratch folder, with their command lines.
fn processes(scratch: &Scratch) -> Vec<(String, String)> {
    let folder = scratch.path(".").canonicalize().unwrap();
    let all = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    all.filter(|entry| std::fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd == folder))
        .filter_map(|entry| {
            Some((entry.file_name().into_string().ok()?, std::fs::read_to_string(entry.path().join("cmdline")).ok()?))
        })
        .collect()
}

fn metrics(scratch: &Scratch, log: &str) -> String {
    eventually("the metrics are announced", || scratch.text(log).contains("/metrics"));
    let text = scratch.text(log);
    let address = text.split("http://").nth(1).and_then(|rest| rest.split('/').next()).unwrap();
    let (mut connection, mut page) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| connection.read_to_string(&mut page)).unwrap();
    page
}

#[test]
fn actors_wait_for_a_learner_and_exit_when_it_is_done() {
    let scratch = Scratch::new();
    let mut actor = scratch.spawn("actor --join run/join.toml", "actor.log");
    eventually("the actor waits", || scratch.text("actor.log").contains("waiting for run/join.toml"));
    scratch.run("learner --env Taxi-v4 --steps 20000 --out run");
    assert_eq!(actor.exit_code(), Some(0));
    scratch.run("train --env Taxi-v4 --steps 20000 --out local");
    assert!(scratch.bytes("run/policy.safetensors") == scratch.bytes("local/policy.safetensors"));
}

#[test]
fn a_lonely_learner_says_so_and_keeps_its_folder_to_itself() {
    let scratch = Scratch::new();
    let _learner = scratch.spawn(&format!("learner {ENDLESS} --out run"), "log");
    eventually("the learner explains", || scratch.text("log").contains("fitgrad actor --join run/join.toml"));
    scratch.fails(&format!("learner {ENDLESS} --out run --resume"), 2, &["another learner"]);
}

#[test]
fn every_documented_metric_is_served_and_the_token_is_nowhere() {
    let scratch = Scratch::new();
    let _train = scratch.spawn(&format!("train {ENDLESS} --out run --actors 2"), "log");
    eventually("both actors work", || {
        metrics(&scratch, "log").contains("fitgrad_actors_connected 2") && scratch.progress("run").len() > 3
    });
    let page = metrics(&scratch, "log");
    let mut served: Vec<&str> = page.lines().filter_map(|line| line.strip_prefix("# HELP ")?.split(' ').next()).collect();
    let mut documented: Vec<&str> = include_str!("../../docs/metrics.md")
        .lines()
        .filter(|line| line.starts_with("| `fitgrad_"))
        .filter_map(|line| line.split('`').nth(1))
        .collect();
    served.sort_unstable();
    documented.sort_unstable();
    assert_eq!(served, documented);

    let join = scratch.text("run/join.toml").parse::<toml::Table>().unwrap();
    let arguments: String = processes(&scratch).into_iter().map(|process| process.1).collect();
    for text in [page, arguments, scratch.text("log"), scratch.text("run/run.toml")] {
        assert!(!text.contains(join["token"].as_str().unwrap()));
    }
    for secret in ["run/join.toml", "run/credentials.toml"] {
        assert_eq!(scratch.path(secret).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_wrong_token_gets_a_message_and_no_work() {
    let scratch = Scratch::new();
    let _learner = scratch.spawn(&format!("learner {ENDLESS} --out run"), "log");
    eventually("the join file appears", || scratch.path("run/join.toml").exists());
    scratch.write("wrong.toml", scratch.text("run/join.toml").replace("token = \"", "token = \"x"));
    scratch.fails("actor --join wrong.toml", 1, &["token is missing or wrong"]);
    assert!(metrics(&scratch, "log").contains("fitgrad_refused_peers_total 1") && scratch.progress("run").is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn no_actor_outlives_train_however_it_ends() {
    for signal in ["INT", "TERM", "HUP", "KILL"] {
        let scratch = Scratch::new();
        let mut train = scratch.spawn(&format!("train {ENDLESS} --out run --actors 2"), "log");
        eventually("it learns", || scratch.progress("run").len() > 3);
        assert_eq!(processes(&scratch).len(), 3);
        train.signal(signal);
        assert_eq!(train.exit_code(), (signal != "KILL").then_some(0));
        eventually("the actors end", || processes(&scratch).is_empty());
        if signal != "KILL" {
            assert!(scratch.text("run/result.json").contains("interrupted") && scratch.path("run/checkpoint.bin").exists());
            assert!(at(&scratch.run("evaluate --env FrozenLake8x8-v1 --utility entropy --policy run"), "/exact/utility") > 0.0);
        }
    }
}

#[test]
fn a_resume_takes_a_larger_budget_and_no_other_problem() {
    let scratch = Scratch::new();
    let first = scratch.run("train --env Taxi-v4 --steps 5000 --out run");
    scratch.fails("train --out run --resume --discount 0.9 --seed 2", 2, &["--discount was 0.99", "--seed"]);
    let second = scratch.run("train --out run --resume --steps 9000");
    assert_eq!(second["resumed_from_steps"], first["steps"]);
    assert!(at(&second, "/steps") >= 9000.0);
    assert!(scratch.progress("run").iter().zip(1..).all(|(line, number)| line["updates"] == number));
}

#[test]
fn a_damaged_checkpoint_gives_way_to_the_previous_one() {
    let scratch = Scratch::new();
    scratch.run("train --env Taxi-v4 --steps 5000 --out run --checkpoint-every 0");
    let (policy, mut newest) = (scratch.bytes("run/policy.safetensors"), Vec::new());
    for (place, bits, cause) in [(8, 3u8, "damaged"), (9, 1, "number is wrong"), (100, 1, "checksum")] {
        newest = scratch.bytes("run/checkpoint.bin");
        newest[place] ^= bits;
        scratch.write("run/checkpoint.bin", &newest);
        scratch.fails("train --out run --resume", 0, &[cause, "previous checkpoint"]);
        assert!(scratch.bytes("run/policy.safetensors") == policy);
    }
    ["bin", "previous"].iter().for_each(|name| scratch.write(&format!("run/checkpoint.{name}"), &newest));
    scratch.fails("train --out run --resume", 1, &["no sound checkpoint"]);
}

#[test]
fn a_killed_run_has_a_policy_and_goes_on_without_a_damaged_part_of_its_replay() {
    let scratch = Scratch::new();
    let train =
        scratch.spawn("train --env Pendulum-v1 --steps 1e6 --learning early_steps=0 --checkpoint-every 0 --out run", "log");
    eventually("it has saved several shards", || scratch.progress("run").len() > 8);
    drop(train);
    assert!(at(&scratch.run("evaluate --env Pendulum-v1 --policy run --episodes 1"), "/steps") == 200.0);

    let names = std::fs::read_dir(scratch.path("run/checkpoint.replay")).unwrap().map(|entry| entry.unwrap().file_name());
    let oldest = names.filter_map(|name| name.into_string().ok()).find(|name| name.starts_with("0-")).unwrap();
    let mut bytes = scratch.bytes(&format!("run/checkpoint.replay/{oldest}"));
    bytes[200] ^= 1;
    scratch.write(&format!("run/checkpoint.replay/{oldest}"), bytes);
    let resumed = scratch.run("train --out run --resume --steps 6000 --replay-size 5 --prefer time");
    assert!(at(&resumed, "/resumed_from_steps") >= 2000.0 && resumed["findings"].to_string().contains(&oldest), "{resumed}");
    assert!(!scratch.run("train --out run --resume --steps 7000")["findings"].to_string().contains("damaged"));
}

#[test]
fn a_long_journal_is_reported_to_its_end_and_cut_back_to_the_checkpoint() {
    let scratch = Scratch::new();
    scratch.run("train --env FrozenLake-v1 --steps 2000 --out run");
    let last = scratch.progress("run").pop().unwrap();
    let line = |number: u64| format!("{{\"updates\":{number},\"steps\":{number},\"return\":{}}}\n", number % 7);
    scratch.write("run/progress.jsonl", (1..=300_001).map(line).collect::<String>());
    scratch.run("report run");
    assert!(scratch.bytes("run/report.html").len() < 100_000 && scratch.text("run/report.html").contains(">3e5<"));
    scratch.run("train --out run --resume");
    assert_eq!(scratch.progress("run").last().unwrap()["updates"], last["updates"]);
}

#[test]
fn a_write_that_fails_loses_no_checkpoint() {
    let scratch = Scratch::new();
    let steps = scratch.run("train --env Taxi-v4 --steps 2000 --out run")["steps"].clone();
    // A limit on the size of files fails the write as a full disk does.
    let limited =
        format!("trap '' XFSZ; ulimit -f 100; exec {} train --out run --resume --steps 3000", env!("CARGO_BIN_EXE_fitgrad"));
    let output = std::process::Command::new("sh").args(["-c", &limited]).current_dir(scratch.path(".")).output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("checkpoint"), "{output:?}");
    assert_eq!(scratch.run("train --out run --resume --steps 3000")["resumed_from_steps"], steps);
}

#[test]
fn the_result_follows_the_episodes_in_flight_and_not_the_actors() {
    let scratch = Scratch::new();
    let policy = |options: &str, out: &str| {
        scratch.run(&format!("train --env Pendulum-v1 --steps 5000 --learning early_steps=0 {options} --out {out}"));
        scratch.bytes(&format!("{out}/policy.safetensors"))
    };
    assert!(policy("--actors 3", "a") == policy("--actors 1 --parallel 3", "b"));
    assert!(policy("--actors 1", "c") != scratch.bytes("a/policy.safetensors"));
    assert!(scratch.text("a/run.toml").contains("parallel = 3"));
    let more = scratch.output("train --out c --resume --steps 12000 --actors 3");
    assert!(String::from_utf8_lossy(&more.stderr).contains("more than the learner can use with --parallel 1"), "{more:?}");
}

#[test]
fn a_signal_breaks_off_an_update_that_would_take_days() {
    let scratch = Scratch::new();
    let endless = "--learning updates_per_step=100 --learning batch=65536";
    let mut train = scratch.spawn(&format!("train --env CartPole-v1 --steps 1e6 {endless} --out run"), "log");
    eventually("steps have arrived", || !metrics(&scratch, "log").contains("fitgrad_received_bytes_total 0"));
    train.signal("HUP");
    assert_eq!(train.exit_code(), Some(0));
    assert!(scratch.text("run/result.json").contains("interrupted") && scratch.progress("run").is_empty());
}

#[test]
fn only_a_join_file_is_overwritten_by_one() {
    let scratch = Scratch::new();
    scratch.write("mine.txt", "notes");
    scratch.fails("train --env Taxi-v4 --steps 100 --out run --join mine.txt", 2, &["not a join file"]);
    assert_eq!(scratch.text("mine.txt"), "notes");
    ["a", "b"].iter().for_each(|out| _ = scratch.run(&format!("train --env Taxi-v4 --steps 100 --out {out} --join door.toml")));
}

#[test]
fn connections_past_the_open_files_are_refused_and_the_run_goes_on() {
    let scratch = Scratch::new();
    let limited =
        format!("ulimit -Sn 40; ulimit -Hn 80; exec {} train {ENDLESS} --out run 2> log", env!("CARGO_BIN_EXE_fitgrad"));
    let _train = Process(std::process::Command::new("sh").args(["-c", &limited]).current_dir(scratch.path(".")).spawn().unwrap());
    eventually("it learns", || scratch.progress("run").len() > 3);
    let join = scratch.text("run/join.toml").parse::<toml::Table>().unwrap();
    let _idle: Vec<_> = (0..100).map(|_| std::net::TcpStream::connect(join["address"].as_str().unwrap()).unwrap()).collect();
    eventually("it says so", || scratch.text("log").contains("with 80 open files allowed"));
    let updates = scratch.progress("run").len();
    eventually("it goes on", || scratch.progress("run").len() > updates);
    assert!(!metrics(&scratch, "log").contains("fitgrad_refused_peers_total 0"));
}

/// Kills and freezes processes at random until the run ends. Returns the number of blows.
fn disturb(scratch: &Scratch, options: &str, seed: u64) -> usize {
    let start = |which: usize| match which {
        0 => scratch.spawn(&format!("learner {options} --out run --resume --checkpoint-every 0.02"), "log"),
        _ => scratch.spawn("actor --join run/join.toml", "log"),
    };
    let (mut all, mut random): (Vec<Process>, _) = ((0..4).map(start).collect(), stream(seed, Purpose::Resample, 0));
    for blows in 0.. {
        let updates = scratch.progress("run").len() + random.random_range(1..6);
        eventually("the run goes on", || all[0].has_ended() || scratch.progress("run").len() >= updates);
        if all[0].has_ended() {
            assert_eq!(all[0].exit_code(), Some(0), "{}", scratch.text("log"));
            return blows;
        }
        std::thread::sleep(Duration::from_micros(random.random_range(0..5000)));
        // The last actor may be frozen for good, so another must take over its order.
        match (random.random_range(0..4), random.random()) {
            (3, true) => all[3].signal("STOP"),
            (which, true) => {
                all[which].signal("STOP");
                std::thread::sleep(Duration::from_millis(random.random_range(0..150)));
                all[which].signal("CONT");
            }
            (which, false) => {
                drop(all.remove(which));
                all.insert(which, start(which));
            }
        }
    }
    unreachable!()
}

/// `FITGRAD_CHAOS_RUNS` sets the number of runs.
#[test]
fn crashes_and_freezes_leave_the_policy_unchanged() {
    let runs = std::env::var("FITGRAD_CHAOS_RUNS").map_or(5, |runs| runs.parse().unwrap());
    let kinds = [
        "FrozenLake8x8-v1 --utility entropy --steps 1e7",
        "FrozenLake8x8-v1 --estimator variational --limit cost=0.2 --steps 2e5",
        "FrozenLake-v1 --estimator variance-reduced --utility entropy --steps 1e5",
        "Pendulum-v1 --steps 12000 --parallel 3",
        "CartPole-v1 --estimator variational --steps 1e5",
    ];
    let mut blows = 0;
    for (seed, kind) in (0..runs).zip(kinds.iter().cycle()) {
        let (scratch, options) = (Scratch::new(), format!("--env {kind} --seed {seed}"));
        scratch.run(&format!("train {options} --out calm"));
        blows += disturb(&scratch, &options, seed);
        assert!(scratch.bytes("run/policy.safetensors") == scratch.bytes("calm/policy.safetensors"), "{options}");
        let steps = |run| scratch.progress(run).iter().map(|line| at(line, "/steps")).collect::<Vec<_>>();
        assert_eq!(steps("run"), steps("calm"));
    }
    println!("{runs} runs took {blows} blows");
    assert!(blows >= runs as usize);
}
