//! The returns that a critic must be able to express, and where its atoms lie among them.
//!
//! Atoms are evenly spaced in asinh(return / scale). So they are even over the returns that ordinary rewards add up to, and
//! ever wider below, where a rare huge penalty needs room but no detail.

use crate::replay::Episode;
use crate::replay::batch::Dataset;
use fitgrad_numerics::vector::quantile;
use serde::{Deserialize, Serialize};

/// The atoms reach beyond the returns seen so far by this share of their range, so that Q can improve on them.
const MARGIN: f64 = 0.2;
/// Atoms are about evenly spaced up to this many times the return of ordinary rewards.
const EVEN_REACH: f64 = 4.0;
/// The steps of older episodes that are looked at again in an update, in case the shadow reward has changed.
const REVIEWED_STEPS: usize = 10_000;
/// The share by which the range then closes in on zero, before those widen it again.
const SHRINKING: f64 = 0.05;
/// The steps that the size of an ordinary reward is taken from.
const SAMPLED_STEPS: usize = 512;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Support {
    /// The least and the greatest discounted return so far. They include zero, the return after an end.
    low: f64,
    high: f64,
    /// The size of the return that ordinary rewards add up to.
    ordinary: f64,
    /// The number of the first episode that has not been looked at.
    seen: u64,
    /// Whether any of those has terminated, other than at a horizon.
    pub has_ends: bool,
}

impl Support {
    /// Looks at the episodes of `data` that are new, and at some others if the reward `can_move`.
    pub(super) fn observe(&mut self, data: &Dataset, can_move: bool) {
        let replay = data.replay;
        let sampled = (0..SAMPLED_STEPS).map(|i| data.step_at((i as f64 + 0.5) / SAMPLED_STEPS as f64));
        let rewards: Vec<f64> = sampled.map(|index| data.reward(&replay.episodes()[index.episode], index.step)).collect();
        let sizes: Vec<f64> = rewards.iter().map(|reward| reward.abs()).filter(|size| *size > 0.0).collect();
        if !sizes.is_empty() {
            let ordinary = quantile(&sizes, 0.5) * data.objective.total();
            // A running geometric mean keeps the atoms from jumping with the sample.
            self.ordinary = if self.ordinary > 0.0 { self.ordinary * (ordinary / self.ordinary).powf(0.1) } else { ordinary };
        }
        if can_move {
            self.low *= 1.0 - SHRINKING;
            self.high *= 1.0 - SHRINKING;
        }
        let mean_reward = rewards.iter().sum::<f64>() / rewards.len() as f64;
        for episode in replay.since(self.seen).chain(replay.spread(REVIEWED_STEPS).filter(|_| can_move)) {
            self.include(data, episode, mean_reward);
        }
        self.seen = replay.finished_end();
    }

    fn include(&mut self, data: &Dataset, episode: &Episode, mean_reward: f64) {
        let rewards: Vec<f64> = (0..episode.length()).map(|step| data.reward(episode, step)).collect();
        // An episode that was cut short is taken to go on at its mean reward. A short one borrows steps from the replay's mean.
        let weight = data.objective.total().max(rewards.len() as f64);
        let own_mean = mean_reward + rewards.iter().map(|reward| reward - mean_reward).sum::<f64>() / weight;
        let has_ended = data.ends_after(episode, rewards.len());
        self.has_ends |= has_ended && data.objective.horizon.is_none_or(|horizon| rewards.len() < horizon as usize);
        let mut following = if has_ended { 0.0 } else { own_mean * (1.0 + data.objective.after(rewards.len())) };
        for reward in rewards.iter().rev() {
            following = reward + data.objective.discount * following;
            self.low = self.low.min(following);
            self.high = self.high.max(following);
        }
    }

    /// The scale of the spacing, and asinh(return / scale) at the first and the last atom.
    fn span(&self) -> (f64, [f64; 2]) {
        let range = if self.high > self.low { self.high - self.low } else { 1.0 };
        let size = self.high.max(self.ordinary);
        let scale = EVEN_REACH * if size > 0.0 { size.clamp(1e-12 * range, range) } else { range };
        let [low, high] = [self.low, self.low + range].map(|end| (end / scale).asinh());
        let margin = MARGIN * (high - low).min(1.0);
        (scale, [low - margin, high + margin])
    }

    /// The width that the atoms would span, were they all as close as those near zero.
    pub(super) fn unit(&self) -> f64 {
        let (scale, [first, last]) = self.span();
        scale * (last - first)
    }

    /// The places of `count` atoms, in units of [`Support::unit`].
    pub(super) fn places(&self, count: usize) -> Vec<f32> {
        let (_, [first, last]) = self.span();
        let place = |atom: usize| (first + (last - first) * atom as f64 / (count - 1) as f64).sinh() / (last - first);
        (0..count).map(|atom| place(atom) as f32).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The returns at the ends of 32 atoms, the spacing at zero, and the widest spacing.
    fn layout(low: f64, high: f64, ordinary: f64) -> [f64; 4] {
        let support = Support { low, high, ordinary, ..Support::default() };
        let returns: Vec<f64> = support.places(32).iter().map(|&place| f64::from(place) * support.unit()).collect();
        let at_zero = returns.windows(2).find(|pair| pair[1] > 0.0).map(|pair| pair[1] - pair[0]).unwrap();
        [returns[0], returns[31], at_zero, returns.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)]
    }

    #[test]
    fn ordinary_returns_of_any_size_get_even_atoms() {
        for size in [1e-9, 1.0, 1e9] {
            for (low, high, ordinary) in [(0.0, 300.0, 1e-6), (-100.0, 0.0, 100.0), (-50.0, 80.0, 60.0)] {
                let [first, last, at_zero, widest] = layout(size * low, size * high, size * ordinary).map(|x| x / size);
                assert!(first < low && last > high && widest < 1.1 * at_zero && widest < 0.05 * (high - low));
            }
        }
    }

    #[test]
    fn a_huge_penalty_is_reached_and_hardly_widens_the_atoms_near_zero() {
        let [first, last, at_zero, _] = layout(-1e6, 20.0, 50.0);
        assert!(first < -1e6 && last > 20.0 && at_zero < 70.0, "{first}, {last}, {at_zero}");
    }
}
