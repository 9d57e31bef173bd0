//! A run folder's checkpoints: atomic and synced, with the previous one kept.
//!
//! The replay is written in shards that never change, so a checkpoint costs only the episodes since the last one.

use super::checkpoint::{Checkpoint, ShardName, seal, unseal};
use crate::replay::{Episode, Replay};
use crate::sections::{self, Sections};
use crate::training::Training;
use fitgrad_common::disk::{atomic, sync_folder};
use fitgrad_common::error::Context;
use fitgrad_common::{Error, Result, fail, refuse};
use std::path::{Path, PathBuf};
use std::{fs, io, io::Write};

/// The names of the files in a run folder, newest first. The first exists only while a save is under way.
const NAMES: [&str; 3] = ["checkpoint.next", "checkpoint.bin", "checkpoint.previous"];
/// The folder of the shards.
const SHARDS: &str = "checkpoint.replay";
/// A shard is closed once it holds this much, which bounds the memory that writing or reading it takes.
const SHARD_BYTES: usize = 4 << 20;

/// The checkpoints of one folder.
pub struct Store {
    folder: PathBuf,
    /// The shards of the newest one.
    shards: Vec<ShardName>,
    /// The same if it has a gap. They are kept for as long as it is, and no later checkpoint shares them.
    outdated: Vec<ShardName>,
    /// What was wrong with each shard that has been dropped from it.
    damage: Vec<String>,
}

impl Store {
    /// Opens `folder`, and reads its newest sound checkpoint unless it has none at all.
    pub fn open(folder: &Path) -> Result<(Self, Option<Checkpoint>)> {
        let mut store = Self { folder: folder.to_owned(), shards: Vec::new(), outdated: Vec::new(), damage: Vec::new() };
        let mut damaged = Vec::<(PathBuf, Error)>::new();
        for path in NAMES.map(|name| folder.join(name)).into_iter().filter(|path| path.exists()) {
            match store.read(&path) {
                Ok(checkpoint) => {
                    for (path, cause) in damaged {
                        tracing::warn!("{}: {cause}; resuming from the previous checkpoint", path.display());
                        // Out of the way, or the next save would rotate it over the sound one.
                        fs::rename(&path, folder.join("checkpoint.damaged")).or_fail(path.display())?;
                    }
                    store.damage.iter().for_each(|damage| tracing::warn!("{damage}"));
                    return Ok((store, Some(checkpoint)));
                }
                Err(Error::Input(cause)) => refuse!("{}: {cause}", path.display()),
                Err(cause) => damaged.push((path, cause)),
            }
        }
        match damaged.first() {
            Some((path, cause)) => {
                fail!("{}: {cause}, and there is no sound checkpoint before it; start afresh in another folder", path.display())
            }
            None => Ok((store, None)),
        }
    }

    fn path_of(&self, shard: &ShardName) -> PathBuf {
        self.folder.join(SHARDS).join(format!("{}-{}-{:08x}", shard.episodes.start, shard.episodes.end, shard.checksum))
    }

    /// What was wrong with each part of the replay that had to be dropped.
    pub fn damage(&self) -> &[String] {
        &self.damage
    }

    /// Reads a checkpoint and its replay. A run can do without some of its old episodes, so a damaged shard is left out.
    fn read(&mut self, path: &Path) -> Result<Checkpoint> {
        let mut checkpoint = Checkpoint::decode(&fs::read(path).or_fail("it cannot be read")?)?;
        let (index, mut lost) = (&mut checkpoint.replay, 0);
        for shard in &index.shards {
            let (path, first) = (self.path_of(shard), index.forgotten.max(shard.episodes.start));
            let read = |bytes: Vec<u8>| Sections::read(unseal(&bytes)?.1)?.require::<Vec<Episode>>(sections::EPISODES);
            match fs::read(&path).or_fail("it cannot be read").and_then(read) {
                Ok(episodes) => checkpoint.episodes.extend(episodes.into_iter().skip((first - shard.episodes.start) as usize)),
                Err(Error::Input(cause)) => refuse!("{}: {cause}", path.display()),
                Err(cause) => {
                    let count = shard.episodes.end.saturating_sub(first);
                    self.damage.push(format!("{}: {cause}; its {count} episodes are dropped from the replay", path.display()));
                    lost += count;
                }
            }
        }
        // The episodes before a gap move up to close it. Their shards then bear the wrong numbers, so all are written anew.
        index.forgotten += lost;
        *(if lost == 0 { &mut self.shards } else { &mut self.outdated }) = index.shards.clone();
        Ok(checkpoint)
    }

    /// Saves `checkpoint` with the replay of its `training`. The earlier ones are touched only once it is whole on the disk.
    pub fn save(&mut self, mut checkpoint: Checkpoint, training: &Training) -> Result<()> {
        let [next, newest, previous] = NAMES.map(|name| self.folder.join(name));
        let save = || {
            checkpoint.replay.forgotten = training.replay().numbers().start;
            checkpoint.replay.shards = self.write_shards(training.replay())?;
            let (shards, bytes) = (checkpoint.replay.shards.clone(), checkpoint.encode());
            atomic(&next, |file| file.write_all(&bytes))?;
            if newest.exists() {
                fs::rename(&newest, previous)?;
            }
            fs::rename(next, &newest)?;
            sync_folder(&self.folder).map(|()| shards)
        };
        let shards = save().or_fail(format_args!("cannot write {}", newest.display()))?;
        let needed: std::collections::HashSet<PathBuf> =
            self.shards.iter().chain(&self.outdated).chain(&shards).map(|shard| self.path_of(shard)).collect();
        for path in fs::read_dir(self.folder.join(SHARDS)).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if !needed.contains(&path) {
                _ = fs::remove_file(path);
            }
        }
        (self.shards, self.outdated) = (shards, Vec::new());
        Ok(())
    }

    /// Writes the episodes that no shard holds yet, and returns all the shards of `replay`.
    fn write_shards(&self, replay: &Replay) -> io::Result<Vec<ShardName>> {
        let numbers = replay.numbers();
        let mut shards: Vec<ShardName> = self.shards.iter().filter(|shard| shard.episodes.end > numbers.start).cloned().collect();
        let mut first = shards.last().map_or(numbers.start, |shard| shard.episodes.end);
        while first < numbers.end {
            let mut size = 0;
            let has_room = |episode: &&Episode| {
                let before = size;
                size += episode.bytes();
                before < SHARD_BYTES
            };
            let episodes: Vec<&Episode> = replay.since(first).take_while(has_room).collect();
            let mut sections = Sections::default();
            sections.put(sections::EPISODES, &episodes);
            let (bytes, checksum) = seal(&sections);
            let shard = ShardName { episodes: first..first + episodes.len() as u64, checksum };
            fs::create_dir_all(self.folder.join(SHARDS))?;
            atomic(&self.path_of(&shard), |file| file.write_all(&bytes))?;
            first = shard.episodes.end;
            shards.push(shard);
        }
        Ok(shards)
    }
}
