//! What fresh episodes show of a utility that is known only by its points.
//!
//! Such a utility's value at the sample is low on average, by concavity. Its tangent from the other episodes, taken at each
//! group of them, is high on average. The interval spans both, and Student's t beyond them.

use crate::objective::Objective;
use crate::uncertainty::student;
use crate::utility::sampled::{Sample, Sampled, Weighing, crossed};
use fitgrad_common::episodes::Episodes;
use fitgrad_numerics::vector::mean_and_error;
use serde::{Deserialize, Serialize};

/// Episodes are dealt into this many groups,
const GROUPS: usize = 16;
/// each of which keeps about this many points.
const POINTS: usize = 512;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Samples(Vec<Sample>);

impl Samples {
    pub(super) fn add(&mut self, utility: &dyn Sampled, objective: Objective, episodes: &Episodes) {
        let (points, before) = (utility.points(episodes), self.0.iter().map(|group| group.episodes).sum::<f64>() as usize);
        self.0.resize_with((before + episodes.lengths.len()).min(GROUPS), Sample::default);
        for (number, group) in self.0.iter_mut().enumerate() {
            let new =
                Sample::of(episodes, &points, objective, Weighing::Discounted, |episode| (before + episode) % GROUPS == number);
            if new.episodes > 0.0 {
                *group = Sample::pooled([&*group, &new]).thinned(POINTS);
            }
        }
    }

    /// The estimate, and how far to either side its 95% interval reaches.
    pub(super) fn read(&self, utility: &dyn Sampled) -> (f64, f64) {
        let all = Sample::pooled(&self.0);
        let low = if self.0.is_empty() { f64::NAN } else { utility.tangent(&all).at(&all) };
        if self.0.len() < 2 {
            return (low, f64::INFINITY);
        }
        let values = crossed(utility, &self.0);
        let high = self.0.iter().zip(&values).map(|(group, value)| group.episodes * value).sum::<f64>() / all.episodes;
        (0.5 * (low + high), 0.5 * (high - low).abs() + student(values.len() as f64, 0.975) * mean_and_error(&values).1)
    }
}
