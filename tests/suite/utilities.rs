//! The utilities' own properties, and training on each of them.

use crate::support::{MODEL_HEADER, Scratch, assert_close, at, cases, median};
use fitgrad_common::spaces::Table;
use fitgrad_learner::utility::{Barrier, Coverage, Divergence, Goal, Layout, Linear, Utility, WorstCase};
use fitgrad_numerics::vector::{dot, scaled, shifted};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::sync::Arc;

/// Each utility and their sum, over three states, two actions and two signals.
fn utilities() -> Vec<Arc<dyn Utility>> {
    let labels = |count: u32| (0..count).map(|label| label.to_string()).collect();
    let layout = Layout { table: Arc::new(Table::full(labels(3), labels(2))), signals: 2, estimated: 0, total: 10.0 };
    let mut all: Vec<Arc<dyn Utility>> = vec![
        Arc::new(Linear { place: 6, weight: 1.0 }),
        Arc::new(Divergence::entropy(&layout)),
        Arc::new(Divergence::imitation(&layout, vec![1.0, 0.0, 2.0, 3.0, 0.5, 0.0, 1.0])),
        Arc::new(Coverage::new(&layout, &[vec![1.0, 0.2], vec![-0.3, 1.0], vec![0.7, 0.7]]).unwrap()),
        Arc::new(WorstCase(vec![6, 7])),
        Arc::new(Barrier { place: 7, ceiling: 2.0 }),
    ];
    all.push(Arc::new(Goal { terms: [0.5, 1.0, 2.0, 3.0, 0.1, 0.3].into_iter().zip(all.clone()).collect(), limits: Vec::new() }));
    all
}

fn occupancy() -> impl Strategy<Value = Vec<f64>> {
    prop::collection::vec(0.02..1.6, 8)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn utilities_are_concave(a in occupancy(), b in occupancy(), share in 0.0..1.0) {
        let between = shifted(&scaled(1.0 - share, &a), share, &b);
        for utility in utilities() {
            prop_assert!(utility.value(&between) >= (1.0 - share) * utility.value(&a) + share * utility.value(&b) - 1e-12);
        }
    }

    #[test]
    fn shadow_rewards_and_curvatures_match_finite_differences(here in occupancy(), direction in prop::collection::vec(-1.0..1.0, 8)) {
        for utility in utilities() {
            let [above, below] = [1e-6, -1e-6].map(|step| shifted(&here, step, &direction));
            let slope = (utility.value(&above) - utility.value(&below)) / 2e-6;
            assert_close(&[dot(&utility.tangent(&here, 0.0).shadow_reward, &direction)], &[slope], 1e-5);
            let [above, below] = [above, below].map(|at| utility.tangent(&at, 0.05).shadow_reward);
            assert_close(&utility.curvature(&here, 0.05, &direction), &scaled(5e5, &shifted(&above, -1.0, &below)), 1e-4);
        }
    }

    #[test]
    fn the_fenchel_inequality_holds_and_is_tight_where_it_touches(a in occupancy(), b in occupancy(), slack in 0.0..1.0) {
        for utility in utilities() {
            let (smoothed, exact) = (utility.tangent(&a, slack), utility.tangent(&a, 0.0));
            prop_assert!(utility.value(&b) <= dot(&b, &smoothed.shadow_reward) - smoothed.conjugate + 1e-12);
            assert_close(&[dot(&a, &exact.shadow_reward) - exact.conjugate], &[utility.value(&a)], 1e-8);
        }
    }
}

#[test]
fn every_estimator_closes_the_gap_of_every_utility() {
    for (case, options) in cases("optima").into_iter().filter(|(case, _)| case["discount"] == 0.95) {
        for (estimator, least, seeds) in [("fitted", 0.95, 1), ("variational", 0.95, 3), ("variance-reduced", 0.7, 5)] {
            let closed = median((0..seeds).map(|seed| {
                let result = Scratch::new().run(&format!("train {options} --steps 2e6 --estimator {estimator} --seed {seed}"));
                (at(&result, "/exact/utility") - at(&case, "/uniform")) / (at(&case, "/optimum") - at(&case, "/uniform"))
            }));
            assert!(closed >= least, "{options} {estimator}: {closed}");
        }
    }
}

