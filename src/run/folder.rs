//! The run folder.

use super::picture::Picture;
use crate::options::train::Train;
use fitgrad_common::disk::{PARTIAL, atomic};
use fitgrad_common::error::Context;
use fitgrad_common::policy::Policy;
use fitgrad_common::{Result, refuse};
use fitgrad_files::Stored;
use serde_json::Value;
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

const LOCK: &str = ".lock";

/// A folder that this process alone is writing.
pub(crate) struct Folder {
    pub path: PathBuf,
    _lock: File,
}

/// The names in `folder`, apart from the lock, unfinished writes and a new volume's `lost+found`.
fn contents(folder: &Path) -> Vec<String> {
    let names =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.filter(|name| name != LOCK && name != "lost+found" && !name.starts_with(PARTIAL)).collect()
}

impl Folder {
    /// Refuses an occupied folder, before any long work.
    pub(crate) fn check_free(options: &Train) -> Result<()> {
        let Some(path) = &options.out else { return Ok(()) };
        let names = contents(path);
        if path.exists() && !path.is_dir() {
            refuse!("--out {} is a file; name a folder", path.display());
        }
        if !options.resume && !names.is_empty() {
            refuse!("{} is not empty; pass --resume to go on with its run, or choose another --out", path.display());
        }
        let ours = ["policy.csv", "policy.safetensors", "report.html", "result.json"];
        if let Some(name) = names.iter().find(|name| ours.contains(&name.as_str())).filter(|_| !path.join("run.toml").exists()) {
            refuse!("{} is not a run folder, and its {name} would be overwritten; choose another --out", path.display());
        }
        Ok(())
    }

    /// Makes or reopens the folder, and locks it.
    pub(crate) fn open(options: &Train) -> Result<Self> {
        let path = options.out.clone().map_or_else(|| fresh(options), Ok)?;
        let lock = fs::create_dir_all(&path)
            .and_then(|()| File::create(path.join(LOCK)))
            .or_fail(format_args!("cannot write in {}", path.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                refuse!("another learner is using {}; stop it, or choose another --out", path.display())
            }
            Err(TryLockError::Error(error)) => {
                tracing::warn!("cannot lock {} ({error}); make sure that no other learner uses it", path.display())
            }
            Ok(()) => {}
        }
        Self::check_free(options)?;
        let abandoned = fs::read_dir(&path)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(PARTIAL));
        abandoned.for_each(|entry| _ = fs::remove_file(entry.path()));
        Ok(Self { path, _lock: lock })
    }

    pub(crate) fn has_checkpoint(&self) -> bool {
        contents(&self.path).iter().any(|name| name.starts_with("checkpoint."))
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        atomic(&path, |file| file.write_all(text.as_bytes())).or_fail(path.display())
    }

    /// Writes the policy, and returns the path to show.
    pub(crate) fn write_policy(&self, stored: &Stored) -> Result<PathBuf> {
        let mut shown = self.path.join("policy.safetensors");
        // A finished run that is opened again keeps its file, whichever release wrote that.
        if !fitgrad_files::load_policy(&shown).is_ok_and(|there| there == stored.policy) {
            stored.save(&shown)?;
        }
        if let Policy::Tabular(table) = &stored.policy {
            shown.set_extension("csv");
            fitgrad_files::policy_table::write(table, &shown)?;
        }
        Ok(shown)
    }

    /// Writes the policy, the result and the report. Returns the rows that tell the user where they are.
    pub(crate) fn conclude(&self, stored: &Stored, picture: &Picture, result: &mut Value) -> Result<[[String; 2]; 2]> {
        let shown = self.write_policy(stored)?;
        result["out"] = self.path.display().to_string().into();
        self.write("occupancy.json", &serde_json::to_string(picture).or_fail("the occupancy")?)?;
        self.write("result.json", &format!("{result:#}\n"))?;
        let report = crate::run::report::write(&self.path, None)?;
        Ok([["policy".into(), shown.display().to_string()], ["report".into(), report.display().to_string()]])
    }
}

/// A new folder under `runs/`, named for the environment or the log.
fn fresh(options: &Train) -> Result<PathBuf> {
    let source =
        options.env.env.as_deref().map(Path::new).or(options.log.data.as_deref()).and_then(Path::file_stem).unwrap_or_default();
    let name = source.to_string_lossy().replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
    fs::create_dir_all("runs").or_fail("cannot make the folder runs")?;
    let attempt = |number: u64| {
        let path = PathBuf::from(format!("runs/{name}-{number}"));
        Some(fs::create_dir(&path).map(|()| path))
            .filter(|made| !made.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists))
    };
    (1..).find_map(attempt).expect("some number is free").or_fail("cannot make a folder under runs")
}
