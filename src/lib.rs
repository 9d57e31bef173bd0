//! The commands of `fitgrad`, shared by the Rust program and the Python package, and a [`Trainer`] for your own [`Environment`].
//!
//! The methods are in `fitgrad_learner`, and the built-in environments in `fitgrad_actor`.

mod commands;
mod context;
mod goal;
mod onnx;
mod options;
pub mod plot;
mod run;
mod setup;
mod signals;
mod terminal;
mod trainer;

pub use commands::config::{Config, Options};
pub use context::{Context, Observer, Outcome, OwnUtility, Rule, Update, UtilityMaker};
pub use fitgrad_actor::environments::{Description, Environment, Seat};
pub use fitgrad_common::policy::{Agent, Manner, Policy};
pub use fitgrad_common::{Error, Result, actions::Slot, observations::Observations, signals::Signal, spaces::Axis};
pub use fitgrad_files::{load_policy, save_policy};
pub use fitgrad_learner::utility::sampled::OfFeatures;
pub use options::SUCCESS;
pub use setup::recipe;
pub use trainer::{Trained, Trainer};

use commands::Command;
use fitgrad_common::error::Context as _;
use std::ffi::OsString;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;

/// Runs a command, for a program that embeds fitgrad.
pub fn execute(config: Config, context: Context) -> Result<Outcome> {
    terminal::start_logging(config.quiet);
    config.command.run(context)
}

/// Runs as a whole program: prints the result or the error, and returns the exit code.
pub fn main(arguments: Vec<OsString>, mut context: Context) -> u8 {
    let run = || {
        let parsed = Config::from_arguments(&arguments)?.unwrap_or_else(|error| error.exit());
        terminal::start_logging(parsed.quiet);
        if matches!(parsed.command, Command::Train(_) | Command::Learner(_) | Command::Evaluate(_) | Command::Collect(_)) {
            // A signal asks for the policy so far, and lets an environment be closed.
            let asked = signals::flag(matches!(parsed.command, Command::Train(_) | Command::Learner(_)));
            context.interrupted = Box::new(move || asked.load(Ordering::Relaxed));
        }
        // Standard output is for the result, so whatever a simulator prints, from any language, goes to standard error.
        let mut output = std::fs::File::from(std::io::stdout().as_fd().try_clone_to_owned().or_fail("standard output")?);
        _ = rustix::stdio::dup2_stdout(std::io::stderr());
        let outcome = parsed.command.run(context)?;
        let text = if parsed.json { format!("{}\n", outcome.json) } else { outcome.text };
        match output.write_all(text.as_bytes()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(Error::Failure(format!("cannot print the result: {error}")))
            }
            _ => Ok(()),
        }
    };
    run().map_or_else(
        |error| {
            _ = writeln!(std::io::stderr(), "error: {}", terminal::printable(&error.to_string()));
            if matches!(error, Error::Input(_)) { 2 } else { 1 }
        },
        |()| 0,
    )
}
