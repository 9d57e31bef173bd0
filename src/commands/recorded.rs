//! `run.toml`, and the check that a resume has the settings and files that its run began with.

use crate::commands::Command;
use crate::commands::config::Config;
use crate::options::train::Train;
use crate::options::{SUCCESS, USUAL_DISCOUNT, numbers::Real};
use fitgrad_common::error::Context;
use fitgrad_common::{Result, refuse};
use fitgrad_learner::learning::former;
use fitgrad_learner::problem::Problem;
use std::{fs::File, io, path::Path};
use toml::{Table, Value};

/// The settings that may name a file.
const FILES: [&str; 6] = ["env", "data", "policy", "features", "coverage_features", "demonstrations"];

pub(crate) struct Recorded {
    /// Every setting, with absolute paths.
    pub text: String,
    /// The settings that a resume must keep, with each file's checksum in place of its path.
    pub fingerprint: String,
}

fn checksum(path: &Path) -> io::Result<String> {
    let path = if path.join("policy.safetensors").is_file() { &path.join("policy.safetensors") } else { path };
    if path.is_dir() {
        return Ok("a dataset".into());
    }
    let mut sum = crc32c::Crc32cWriter::new(io::sink());
    io::copy(&mut File::open(path)?, &mut sum)?;
    Ok(format!("a file with checksum {:08x}", sum.crc32c()))
}

/// The settings that do not define the problem, beside those of [`Running`](crate::options::train::Running).
const CHANGEABLE: [&str; 6] = ["replay_size", "prefer", "round_steps", "ridge", "delta", "shadow_box"];
/// The numbers of `--learning` that give the networks their shapes. A resume may change the others.
const SHAPING: [&str; 6] = ["width", "critic_layers", "critics", "atoms", "image_channels", "image_features"];

/// The settings that a resume must keep.
fn fixed(options: &Train) -> Result<Table> {
    let changeable = Table::try_from(&options.running).or_refuse("the settings")?;
    let all = Table::try_from(options).or_refuse("the settings")?;
    Ok(all.into_iter().filter(|(key, _)| !changeable.contains_key(key) && !CHANGEABLE.contains(&key.as_str())).collect())
}

/// Every number that shapes how a network learns.
fn learning(options: &Train) -> Result<Table> {
    let number = |value: f64| if value.fract() == 0.0 { Value::Integer(value as i64) } else { Value::Float(value) };
    Ok(options.learning()?.values().into_iter().map(|(name, value)| (name.to_owned(), number(value))).collect())
}

/// Takes the retired settings out of stored `options`, and returns those that were not at their defaults, as `name=value`.
///
/// A release that had them recorded every setting. What it recorded by default is taken out too, so today's defaults apply.
pub(super) fn drop_former_settings(options: &mut Table) -> Vec<String> {
    let Some(Value::Table(learning)) = options.get_mut("learning") else { return Vec::new() };
    let mut changed = Vec::new();
    if learning.keys().any(|name| former::is_retired(name)) {
        learning.retain(|name, value| {
            let number = value.as_float().or(value.as_integer().map(|whole| whole as f64));
            let is_chosen = number.is_none_or(|number| !former::was_default(name, number));
            if is_chosen && former::is_retired(name) {
                changed.push(format!("{name}={value}"));
            }
            is_chosen && !former::is_retired(name)
        });
    }
    changed
}

/// A fingerprint's settings, as today's options read them.
fn typed(fingerprint: &str) -> Result<Table> {
    const SUBJECT: &str = "the checkpoint's settings";
    let mut recorded: Table = fingerprint.parse().or_fail(SUBJECT)?;
    drop_former_settings(&mut recorded);
    match Config::from_options("train", recorded.try_into().or_fail(SUBJECT)?).or_fail(SUBJECT)?.command {
        Command::Train(mut options) => {
            options.goal.time.discount.get_or_insert(Real(USUAL_DISCOUNT));
            options.tracking.track.retain(|key| key != SUCCESS);
            let shaping = learning(&options)?.into_iter().filter(|(name, _)| SHAPING.contains(&name.as_str()));
            let numbers = shaping.map(|(name, value)| (format!("learning {name}"), value));
            Ok(fixed(&options)?.into_iter().chain(numbers).collect())
        }
        _ => unreachable!("the command was named"),
    }
}

impl Recorded {
    pub(crate) fn new(options: &Train, problem: &Problem) -> Result<Self> {
        let mut all = Table::try_from(options).or_refuse("the settings")?;
        let mut fixed = fixed(options)?;
        if !problem.is_tabular() {
            all.insert("learning".into(), learning(options)?.into());
            fixed.insert("learning".into(), learning(options)?.into());
        }
        for key in FILES {
            // A folder that happens to be called `tabular` or `Taxi-v4` is not what these words mean.
            let is_word = |text: &&str| {
                ["tabular", "linear", "mlp", "learned", "fourier", "tiles", "polynomial", "raw"].contains(text)
                    || fitgrad_actor::environments::NAMES.contains(text)
            };
            if let Some(path) = all
                .get(key)
                .and_then(Value::as_str)
                .filter(|text| !is_word(text))
                .and_then(|text| Path::new(text).canonicalize().ok())
            {
                fixed.insert(key.into(), checksum(&path).or_refuse(path.display())?.into());
                all.insert(key.into(), path.display().to_string().into());
            }
        }
        Ok(Self { text: all.to_string(), fingerprint: fixed.to_string() })
    }

    /// Refuses settings that differ from those of a checkpoint, by name. Options that are newer than it have their defaults.
    pub(crate) fn require_same(&self, earlier: &str) -> Result<()> {
        let (now, then) = (typed(&self.fingerprint)?, typed(earlier)?);
        let show = |value: Option<&Value>| value.map_or("not set".into(), Value::to_string);
        let keys: std::collections::BTreeSet<&String> =
            now.keys().chain(then.keys()).filter(|&key| now.get(key) != then.get(key)).collect();
        let flag = |key: &String| if key.starts_with("learning ") { key.clone() } else { key.replace('_', "-") };
        let changes: Vec<String> = keys
            .iter()
            .map(|&key| format!("--{} was {} and is now {}", flag(key), show(then.get(key)), show(now.get(key))))
            .collect();
        if !changes.is_empty() {
            refuse!("cannot resume with other settings: {}; restore them, or choose another --out", changes.join(", "));
        }
        Ok(())
    }
}
