//! The two solves of fitted policy gradient, on a sample of the replay, for any class that is linear in some features.
//!
//! With φ the features of a step, φ′ the policy's at its next state, ν the policy's mean at first states, and z its reward:
//!
//! ```text
//! A = ρI + Σ φ (φ - γφ′)ᵀ      ω = φᵀ A⁻ᵀ ν      Q = φᵀ A⁻¹ Σ φ z
//! ```
//!
//! Giving each step a weight 1 + ξ changes these, to first order, by
//!
//! ```text
//! δω = ξω + φᵀ A⁻ᵀ (δν - Σ ξω (φ - γφ′))      δQ = φᵀ A⁻¹ Σ ξ φ (z + γQ′ - Q)
//! ```
//!
//! With independent signs ξ, the changes have the covariance of the sampling error: the talk's Λ/K.

use crate::critic::{Perturbation, Solution};
use crate::replay::Place;
use crate::replay::batch::{Choices, Pairs, Source, Transitions};
use crate::uncertainty::chi_square;
use fitgrad_common::random::Random;
use fitgrad_numerics::dense::Lu;
use fitgrad_numerics::simd::{self, Left, WIDE_LANES};
use fitgrad_numerics::vector::{add_scaled, scaled, shifted};
use ndarray::Array2;
use rand::RngExt;

/// The rows whose products are summed in single precision, before the sum joins a total in doubles.
const BLOCK: usize = 512;

/// Action values that are linear in features φ of a pair.
pub(crate) trait LinearClass: Sync {
    /// The number of features.
    fn size(&self) -> usize;

    /// Writes φ of each of `pairs` at the start of its row of zeros.
    fn features(&self, pairs: &Pairs, rows: std::slice::ChunksExactMut<f32>);

    /// For each vector of weights, the rows of [`crate::critic::Regression::action_values`] that it gives.
    fn action_values(&self, pairs: &Pairs, all_weights: &[Vec<f32>]) -> Vec<Vec<f32>>;
}

/// The features of some pairs, in padded rows.
struct Rows {
    values: Vec<f32>,
    size: usize,
    width: usize,
}

impl Rows {
    fn new(class: &impl LinearClass, pairs: &Pairs) -> Self {
        let (size, width) = (class.size(), class.size().next_multiple_of(WIDE_LANES));
        let mut values = vec![0.0; pairs.rows * width];
        class.features(pairs, values.chunks_exact_mut(width));
        Self { values, size, width }
    }

    /// φᵀ `vector` of each row.
    fn times(&self, vector: &[f64]) -> Vec<f64> {
        let mut narrow = singles(vector);
        narrow.resize(self.width, 0.0);
        let mut products = Vec::new();
        simd::vectorised(
            #[inline(always)]
            || {
                for row in self.values.chunks_exact(self.width) {
                    products.push(f64::from(simd::dot(row, &narrow)));
                }
            },
        );
        products
    }

    /// Σ weight × φ.
    fn sum(&self, weights: &[f64]) -> Vec<f64> {
        let mut sum = vec![0.0; self.size];
        simd::vectorised(
            #[inline(always)]
            || {
                for (row, weight) in self.values.chunks_exact(self.width).zip(weights) {
                    sum.iter_mut().zip(row).for_each(|(sum, &x)| *sum += weight * f64::from(x));
                }
            },
        );
        sum
    }

    /// Σ φ ψᵀ, with ψ from `other`.
    fn outer(&self, other: &Self) -> Array2<f64> {
        let mut total = Array2::zeros((self.size, self.size));
        let mut part = vec![0.0; self.size * self.width];
        for (left, right) in self.values.chunks(BLOCK * self.width).zip(other.values.chunks(BLOCK * self.width)) {
            simd::product(&mut part, Left::transposed(left, self.width), right, self.width);
            for (mut sums, part) in total.rows_mut().into_iter().zip(part.chunks_exact(self.width)) {
                sums.iter_mut().zip(part).for_each(|(sum, &x)| *sum += f64::from(x));
            }
        }
        total
    }
}

fn singles(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&x| x as f32).collect()
}

/// Random signs for a sample of `count` out of `all`, sized for the error of a sum over all.
fn signs(count: usize, all: f64, random: &mut Random) -> Vec<f64> {
    let size = (count as f64 / all).sqrt();
    (0..count).map(|_| if random.random() { size } else { -size }).collect()
}

fn products(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}

pub(crate) fn solve(
    class: &impl LinearClass,
    source: &Source,
    places: &[Place],
    chosen: &Pairs,
    random: &mut Random,
) -> Solution {
    let settings = &source.problem.settings;
    let (all_steps, all_episodes) = (source.replay.step_count() as f64, source.replay.episodes().len());
    let mut transitions = Transitions::default();
    source.transitions(places, 1, &mut transitions, random);
    let firsts: Vec<Place> =
        (0..all_episodes).step_by(all_episodes.div_ceil(places.len())).map(|episode| Place { episode, step: 0 }).collect();
    let mut at_firsts = Choices::default();
    source.choose(&firsts, &mut at_firsts, random);

    let (now, mut differences) = rayon::join(|| Rows::new(class, &transitions.now), || Rows::new(class, &transitions.next));
    let rows = differences.values.chunks_exact_mut(now.width).zip(now.values.chunks_exact(now.width));
    for ((next, own), carry) in rows.zip(&transitions.discounts) {
        next.iter_mut().zip(own).for_each(|(next, own)| *next = own - carry * *next);
    }
    let mut matrix = now.outer(&differences);
    let mean_square = now.values.iter().map(|&x| f64::from(x * x)).sum::<f64>() / now.size as f64;
    let ridge =
        settings.ridge.map_or(settings.learning.solve_ridge * mean_square, |ridge| ridge * places.len() as f64 / all_steps);
    // The floor stays above the rounding of the products.
    matrix.diag_mut().mapv_inplace(|x| x + ridge.max(1e-7 * mean_square));
    let factors = Lu::new(&matrix);

    let starts = Rows::new(class, &at_firsts.pairs);
    let start = starts.sum(&vec![1.0 / firsts.len() as f64; firsts.len()]);
    let weights = now.times(&factors.solve(&start, true));
    let rewards: Vec<f64> = transitions.rewards.iter().map(|&reward| reward.into()).collect();
    let residuals = shifted(&rewards, -1.0, &differences.times(&factors.solve(&now.sum(&rewards), false)));

    let mut weight_changes = Vec::new();
    let mut value_changes = Vec::new();
    for _ in 0..settings.learning.variance_draws {
        let of_steps = signs(places.len(), all_steps, random);
        let of_starts = scaled(1.0 / firsts.len() as f64, &signs(firsts.len(), all_episodes as f64, random));
        let direct = products(&of_steps, &weights);
        let mut pull = shifted(&starts.sum(&of_starts), -of_starts.iter().sum::<f64>(), &start);
        add_scaled(&mut pull, -1.0, &differences.sum(&direct));
        weight_changes.push(shifted(&direct, 1.0, &now.times(&factors.solve(&pull, true))));
        value_changes.push(singles(&factors.solve(&now.sum(&products(&of_steps, &residuals)), false)));
    }
    let changes = weight_changes.into_iter().zip(class.action_values(chosen, &value_changes));
    let errors = changes.map(|(weights, values)| Perturbation { weights, values }).collect();
    Solution { chi_square: chi_square(weights.iter().map(|&weight| (1.0, weight))), weights, errors }
}
