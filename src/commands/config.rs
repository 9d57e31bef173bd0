//! [`Config`]: a command with its typed options. Flags, a TOML file and Python's keywords all fill the same one.

use super::recorded::drop_former_settings;
use crate::commands::Command;
use crate::terminal::printable;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser, parser::ValueSource};
use fitgrad_common::error::{Context, unknown};
use fitgrad_common::{Error, Result, refuse};
use serde::Deserialize;
use serde_json::{Map, Value};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Options by name, as a file or a caller gives them.
pub type Options = Map<String, Value>;

/// What a run chose where the user left the choice open. A resume keeps these even when it has a file of its own.
const CHOSEN_BY_THE_RUN: [&str; 7] = ["policy", "discount", "track", "features", "optimizer", "replay_size", "learning"];

/// Policy gradients by double fitted iteration, for any concave utility of the occupancy measure.
#[derive(Parser, Deserialize)]
#[command(name = "fitgrad", version, no_binary_name = true, bin_name = "fitgrad", args_override_self = true)]
pub struct Config {
    #[command(subcommand)]
    #[serde(flatten)]
    pub(crate) command: Command,
    /// Print the result as one JSON object
    #[arg(long, global = true, help_heading = "General")]
    pub(crate) json: bool,
    /// Show no progress, only warnings
    #[arg(long, global = true, help_heading = "General")]
    pub(crate) quiet: bool,
    /// A TOML file of options; flags win over it
    #[arg(long, global = true, value_name = "FILE", help_heading = "General")]
    config: Option<PathBuf>,
}

impl Config {
    /// Reads a command line. The inner error is clap's own, which may be a request for help.
    pub(crate) fn from_arguments(arguments: &[OsString]) -> Result<Result<Self, clap::Error>> {
        // A file may hold what the command requires.
        let optional = |command: clap::Command| command.mut_args(|option| option.required(false));
        if let Ok(matches) = Self::command().mut_subcommands(optional).try_get_matches_from(arguments)
            && let Some((name, matches)) = matches.subcommand()
        {
            let schema = Schema::of(name)?;
            let given = schema.flags(matches);
            if given.contains_key("config") || given.contains_key("resume") {
                return schema.fill(given).map(Ok);
            }
        }
        Ok(Self::command().try_get_matches_from(arguments).and_then(|matches| Self::from_arg_matches(&matches)))
    }

    /// The names of the options of `command`.
    pub fn names(command: &str) -> Result<Vec<String>> {
        Ok(Schema::of(command)?.0.get_arguments().map(|option| option.get_id().to_string()).collect())
    }

    /// The `command` with these `options`, which have the names of its flags. A list repeats an option, and a map gives pairs.
    pub fn from_options(command: &str, options: Options) -> Result<Self> {
        let schema = Schema::of(command)?;
        let mut given = Options::new();
        for (key, value) in options {
            let Some(option) = schema.option(&key) else { return Err(schema.unknown(&key)) };
            given.extend(conform(option, &value)?.map(|value| (option.get_id().to_string(), value)));
        }
        schema.fill(given)
    }
}

/// The options of one command.
struct Schema(clap::Command);

impl Schema {
    fn of(command: &str) -> Result<Self> {
        let mut all = Config::command().disable_help_flag(true).disable_help_subcommand(true);
        all.build();
        let names: Vec<&str> = all.get_subcommands().map(clap::Command::get_name).collect();
        all.find_subcommand(command).cloned().map(Self).ok_or_else(|| unknown("command", command, &names))
    }

    fn option(&self, key: &str) -> Option<&Arg> {
        self.0.get_arguments().find(|option| option.get_id() == &key.replace('-', "_"))
    }

    fn unknown(&self, key: &str) -> Error {
        let flags: Vec<String> = self.0.get_arguments().map(flag).collect();
        unknown("option", &format!("--{}", key.replace('_', "-")), &flags)
    }

