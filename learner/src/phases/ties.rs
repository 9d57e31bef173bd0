//! How often episodes earn just what the worst one did. Such an episode has missed every reward that it could learn from.

use serde::{Deserialize, Serialize};

/// The share is a running mean over about this many episodes.
const MEMORY: f64 = 10.0;
/// Each way of exploring starts with one episode that counts as this much of a find. Holding is far more often the one that works.
const FIRST_FINDS: [f64; 2] = [0.1, 0.5];

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Ties {
    /// The least return so far, and the episodes after the first.
    worst: Option<f64>,
    count: f64,
    /// The share of recent episodes that had that return again.
    pub share: f64,
    /// The exploring episodes that drew their noise afresh and those that held it, and how many of each earned more than that.
    /// Each counts by the share that was missing the reward at the time.
    #[serde(default)]
    tries: [f64; 2],
    #[serde(default)]
    finds: [f64; 2],
}

impl Ties {
    /// Takes an episode's return. If it explored, `is_held` says how.
    pub(crate) fn add(&mut self, total: f64, is_held: Option<bool>) {
        let Some(worst) = self.worst.replace(self.worst.map_or(total, |worst| worst.min(total))) else { return };
        if let Some(way) = is_held.map(usize::from) {
            self.tries[way] += self.share;
            self.finds[way] += self.share * f64::from(total > worst);
        }
        self.count += 1.0;
        self.share += (f64::from(total == worst) - self.share) / self.count.min(MEMORY);
    }

    /// The share of exploring episodes that should hold their noise.
    ///
    /// Holding finds a reward that is far away, and loses one that takes a sequence of different actions. So the episodes that
    /// miss the reward are shared between the two ways, in proportion to how often each has found it.
    pub(crate) fn held_share(self) -> f64 {
        let [fresh, held] = [0, 1].map(|way| (self.finds[way] + FIRST_FINDS[way]) / (self.tries[way] + 1.0));
        self.share * held / (fresh + held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_follows_the_episodes_that_earn_the_least() {
        let share = |total: fn(u32) -> f64| {
            let mut ties = Ties::default();
            (0..200).for_each(|episode| ties.add(total(episode), None));
            ties.share
        };
        assert_eq!(share(|_| -200.0), 1.0);
        assert!((share(|episode| f64::from(episode % 2)) - 0.5).abs() < 0.05);
        // Neither a policy that always gets worse nor one that always earns the most is missing a reward.
        assert!(share(|episode| -f64::from(episode)) < 1e-3);
        assert!(share(|episode| f64::from(episode.min(1))) < 1e-3);
    }

    #[test]
    fn noise_is_held_as_often_as_that_finds_the_reward() {
        let held_share = |finder: Option<u32>| {
            let mut ties = Ties::default();
            (0..100).for_each(|episode| ties.add(f64::from(Some(episode % 20) == finder), Some(episode % 2 == 0)));
            ties.held_share()
        };
        assert!((held_share(None) - 5.0 / 6.0).abs() < 0.02 && held_share(Some(10)) > 0.85 && held_share(Some(11)) < 0.1);
    }
}
