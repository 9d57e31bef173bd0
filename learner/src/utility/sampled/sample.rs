//! An occupancy as weighted points, of a bounded number.

use crate::objective::Objective;
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_numerics::vector::extent;
use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};
use std::hash::{Hash, Hasher};

/// A coordinate's deviation counts as at least this share of its range, so that a rare flag is not huge.
const LEAST_DEVIATION: f64 = 0.0625;
/// That of a constant coordinate, in the resolutions that points are measured in.
const CONSTANT_DEVIATION: f64 = 5.0;

/// The least weight of a late step, where steps are weighed thoroughly.
const LEAST_WEIGHT: f64 = 0.1;

/// How the steps of an episode are weighed.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Weighing {
    /// By γᵗ, as the utilities are defined.
    #[default]
    Discounted,
    /// So that two policies are alike only if they are alike to the end. Late steps keep some weight, and the time after
    /// termination goes to the last step. Otherwise a fall after 500 steps would hardly show, and a crash would count as a landing.
    Thorough,
}

/// The discounted time at each of some points, and after termination.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    /// The points, in rows.
    pub points: Vec<f32>,
    /// λ of each.
    pub masses: Vec<f64>,
    /// What is left of T.
    pub done: f64,
    /// The episodes that it is the mean of.
    pub episodes: f64,
    /// How their steps were weighed.
    pub weighing: Weighing,
    /// Whether each point was met more than once.
    repeats: Vec<bool>,
}

/// A point that is compared by its bits.
struct Bits<'a>(&'a [f32]);

impl Hash for Bits<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iter().for_each(|x| hasher.write_u32(x.to_bits()));
    }
}

impl PartialEq for Bits<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).all(|(a, b)| a.to_bits() == b.to_bits())
    }
}

impl Eq for Bits<'_> {}

impl Sample {
    /// The mean occupancy of the episodes that `keep` accepts, given the `points` of all.
    ///
    /// One that was cut short is taken to go on as it did in its last quarter.
    pub fn of(
        episodes: &Episodes,
        points: &[f32],
        objective: Objective,
        weighing: Weighing,
        keep: impl Fn(usize) -> bool,
    ) -> Self {
        let width = points.len() / episodes.step_count();
        let mut sample = Self { weighing, ..Self::default() };
        let least_weight = if weighing == Weighing::Thorough { LEAST_WEIGHT } else { 0.0 };
        for (episode, span) in spans(&episodes.lengths).enumerate().filter(|(episode, _)| keep(*episode)) {
            let length = span.len().min(objective.horizon.map_or(usize::MAX, |horizon| horizon as usize));
            sample.episodes += 1.0;
            sample.points.extend(&points[span.start * width..][..length * width]);
            sample.masses.extend(objective.weights().take(length).map(|power| power.max(least_weight)));
            let end = sample.masses.len();
            let after = sample.masses[end - 1] * objective.after(length - 1);
            if !after.is_finite() {
                continue;
            }
            if episodes.terminated(episode, &span) {
                *(if weighing == Weighing::Thorough { &mut sample.masses[end - 1] } else { &mut sample.done }) += after;
            } else {
                let quarter = length.div_ceil(4);
                sample.masses[end - quarter..].iter_mut().for_each(|mass| *mass += after / quarter as f64);
            }
        }
        sample.repeats = vec![false; sample.masses.len()];
        let total = objective.total();
        sample.scale(if total.is_finite() { total / sample.total() } else { sample.episodes.recip() });
        sample
    }

    fn scale(&mut self, factor: f64) {
        self.masses.iter_mut().for_each(|mass| *mass *= factor);
        self.done *= if self.done > 0.0 { factor } else { 0.0 };
    }

    /// The time before termination.
    pub fn live(&self) -> f64 {
        self.masses.iter().sum()
    }

    /// T.
    pub fn total(&self) -> f64 {
        self.live() + self.done
    }

    /// The points, one by one.
    pub fn rows(&self) -> std::slice::ChunksExact<'_, f32> {
        self.points.chunks_exact((self.points.len() / self.masses.len().max(1)).max(1))
    }

    /// Moves a `share` of the way to `other`, or all of it if it is empty.
    pub fn blend(&mut self, share: f64, other: &Self) {
        let share = if self.masses.is_empty() { 1.0 } else { share };
        self.scale(1.0 - share);
        self.points.extend(&other.points);
        self.masses.extend(other.masses.iter().map(|mass| share * mass));
        self.repeats.extend(&other.repeats);
        self.done += share * other.done;
        self.episodes += other.episodes;
        self.weighing = other.weighing;
    }

    /// The mean over the episodes of all `parts`.
    pub fn pooled<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for part in parts.into_iter().filter(|part| part.episodes > 0.0) {
            all.blend(part.episodes / (all.episodes + part.episodes), part);
        }
        all
    }

    /// Joins equal points, and keeps about `most` at most. Heavy ones stay as they are, and the rest are resampled systematically.
    pub fn thinned(&self, most: usize) -> Self {
        let mut places: HashMap<Bits, usize> = HashMap::with_capacity(self.masses.len());
        let mut distinct: Vec<(&[f32], f64, bool)> = Vec::new();
        for ((row, &mass), &repeats) in self.rows().zip(&self.masses).zip(&self.repeats).filter(|((_, mass), _)| **mass > 0.0) {
            let place = *places.entry(Bits(row)).or_insert(distinct.len());
            match distinct.get_mut(place) {
                Some(known) => *known = (row, known.1 + mass, true),
                None => distinct.push((row, mass, repeats)),
            }
        }
        let live = self.live();
        let unit = if distinct.len() > most { live / most as f64 } else { 0.0 };
        let mut thinned = Self { episodes: self.episodes, weighing: self.weighing, ..Self::default() };
        let mut waiting = 0.5 * unit;
        for (row, mass, repeats) in distinct {
            if mass < unit {
                waiting += mass;
                if waiting < unit {
                    continue;
                }
                waiting -= unit;
            }
            thinned.points.extend(row);
            thinned.masses.push(mass.max(unit));
            thinned.repeats.push(repeats);
        }
        thinned.scale(live / thinned.live());
        thinned.done = self.done;
        thinned
    }

    /// The share of the time at points that were met only once, which by Good and Turing is the chance of a new one.
    pub(super) fn novelty(&self) -> f64 {
        self.masses.iter().zip(&self.repeats).filter(|(_, repeats)| !**repeats).map(|(mass, _)| mass).sum::<f64>() / self.live()
    }

    /// The mean of each coordinate over the time before termination.
    pub fn means(&self) -> Vec<f64> {
        let mut means = vec![0.0; self.points.len() / self.masses.len()];
        let live = self.live();
        for (row, mass) in self.rows().zip(&self.masses) {
            means.iter_mut().zip(row).for_each(|(mean, &x)| *mean += mass / live * f64::from(x));
        }
        means
    }

    /// The factor that gives each coordinate a deviation of 1.
    pub(super) fn standardising(&self) -> Vec<f32> {
        let live = self.live();
        let factor = |(j, mean): (usize, f64)| {
            let column = || self.rows().map(|row| f64::from(row[j]));
            let variance = column().zip(&self.masses).map(|(x, mass)| mass * (x - mean).powi(2)).sum::<f64>() / live;
            let (low, high) = extent(column());
            if high > low { variance.sqrt().max(LEAST_DEVIATION * (high - low)).max(1e-30) } else { CONSTANT_DEVIATION }.recip()
                as f32
        };
        self.means().into_iter().enumerate().map(factor).collect()
    }
}