#[test]
fn a_barrier_has_its_closed_form_optimum() {
    let scratch = Scratch::new();
    // Risking with probability p gives p + 0.1 log(0.5 - p), which is greatest at p = 0.4.
    scratch.write("risk.csv", MODEL_HEADER.replace('\n', ",cost\n,,a,1,0,0,0\na,safe,end,1,1,0,0\na,risk,end,1,1,1,1\n"));
    let (options, best) = ("--env risk.csv --utility reward --utility barrier:0.1 --barrier cost=0.5", 0.4 + 0.1 * 0.1f64.ln());
    assert_close(&[at(&scratch.run(&format!("solve {options}")), "/optimum")], &[best], 1e-6);
    for estimator in ["fitted", "variational", "variance-reduced"] {
        let result = scratch.run(&format!("train {options} --steps 1e5 --estimator {estimator}"));
        assert_close(&[at(&result, "/exact/utility")], &[best], 0.01);
    }
}

#[test]
fn a_table_is_measured_on_the_chosen_positions_of_its_labels() {
    let scratch = Scratch::new();
    // One step leads to three states for good. Two of them agree in the first position, and all differ in the second.
    let moves = "s|s,a,0|0,1,0,0\ns|s,b,0|1,1,0,0\ns|s,c,1|2,1,0,0\n0|0,a,0|0,1,0,0\n0|1,a,0|1,1,0,0\n1|2,a,1|2,1,0,0\n";
    scratch.write("fork.csv", format!("{MODEL_HEADER},,s|s,1,0,0\n{moves}"));
    scratch.write("shown.csv", "episode,state,terminated\n0,s|s,0\n0,0|1,0\n");
    let optimum = |goal: &str| at(&scratch.run(&format!("solve --env fork.csv --discount 1 --horizon 2 {goal}")), "/optimum");
    let found = ["entropy --over 0", "entropy --over 1", "coverage --over 1"].map(|goal| optimum(&format!("--utility {goal}")));
    assert_close(&found, &[0.5 * 8f64.ln(), 0.5 * 12f64.ln(), 1.0 / 6.0], 1e-5);
    let exact = |goal: &str| {
        let line = "evaluate --env fork.csv --discount 1 --horizon 2 --utility imitation --demonstrations shown.csv";
        at(&scratch.run(&format!("{line} {goal}")), "/exact/utility")
    };
    // The uniform policy has a half, a third and a sixth, where the demonstration has two halves.
    let kl = [(0.5, 0.5), (1.0 / 3.0, 0.5), (1.0 / 6.0, 0.0)].map(|(d, q): (f64, f64)| d * (d / (0.999 * q + 0.00025)).ln());
    assert_close(&[exact("--over 0")], &[-kl.iter().sum::<f64>()], 1e-9);
    assert!(exact("") < exact("--over 0"));
    for (options, words) in [
        ("--env fork.csv --utility entropy --over 2", "positions 0 to 1"),
        ("--env fork.csv --over 0", "no effect"),
        ("--env FrozenLake-v1 --utility entropy --over cost", "not on signals"),
        ("--env CartPole-v1 --utility entropy --over 1,1", "twice"),
        ("--env CartPole-v1 --utility entropy --over speed", "speed"),
        ("--env CartPole-v1 --utility worst-case", "reward is a vector"),
    ] {
        scratch.fails(&format!("train {options}"), 2, &[words]);
    }
}

#[test]
fn imitation_writes_its_clone_when_training_only_does_harm() {
    let scratch = Scratch::new();
    scratch.run("collect --env Pendulum-v1 --policy stored/2/network-continuous --episodes 5 --out shown.csv");
    let line = "train --env Pendulum-v1 --utility imitation --demonstrations shown.csv";
    scratch.run(&format!("{line} --steps 200 --out clone"));
    scratch.run(&format!("{line} --steps 6000 --learning policy_rate=1 --learning early_steps=0 --out harmed"));
    assert!(scratch.bytes("clone/policy.safetensors") == scratch.bytes("harmed/policy.safetensors"));
}
