//! How often episodes earn just what the worst one did. Such an episode has missed every reward that it could learn from.

use fitgrad_common::episodes::{Episodes, spans};
use serde::{Deserialize, Serialize};

/// The share is a running mean over about this many episodes.
const MEMORY: f64 = 10.0;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Ties {
    /// The least return so far, and the episodes after the first.
    worst: Option<f64>,
    count: f64,
    /// The share of recent episodes that had that return again.
    pub share: f64,
}

impl Ties {
    pub(crate) fn observe(&mut self, episodes: &Episodes) {
        for span in spans(&episodes.lengths) {
            self.add(span.map(|step| episodes.signals(step)[0]).sum());
        }
    }

    fn add(&mut self, total: f64) {
        let worst = self.worst;
        self.worst = Some(worst.map_or(total, |worst| worst.min(total)));
        if worst.is_some() {
            self.count += 1.0;
            self.share += (f64::from(worst == Some(total)) - self.share) / self.count.min(MEMORY);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_follows_the_episodes_that_earn_the_least() {
        let share = |total: fn(u32) -> f64| {
            let mut ties = Ties::default();
            (0..200).for_each(|episode| ties.add(total(episode)));
            ties.share
        };
        assert_eq!(share(|_| -200.0), 1.0);
        assert!((share(|episode| f64::from(episode % 2)) - 0.5).abs() < 0.05);
        // Neither a policy that always gets worse nor one that always earns the most is missing a reward.
        assert!(share(|episode| -f64::from(episode)) < 1e-3);
        assert!(share(|episode| f64::from(episode.min(1))) < 1e-3);
    }
}
