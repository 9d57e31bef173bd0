//! How Q depends on the action: Q(s,a) = Σ b(a) ψ(s)ᵀw over *heads*, each with its own weights.
//!
//! A discrete action has a head of its own. A continuous one has the heads 1, then u and u² of each component, scaled
//! so that its bounds are ±1. The policy's expectation of b comes by quadrature.

use crate::experience::passes::{Row, Sweeper, all_rows};
use fitgrad_common::episodes::VectorSteps;
use fitgrad_common::policy::Network;
use fitgrad_common::spaces::{Actions, unit_scale};
use fitgrad_numerics::vector::{dot, largest};

#[derive(Clone, Copy)]
pub(crate) struct Heads<'a>(&'a Actions);

impl<'a> Heads<'a> {
    pub(crate) fn of(actions: &'a Actions) -> Self {
        Self(actions)
    }

    pub(crate) fn count(self) -> usize {
        if let Actions::Box(bounds) = self.0 { 1 + 2 * bounds.len() } else { self.0.count() }
    }

    /// The number of heads that one action touches.
    pub(crate) fn reach(self) -> usize {
        if let Actions::Box(_) = self.0 { self.count() } else { 1 }
    }

    /// The heads that a step's action touches, and b(a) of each.
    #[inline]
    pub(crate) fn taken(self, steps: &'a VectorSteps, step: usize) -> impl Iterator<Item = (usize, f64)> + 'a {
        (0..self.reach()).map(move |head| match self.0 {
            Actions::Discrete(_) => (steps.actions[step] as usize, 1.0),
            Actions::Box(_) if head == 0 => (0, 1.0),
            Actions::Box(bounds) => {
                let j = (head - 1) / 2;
                let (centre, half) = unit_scale(bounds[j]);
                let u = (f64::from(steps.actions[step * bounds.len() + j]) - centre) / half;
                let u = if bounds[j].is_some() { u.clamp(-1.0, 1.0) } else { u };
                (head, if head % 2 == 1 { u } else { u * u })
            }
        })
    }

    /// Appends the policy's expectation of each head at `row`.
    pub(crate) fn expect(self, row: &Row, expectations: &mut Vec<f64>) {
        let Actions::Box(_) = self.0 else { return expectations.extend(row.probabilities) };
        expectations.push(1.0);
        expectations.extend(row.components.iter().flat_map(|component| component.moments()[0]));
    }

    /// Adds `weight` × the derivative of Σ expectation × value, given a value for each head.
    pub(crate) fn add_slopes(self, row: &mut Row, values: &[f64], weight: f64) {
        let Actions::Box(_) = self.0 else {
            let mean = dot(row.probabilities, values);
            return row
                .slopes
                .iter_mut()
                .zip(row.probabilities)
                .zip(values)
                .for_each(|((slope, p), q)| *slope += (weight * p * (q - mean)) as f32);
        };
        for (j, values) in values[1..self.count()].chunks_exact(2).enumerate() {
            let [_, by_mean, by_deviation] = row.components[j].moments();
            row.add_gaussian(j, weight * dot(&by_mean, values), weight * dot(&by_deviation, values));
        }
    }
}

/// The expectation of each head at each observation.
pub(crate) fn expectations(network: &Network, steps: &VectorSteps) -> Vec<f64> {
    let (heads, mut all) = (Heads::of(&network.spaces.actions), Vec::new());
    Sweeper::new(network).sweep(network, steps, &all_rows(steps), None, |_, row| heads.expect(row, &mut all));
    all
}

/// The gradient of Σ expectation × sensitivity over all observations: one weighted backward pass.
pub(crate) fn pull_back(network: &Network, steps: &VectorSteps, sensitivity: &[f64]) -> Vec<f64> {
    let (heads, size, mut gradient) =
        (Heads::of(&network.spaces.actions), largest(sensitivity).max(1e-300), vec![0.0; network.parameters.len()]);
    Sweeper::new(network).sweep(network, steps, &all_rows(steps), Some(&mut gradient), |i, row| {
        heads.add_slopes(row, &sensitivity[i * heads.count()..][..heads.count()], 1.0 / size);
    });
    gradient.iter().map(|x| x * size).collect()
}

/// Shows `each` the same gradient for one observation at a time.
pub(crate) fn pull_back_each(network: &Network, steps: &VectorSteps, values: &[f64], mut each: impl FnMut(usize, &[f64])) {
    let (heads, mut sweeper, mut gradient) =
        (Heads::of(&network.spaces.actions), Sweeper::new(network), vec![0.0; network.parameters.len()]);
    for (i, values) in values.chunks_exact(heads.count()).enumerate() {
        gradient.fill(0.0);
        sweeper.sweep(network, steps, &[i as u32], Some(&mut gradient), |_, row| heads.add_slopes(row, values, 1.0));
        each(i, &gradient);
    }
}
