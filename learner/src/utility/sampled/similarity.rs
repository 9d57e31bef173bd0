//! How much of a sample is near a point: (Kd)(x) = Σ d(y) k(x, y), with the rational quadratic k = (1 + r²/4)⁻⁴.
//!
//! Since k(x, x) = 1, this is the chance d(x) itself where points are far apart. Its tail is long enough to point the way
//! from anywhere.

use super::Sample;
use fitgrad_numerics::simd;
use fitgrad_numerics::threads::pooled;
use fitgrad_numerics::vector::quantile;
use rayon::prelude::*;

/// The points that are compared at once, in registers.
const BLOCK: usize = 32;
/// The queries that a thread takes at a time.
const QUERIES: usize = 256;
/// Distances are surveyed from about this many points of a sample.
const SURVEYED: usize = 48;

pub(super) struct Similarity {
    /// What each coordinate is multiplied by.
    factors: Vec<f32>,
    /// For each block of points, their shares of T, and then a row for each coordinate.
    blocks: Vec<[f32; BLOCK]>,
}

impl Similarity {
    pub(super) fn new(sample: &Sample, factors: Vec<f32>) -> Self {
        let (rows, total) = (factors.len() + 1, sample.total());
        let mut blocks = vec![[0.0; BLOCK]; sample.masses.len().div_ceil(BLOCK) * rows];
        for (i, (point, mass)) in sample.rows().zip(&sample.masses).enumerate() {
            let scaled = point.iter().zip(&factors).map(|(x, factor)| x * factor);
            let column = [(mass / total) as f32].into_iter().chain(scaled);
            blocks[i / BLOCK * rows..].iter_mut().zip(column).for_each(|(row, x)| row[i % BLOCK] = x);
        }
        Self { factors, blocks }
    }

    /// Kd at each of `points`.
    pub(super) fn at(&self, points: &[f32]) -> Vec<f64> {
        let width = self.factors.len();
        let mut found = vec![0.0; points.len() / width];
        pooled(|| {
            found.par_chunks_mut(QUERIES).zip(points.par_chunks(QUERIES * width)).for_each(|(found, points)| {
                let mut scaled = vec![0.0; width];
                simd::vectorised(
                    #[inline(always)]
                    || {
                        for (found, point) in found.iter_mut().zip(points.chunks_exact(width)) {
                            scaled.iter_mut().zip(point).zip(&self.factors).for_each(|((to, x), factor)| *to = x * factor);
                            *found = self.at_scaled(&scaled);
                        }
                    },
                );
            })
        });
        found
    }

    #[inline(always)]
    fn at_scaled(&self, point: &[f32]) -> f64 {
        // Beyond this, k would be a slow subnormal number.
        const FARTHEST: f32 = 1e7;
        let mut sums = [0.0f32; BLOCK];
        for block in self.blocks.chunks_exact(point.len() + 1) {
            let mut squares = [0.0f32; BLOCK];
            for (row, x) in block[1..].iter().zip(point) {
                for i in 0..BLOCK {
                    squares[i] = (row[i] - x).mul_add(row[i] - x, squares[i]);
                }
            }
            for i in 0..BLOCK {
                let root = 4.0 / (4.0 + if squares[i] < FARTHEST { squares[i] } else { FARTHEST });
                sums[i] = (root * root * (root * root)).mul_add(block[0][i], sums[i]);
            }
        }
        sums.iter().map(|&sum| f64::from(sum)).sum()
    }
}

/// Factors that standardise `sample`, and bring a `share` of the other points within a distance of 1 of a typical one.
///
/// Where points repeat, as the states of a table do, there is nothing between them to smooth over, and they are kept apart.
pub(super) fn neighbourly_factors(sample: &Sample, share: f64) -> Vec<f32> {
    const LEAST_NOVELTY: f64 = 0.01;
    let factors = sample.standardising();
    let distance = |a: &[f32], b: &[f32]| -> f64 {
        a.iter().zip(b).zip(&factors).map(|((a, b), factor)| f64::from((a - b) * factor).powi(2)).sum::<f64>().sqrt()
    };
    let reach = |point: &[f32]| {
        let distances: Vec<f64> = sample.rows().map(|other| distance(point, other)).filter(|r| *r > 0.0).collect();
        if distances.is_empty() { 1.0 } else { quantile(&distances, share) }
    };
    let reaches: Vec<f64> = sample.rows().step_by(sample.masses.len().div_ceil(SURVEYED)).map(reach).collect();
    let bandwidth = quantile(&reaches, 0.5) * sample.novelty().max(LEAST_NOVELTY);
    factors.iter().map(|factor| (f64::from(*factor) / bandwidth).min(1e30) as f32).collect()
}
