//! The coverage of vectors: the least eigenvalue of Σ d ψψᵀ, where ψ is 1 and two Legendre polynomials of each coordinate.

use super::{Coordinates, Memory, Plane, Sample, Sampled};
use crate::cells::{legendre, share_of_axis};
use crate::learning::Learning;
use crate::utility::{Coverage, worst_case::soft_minimum};
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::spaces::Axis;
use fitgrad_numerics::dense::{eigen, product};
use fitgrad_numerics::simd::{self, Left};
use ndarray::Array2;

/// The rows of one product.
const ROWS: usize = 96;

/// The coverage of some coordinates.
pub struct PolynomialCoverage(Coordinates);

/// The polynomials of an axis. One of two values has no use for the second.
fn degree(axis: Axis) -> usize {
    if let Axis::Whole(_, count) = axis { (count as usize - 1).min(2) } else { 2 }
}

impl PolynomialCoverage {
    /// Refuses too many `coordinates`.
    pub fn new(coordinates: Coordinates) -> Result<Self> {
        let coverage = Self(coordinates);
        Coverage::check_size(coverage.width()).map(|()| coverage)
    }

    /// z = Σ weight × (eigenvector · ψ)², with the weights of a minimum that is softened by `smoothing` times itself.
    fn plane(&self, sample: &Sample, smoothing: f64) -> Plane<'_> {
        let (width, total) = (self.width(), sample.total());
        let rooted = |(i, j): (usize, usize)| (sample.masses[i] / total).sqrt() * f64::from(sample.points[i * width + j]);
        let features = Array2::from_shape_fn((sample.masses.len(), width), rooted);
        let (values, vectors) = eigen(&product(features.t(), features.view()));
        let (_, weights, _) = soft_minimum(&values, smoothing * values[0].max(0.0));
        let padded = simd::padded(width);
        let mut directions = vec![0.0; width * padded];
        vectors.indexed_iter().for_each(|((i, j), x)| directions[i * padded + j] = (x * weights[j].sqrt()) as f32);
        let rewards = move |points: &[f32]| {
            let (mut paid, mut along) = (Vec::new(), vec![0.0; ROWS * padded]);
            for block in points.chunks(ROWS * width) {
                let along = &mut along[..block.len() / width * padded];
                simd::product(along, Left::rows(block, width), &directions, padded);
                paid.extend(along.chunks_exact(padded).map(|row| f64::from(simd::dot(row, row)) / total));
            }
            paid
        };
        Plane { rewards: Box::new(rewards), done: 0.0, constant: 0.0 }
    }
}

impl Sampled for PolynomialCoverage {
    fn estimator(&self) -> String {
        "coverage: the sample's second moment of Legendre polynomials".into()
    }

    fn width(&self) -> usize {
        1 + self.0.chosen.iter().map(|&(_, axis)| degree(axis)).sum::<usize>()
    }

    fn points(&self, episodes: &Episodes) -> Vec<f32> {
        let mut points = Vec::with_capacity(episodes.step_count() * self.width());
        self.0.visit(episodes, |_, values| {
            points.push(1.0);
            for (&(_, axis), &value) in self.0.chosen.iter().zip(values) {
                points.extend(legendre(share_of_axis(axis, value)).iter().take(degree(axis)).map(|&x| x as f32));
            }
        });
        points
    }

    fn tangent(&self, sample: &Sample) -> Plane<'_> {
        self.plane(sample, 0.0)
    }

    fn shadow_reward(&self, memory: &Memory, learning: &Learning) -> Plane<'_> {
        self.plane(&memory.recent, learning.smoothing)
    }

    fn range(&self) -> (f64, f64) {
        (0.0, f64::INFINITY)
    }
}
