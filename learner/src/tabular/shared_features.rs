//! Ascent of a table whose regressions share features between states, or carry a ridge.

use super::counts::Counts;
use super::search::moved;
use crate::estimate::design::Design;
use crate::estimate::fit::Fit;
use crate::problem::Problem;
use crate::utility::Utility;
use fitgrad_common::policy::Tabular;
use fitgrad_numerics::vector::largest;

/// Takes up to `steps` natural-gradient steps, each searched on the fitted utility.
pub(super) fn climb(
    problem: &Problem,
    counts: &Counts,
    (policy, prior): (&Tabular, &Tabular),
    smoothed: (&dyn Utility, f64),
    steps: usize,
) -> Tabular {
    let (design, weights) = Design::of_counts(problem, counts);
    let fit = |policy: &Tabular| Fit::new(&design, &weights, &policy.probabilities, smoothed, None);
    // The fit has changed since the last climb, so the logits are drawn halfway back.
    let halved: Vec<f64> = policy.probabilities.iter().map(|p| -0.5 * p.max(1e-12).ln()).collect();
    let mut policy = moved(policy, prior, &halved, 1.0);
    let (mut here, mut reach) = (fit(&policy), 2.0);
    for _ in 0..steps {
        let mut advantages = here.values.repeat(policy.layers());
        super::chain::centre(&policy, &mut advantages);
        let trial = moved(&policy, prior, &advantages, reach / largest(&advantages).max(1e-300));
        let there = fit(&trial);
        if there.tangent.value > here.tangent.value {
            (policy, here, reach) = (trial, there, 2.0 * reach);
        } else {
            reach /= 4.0;
        }
    }
    policy
}
