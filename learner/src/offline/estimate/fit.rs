//! Fitted policy gradient in two solves.
//!
//! For a linear class the talk's regressions, one for each policy parameter, collapse. A forward solve gives each logged
//! step a weight ω, and with it the occupancy. A backward solve gives Q under the shadow reward. The gradient is then
//! Σ visits(s) Σₐ Q(s,a) ∇π(a|s): one weighted backward pass through the policy. With a horizon the solves are sweeps.

use super::design::{Design, Weights};
use super::solver::{Factors, Solver};
use crate::utility::{Tangent, Utility};
use fitgrad_numerics::vector::{add_scaled, dot};

/// The two solves for one policy and one weighting of the log.
pub struct Fit {
    /// The estimated occupancy.
    pub occupancy: Vec<f64>,
    /// The utility's tangent there.
    pub tangent: Tangent,
    /// The derivative of the utility by the policy's expectation of each head, layer after layer.
    pub sensitivity: Vec<f64>,
    /// Q of each head at the first step.
    pub values: Vec<f64>,
    /// ω of each transition, summed over the stages.
    pub(crate) ratios: Vec<f64>,
    /// The discounted visits to each node, stage after stage.
    pub(crate) visits: Vec<Vec<f64>>,
    /// ωε of each transition: the derivative of the utility by its weight.
    pub(crate) influence: Vec<f64>,
    /// V of each node at the first step.
    pub(crate) first_values: Vec<f64>,
    pub(crate) factors: Vec<Factors>,
}

/// The solvers of all regressions, and the policy.
pub(super) struct Sweeps<'a> {
    design: &'a Design,
    weights: &'a Weights,
    policy: &'a [f64],
    solvers: Vec<Solver<'a>>,
}

impl<'a> Sweeps<'a> {
    pub(super) fn new(design: &'a Design, weights: &'a Weights, policy: &'a [f64], near: Option<&Fit>) -> Self {
        let solver =
            |regression| Solver::new(design, weights, regression, policy, near.and_then(|fit| fit.factors.get(regression)));
        Self { design, weights, policy, solvers: (0..design.regressions.len()).map(solver).collect() }
    }

    fn stages(&self) -> std::ops::Range<usize> {
        0..self.design.objective.horizon.unwrap_or(1) as usize
    }

    /// Where the policy's layer for `stage` starts.
    pub(super) fn layer(&self, stage: usize) -> usize {
        (stage * self.design.node.len()).min(self.policy.len() - self.design.node.len())
    }

    /// For each stage, the visits to the nodes and the ratio ω of each head.
    fn forward(&self) -> (Vec<Vec<f64>>, Vec<Vec<f64>>) {
        let (design, mut visits, mut ratios) = (self.design, vec![self.weights.starts.clone()], Vec::new());
        for stage in self.stages() {
            let regression = design.regression(stage);
            let ratio = self.solvers[regression].solve(&design.spread(&self.policy[self.layer(stage)..], &visits[stage]), true);
            let reached = design.onward(regression, |k| self.weights.transitions[k] * design.at(k, &ratio));
            match design.objective.horizon {
                Some(_) => visits.push(reached),
                None => add_scaled(&mut visits[0], 1.0, &reached),
            }
            ratios.push(ratio);
        }
        visits.truncate(ratios.len());
        (visits, ratios)
    }

    /// Solves for Q when transitions pay `pay`, and `fixed(regression, head)` sets some heads' values outright.
    /// From the last stage to the first, `each` hears the stage, Q, and the V that followed. Returns the first Q and V.
    pub(super) fn backward(
        &self,
        rewards: &[f64],
        fixed: Option<&[Vec<f64>]>,
        mut each: impl FnMut(usize, &[f64], &[f64]),
    ) -> (Vec<f64>, Vec<f64>) {
        let (design, mut heads, mut later) = (self.design, Vec::new(), Vec::new());
        let endless = design.objective.horizon.is_none();
        for stage in self.stages().rev() {
            let (regression, policy) = (design.regression(stage), &self.policy[self.layer(stage)..]);
            if let (true, Some(fixed)) = (endless, fixed) {
                later = design.average(policy, &fixed[0]);
            }
            let targets = design.scatter(regression, |k| self.weights.transitions[k] * (rewards[k] + design.after(k, &later)));
            heads = self.solvers[regression].solve(&targets, false);
            add_scaled(&mut heads, 1.0, fixed.map_or(&[], |fixed| &fixed[regression]));
            let now = design.average(policy, &heads);
            each(stage, &heads, if endless { &now } else { &later });
            later = now;
        }
        (heads, later)
    }
}

impl Fit {
    /// Fits `policy`, the expectation of each head in each layer, for a utility smoothed by a slack.
    /// `near` is a fit of nearly the same weights and policy, whose factors are used again.
    pub fn new(
        design: &Design,
        weights: &Weights,
        policy: &[f64],
        (utility, slack): (&dyn Utility, f64),
        near: Option<&Self>,
    ) -> Self {
        let (sweeps, count) = (Sweeps::new(design, weights, policy, near), design.next.len());
        let transitions = |stage: usize| design.regressions[design.regression(stage)].clone();
        let (visits, head_ratios) = sweeps.forward();
        let (mut ratios, mut occupancy) = (vec![0.0; count], design.layout.zeros());
        head_ratios
            .iter()
            .enumerate()
            .for_each(|(stage, ratio)| transitions(stage).for_each(|k| ratios[k] += design.at(k, ratio)));
        (0..count).for_each(|k| {
            design.layout.visit(&mut occupancy, weights.transitions[k] * ratios[k], design.cell[k], design.signals_of(k))
        });

        let tangent = utility.tangent(&occupancy, slack);
        let rewards = rewards(design, &tangent.shadow_reward);
        let (mut sensitivity, mut influence) = (vec![0.0; policy.len()], vec![0.0; count]);
        let (values, first_values) = sweeps.backward(&rewards, None, |stage, heads, later| {
            add_scaled(&mut sensitivity[sweeps.layer(stage)..], 1.0, &design.spread(heads, &visits[stage]));
            transitions(stage).for_each(|k| {
                influence[k] += design.at(k, &head_ratios[stage]) * (rewards[k] + design.after(k, later) - design.at(k, heads))
            });
        });
        let factors = sweeps.solvers.iter().filter_map(Solver::factors).collect();
        Self { occupancy, tangent, sensitivity, values, ratios, visits, influence, first_values, factors }
    }

    /// Each episode's influence on the utility. The sum of their squares is the infinitesimal jackknife's variance.
    pub(crate) fn episode_influences(&self, design: &Design, weights: &Weights) -> Vec<f64> {
        let (mean, continued) = (dot(&weights.starts, &self.first_values), design.continues.iter().filter(|is| **is).count());
        let of = |(episode, span): (usize, std::ops::Range<usize>)| {
            let steps: f64 = design.steps[span].iter().map(|&step| self.influence.get(step as usize).unwrap_or(&0.0)).sum();
            let start = (self.first_values[design.starts[episode] as usize] - mean) / (design.lengths.len() - continued) as f64;
            if design.continues.get(episode) == Some(&true) { steps } else { steps + start }
        };
        fitgrad_common::episodes::spans(&design.lengths).enumerate().map(of).collect()
    }
}

/// What `shadow_reward` pays for each transition.
pub(super) fn rewards(design: &Design, shadow_reward: &[f64]) -> Vec<f64> {
    (0..design.next.len()).map(|k| design.layout.reward(shadow_reward, design.cell[k], design.signals_of(k))).collect()
}
