//! A checkpoint's bytes.
//!
//! A file is `FITGRAD\n`, the format's version and a CRC-32 of the rest, each four bytes and little-endian. In format 2 the rest
//! is the version again, so that damage to it shows, and then [`Sections`]. The replay is in files of its own, of the same form.

use super::format_1;
use super::outline::Outline;
use crate::problem::Problem;
use crate::replay::Episode;
use crate::sections::{self, Restoring, Saving, Sections};
use crate::training::Training;
use fitgrad_common::{Result, fail, refuse};
use serde::{Deserialize, Serialize};
use std::ops::Range;

const MAGIC: &[u8; 8] = b"FITGRAD\n";
const VERSION: u32 = 2;

/// A file of the replay, which holds the episodes with these numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ShardName {
    pub episodes: Range<u64>,
    pub checksum: u32,
}

/// Where a checkpoint's replay is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ReplayIndex {
    /// The number of the oldest episode that is kept. The first shard may hold older ones.
    pub forgotten: u64,
    pub shards: Vec<ShardName>,
}

/// All that a run needs to go on.
pub struct Checkpoint {
    /// The settings and input files that the run was made with.
    pub settings: String,
    /// The seconds that it has run.
    pub seconds: f64,
    pub(super) sections: Sections,
    pub(super) replay: ReplayIndex,
    /// The episodes of the replay, once they have been read.
    pub(super) episodes: Vec<Episode>,
}

/// The bytes of a file that holds `sections`, and their checksum.
pub(super) fn seal(sections: &Sections) -> (Vec<u8>, u32) {
    let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &[0; 4], &VERSION.to_le_bytes()].concat();
    sections.write(&mut bytes);
    let checksum = crc32fast::hash(&bytes[16..]);
    bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    (bytes, checksum)
}

/// The version of a sound file, and what follows it.
pub(super) fn unseal(bytes: &[u8]) -> Result<(u32, &[u8])> {
    let word = |bytes: &mut &[u8]| bytes.split_off(..4).and_then(|word| word.try_into().ok()).map(u32::from_le_bytes);
    let mut body = bytes.strip_prefix(MAGIC).unwrap_or_default();
    let (Some(version), Some(checksum)) = (word(&mut body), word(&mut body)) else { fail!("it is not a checkpoint") };
    if crc32fast::hash(body) != checksum {
        fail!("it is damaged: its checksum is wrong");
    }
    if version != 1 && word(&mut body) != Some(version) {
        fail!("it is damaged: its format's number is wrong");
    }
    if version > VERSION {
        refuse!("it has format {version}, and this fitgrad reads up to format {VERSION}; upgrade fitgrad");
    }
    Ok((version, body))
}

impl Checkpoint {
    /// The state of `training`, but for its replay, which a [`Store`](super::Store) writes.
    pub fn new(training: &mut Training, problem: &Problem, settings: &str, seconds: f64) -> Result<Self> {
        let mut sections = Sections::default();
        sections.put(sections::SPACES, &Outline::of(&problem.spec));
        training.archive(problem, &mut Saving(&mut sections))?;
        Ok(Self { settings: settings.to_owned(), seconds, sections, replay: ReplayIndex::default(), episodes: Vec::new() })
    }

    /// The file's bytes.
    pub fn encode(mut self) -> Vec<u8> {
        self.sections.put(sections::SETTINGS, &self.settings);
        self.sections.put(sections::SECONDS, &self.seconds);
        self.sections.put(sections::REPLAY, &self.replay);
        seal(&self.sections).0
    }

    /// Reads a file of any format so far. Damage is a failure, and a later format a refusal.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let sections = match unseal(bytes)? {
            (1, body) => return format_1::migrate(body),
            (_, body) => Sections::read(body)?,
        };
        Ok(Self {
            settings: sections.require(sections::SETTINGS)?,
            seconds: sections.require(sections::SECONDS)?,
            replay: sections.require(sections::REPLAY)?,
            episodes: Vec::new(),
            sections,
        })
    }

    /// The run as it was. `problem` must be the one that its settings describe.
    pub fn restore(self, problem: &Problem) -> Result<Training> {
        Outline::require_same(&self.sections, &problem.spec)?;
        let mut training = Training::blank(problem)?;
        training.archive(problem, &mut Restoring(&self.sections))?;
        training.resume(problem, self.replay.forgotten, self.episodes);
        Ok(training)
    }
}
