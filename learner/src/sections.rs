//! The named, versioned parts of a checkpoint.
//!
//! A section is MessagePack with its fields' names, so a new field with a default needs no new version. Any other change
//! does. A *durable* section then needs a migration. A *rebuildable* one of another version is passed over.

use fitgrad_common::error::Context;
use fitgrad_common::{Result, fail, refuse};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::BTreeMap;

/// The name and the current version of a section.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    name: &'static str,
    version: u32,
    is_durable: bool,
}

const fn durable(name: &'static str, version: u32) -> Kind {
    Kind { name, version, is_durable: true }
}

const fn rebuildable(name: &'static str, version: u32) -> Kind {
    Kind { name, version, is_durable: false }
}

pub(crate) const SETTINGS: Kind = durable("settings", 1);
pub(crate) const SECONDS: Kind = durable("seconds", 1);
pub(crate) const CLOCK: Kind = durable("clock", 1);
pub(crate) const LENGTHS: Kind = durable("lengths", 1);
pub(crate) const FINDINGS: Kind = durable("findings", 1);
pub(crate) const SEEN: Kind = rebuildable("seen", 1);
pub(crate) const NEWEST: Kind = rebuildable("newest", 1);
pub(crate) const ENDING: Kind = rebuildable("ending", 1);
pub(crate) const ENDS: Kind = rebuildable("ends", 1);
pub(crate) const START: Kind = rebuildable("start", 1);
pub(crate) const BACKGROUND: Kind = rebuildable("background", 1);
pub(crate) const STREAM: Kind = rebuildable("stream", 1);
pub(crate) const FAILURES: Kind = rebuildable("failures", 1);
pub(crate) const SPACES: Kind = rebuildable("spaces", 1);
pub(crate) const REPLAY: Kind = durable("replay", 1);
pub(crate) const EPISODES: Kind = durable("episodes", 1);

pub(crate) const COUNTS: Kind = durable("counts", 1);
pub(crate) const TABLE: Kind = durable("table", 1);
pub(crate) const BEHAVIOUR: Kind = durable("behaviour", 1);
pub(crate) const SLACK: Kind = rebuildable("slack", 1);
pub(crate) const MARGINS: Kind = rebuildable("margins", 1);
pub(crate) const FIRST_ORDER: Kind = rebuildable("first-order", 1);
pub(crate) const RECURSION: Kind = rebuildable("recursion", 1);
pub(crate) const GUESS: Kind = rebuildable("guess", 1);
pub(crate) const BOUND: Kind = rebuildable("bound", 1);
pub(crate) const OPTIMISM: Kind = rebuildable("optimism", 1);
pub(crate) const SETTLING: Kind = rebuildable("settling", 1);
pub(crate) const EXPLORER: Kind = rebuildable("explorer", 1);
pub(crate) const DISCOVERY: Kind = rebuildable("discovery", 1);

pub(crate) const NETWORK: Kind = durable("network", 1);
pub(crate) const MULTIPLIERS: Kind = durable("multipliers", 1);
pub(crate) const CANDIDATES: Kind = durable("candidates", 1);
pub(crate) const SCHEDULE: Kind = durable("schedule", 1);
pub(crate) const ESTIMATOR: Kind = rebuildable("estimator", 2);
pub(crate) const MOMENTS: Kind = rebuildable("moments", 1);
pub(crate) const RECORD: Kind = rebuildable("record", 1);
pub(crate) const ANCHORS: Kind = rebuildable("anchors", 1);
pub(crate) const CALIBRATION: Kind = rebuildable("calibration", 1);
pub(crate) const SHADOWS: Kind = rebuildable("shadows", 1);
pub(crate) const GAUGES: Kind = rebuildable("gauges", 1);

/// Saves values, or restores them. A learner lists its sections once, for both.
pub(crate) trait Archive {
    /// Returns whether `value` is now as the archive has it. It is left alone if a rebuildable section is absent.
    fn section<T: Serialize + DeserializeOwned>(&mut self, kind: Kind, value: &mut T) -> Result<bool>;
}