    /// The options that the command line itself gave.
    fn flags(&self, matches: &ArgMatches) -> Options {
        let mut given = Options::new();
        for option in self.0.get_arguments() {
            let id = option.get_id().as_str();
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                given.insert(id.to_owned(), of_words(option, matches.get_raw(id).into_iter().flatten()));
            }
        }
        given
    }

    /// The options in a TOML file. One file serves several commands, so those of the others are passed over.
    fn read(&self, file: &Path) -> Result<Options> {
        let read = || {
            let text = std::fs::read_to_string(file).or_refuse("cannot read it")?;
            let mut table: toml::Table = text.parse().or_refuse("it is not TOML")?;
            let dropped = drop_former_settings(&mut table);
            if !dropped.is_empty() && self.option("learning").is_some() {
                // This is read before the command's own logging starts.
                let (file, dropped) = (printable(&file.display().to_string()), dropped.join(", "));
                eprintln!("warning: {file} sets {dropped} under [learning]. These settings are retired, and have no effect");
            }
            let mut options = Options::new();
            for (key, value) in table {
                let is_of = |command: &clap::Command| Self(command.clone()).option(&key).is_some();
                match self.option(&key) {
                    Some(option) => {
                        let value = conform(option, &serde_json::to_value(value).or_refuse(&key)?)?;
                        options.extend(value.map(|value| (option.get_id().to_string(), value)));
                    }
                    None if Config::command().get_subcommands().any(is_of) => {}
                    None => return Err(self.unknown(&key)),
                }
            }
            Ok(options)
        };
        read().or_refuse(file.display())
    }

    /// Lays `given` over the options of its file, or of the run that it resumes.
    fn fill(&self, given: Options) -> Result<Config> {
        let path = |options: &Options, key: &str| options.get(key).and_then(Value::as_str).map(PathBuf::from);
        let file = path(&given, "config");
        let mut options = file.as_ref().map(|file| self.read(file)).transpose()?.unwrap_or_default();
        self.pass_over_fitted_choices(&mut options, &given);
        overlay(&mut options, given);
        let resumes = options.get("resume") == Some(&Value::Bool(true));
        if let Some(recorded) = path(&options, "out").map(|out| out.join("run.toml")).filter(|file| resumes && file.is_file()) {
            let mut earlier = self.read(&recorded)?;
            earlier.retain(|key, _| file.is_none() || CHOSEN_BY_THE_RUN.contains(&key.as_str()));
            overlay(&mut earlier, options);
            options = earlier;
        }
        self.typed(options)
    }

    /// A network's `run.toml` records choices that only `fitted` training has. They lapse where the file serves something else.
    fn pass_over_fitted_choices(&self, options: &mut Options, given: &Options) {
        if self.0.get_name() == "estimate" || given.get("estimator").is_some_and(|estimator| estimator != "fitted") {
            options.retain(|key, value| {
                !matches!((key.as_str(), value.as_str()), ("features", Some("learned")) | ("optimizer", Some("soap")))
            });
        }
    }

    /// Lays `options` over the defaults one at a time, so that an error can name its option.
    fn typed(&self, mut options: Options) -> Result<Config> {
        let mut all = Options::from_iter([("command".to_owned(), self.0.get_name().into())]);
        for option in self.0.get_arguments() {
            let id = option.get_id().to_string();
            let value = match option.is_required_set() {
                true => options.remove(&id).ok_or_else(|| Error::Input(format!("{} is needed", flag(option))))?,
                false => of_words(option, option.get_default_values().iter().map(AsRef::as_ref)),
            };
            all.insert(id, value);
        }
        let mut config = Config::deserialize(&all).or_refuse("the options")?;
        for (id, value) in options {
            let subject = format!("--{} {}", id.replace('_', "-"), value.as_str().map_or(value.to_string(), String::from));
            all.insert(id, value);
            config = Config::deserialize(&all).or_refuse(subject)?;
        }
        Ok(config)
    }
}

/// Lays `above` over `options`. Each number of `learning` is an option of its own, so those lists are joined.
fn overlay(options: &mut Options, above: Options) {
    for (key, value) in above {
        match (options.get_mut(&key), value) {
            (Some(Value::Array(earlier)), Value::Array(later)) if key == "learning" => earlier.extend(later),
            (_, value) => _ = options.insert(key, value),
        }
    }
}

fn flag(option: &Arg) -> String {
    format!("--{}", option.get_long().unwrap_or(option.get_id().as_str()))
}

/// An option's value, from its words on a command line.
fn of_words<'a>(option: &Arg, words: impl Iterator<Item = &'a std::ffi::OsStr>) -> Value {
    let mut words = words.map(|word| word.to_string_lossy().into_owned());
    match option.get_action() {
        ArgAction::SetTrue => words.any(|word| word == "true").into(),
        ArgAction::Append => words.collect(),
        _ => words.last().into(),
    }
}

/// `value` in the shape that `option` takes, or nothing if it leaves the option unset.
fn conform(option: &Arg, value: &Value) -> Result<Option<Value>> {
    let name = flag(option);
    let word = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Array(_) | Value::Object(_) => refuse!("{name} is nested too deeply; it takes a value, a list or pairs of values"),
        other => Ok(other.to_string()),
    };
    let pair = |(key, value): (&String, &Value)| {
        let parts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let joint = if option.get_id() == "utility" { ':' } else { '=' };
        Ok(format!("{key}{joint}{}", parts.iter().map(word).collect::<Result<Vec<_>>>()?.join(":")))
    };
    let item = |value: &Value| match value {
        Value::Object(pairs) => pairs.iter().map(pair).collect(),
        _ => word(value).map(|word| vec![word]),
    };
    let words: Vec<String> = match (option.get_action(), value) {
        (ArgAction::SetTrue, Value::Bool(_)) => return Ok(Some(value.clone())),
        (_, Value::Null | Value::Bool(false)) => Vec::new(),
        (ArgAction::SetTrue, _) => refuse!("{name} is true or false, not {value}"),
        (ArgAction::Set, Value::Array(items)) if !items.iter().all(Value::is_object) => {
            refuse!("{name} takes one value, not {value}")
        }
        (_, Value::Array(items)) => items.iter().map(item).collect::<Result<Vec<_>>>()?.concat(),
        _ => item(value)?,
    };
    Ok(match (option.get_action(), option.get_value_delimiter(), &words[..]) {
        (_, _, []) => None,
        (ArgAction::Append, Some(delimiter), _) => Some(words.iter().flat_map(|word| word.split(delimiter)).collect()),
        (ArgAction::Append, None, _) => Some(words.into()),
        (_, _, [word]) => Some(word.as_str().into()),
        _ => refuse!("{name} takes one value, not {value}"),
    })
}
