//! Past vector episodes, bounded in bytes.

use fitgrad_common::episodes::Episodes;
use fitgrad_common::random::Random;
use rand::RngExt;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// Rounds of episodes, newest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Replay(VecDeque<Episodes>);

fn bytes(episodes: &Episodes) -> usize {
    let steps = episodes.vector();
    4 * (steps.observations.len() + steps.actions.len() + steps.probabilities.len() + episodes.lengths.len())
        + 8 * steps.signals.len()
        + steps.masks.len()
}

impl Replay {
    /// Adds a round, and forgets the oldest ones beyond `most` bytes. The newest always stays.
    pub(super) fn add(&mut self, round: Episodes, most: usize) {
        self.0.push_front(round);
        let mut total = 0;
        let fitting = self.0.iter().take_while(|round| {
            total += bytes(round);
            total <= most
        });
        self.0.truncate(fitting.count().max(1));
    }

    /// About `steps` steps: the newest episodes for half of them, and a random share of the older ones.
    pub(super) fn sample(&self, steps: usize, random: &mut Random) -> Episodes {
        let (total, mut taken, mut parts) = (self.0.iter().map(Episodes::step_count).sum::<usize>(), 0, Vec::new());
        let share = (steps / 2) as f64 / total.saturating_sub(steps / 2).max(1) as f64;
        for round in &self.0 {
            let mut choose = |&length: &u32| {
                let chosen = taken < steps / 2 || random.random::<f64>() < share;
                taken += if chosen { length as usize } else { 0 };
                chosen
            };
            let chosen: Vec<bool> = round.lengths.iter().map(&mut choose).collect();
            parts.push(round.select(|episode| chosen[episode]));
        }
        Episodes::join(&parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_common::episodes::{Steps, VectorSteps};

    #[test]
    fn old_rounds_give_way_at_the_byte_limit() {
        let round = |mark: f64| {
            let steps = VectorSteps {
                observations: vec![0.0; 11],
                actions: vec![0.0; 10],
                signals: vec![mark; 10],
                probabilities: vec![1.0; 10],
                masks: Vec::new(),
                terminated: vec![true],
            };
            Episodes { lengths: vec![10], steps: Steps::Vector(steps) }
        };
        let mut replay = Replay::default();
        (0..50).for_each(|i| replay.add(round(i.into()), 3 * bytes(&round(0.0)) + 1));
        assert_eq!(replay.0.iter().map(|round| round.signals(0)[0]).collect::<Vec<_>>(), [49.0, 48.0, 47.0]);
    }
}
