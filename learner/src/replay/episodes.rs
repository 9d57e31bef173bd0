//! Past episodes, bounded in bytes.

use crate::cells::Cells;
use fitgrad_common::episodes::{Episodes, Steps, VectorSteps};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::sync::Arc;

/// One episode. It holds signals and no shadow reward, so it serves whichever is the newest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Episode {
    pub steps: Arc<VectorSteps>,
    /// The pair of each step, if occupancies have pairs.
    #[serde(skip)]
    pub pairs: Vec<u32>,
    #[serde(skip)]
    pub labels: Labels,
}

/// What the shadow rewards of sampled terms make of an episode. All of it follows from them and the steps.
#[derive(Clone, Default)]
pub(crate) struct Labels {
    /// The number of the shadow rewards.
    pub version: u64,
    /// What each term pays, in a row for each step.
    pub rewards: Vec<f64>,
    /// What a critic sees beside each observation, in rows.
    pub context: Vec<f32>,
    /// Each term's points, where they are worth keeping.
    pub points: Vec<Vec<f32>>,
}

impl Episode {
    pub(crate) fn of(steps: Arc<VectorSteps>) -> Self {
        Self { steps, pairs: Vec::new(), labels: Labels::default() }
    }

    /// Each of `episodes` apart.
    pub(crate) fn all(episodes: &Episodes) -> impl Iterator<Item = Self> {
        episodes.split(usize::MAX).into_iter().filter_map(move |one| match one.steps {
            Steps::Vector(steps) => Some(Self::of(steps.into())),
            Steps::Table(_) => None,
        })
    }

    #[inline]
    pub(crate) fn length(&self) -> usize {
        self.steps.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        const ALLOCATOR_OVERHEAD: usize = 128;
        let VectorSteps { observations, actions, signals, log_probabilities, masks, .. } = &*self.steps;
        let words = actions.len() + 2 * signals.len() + log_probabilities.len() + self.pairs.len();
        size_of::<VectorSteps>() + ALLOCATOR_OVERHEAD + observations.bytes() + 4 * words + masks.len()
    }
}

/// A step of the replay, or the observation after an episode's last.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct StepIndex {
    pub episode: usize,
    pub step: usize,
}

/// Episodes, oldest first.
#[derive(Clone, Default)]
pub(crate) struct Replay {
    episodes: VecDeque<Episode>,
    /// The steps before each episode, forgotten ones included.
    starts: VecDeque<u64>,
    end: u64,
    /// The number of episodes that have been forgotten.
    forgotten: u64,
    bytes: usize,
    /// How many of the newest are still under way. They are there for one update only.
    unfinished: usize,
}

impl Replay {
    /// An empty replay that has `forgotten` this many episodes.
    pub(crate) fn after(forgotten: u64) -> Self {
        Self { forgotten, ..Self::default() }
    }

    /// The replay of logged `episodes`.
    pub(crate) fn of(episodes: &Episodes, cells: &Cells) -> Self {
        let mut replay = Self::default();
        replay.extend(Episode::all(episodes), cells);
        replay
    }

    pub(crate) fn extend(&mut self, episodes: impl IntoIterator<Item = Episode>, cells: &Cells) {
        for mut episode in episodes {
            if cells.layout.pairs() > 0 {
                episode.pairs = (0..episode.length()).map(|step| cells.pair(&episode.steps, step, step)).collect();
            }
            self.starts.push_back(self.end);
            self.end += episode.length() as u64;
            self.bytes += episode.bytes();
            self.episodes.push_back(episode);
        }
    }

    /// Adds `episodes` that are still under way, until [`Replay::withdraw`] takes them back.
    pub(crate) fn extend_unfinished(&mut self, episodes: impl ExactSizeIterator<Item = Episode>, cells: &Cells) {
        self.unfinished += episodes.len();
        self.extend(episodes, cells);
    }

    /// The number of the first of those, or of the next episode if there is none.
    pub(crate) fn finished_end(&self) -> u64 {
        self.numbers().end - self.unfinished as u64
    }

