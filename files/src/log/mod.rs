//! Logs of past decisions: reading them, turning them into episodes, and writing them.

mod bind;
mod fingerprint;
mod minari;
mod owners;
mod read;
pub(crate) mod roles;
mod rule;
mod schema;
mod times;
mod track;
mod understand;
mod write;

pub use fingerprint::Fingerprint;
pub use rule::Answer;
pub use schema::{labels_of, observations_of};
pub use write::write;

use crate::tables::frame::Frame;
use crate::tables::rows::Sheet;
use fitgrad_common::Result;
use fitgrad_common::columns::Schema;
use fitgrad_common::spaces::VectorSpaces;
use std::path::Path;
use track::Track;

/// How to read a log.
#[derive(Clone, Copy, Default)]
pub struct Reading<'a> {
    /// Roles whose columns have other names, each `role=name`.
    pub columns: &'a [String],
    /// Whether episodes terminated, for a log with no end flags.
    pub terminated: Option<bool>,
    /// The signals to read after the reward.
    pub signals: &'a [String],
    /// Those of them that count as zero if the log lacks them.
    pub optional: &'a [String],
    /// Whether to read the logging policy's probabilities.
    pub probabilities: bool,
    /// Whether the log is of demonstrations, which need no rewards or actions, and lose no last step.
    pub demonstrations: bool,
    /// The columns that a policy was trained on.
    pub schema: Option<&'a Schema>,
    /// The episodes of a Minari dataset to read, if not all.
    pub episodes: Option<&'a [u64]>,
    /// Hears the number of rows so far, now and then. An error from it ends the reading.
    pub progress: Option<&'a dyn Fn(u64) -> Result<()>>,
}

/// A log's steps, episode by episode, not yet matched to any spaces.
pub struct Log {
    /// What messages call it.
    pub source: String,
    /// The names of its signals, `reward` first.
    pub names: Vec<String>,
    /// The logging policy's probability of each step, if they were asked for.
    pub probabilities: Vec<f64>,
    /// Whether it says what was done. Demonstrations may not, and then have the first action at every step.
    pub has_actions: bool,
    /// How its columns become a policy's states and actions. Without it they are plain labels, or plain numbers.
    pub schema: Option<Schema>,
    /// The spaces that a dataset declares.
    declared: Option<VectorSpaces>,
    lengths: Vec<u32>,
    states: Track,
    actions: Track,
    steps: Vec<Step>,
    signals: Vec<f64>,
}

/// Where a step's values are in the tracks. A step that terminated has no next state.
#[derive(Clone, Copy)]
struct Step {
    state: u32,
    action: u32,
    next: u32,
}

impl Log {
    /// Reads a file that a [`Sheet`] opens, or a Minari dataset.
    pub fn open(path: &Path, reading: Reading) -> Result<Self> {
        if let Some(folder) = minari::data_folder(path) {
            let (frame, declared) = minari::read(&folder, reading)?;
            let log = Self::of_frame(&path.display().to_string(), frame, Reading { columns: &[], ..reading })?;
            return Ok(Self { declared: Some(declared), ..log });
        }
        let mut expected = roles::Mapping::new(reading.columns)?.expected_names();
        expected.extend(reading.schema.iter().flat_map(|schema| &schema.states).map(|field| field.name.as_str()));
        read::read(Sheet::open(path, &expected)?, reading)
    }

    /// The number of its episodes.
    pub fn episode_count(&self) -> usize {
        self.lengths.len()
    }

    /// The names of its state's columns.
    pub fn state_names(&self) -> Vec<String> {
        match &self.schema {
            Some(schema) => schema.states.iter().map(|field| field.name.clone()).collect(),
            None => self.states.columns.iter().map(|column| column.name.clone()).collect(),
        }
    }

    /// Reads a log that is in memory.
    pub fn of_frame(name: &str, frame: Frame, reading: Reading) -> Result<Self> {
        read::read(Sheet::of_frame(name, frame)?, reading)
    }
}
