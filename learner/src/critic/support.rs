//! The range of returns that a critic must be able to express.

use crate::problem::Problem;
use crate::replay::batch::{Support, ends_after, reward};
use crate::replay::{Episode, Replay};
use serde::{Deserialize, Serialize};

/// The steps of older episodes that are looked at again in a round, in case the shadow reward has changed.
const REVIEWED_STEPS: usize = 10_000;

/// The least and the greatest discounted return so far. They include zero, the return after an end.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Returns {
    low: f64,
    high: f64,
    /// The number of the first episode that has not been looked at.
    seen: u64,
}

impl Returns {
    /// Looks at the new episodes, and gives the support for this round.
    pub(crate) fn update(&mut self, problem: &Problem, replay: &Replay, shadow_reward: &[f64], discount: f64) -> Support {
        let learning = &problem.settings.learning;
        let may_change = !problem.goal.is_cumulative();
        if may_change {
            self.low *= 1.0 - learning.support_shrinking;
            self.high *= 1.0 - learning.support_shrinking;
        }
        // The first few steps of an episode say little of its return.
        let is_telling = |episode: &&Episode| replay.finished_end() == 0 || episode.length() as f64 * (1.0 - discount) >= 1.0;
        let finished = replay.since(self.seen).take(replay.finished_end().saturating_sub(self.seen) as usize);
        for episode in finished
            .chain(replay.since(replay.finished_end()).filter(is_telling))
            .chain(replay.spread(REVIEWED_STEPS).filter(|_| may_change))
        {
            self.include(problem, episode, shadow_reward, discount);
        }
        self.seen = replay.finished_end();
        let range = if self.high > self.low { self.high - self.low } else { 1.0 };
        Support { low: self.low - learning.support_margin * range, width: range * (1.0 + 2.0 * learning.support_margin) }
    }

    fn include(&mut self, problem: &Problem, episode: &Episode, shadow_reward: &[f64], discount: f64) {
        let rewards: Vec<f64> = (0..episode.length()).map(|step| reward(problem, shadow_reward, episode, step)).collect();
        // An episode that was cut short is taken to go on at its mean reward.
        let steps_left = problem.objective.horizon.map_or(f64::INFINITY, |end| (f64::from(end) - rewards.len() as f64).max(0.0));
        let left = if ends_after(problem, episode, rewards.len()) { 0.0 } else { steps_left.min((1.0 - discount).recip()) };
        let mut following = left * rewards.iter().sum::<f64>() / rewards.len() as f64;
        for reward in rewards.iter().rev() {
            following = reward + discount * following;
            self.low = self.low.min(following);
            self.high = self.high.max(following);
        }
    }
}
