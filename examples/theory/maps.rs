//! The pictures of the other docs: where policies go, and a learning curve.

use crate::experiments::World;
use crate::save;
use fitgrad::plot::{Chart, heat_map, on_grid};
use fitgrad_common::policy::Policy;
use fitgrad_common::work::Order;
use fitgrad_learner::markov::chain::Chain;
use serde_json::Value;
use std::path::Path;

/// Trains with the `fitgrad` that `cargo build --release` made. Returns the policy and the progress.
fn train(options: &str) -> (Policy, Vec<Value>) {
    let (folder, root) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let mut command = std::process::Command::new(root.join("target/release/fitgrad"));
    let done = command.args(["train", "--quiet", "--out"]).arg(folder.path()).args(options.split(' ')).current_dir(root).output();
    assert!(done.expect("run `cargo build --release` first").status.success(), "{options}");
    let progress = std::fs::read_to_string(folder.path().join("progress.jsonl")).unwrap();
    (fitgrad::load_policy(folder.path()).unwrap(), progress.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

fn lakes() {
    let truth = World::new("FrozenLake8x8-v1", 0.95, false).truth();
    for (name, options) in [
        ("reward", "--utility reward"),
        ("entropy", "--utility entropy"),
        ("coverage", "--utility coverage --coverage-features tests/reference/features/frozenlake-8x8.csv"),
        ("imitation", "--utility imitation --demonstrations tests/reference/logs/frozenlake-8x8-demonstrations.csv"),
        ("worst-case", "--utility worst-case --signals reward,survey"),
        ("barrier", "--utility reward --utility barrier:0.001 --barrier cost=0.02"),
        ("limit", "--utility entropy --limit cost=0.05"),
    ] {
        let Policy::Tabular(policy) = train(&format!("--env FrozenLake8x8-v1 --discount 0.95 --steps 2e6 {options}")).0 else {
            continue;
        };
        let table = policy.table.clone();
        let visits = table.state_sums(&Chain::new(&truth, policy).occupancy);
        let cells = on_grid(8, &table.states, |state| (visits[state], format!("{:.1}", 5.0 * visits[state])));
        save(
            &format!("occupancy-{name}"),
            &heat_map(name, "Per cent of the discounted time. Grey cells end the episode.", 8, &cells),
        );
    }
}

fn mountain_car() {
    const SIDE: usize = 28;
    let world = World::new("MountainCar-v0", 0.99, false);
    let trained = train("--env MountainCar-v0 --utility entropy --discount 1 --horizon 120 --steps 1e5").0;
    for (name, policy) in [("uniform", Policy::uniform(&world.problem.spec.spaces)), ("entropy", trained)] {
        let episodes = world.rollouts(1000, policy).run(Order::new(0, 200, 200)).unwrap();
        let (mut cells, bin) = (vec![0.0; SIDE * SIDE], |share: f64| ((share * SIDE as f64) as usize).min(SIDE - 1));
        let all = &episodes.vector().observations;
        for first in (0..all.len()).step_by(2) {
            cells[bin((0.07 - all.at(first + 1)) / 0.14) * SIDE + bin((all.at(first) + 1.2) / 1.8)] += 1.0;
        }
        let title =
            format!("{name}: {} of 200 reach the goal", episodes.vector().terminated.iter().filter(|&&ended| ended).count());
        let cells: Vec<_> = cells.into_iter().map(|count: f64| Some((count.sqrt(), String::new()))).collect();
        println!("MountainCar, {title}");
        save(
            &format!("mountain-car-{name}"),
            &heat_map(&title, "Position across, with the goal at the right; velocity up.", SIDE, &cells),
        );
    }
}

pub fn draw() {
    lakes();
    mountain_car();
    let progress = train("--env FrozenLake8x8-v1 --utility entropy").1;
    let line = |name: &str, key: &str| {
        (name.to_owned(), progress.iter().filter_map(|record| Some((record["steps"].as_f64()?, record[key].as_f64()?))).collect())
    };
    let lines = vec![line("the bound, from episodes alone", "suboptimality_bound"), line("the true gap", "exact_suboptimality")];
    let title = "Distance from the most exploring policy, FrozenLake8x8";
    save("bound", &Chart { title, across: "steps", logarithmic: (true, true), lines, bands: Vec::new() }.svg());
}
