//! Checkpoints: atomic, synced, checksummed and versioned, with the previous one kept.
//!
//! A file is `FITGRAD\n`, the format's version and a CRC-32 of the rest (each four bytes, little-endian), and then the
//! [`Checkpoint`] in postcard encoding.

use crate::training::Training;
use fitgrad_common::error::Context;
use fitgrad_common::files::atomic;
use fitgrad_common::{Error, Result, fail, refuse};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{borrow::Cow, fs, io::Write};

const MAGIC: &[u8; 8] = b"FITGRAD\n";
/// The format's version. Any change to a type within [`Training`] needs a new one, and a reader for this one.
const VERSION: u32 = 1;
/// The names of the files in a run folder, newest first. The first exists only while a save is under way.
const NAMES: [&str; 3] = ["checkpoint.next", "checkpoint.bin", "checkpoint.previous"];

/// All that a run needs to go on.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint<'a> {
    /// The settings and input files that the run was made with.
    pub settings: Cow<'a, str>,
    /// The seconds that it has run.
    pub seconds: f64,
    /// Its state.
    pub training: Cow<'a, Training>,
}

impl Checkpoint<'_> {
    /// The file's bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes =
            postcard::to_extend(self, [&MAGIC[..], &VERSION.to_le_bytes(), &[0; 4]].concat()).expect("plain data can be encoded");
        let checksum = crc32fast::hash(&bytes[16..]);
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// Reads a file's bytes. Damage is an [`Error::Failure`], and a later format an [`Error::Input`].
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let Some(([version, checksum], body)) =
            bytes.strip_prefix(MAGIC).and_then(|rest| rest.split_first_chunk::<8>()).map(|(head, body)| {
                ([0, 4].map(|at| u32::from_le_bytes([head[at], head[at + 1], head[at + 2], head[at + 3]])), body)
            })
        else {
            fail!("it is not a checkpoint");
        };
        if crc32fast::hash(body) != checksum {
            fail!("it is damaged: its checksum is wrong");
        }
        if version != VERSION {
            refuse!("it has format {version}, and this fitgrad reads format {VERSION}; upgrade fitgrad");
        }
        postcard::from_bytes(body).or_fail("it is damaged")
    }

    /// Saves into `folder`. The earlier checkpoints are touched only once the new one is whole on the disk.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let [next, newest, previous] = NAMES.map(|name| folder.join(name));
        let saved = atomic(&next, |file| file.write_all(&self.encode())).and_then(|()| {
            if newest.exists() {
                fs::rename(&newest, previous)?;
            }
            fs::rename(next, &newest)?;
            fs::File::open(folder)?.sync_all()
        });
        saved.or_fail(format_args!("cannot write {}", newest.display()))
    }

    /// The newest sound checkpoint in `folder`, or none if it has no checkpoint at all.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let mut damaged = Vec::<(PathBuf, Error)>::new();
        for path in NAMES.map(|name| folder.join(name)).into_iter().filter(|path| path.exists()) {
            match fs::read(&path).or_fail("it cannot be read").and_then(|bytes| Self::decode(&bytes)) {
                Ok(checkpoint) => {
                    for (path, cause) in damaged {
                        tracing::warn!("{}: {cause}; resuming from the previous checkpoint", path.display());
                        // Out of the way, or the next save would rotate it over the sound one.
                        fs::rename(&path, folder.join("checkpoint.damaged")).or_fail(path.display())?;
                    }
                    return Ok(Some(checkpoint));
                }
                Err(Error::Input(cause)) => refuse!("{}: {cause}", path.display()),
                Err(cause) => damaged.push((path, cause)),
            }
        }
        match damaged.first() {
            Some((path, cause)) => {
                fail!("{}: {cause}, and there is no sound checkpoint before it; start afresh in another folder", path.display())
            }
            None => Ok(None),
        }
    }
}