    /// Forgets the oldest episodes beyond `most_bytes`. The newest always stays.
    pub(crate) fn trim(&mut self, most_bytes: usize) {
        while self.bytes > most_bytes && self.episodes.len() > 1 {
            self.bytes -= self.episodes.pop_front().map_or(0, |oldest| oldest.bytes());
            self.starts.pop_front();
            self.forgotten += 1;
        }
    }

    /// Takes back the episodes from the one with this `number` on.
    pub(crate) fn withdraw(&mut self, number: u64) {
        while self.numbers().end > number
            && let Some(newest) = self.episodes.pop_back()
        {
            self.bytes -= newest.bytes();
            self.end -= newest.length() as u64;
            self.starts.pop_back();
            self.unfinished = self.unfinished.saturating_sub(1);
        }
    }

    #[inline]
    pub(crate) fn episodes(&self) -> &VecDeque<Episode> {
        &self.episodes
    }

    /// The episodes, to be labelled.
    pub(crate) fn episodes_mut(&mut self) -> impl Iterator<Item = &mut Episode> {
        self.episodes.iter_mut()
    }

    /// The numbers of its episodes, counted from the first of the run.
    pub(crate) fn numbers(&self) -> std::ops::Range<u64> {
        self.forgotten..self.forgotten + self.episodes.len() as u64
    }

    /// Its episodes from the one with this `number` on.
    pub(crate) fn since(&self, number: u64) -> impl Iterator<Item = &Episode> + Clone {
        self.episodes.iter().skip(number.saturating_sub(self.forgotten) as usize)
    }

    #[inline]
    pub(crate) fn step_count(&self) -> u64 {
        self.end - self.starts.front().unwrap_or(&self.end)
    }

    /// The step that has this many steps of the replay `before` it.
    #[inline]
    pub(crate) fn index(&self, before: u64) -> StepIndex {
        let position = (self.starts[0] + before).min(self.end - 1);
        let episode = self.starts.partition_point(|&start| start <= position) - 1;
        StepIndex { episode, step: (position - self.starts[episode]) as usize }
    }

    /// Whole episodes spread evenly over the replay, with about `steps` steps in all.
    pub(crate) fn spread(&self, steps: usize) -> impl Iterator<Item = &Episode> + Clone {
        self.episodes.iter().rev().step_by(self.step_count().div_ceil(steps as u64).max(1) as usize)
    }
}

/// These episodes as one batch.
pub(crate) fn joined<'a>(episodes: impl Iterator<Item = &'a Episode> + Clone) -> Episodes {
    let lengths = episodes.clone().map(|episode| episode.length() as u32).collect();
    Episodes { lengths, steps: Steps::Vector(VectorSteps::join(&episodes.map(|episode| &*episode.steps).collect::<Vec<_>>())) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objective::Objective;
    use fitgrad_common::observations::Observations;
    use fitgrad_common::spaces::{Actions, Axis, Spaces, Spec, VectorSpaces};

    #[test]
    fn old_episodes_give_way_at_the_byte_limit() {
        let episode = |number: u8| {
            let steps = VectorSteps {
                observations: Observations::Bytes(vec![number; 11]),
                actions: vec![0.0; 10],
                signals: vec![0.0; 10],
                log_probabilities: vec![0.0; 10],
                masks: Vec::new(),
                terminated: vec![true],
            };
            Episode::of(steps.into())
        };
        let spaces = Spaces::Vector(VectorSpaces::new(vec![Axis::Real(None)], Actions::numbered(0, 2)));
        let cells = Cells::new(&Spec { spaces, signals: Vec::new(), time_limit: None }, Objective::new(0.9, None).unwrap());
        let mut replay = Replay::default();
        replay.extend((0..53).map(episode), &cells);
        replay.withdraw(50);
        replay.trim(3 * episode(0).bytes() + 1);
        assert_eq!(
            replay.episodes.iter().map(|episode| episode.steps.observations.at(0)).collect::<Vec<_>>(),
            [47.0, 48.0, 49.0]
        );
        assert_eq!((replay.numbers(), replay.step_count()), (47..50, 30));
        assert_eq!(replay.index(23), StepIndex { episode: 2, step: 3 });
    }
}
