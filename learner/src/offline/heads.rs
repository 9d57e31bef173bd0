//! How Q depends on the action: Q(s,a) = Σ b(a) ψ(s)ᵀw over *heads*, each with its own weights.
//!
//! Each option has a head of its own. Real components have the heads 1, then u and u² of each, in the policy's units. So the
//! parts of an action add up, and do not interact. The policy's expectation of b comes by quadrature.

use crate::policy::passes::{Row, Sweeper, all_rows};
use fitgrad_common::episodes::VectorSteps;
use fitgrad_common::policy::Network;
use fitgrad_numerics::vector::{dot, largest};

#[derive(Clone, Copy)]
pub(crate) struct Heads<'a>(&'a Network);

impl<'a> Heads<'a> {
    pub(crate) fn of(policy: &'a Network) -> Self {
        Self(policy)
    }

    /// Whether there is a head 1. The options of a choice add up to that.
    fn has_constant(self) -> bool {
        self.0.spaces.actions.options() == 0
    }

    /// The heads before those of the real components.
    fn first_real(self) -> usize {
        self.0.spaces.actions.options().max(1)
    }

    pub(crate) fn count(self) -> usize {
        self.first_real() + 2 * self.0.deviation_count()
    }

    /// The number of heads that one action touches.
    pub(crate) fn reach(self) -> usize {
        usize::from(self.has_constant()) + self.0.spaces.actions.width() + self.0.deviation_count()
    }

    /// The heads that a step's action touches, and b(a) of each.
    #[inline]
    pub(crate) fn taken(self, steps: &'a VectorSteps, step: usize) -> impl Iterator<Item = (usize, f64)> + 'a {
        let actions = &self.0.spaces.actions;
        let action = &steps.actions[step * actions.width()..];
        let options = actions.choices().zip(action).map(|(choice, &position)| choice.start + position as usize);
        let powers = actions.components(action).iter().enumerate().flat_map(move |(j, &value)| {
            let (centre, half) = self.0.unit(j);
            let u = (f64::from(value) - centre) / half;
            let u = if self.0.bounds(j).is_some() { u.clamp(-1.0, 1.0) } else { u };
            [u, u * u]
        });
        options.chain(self.has_constant().then_some(0)).map(|head| (head, 1.0)).chain((self.first_real()..).zip(powers))
    }

    /// Appends the policy's expectation of each head at `row`.
    pub(crate) fn expect(self, row: &Row, expectations: &mut Vec<f64>) {
        expectations.extend(row.probabilities.iter().copied().chain(self.has_constant().then_some(1.0)));
        expectations.extend(row.components.iter().flat_map(|component| component.moments()[0]));
    }

    /// Adds `weight` × the derivative of Σ expectation × value, given a value for each head.
    pub(crate) fn add_derivatives(self, row: &mut Row, values: &[f64], weight: f64) {
        for choice in self.0.spaces.actions.choices() {
            let mean = dot(&row.probabilities[choice.clone()], &values[choice.clone()]);
            for option in choice {
                row.derivatives[option] += (weight * row.probabilities[option] * (values[option] - mean)) as f32;
            }
        }
        for (j, values) in values[self.first_real()..self.count()].chunks_exact(2).enumerate() {
            let [_, by_mean, by_deviation] = row.components[j].moments();
            row.add_gaussian(j, weight * dot(&by_mean, values), weight * dot(&by_deviation, values));
        }
    }
}

/// The expectation of each head at each observation.
pub(crate) fn expectations(network: &Network, steps: &VectorSteps) -> Vec<f64> {
    let (heads, mut all) = (Heads::of(network), Vec::new());
    Sweeper::new(network).sweep(network, steps, &all_rows(steps), None, |_, row| heads.expect(row, &mut all));
    all
}

/// The gradient of Σ expectation × sensitivity over all observations: one weighted backward pass.
pub(crate) fn pull_back(network: &Network, steps: &VectorSteps, sensitivity: &[f64]) -> Vec<f64> {
    let (heads, size, mut gradient) = (Heads::of(network), largest(sensitivity).max(1e-300), vec![0.0; network.parameters.len()]);
    Sweeper::new(network).sweep(network, steps, &all_rows(steps), Some(&mut gradient), |i, row| {
        heads.add_derivatives(row, &sensitivity[i * heads.count()..][..heads.count()], 1.0 / size);
    });
    gradient.iter().map(|x| x * size).collect()
}

/// Shows `each` the same gradient for one observation at a time.
pub(crate) fn pull_back_each(network: &Network, steps: &VectorSteps, values: &[f64], mut each: impl FnMut(usize, &[f64])) {
    let (heads, mut sweeper, mut gradient) = (Heads::of(network), Sweeper::new(network), vec![0.0; network.parameters.len()]);
    for (i, values) in values.chunks_exact(heads.count()).enumerate() {
        gradient.fill(0.0);
        sweeper.sweep(network, steps, &[i as u32], Some(&mut gradient), |_, row| heads.add_derivatives(row, values, 1.0));
        each(i, &gradient);
    }
}
