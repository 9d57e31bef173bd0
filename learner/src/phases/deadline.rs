//! Notices that an environment's episodes are over after a fixed number of steps, so that critics can be given it as a horizon.
//!
//! If they terminate then and the observation does not show the time, the end looks like chance, and its noise drowns what
//! actions do. If they are cut then and the observation does show the time, no step has ever been taken from where they
//! stop, and a value there would be made up (Pardo and others, 2018).

use fitgrad_common::episodes::{Episodes, spans};
use serde::{Deserialize, Serialize};

/// The first episodes that must all be over at the same step.
const ENOUGH: u64 = 4;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Deadline {
    /// The number of steps, while it holds.
    pub steps: Option<u32>,
    /// Whether it has been looked for. It is found once, and given up once an episode outlasts it.
    is_decided: bool,
    episodes: u64,
    longest: u32,
    /// How many episodes had that length, and how many of those terminated.
    full: u64,
    terminated: u64,
    /// The axes that have moved one way at every step of each of them, with the value at which they all stopped.
    clocks: Vec<(usize, f64)>,
}

impl Deadline {
    /// Takes `episodes`, and decides once it has seen [`ENOUGH`].
    pub(crate) fn observe(&mut self, episodes: &Episodes) {
        self.steps.take_if(|steps| episodes.lengths.iter().any(|length| length > steps));
        if self.is_decided {
            return;
        }
        let all = episodes.vector();
        let axes = all.observations.len() / (episodes.step_count() + episodes.lengths.len());
        for (episode, span) in spans(&episodes.lengths).enumerate() {
            let at = |step: usize, axis: usize| all.observations.at((span.start + episode + step) * axes + axis);
            self.episodes += 1;
            if span.len() as u32 > self.longest {
                (self.longest, self.full, self.terminated) = (span.len() as u32, 0, 0);
                self.clocks = (0..axes).map(|axis| (axis, at(span.len(), axis))).collect();
            }
            if span.len() as u32 == self.longest {
                self.full += 1;
                self.terminated += u64::from(all.terminated[episode]);
                let is_steady = |axis, end: f64| {
                    (0..span.len()).all(|step| (at(step + 1, axis) - at(step, axis)) * (end - at(0, axis)) > 0.0)
                };
                self.clocks.retain(|&(axis, end)| at(span.len(), axis) == end && is_steady(axis, end));
            }
        }
        if self.episodes >= ENOUGH {
            let is_usual = self.longest > 1 && self.full >= ENOUGH && 2 * self.full >= self.episodes;
            let steps = (is_usual && (self.terminated == self.full || !self.clocks.is_empty())).then_some(self.longest);
            *self = Self { steps, is_decided: true, ..Self::default() };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_common::episodes::VectorSteps;
    use fitgrad_common::observations::Observations;

    /// Episodes of these `lengths`, whose one axis shows the step or else swings.
    fn episodes(lengths: &[usize], terminate: bool, show_time: bool) -> Episodes {
        let episode = |&length: &usize| VectorSteps {
            observations: Observations::Singles(
                (0..=length).map(|step| if show_time { step } else { step % 2 } as f32).collect(),
            ),
            log_probabilities: vec![0.0; length],
            terminated: vec![terminate],
            ..VectorSteps::default()
        };
        Episodes::of_each(lengths.iter().map(episode).collect())
    }

    #[test]
    fn a_fixed_length_is_a_deadline_if_it_terminates_or_is_shown_until_an_episode_outlasts_it() {
        for (lengths, terminate, show_time, expected) in [
            ([7; 4], true, false, Some(7)),
            ([7; 4], false, true, Some(7)),
            ([7; 4], false, false, None),
            ([7, 5, 9, 7], true, true, None),
        ] {
            let mut deadline = Deadline::default();
            deadline.observe(&episodes(&lengths, terminate, show_time));
            assert_eq!(deadline.steps, expected);
            deadline.observe(&episodes(&[8], terminate, show_time));
            assert_eq!(deadline.steps, None);
        }
    }
}
