//! The entropy of vectors: F = -E log (Kd)(x), the similarity-sensitive entropy of Leinster and Cobbold (2012).
//!
//! It is Shannon's where points are far apart, and otherwise that of a grid at the points' resolution, with no grid. `done` is
//! like nothing else. Gallego-Posada and others (2020) introduced it to learning.

use super::similarity::{Similarity, neighbourly_factors};
use super::{Coordinates, Memory, Plane, Sample, Sampled};
use crate::learning::Learning;
use fitgrad_common::episodes::Episodes;
use fitgrad_numerics::vector::{dot, extent};

/// Beyond this many coordinates the resolution widens, or no sample would have a point near another.
const SHARP_COORDINATES: f32 = 4.0;
/// No point counts as rarer than this.
const RAREST: f64 = 1e-9;
/// The shadow reward compares a step with as many points as hold this many numbers,
const REFERENCE_NUMBERS: usize = 32_768;
/// between these counts.
const REFERENCES: (usize, usize) = (128, 1024);

/// The entropy over some coordinates.
pub struct Entropy(pub Coordinates);

impl Sampled for Entropy {
    fn estimator(&self) -> String {
        "entropy: similarity-sensitive (Leinster and Cobbold), by a rational quadratic kernel".into()
    }

    fn width(&self) -> usize {
        self.0.width()
    }

    fn points(&self, episodes: &Episodes) -> Vec<f32> {
        self.0.points(episodes)
    }

    fn tangent(&self, sample: &Sample) -> Plane<'_> {
        let factor = (SHARP_COORDINATES / self.0.chosen.len() as f32).min(1.0).sqrt();
        let (similarity, total) = (Similarity::new(sample, vec![factor; self.width()]), sample.total());
        // Where points repeat, one that the sample lacks is about as likely as its rarest.
        let rarest = RAREST.max((1.0 - sample.novelty()) * extent(sample.masses.iter().copied()).0 / total);
        let rewards = move |points: &[f32]| similarity.at(points).iter().map(|near| -near.max(rarest).ln() / total).collect();
        Plane { rewards: Box::new(rewards), done: -(sample.done / total).max(RAREST).ln() / total, constant: 0.0 }
    }

    /// The same at the scale of the recent points themselves, so that it is smooth, and alike in any unit.
    fn shadow_reward(&self, memory: &Memory, learning: &Learning) -> Plane<'_> {
        let sample = memory.recent.thinned((REFERENCE_NUMBERS / self.width()).clamp(REFERENCES.0, REFERENCES.1));
        let similarity = Similarity::new(&sample, neighbourly_factors(&sample, learning.neighbour_share));
        let surprise =
            move |points: &[f32]| -> Vec<f64> { similarity.at(points).iter().map(|near| -(near + 1e-30).ln()).collect() };
        let (usual, total) = (dot(&sample.masses, &surprise(&sample.points)) / sample.live(), sample.total());
        // A few steps in new places must not stretch the critic's range.
        let knee = usual + learning.surprise_knee;
        let rewards =
            move |points: &[f32]| surprise(points).iter().map(|&z| (z.min(knee) + (z - knee).max(0.0).ln_1p()) / total).collect();
        // An end that has become rare would be worth seeking, and then be found too often.
        let done = (-(sample.done / total).ln()).min(usual - learning.ending_margin);
        Plane { rewards: Box::new(rewards), done: done / total, constant: 0.0 }
    }

    fn has_outliers(&self) -> bool {
        true
    }

    fn range(&self) -> (f64, f64) {
        (0.0, f64::INFINITY)
    }
}
