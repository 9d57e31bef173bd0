//! The command line, merged with a TOML file whose keys are the options' names.

use crate::commands::Command;
use clap::{ArgMatches, CommandFactory, Parser, parser::ValueSource};
use fitgrad_common::error::{Context, unknown};
use fitgrad_common::{Result, refuse};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use toml::Value;

/// Policy gradients by double fitted iteration, for any concave utility of the occupancy measure.
#[derive(Parser)]
#[command(name = "fitgrad", version, no_binary_name = true, bin_name = "fitgrad", args_override_self = true)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as one JSON object
    #[arg(long, global = true, help_heading = "General")]
    pub json: bool,
    /// Show no progress, only warnings
    #[arg(long, global = true, help_heading = "General")]
    pub quiet: bool,
    /// A TOML file of options; flags win over it
    #[arg(long, global = true, value_name = "FILE", help_heading = "General")]
    pub config: Option<PathBuf>,
}

/// Parses `arguments`. The inner error is clap's own, which may be a request for help.
pub(crate) fn parse(mut arguments: Vec<OsString>) -> Result<Result<Arguments, clap::Error>> {
    let lenient = Arguments::command().ignore_errors(true).try_get_matches_from(&arguments).unwrap_or_default();
    if let Some((name, given)) = lenient.subcommand() {
        let path = |id| given.try_get_one::<PathBuf>(id).ok().flatten().cloned();
        // A resume starts from the settings that the run was made with.
        let resumed = path("out").map(|out| out.join("run.toml")).filter(|file| is_given(given, "resume") && file.is_file());
        if let Some(file) = path("config").or(resumed) {
            arguments.extend(from_file(&file, name, given).or_refuse(file.display())?);
        }
    }
    Ok(Arguments::try_parse_from(arguments))
}

fn is_given(matches: &ArgMatches, id: &str) -> bool {
    matches.try_contains_id(id).unwrap_or(false) && matches.value_source(id) == Some(ValueSource::CommandLine)
}

/// The flags for the file's settings that `given` does not have.
fn from_file(file: &Path, command: &str, given: &ArgMatches) -> Result<Vec<OsString>> {
    let table: toml::Table = std::fs::read_to_string(file).or_refuse("cannot read it")?.parse().or_refuse("it is not TOML")?;
    let all = Arguments::command();
    let ids = |command: &clap::Command| command.get_arguments().map(|option| option.get_id().to_string()).collect::<Vec<_>>();
    let (own, known) =
        (all.find_subcommand(command).map(ids).unwrap_or_default(), all.get_subcommands().flat_map(ids).collect::<Vec<_>>());
    let mut flags = Vec::new();
    for (key, value) in table {
        let id = key.replace('-', "_");
        if !known.contains(&id) {
            return Err(unknown("setting", &key, &own));
        }
        // One file serves several commands, so the settings of the others are passed over.
        if !own.contains(&id) || is_given(given, &id) {
            continue;
        }
        let flag = format!("--{}", id.replace('_', "-"));
        let text = |value: &Value| match value {
            Value::String(text) => Ok(text.clone()),
            Value::Array(_) | Value::Table(_) => {
                refuse!("`{key}` is nested too deeply; it takes a value, a list or a table of values")
            }
            other => Ok(other.to_string()),
        };
        let values: Vec<String> = match &value {
            Value::Boolean(on) => {
                flags.extend(on.then(|| flag.into()));
                continue;
            }
            Value::Array(items) => items.iter().map(text).collect::<Result<_>>()?,
            Value::Table(items) => items
                .iter()
                .map(|(name, item)| Ok(format!("{name}{}{}", if id == "utility" { ':' } else { '=' }, text(item)?)))
                .collect::<Result<_>>()?,
            other => vec![text(other)?],
        };
        flags.extend(values.iter().map(|value| format!("{flag}={value}").into()));
    }
    Ok(flags)
}
