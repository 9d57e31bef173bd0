//! Agreement with the answers that NumPy, CVXPY and Gymnasium gave.

use crate::support::{ROOT, Scratch, all, assert_close, at, cases};
use fitgrad_actor::environments::{control::Task, recipe};
use fitgrad_common::{model::Model, work::Recipe};
use std::collections::BTreeMap;

#[test]
fn solve_finds_every_optimum() {
    for (case, options) in cases("optima") {
        let (found, expected) = (at(&Scratch::new().run(&format!("solve {options}")), "/optimum"), at(&case, "/optimum"));
        assert!((found - expected).abs() <= 1e-4 * expected.abs(), "{options}: {found}, not {expected}");
    }
}

#[test]
fn the_uniform_policy_has_the_stated_utility() {
    for (case, options) in cases("optima") {
        let found = Scratch::new().run(&format!("evaluate --episodes 1 {options}"));
        assert_close(&[at(&found, "/exact/utility")], &[at(&case, "/uniform")], 1e-8);
    }
}

#[test]
fn exact_gradients_match_complex_steps() {
    for (case, options) in cases("exact") {
        let found = Scratch::new().run(&format!("evaluate --episodes 1 {options}"));
        assert_close(&[at(&found, "/exact/utility")], &[at(&case, "/value")], 1e-8);
        assert_close(&all(&found, "/exact/gradient"), &all(&case, "/gradient"), 1e-8);
    }
}

#[test]
fn two_solves_match_the_literal_recursion_and_its_jackknife() {
    for (case, options) in cases("fitted") {
        let found = Scratch::new().run(&format!("estimate {options}"));
        assert_close(&[at(&found, "/utility/estimate")], &[at(&case, "/value")], 1e-8);
        assert_close(&all(&found, "/gradient/estimate"), &all(&case, "/gradient"), 1e-8);
        if case.get("chi_square").is_some() {
            assert_close(&[at(&found, "/chi_square")], &[at(&case, "/chi_square")], 1e-8);
            assert_close(&[at(&found, "/utility/std_error") / at(&case, "/value_std_error")], &[1.0], 0.01);
            for (found, expected) in all(&found, "/gradient/std_error").iter().zip(all(&case, "/gradient_std_error")) {
                assert_close(&[*found], &[expected], 0.01 * expected + 1e-12);
            }
        }
    }
}

/// The probability of each pair, next state and signals.
fn outcomes(model: &Model) -> BTreeMap<String, i64> {
    let mut all = BTreeMap::new();
    for (pair, entry) in (0..model.table.pairs.len()).flat_map(|pair| model.entries(pair).map(move |entry| (pair, entry))) {
        let outcome = (model.table.labels(pair), model.table.states.get(model.next[entry] as usize), model.signals_of(entry));
        *all.entry(format!("{outcome:?}")).or_insert(0.0) += model.probability[entry];
    }
    all.into_iter().map(|(outcome, probability): (_, f64)| (outcome, (1e9 * probability).round() as i64)).collect()
}

#[test]
fn built_in_grids_equal_gymnasiums_tables() {
    let pairs = [
        ("FrozenLake-v1", "frozenlake-4x4"),
        ("FrozenLake8x8-v1", "frozenlake-8x8"),
        ("CliffWalking-v1", "cliffwalking"),
        ("Taxi-v4", "taxi"),
    ];
    for (name, file) in pairs {
        let Ok(Recipe::Model(built)) = recipe(name) else { panic!("{name} is not a model") };
        let read = fitgrad_files::model::read(format!("{ROOT}/tests/reference/models/{file}.csv").as_ref()).unwrap();
        assert_eq!(outcomes(&built), outcomes(&read), "{name}");
        assert_close(&built.start, &read.start, 1e-12);
    }
}

#[test]
fn control_tasks_follow_gymnasiums_trajectories() {
    type Step = (f32, Vec<f64>, f64, bool);
    let recorded: Vec<(String, [f64; 4], Vec<Step>)> =
        serde_json::from_str(include_str!("../reference/trajectories.json")).unwrap();
    for (name, mut state, steps) in recorded {
        let task = Task::named(&name).unwrap();
        for (action, observation, reward, terminated) in steps {
            let (found, mut shown) = (task.step(&mut state, action), Vec::new());
            task.observe(&state, &mut shown);
            assert_close(&shown.iter().map(|&x| x.into()).collect::<Vec<f64>>(), &observation, 1e-4);
            assert_close(&[found.0], &[reward], 1e-4);
            assert_eq!(found.1, terminated, "{name}");
        }
    }
}
