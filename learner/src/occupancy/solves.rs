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
//! With independent signs ξ, the changes have the covariance of the sampling error.

use super::Settings;
use crate::policy::trainable::{Sample, Trainable};
use crate::problem::Problem;
use crate::replay::StepIndex;
use crate::replay::batch::{Dataset, Pairs, Transitions};
use crate::uncertainty::chi_square;
use fitgrad_common::random::Random;
use fitgrad_numerics::dense::Lu;
use fitgrad_numerics::simd::{self, Left, WIDE_LANES};
use fitgrad_numerics::vector::{add_scaled, scaled, shifted};
use ndarray::Array2;
use rand::RngExt;

/// The rows whose products are summed in single precision, before the sum joins a total in doubles.
const BLOCK: usize = 512;
/// ρ, as a share of the sum of a feature's squares, unless `--ridge` gives one.
const RIDGE: f64 = 0.0003;

/// What the solves work on.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    /// Only the critic of a table needs this, for its model.
    pub problem: &'a Problem,
    pub data: &'a Dataset<'a>,
    pub policy: &'a Trainable,
    /// The return that a value of 1 stands for.
    pub unit: f64,
    pub settings: &'a Settings,
}

/// What the forward solve says of a sample of steps.
pub(crate) struct Solution {
    /// ω of each step: Σ ω f estimates the expected discounted total of f under the policy.
    pub weights: Vec<f64>,
    /// The χ² shift from the data to the policy.
    pub chi_square: f64,
    /// Draws of the sampling error.
    pub errors: Vec<Perturbation>,
}

/// How the solves change, to first order, when the data are reweighted at random by as much as sampling does.
pub(crate) struct Perturbation {
    /// ξ of each step.
    pub reweighting: Vec<f64>,
    /// The change in each ω.
    pub weights: Vec<f64>,
    /// The change in each row of [`crate::critic::Critic::action_values`].
    pub values: Vec<f32>,
}

impl Inputs<'_> {
    /// ξ for a sample of `count` steps, sized for the error of a mean over the whole replay.
    pub(crate) fn reweighting(&self, count: usize, random: &mut Random) -> Vec<f64> {
        // Steps that are drawn unevenly are worth fewer even ones.
        let Dataset { replay, recency, .. } = self.data;
        let effective = replay.step_count() as f64 * (1.0 + 2.0 * recency) / (1.0 + recency).powi(2);
        signs(count, effective, random)
    }
}

/// Action values that are linear in features φ of a pair.
pub(crate) trait LinearClass: Sync {
    /// The number of features.
    fn size(&self) -> usize;

    /// Writes φ of each of `pairs` at the start of its row of zeros. With the `probabilities` of a lone choice's options, it
    /// is the expectation under those.
    fn features(&self, pairs: &Pairs, probabilities: Option<&[f32]>, rows: std::slice::ChunksExactMut<f32>);

    /// For each vector of weights, the rows of [`crate::critic::Critic::action_values`] that it gives.
    fn action_values(&self, pairs: &Pairs, all_weights: &[Vec<f32>]) -> Vec<Vec<f32>>;
}

/// The features of some pairs, in padded rows.
struct Rows {
    values: Vec<f32>,
    size: usize,
    width: usize,
}

impl Rows {
    fn new(class: &impl LinearClass, pairs: &Pairs, probabilities: Option<&[f32]>) -> Self {
        let (size, width) = (class.size(), class.size().next_multiple_of(WIDE_LANES));
        let mut values = vec![0.0; pairs.rows * width];
        class.features(pairs, probabilities, values.chunks_exact_mut(width));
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

/// φ of the states of `pairs`, under the actions of `policy`.
fn rows_of_policy(class: &impl LinearClass, policy: &Trainable, pairs: &mut Pairs, random: &mut Random) -> Rows {
    let mut sample = Sample::default();
    policy.act(pairs, &mut sample, random);
    Rows::new(class, pairs, Some(&sample.probabilities))
}

/// Solves on these `steps`. `chosen` has the policy's own actions at their states.
pub(crate) fn solve(
    class: &impl LinearClass,
    steps: &[StepIndex],
    chosen: &Pairs,
    inputs: Inputs,
    random: &mut Random,
) -> Solution {
    let Inputs { data, policy, unit, settings, .. } = inputs;
    let mut transitions = Transitions::default();
    data.write_transitions(steps, policy, &mut transitions);
    let (now, mut differences) =
        rayon::join(|| Rows::new(class, &transitions.now, None), || rows_of_policy(class, policy, &mut transitions.next, random));
    let rows = differences.values.chunks_exact_mut(now.width).zip(now.values.chunks_exact(now.width));
    for ((next, own), discount) in rows.zip(&transitions.discounts) {
        next.iter_mut().zip(own).for_each(|(next, own)| *next = own - discount * *next);
    }
    let mut matrix = now.outer(&differences);
    let mean_square = now.values.iter().map(|&x| f64::from(x * x)).sum::<f64>() / now.size as f64;
    let of_sample = |ridge: f64| ridge * steps.len() as f64 / data.replay.step_count() as f64;
    // The floor stays above the rounding of the products.
    let ridge = settings.ridge.map_or(RIDGE * mean_square, of_sample).max(1e-7 * mean_square);
    matrix.diag_mut().mapv_inplace(|x| x + ridge);
    let factors = Lu::new(&matrix);

    let episodes = data.replay.episodes().len();
    let firsts: Vec<StepIndex> =
        (0..episodes).step_by(episodes.div_ceil(steps.len())).map(|episode| StepIndex { episode, step: 0 }).collect();
    let mut first_states = Pairs::default();
    data.write_states(&firsts, policy, &mut first_states);
    let starts = rows_of_policy(class, policy, &mut first_states, random);
    let start = starts.sum(&vec![1.0 / firsts.len() as f64; firsts.len()]);
    let weights = now.times(&factors.solve(&start, true));
    let rewards = scaled(unit.recip(), &transitions.rewards);
    let residuals = shifted(&rewards, -1.0, &differences.times(&factors.solve(&now.sum(&rewards), false)));

    let mut errors = Vec::new();
    let mut changes_of_q = Vec::new();
    for _ in 0..settings.error_draws {
        let reweighting = inputs.reweighting(steps.len(), random);
        let of_starts = scaled(1.0 / firsts.len() as f64, &signs(firsts.len(), episodes as f64, random));
        let direct = products(&reweighting, &weights);
        let mut pull = shifted(&starts.sum(&of_starts), -of_starts.iter().sum::<f64>(), &start);
        add_scaled(&mut pull, -1.0, &differences.sum(&direct));
        changes_of_q.push(singles(&factors.solve(&now.sum(&products(&reweighting, &residuals)), false)));
        let weights = shifted(&direct, 1.0, &now.times(&factors.solve(&pull, true)));
        errors.push(Perturbation { reweighting, weights, values: Vec::new() });
    }
    for (error, values) in errors.iter_mut().zip(class.action_values(chosen, &changes_of_q)) {
        error.values = values;
    }
    Solution { chi_square: chi_square(weights.iter().map(|&weight| (1.0, weight))), weights, errors }
}
