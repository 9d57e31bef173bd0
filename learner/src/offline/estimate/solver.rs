//! One regression's matrix A = ρI + Σ φ (φ - γφ')ᵀ, ready for solves.
//!
//! With a horizon the sweeps carry the next step's values, and A is the Gram matrix alone.

use super::design::{Basis, Design, Weights};
use crate::markov::resolvent::Resolvent;
use fitgrad_common::episodes::DONE;
use fitgrad_numerics::dense::{Lu, add_product};
use fitgrad_numerics::simd::vectorised;
use fitgrad_numerics::threads::pooled;
use fitgrad_numerics::vector::{add_scaled, dot, shifted};
use ndarray::{Array2, s};
use rayon::prelude::*;
use std::sync::Arc;

/// The factors of A, and the ridge in them.
pub(crate) type Factors = Arc<(Lu, f64)>;

pub(super) struct Solver<'a> {
    design: &'a Design,
    weights: &'a [f64],
    regression: usize,
    /// The policy at the next state, or none with a horizon.
    policy: Option<&'a [f64]>,
    kind: Kind,
}

enum Kind {
    /// 1/(n + ρ) for each head, and the solver over nodes.
    OneHot(Vec<f64>, Option<Box<Resolvent>>),
    /// Factors, and whether they are of slightly other weights or another policy.
    Linear(Factors, bool),
}

fn row(basis: &Basis, node: usize) -> &[f64] {
    basis.features.row(node).to_slice().expect("features are row-major")
}

/// Σ w φ (φ - γφ')ᵀ over a regression's transitions, or Σ w φφᵀ without a policy.
pub(super) fn moments(design: &Design, basis: &Basis, weights: &[f64], regression: usize, policy: Option<&[f64]>) -> Array2<f64> {
    const CHUNK: usize = 256;
    let (width, size, discount) = (basis.features.ncols(), design.size(), design.objective.solvable_discount());
    // A transition adds only to the rows of the slots that it touches, which spares discrete actions most of the product.
    let mut touching = vec![Vec::new(); basis.slots];
    for transition in design.regressions[regression].clone().filter(|&transition| weights[transition] != 0.0) {
        design
            .taken_by(transition)
            .iter()
            .for_each(|&(head, x)| touching[basis.slot[head as usize] as usize].push((transition, x * weights[transition])));
    }
    let first_head: Vec<usize> =
        (0..=design.nodes as u32).map(|node| design.node.partition_point(|&other| other < node)).collect();
    let block = |transitions: &[(usize, f64)]| {
        let mut sum = Array2::zeros((width, size));
        let (mut left, mut right) =
            (Array2::zeros((CHUNK.min(transitions.len()), width)), Array2::zeros((CHUNK.min(transitions.len()), size)));
        for chunk in transitions.chunks(CHUNK) {
            vectorised(
                #[inline(always)]
                || {
                    for ((&(transition, weight), mut left), right) in chunk.iter().zip(left.rows_mut()).zip(right.rows_mut()) {
                        let right = right.into_slice().expect("rows are contiguous");
                        let own = row(basis, design.node[design.taken_by(transition)[0].0 as usize] as usize);
                        left.iter_mut().zip(own).for_each(|(to, from)| *to = weight * from);
                        right.fill(0.0);
                        design
                            .taken_by(transition)
                            .iter()
                            .for_each(|&(head, x)| add_scaled(&mut right[basis.slot[head as usize] as usize * width..], x, own));
                        let next = design.next[transition];
                        if let Some(policy) = policy.filter(|_| next != DONE) {
                            for head in first_head[next as usize]..first_head[next as usize + 1] {
                                add_scaled(
                                    &mut right[basis.slot[head] as usize * width..],
                                    -discount * policy[head],
                                    row(basis, next as usize),
                                );
                            }
                        }
                    }
                },
            );
            add_product(&mut sum, left.slice(s![..chunk.len(), ..]).t(), right.slice(s![..chunk.len(), ..]));
        }
        sum
    };
    // The pieces depend on the size alone, so the order of the sums is the same on any machine.
    let length = |all: &[(usize, f64)]| all.len().div_ceil(4).max((1 << 26) / (width * size)).max(1);
    let pieces: Vec<_> =
        touching.iter().enumerate().flat_map(|(slot, all)| all.chunks(length(all)).map(move |piece| (slot, piece))).collect();
    let blocks: Vec<Array2<f64>> = pooled(|| pieces.par_iter().map(|(_, piece)| block(piece)).collect());
    let mut matrix = Array2::zeros((size, size));
    pieces
        .iter()
        .zip(blocks)
        .for_each(|((slot, _), block)| matrix.slice_mut(s![slot * width..(slot + 1) * width, ..]).scaled_add(1.0, &block));
    matrix
}

