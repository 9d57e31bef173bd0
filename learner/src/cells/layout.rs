//! The places of an occupancy.

use fitgrad_common::signals::Ranges;
use fitgrad_common::spaces::Table;
use fitgrad_numerics::vector::extent;
use std::sync::Arc;

/// What the places of an occupancy stand for.
#[derive(Clone)]
pub struct Layout {
    /// The pairs. For vector spaces they are the cells of a grid, or none if no utility needs them.
    pub table: Arc<Table>,
    /// The number of signals.
    pub signals: usize,
    /// The number of sampled terms.
    pub estimated: usize,
    /// T = Σ γᵗ.
    pub total: f64,
}

impl Layout {
    /// The number of pairs.
    pub fn pairs(&self) -> usize {
        self.table.pairs.len()
    }

    /// The place of a signal's total.
    pub fn signal(&self, signal: usize) -> usize {
        self.pairs() + signal
    }

    /// An occupancy of nothing.
    pub fn zeros(&self) -> Vec<f64> {
        vec![0.0; self.pairs() + self.signals + self.estimated]
    }

    /// An `occupancy` from a run whose sampled terms were measured on a grid, where the goal had this `value`.
    pub(crate) fn carried_over(&self, occupancy: &[f64], value: f64) -> Vec<f64> {
        let totals = occupancy.iter().skip(occupancy.len().saturating_sub(self.signals)).copied();
        let mut carried: Vec<f64> = totals.collect();
        carried.resize(self.signals + self.estimated, value / self.estimated as f64);
        carried
    }

    /// What `shadow_reward` pays for a step of this pair and these signals.
    #[inline]
    pub fn reward(&self, shadow_reward: &[f64], pair: u32, signals: &[f64]) -> f64 {
        let (pairs, weights) = shadow_reward.split_at(self.pairs());
        pairs.get(pair as usize).unwrap_or(&0.0) + weights.iter().zip(signals).map(|(w, x)| w * x).sum::<f64>()
    }

    /// What `shadow_reward` can pay for a step whose signals are within `ranges`.
    pub(crate) fn reward_ranges(&self, shadow_reward: &[f64], ranges: &[Ranges]) -> Ranges {
        let (pairs, weights) = shadow_reward.split_at(self.pairs());
        let offsets = if pairs.is_empty() { (0.0, 0.0) } else { extent(pairs.iter().copied()) };
        Ranges::of_sum(offsets, weights.iter().copied().zip(ranges.iter().copied()).filter(|(weight, _)| *weight != 0.0))
    }

    /// The shadow reward that pays `weight` for the total at `place`, and nothing else.
    pub(crate) fn only(&self, place: usize, weight: f64) -> Vec<f64> {
        let mut shadow_reward = self.zeros();
        shadow_reward[place] = weight;
        shadow_reward
    }

    /// Adds a step of this pair and these signals to `occupancy`.
    #[inline]
    pub fn visit(&self, occupancy: &mut [f64], weight: f64, pair: u32, signals: &[f64]) {
        let (pairs, totals) = occupancy.split_at_mut(self.pairs());
        if let Some(mass) = pairs.get_mut(pair as usize) {
            *mass += weight;
        }
        totals.iter_mut().zip(signals).for_each(|(total, signal)| *total += weight * signal);
    }
}
