//! Logs of past decisions: reading them, turning them into episodes, and writing them.

mod bind;
mod minari;
mod read;
mod write;

pub use write::write;

use crate::files::frame::Frame;
use crate::files::rows::Sheet;
use crate::spaces::VectorSpaces;
use crate::{Result, refuse};
use std::path::Path;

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
    /// Hears the number of rows so far, now and then. An error from it ends the reading.
    pub progress: Option<&'a dyn Fn(u64) -> Result<()>>,
}

/// States or actions, as the log has them.
enum Track {
    Labels { names: Vec<String>, codes: Vec<u32> },
    Numbers { width: usize, values: Vec<f32> },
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
    /// Reads a CSV, TSV, Parquet or JSON Lines file, or a Minari dataset's folder.
    pub fn open(path: &Path, reading: Reading) -> Result<Self> {
        if let Some(folder) = minari::data_folder(path) {
            let (frame, declared) = minari::read(&folder, reading)?;
            let log = Self::of_frame(&path.display().to_string(), frame, Reading { columns: &[], ..reading })?;
            return Ok(Self { declared: Some(declared), ..log });
        }
        if path.is_dir() {
            refuse!("{} is a folder, and not a Minari dataset, which has `data/metadata.json`; name a file", path.display());
        }
        read::read(Sheet::open(path, &read::expected_names(reading))?, reading)
    }

    /// Reads a log that is in memory.
    pub fn of_frame(name: &str, frame: Frame, reading: Reading) -> Result<Self> {
        read::read(Sheet::of_frame(name, frame)?, reading)
    }
}
