//! Ascent of a table whose regressions share features between states, or carry a ridge.

use super::first_order::projected;
use super::search::moved;
use crate::markov::chain::centre;
use crate::markov::counts::Counts;
use crate::offline::estimate::design::Design;
use crate::offline::estimate::fit::Fit;
use crate::optimizer::{Optimizer, adam::Adam};
use crate::problem::Problem;
use crate::utility::Utility;
use fitgrad_common::policy::Tabular;
use fitgrad_numerics::vector::{add_scaled, largest};

/// Q - V for each of the policy's probabilities, from the steps that its layer serves.
fn advantages(policy: &Tabular, fit: &Fit) -> Vec<f64> {
    let (table, last) = (&policy.table, policy.layers() - 1);
    let mut visits = vec![vec![0.0; table.states.len()]; policy.layers()];
    fit.visits.iter().enumerate().for_each(|(stage, own)| add_scaled(&mut visits[stage.min(last)], 1.0, own));
    let value = |(i, sensitivity): (usize, &f64)| {
        let pair = i % table.pairs.len();
        // Features can make visits negative, and a state with none takes the first step's Q.
        let visits = visits[i / table.pairs.len()][table.state_of(pair)];
        if visits.abs() > 1e-100 { sensitivity / visits } else { fit.values[pair] }
    };
    let mut advantages: Vec<f64> = fit.sensitivity.iter().enumerate().map(value).collect();
    centre(policy, &mut advantages);
    advantages
}

/// The direction in which `optimizer` moves the logits, or for `projected` the probabilities.
fn direction(optimizer: Optimizer, policy: &Tabular, fit: &Fit, adam: &mut Adam) -> Vec<f64> {
    let mut direct = fit.sensitivity.clone();
    centre(policy, &mut direct);
    let gradient = || direct.iter().zip(&policy.probabilities).map(|(x, p)| x * p).collect::<Vec<f64>>();
    match optimizer {
        Optimizer::Gradient => gradient(),
        Optimizer::Adam => adam.direction(&gradient()),
        Optimizer::Projected => direct,
        Optimizer::Natural | Optimizer::Soap => advantages(policy, fit),
    }
}

/// Takes up to `steps` steps, each searched on the fitted utility.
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
    let mut adam = Adam::default();
    for _ in 0..steps {
        let direction = direction(problem.optimizer(), &policy, &here, &mut adam);
        let step = if problem.optimizer() == Optimizer::Projected { projected } else { moved };
        let trial = step(&policy, prior, &direction, reach / largest(&direction).max(1e-300));
        let there = fit(&trial);
        if there.tangent.value > here.tangent.value {
            (policy, here, reach) = (trial, there, 2.0 * reach);
        } else {
            reach /= 4.0;
        }
    }
    policy
}