/// The version and the bytes of each section, by name.
#[derive(Default)]
pub(crate) struct Sections(BTreeMap<String, (u32, Vec<u8>)>);

impl Sections {
    pub(crate) fn put(&mut self, kind: Kind, value: &impl Serialize) {
        self.0.insert(kind.name.into(), (kind.version, rmp_serde::to_vec_named(value).expect("plain data can be encoded")));
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, kind: Kind) -> Result<Option<T>> {
        match self.0.get(kind.name) {
            Some((version, bytes)) if *version == kind.version => {
                rmp_serde::from_slice(bytes).map(Some).or_fail(format_args!("its section `{}` is damaged", kind.name))
            }
            Some((version, _)) if kind.is_durable => {
                refuse!(
                    "its section `{}` has version {version}, and this fitgrad reads {}; upgrade fitgrad",
                    kind.name,
                    kind.version
                )
            }
            None if kind.is_durable => fail!("it has no section `{}`", kind.name),
            _ => Ok(None),
        }
    }

    /// The value of a durable section.
    pub(crate) fn require<T: DeserializeOwned>(&self, kind: Kind) -> Result<T> {
        self.get(kind).map(|value| value.expect("the section is durable"))
    }

    /// Appends a manifest, which lists each section's name, version and length, and then the sections.
    pub(crate) fn write(&self, bytes: &mut Vec<u8>) {
        let manifest: Vec<(&str, u32, usize)> =
            self.0.iter().map(|(name, (version, body))| (&name[..], *version, body.len())).collect();
        rmp_serde::encode::write(bytes, &manifest).expect("plain data can be encoded");
        self.0.values().for_each(|(_, body)| bytes.extend(body));
    }

    /// Reads what [`Sections::write`] wrote.
    pub(crate) fn read(mut bytes: &[u8]) -> Result<Self> {
        let manifest: Vec<(String, u32, usize)> = rmp_serde::from_read(&mut bytes).or_fail("its manifest is damaged")?;
        let mut sections = Self::default();
        for (name, version, length) in manifest {
            let Some(body) = bytes.split_off(..length) else { fail!("its section `{name}` is cut short") };
            sections.0.insert(name, (version, body.to_vec()));
        }
        Ok(sections)
    }
}

/// The [`Archive`] that saves.
pub(crate) struct Saving<'a>(pub &'a mut Sections);

impl Archive for Saving<'_> {
    fn section<T: Serialize + DeserializeOwned>(&mut self, kind: Kind, value: &mut T) -> Result<bool> {
        self.0.put(kind, value);
        Ok(true)
    }
}

/// The [`Archive`] that restores.
pub(crate) struct Restoring<'a>(pub &'a Sections);

impl Archive for Restoring<'_> {
    fn section<T: Serialize + DeserializeOwned>(&mut self, kind: Kind, value: &mut T) -> Result<bool> {
        Ok(self.0.get(kind)?.map(|found| *value = found).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_common::Error;

    #[test]
    fn another_version_is_refused_if_durable_and_passed_over_if_rebuildable() {
        let (mut written, mut bytes) = (Sections::default(), Vec::new());
        written.put(durable("kept", 2), &1);
        written.put(rebuildable("refitted", 2), &1);
        written.write(&mut bytes);
        let (sections, mut value) = (Sections::read(&bytes).unwrap(), 0);
        let mut archive = Restoring(&sections);
        assert!(matches!(archive.section(durable("kept", 1), &mut value), Err(Error::Input(cause)) if cause.contains("upgrade")));
        assert!(matches!(archive.section(durable("absent", 1), &mut value), Err(Error::Failure(_))));
        assert_eq!((archive.section(rebuildable("refitted", 1), &mut value), value), (Ok(false), 0));
        assert_eq!((archive.section(rebuildable("refitted", 2), &mut value), value), (Ok(true), 1));
    }
}