impl<'a> Solver<'a> {
    /// Prepares one regression. `near` are factors for nearly the same weights and policy, which spare making new ones.
    pub(super) fn new(
        design: &'a Design,
        weights: &'a Weights,
        regression: usize,
        policy: &'a [f64],
        near: Option<&Factors>,
    ) -> Self {
        let (weights, policy) = (&weights.transitions[..], design.objective.horizon.is_none().then_some(policy));
        let kind = match (&design.basis, near) {
            (Some(_), Some(near)) => Kind::Linear(near.clone(), true),
            (Some(basis), None) => {
                let mut matrix = moments(design, basis, weights, regression, policy);
                // A vanishing ridge picks the least solution where features are collinear or never seen.
                let ridge = design
                    .ridge
                    .max(1e-12 * matrix.diag().iter().map(|x| x.abs()).sum::<f64>() / matrix.nrows() as f64)
                    .max(1e-100);
                matrix.diag_mut().mapv_inplace(|x| x + ridge);
                Kind::Linear(Arc::new((Lu::new(&matrix), ridge)), false)
            }
            (None, _) => {
                let counts = design.scatter(regression, |transition| weights[transition]);
                let shares: Vec<f64> =
                    counts.iter().map(|n| if n + design.ridge > 0.0 { 1.0 / (n + design.ridge) } else { 0.0 }).collect();
                let resolvent = policy.map(|policy| {
                    let entries =
                        (0..design.next.len()).filter(|&transition| design.next[transition] != DONE).map(|transition| {
                            let head = design.taken[transition].0 as usize;
                            let chance = design.objective.solvable_discount() * policy[head] * shares[head] * weights[transition];
                            (design.node[head] as usize, design.next[transition] as usize, chance)
                        });
                    Box::new(Resolvent::new(design.nodes, entries))
                });
                Kind::OneHot(shares, resolvent)
            }
        };
        Self { design, weights, regression, policy, kind }
    }

    pub(super) fn factors(&self) -> Option<Factors> {
        if let Kind::Linear(factors, _) = &self.kind { Some(factors.clone()) } else { None }
    }

    /// Φ A⁻¹ Φᵀ masses, a value for each head: Q from rewards, or with A transposed (`forward`) the ratio ω from starts.
    pub(super) fn solve(&self, masses: &[f64], forward: bool) -> Vec<f64> {
        let (design, weights, regression) = (self.design, self.weights, self.regression);
        match (&self.kind, &design.basis) {
            (Kind::Linear(factors, stale), Some(basis)) => {
                let (lu, ridge) = &**factors;
                let mut solution = lu.solve(&self.gather(basis, masses), forward);
                if *stale {
                    // One refinement leaves an error that is of second order in the change.
                    let residual = shifted(masses, -1.0, &self.image(&self.predict(basis, &solution), forward));
                    let correction = lu.solve(&shifted(&self.gather(basis, &residual), -ridge, &solution), forward);
                    add_scaled(&mut solution, 1.0, &correction);
                }
                self.predict(basis, &solution)
            }
            (Kind::OneHot(shares, resolvent), _) => {
                let shared = |masses: &[f64]| masses.iter().zip(shares).map(|(mass, share)| mass * share).collect::<Vec<f64>>();
                let (first, Some(resolvent), Some(policy)) = (shared(masses), resolvent, self.policy) else {
                    return shared(masses);
                };
                let later = if forward {
                    design
                        .spread(policy, &resolvent.solve(&design.onward(regression, |k| weights[k] * design.at(k, &first)), true))
                } else {
                    let values = resolvent.solve(&design.average(policy, &first), false);
                    design.scatter(regression, |k| weights[k] * design.after(k, &values))
                };
                shifted(&first, 1.0, &shared(&later))
            }
            (Kind::Linear(..), None) => unreachable!("factors are made from a basis"),
        }
    }

    /// The masses on the heads that A, without its ridge, makes of these values.
    fn image(&self, values: &[f64], forward: bool) -> Vec<f64> {
        let (design, weights, regression) = (self.design, self.weights, self.regression);
        let own = design.scatter(regression, |k| weights[k] * design.at(k, values));
        let Some(policy) = self.policy else { return own };
        let later = if forward {
            design.spread(policy, &design.onward(regression, |k| weights[k] * design.at(k, values)))
        } else {
            let next = design.average(policy, values);
            design.scatter(regression, |k| weights[k] * design.after(k, &next))
        };
        shifted(&own, -1.0, &later)
    }

    fn gather(&self, basis: &Basis, masses: &[f64]) -> Vec<f64> {
        let (mut sum, width) = (vec![0.0; self.design.size()], basis.features.ncols());
        vectorised(
            #[inline(always)]
            || {
                for (head, &mass) in masses.iter().enumerate().filter(|(_, mass)| **mass != 0.0) {
                    add_scaled(&mut sum[basis.slot[head] as usize * width..], mass, row(basis, self.design.node[head] as usize));
                }
            },
        );
        sum
    }

    fn predict(&self, basis: &Basis, solution: &[f64]) -> Vec<f64> {
        let width = basis.features.ncols();
        let value = |(&node, &slot): (&u32, &u32)| dot(row(basis, node as usize), &solution[slot as usize * width..]);
        pooled(|| self.design.node.par_iter().zip(&basis.slot).with_min_len(1 << 13).map(value).collect())
    }
}
