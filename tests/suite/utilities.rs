//! The utilities' own properties, and training on each of them.

use crate::support::{MODEL_HEADER, Scratch, assert_close, at, cases};
use fitgrad_common::spaces::Table;
use fitgrad_learner::utility::{Barrier, Coverage, Divergence, Goal, Layout, Linear, Utility, WorstCase};
use fitgrad_numerics::vector::{dot, scaled, shifted};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::sync::Arc;

/// Each utility and their sum, over three states, two actions and two signals.
fn utilities() -> Vec<Arc<dyn Utility>> {
    let labels = |count: u32| (0..count).map(|label| label.to_string()).collect();
    let layout = Layout { table: Arc::new(Table::full(labels(3), labels(2))), signals: 2, total: 10.0 };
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
        for (estimator, least) in [("fitted", 0.95), ("variational", 0.4), ("variance-reduced", 0.4)] {
            let result = Scratch::new().run(&format!("train {options} --steps 2e6 --estimator {estimator}"));
            let closed =
                (at(&result, "/exact/utility") - at(&case, "/uniform")) / (at(&case, "/optimum") - at(&case, "/uniform"));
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
