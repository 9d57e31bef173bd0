//! Parts of an episode that is still under way.

use crate::episodes::VectorSteps;
use crate::observations::Observations;
use crate::spaces::{Spaces, Spec, VectorSpaces};
use std::ops::Range;

/// The next steps of one episode of an order. Its first observation is the last of the segment before.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    /// Which of the order's episodes it is of, from 0.
    pub place: u32,
    /// The steps, as an episode of their own.
    pub steps: VectorSteps,
    /// Whether the episode ends with them.
    pub is_last: bool,
}

/// The numbers in a row of each column of [`VectorSteps`].
#[derive(Clone, Copy, Default)]
pub struct Widths {
    axes: usize,
    actions: usize,
    options: usize,
    signals: usize,
}

impl Widths {
    /// Those of `spaces` with this many `signals`.
    pub fn new(spaces: &VectorSpaces, signals: usize) -> Self {
        Self { axes: spaces.axes.len(), actions: spaces.actions.width(), options: spaces.actions.options(), signals }
    }

    /// Those of an environment. A table has none.
    pub fn of(spec: &Spec) -> Self {
        if let Spaces::Vector(spaces) = &spec.spaces { Self::new(spaces, spec.signals.len()) } else { Self::default() }
    }

    /// The CRC-32 of the last observation of `steps`, as little-endian doubles.
    pub fn checksum(self, steps: &VectorSteps) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for place in steps.observations.len().saturating_sub(self.axes)..steps.observations.len() {
            // Adding zero turns -0 into 0, which the wire does not always tell apart.
            hasher.update(&(steps.observations.at(place) + 0.0).to_le_bytes());
        }
        hasher.finalize()
    }

    /// These `steps` of one `episode`, as one that was cut short.
    pub fn cut(self, episode: &VectorSteps, steps: Range<usize>) -> VectorSteps {
        let of_steps = |width: usize| steps.start * width..steps.end * width;
        let of_rows = |width: usize| steps.start * width..(steps.end + 1) * width;
        let mut observations = Observations::new(episode.observations.element());
        observations.append(&episode.observations, of_rows(self.axes));
        VectorSteps {
            observations,
            actions: episode.actions[of_steps(self.actions)].to_vec(),
            signals: episode.signals[of_steps(self.signals)].to_vec(),
            log_probabilities: episode.log_probabilities[steps.clone()].to_vec(),
            masks: episode.masks.get(of_rows(self.options)).unwrap_or_default().to_vec(),
            terminated: vec![false],
        }
    }

    /// Adds the `next` segment to the steps of an `episode` so far, which may be none.
    pub fn splice(self, episode: &mut VectorSteps, next: VectorSteps) {
        if episode.is_empty() {
            *episode = next;
            return;
        }
        if !(episode.masks.is_empty() && next.masks.is_empty()) {
            episode.masks.resize((episode.len() + 1) * self.options, true);
            episode.masks.extend(next.masks.iter().skip(self.options));
            episode.masks.resize((episode.len() + next.len() + 1) * self.options, true);
        }
        episode.observations.append(&next.observations, self.axes..next.observations.len());
        episode.actions.extend(next.actions);
        episode.signals.extend(next.signals);
        episode.log_probabilities.extend(next.log_probabilities);
        episode.terminated = next.terminated;
    }
}
