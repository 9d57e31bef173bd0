//! Utilities of vectors, whose occupancy is known only by a sample of steps.
//!
//! F(λ) = inf over z of ⟨λ, z⟩ - F\*(z). Here z is a function of a step, with parameters of its own that descend while the
//! policy ascends. To the rest of the learner such a term is one more total, at a place after those of the signals.

mod classifier;
mod coordinates;
mod coverage;
mod entropy;
mod features;
mod imitation;
mod sample;
mod similarity;

pub use crate::cells::Coordinate;
pub use classifier::Weights;
pub use coordinates::Coordinates;
pub use coverage::PolynomialCoverage;
pub use entropy::Entropy;
pub use features::{ExpectedFeatures, OfFeatures};
pub use imitation::Imitation;
pub use sample::{Sample, Weighing};

use super::{Linear, Tangent, Utility};
use crate::learning::Learning;
use fitgrad_common::Result;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::random::Random;
use fitgrad_numerics::vector::dot;
use serde::{Deserialize, Serialize};

/// z at each of some points.
pub type Rewards<'a> = Box<dyn Fn(&[f32]) -> Vec<f64> + Sync + 'a>;

/// A shadow reward. With its `constant`, it is a plane above the utility.
pub struct Plane<'a> {
    /// What a step pays.
    pub rewards: Rewards<'a>,
    /// What a step after termination would pay.
    pub done: f64,
    /// -F\*(z).
    pub constant: f64,
}

impl Plane<'_> {
    /// ⟨λ, z⟩ - F\*(z).
    pub fn at(&self, sample: &Sample) -> f64 {
        dot(&sample.masses, &(self.rewards)(&sample.points)) + self.done * sample.done + self.constant
    }
}

/// All that a shadow reward is made from in training.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Memory {
    /// The occupancy of the last few policies.
    pub recent: Sample,
    /// That of the whole run.
    pub past: Sample,
    /// The weights of a z that is a network.
    pub weights: Weights,
}

/// A concave function of the distribution of some *points*, of which each step gives one.
pub trait Sampled: Send + Sync {
    /// How its value is estimated, in words for a result.
    fn estimator(&self) -> String;

    /// The numbers in a point.
    fn width(&self) -> usize;

    /// The point of each step, in rows.
    fn points(&self, episodes: &Episodes) -> Vec<f32>;

    /// The plane that touches the utility, as it is reported, at `sample`.
    fn tangent(&self, sample: &Sample) -> Plane<'_>;

    /// The shadow reward to train with, which may be smoother.
    fn shadow_reward(&self, memory: &Memory, _learning: &Learning) -> Plane<'_> {
        self.tangent(&memory.recent)
    }

    /// Lowers ⟨λ, z⟩ - F\*(z) by the weights of `memory`, which has just taken in this many `steps`.
    fn descend(&self, _memory: &mut Memory, _steps: f64, _learning: &Learning, _random: &mut Random) {}

    /// How training weighs steps.
    fn weighing(&self) -> Weighing {
        Weighing::Discounted
    }

    /// Whether its estimate from a few episodes can be far too high.
    fn has_outliers(&self) -> bool {
        false
    }

    /// What it imitates.
    fn imitation(&self) -> Option<&Imitation> {
        None
    }

    /// As [`Utility::range`].
    fn range(&self) -> (f64, f64) {
        (f64::NEG_INFINITY, f64::INFINITY)
    }

    /// As [`Utility::check`].
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// The tangent from the other `groups` of episodes, at each one. It is high on average, as the value at a sample is low.
pub(crate) fn crossed(utility: &dyn Sampled, groups: &[Sample]) -> Vec<f64> {
    let of = |number: usize| {
        let others = groups.iter().enumerate().filter(|(other, _)| *other != number).map(|(_, group)| group);
        utility.tangent(&Sample::pooled(others)).at(&groups[number])
    };
    (0..groups.len()).map(of).collect()
}

/// A [`Sampled`] utility as a term of a goal. Its estimate is put at `place` of an occupancy.
pub struct SampledTerm {
    /// The place.
    pub place: usize,
    /// The utility.
    pub utility: Box<dyn Sampled>,
}

impl Utility for SampledTerm {
    fn value(&self, occupancy: &[f64]) -> f64 {
        occupancy[self.place]
    }

    fn tangent(&self, occupancy: &[f64], slack: f64) -> Tangent {
        Linear { place: self.place, weight: 1.0 }.tangent(occupancy, slack)
    }

    fn sampled(&self) -> Option<&dyn Sampled> {
        Some(&*self.utility)
    }

    fn range(&self) -> (f64, f64) {
        self.utility.range()
    }

    fn check(&self) -> Result<()> {
        self.utility.check()
    }
}

#[cfg(test)]
mod tests;
