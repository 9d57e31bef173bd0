//! `fitgrad train`, for a Rust program.

use crate::commands::config::{Config, Options};
use crate::context::{Context, OwnUtility, Update};
use fitgrad_actor::environments::Environment;
use fitgrad_common::{Result, policy::Policy};
use fitgrad_learner::utility::sampled::OfFeatures;
use serde_json::Value;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A run that is being set up. It has all that the command has: the folder, checkpoints, metrics, and actors that join by gRPC.
///
/// ```
/// let folder = tempfile::tempdir().unwrap();
/// let trained = fitgrad::Trainer::named("FrozenLake-v1").steps(5000).limit("cost", 0.9).out(folder.path()).train()?;
/// assert!(trained.result["return"]["mean"].is_number());
/// # Ok::<(), fitgrad::Error>(())
/// ```
pub struct Trainer {
    options: Options,
    context: Context,
}

/// A finished run.
pub struct Trained {
    /// The policy that was written. An [`Agent`](crate::Agent) acts by it.
    pub policy: Policy,
    /// What `fitgrad train --json` prints.
    pub result: Value,
    /// The run folder.
    pub out: PathBuf,
}

impl Trainer {
    /// Trains in a built-in environment or a model file.
    pub fn named(name: &str) -> Self {
        Self { options: Options::new(), context: Context { has_actor_threads: true, ..Context::default() } }.option("env", name)
    }

    /// Trains in your own environment, which the run knows by `name`. Each actor is a thread, and calls `make` for its own copy.
    pub fn new<E: Environment + 'static>(name: &str, make: impl Fn() -> Result<E> + Send + Sync + 'static) -> Self {
        let mut trainer = Self::named(&format!("gym:{name}"));
        trainer.context.host = Arc::new(move |_| Ok(Box::new(make()?)));
        trainer
    }

    /// Sets any option of the command, by its name. An array repeats it.
    pub fn option(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.options.insert(name.replace('-', "_"), value.into());
        self
    }

    /// Stops after this many steps.
    pub fn steps(self, steps: u64) -> Self {
        self.option("steps", steps)
    }

    /// The seed of every random choice.
    pub fn seed(self, seed: u64) -> Self {
        self.option("seed", seed)
    }

    /// The number of actors.
    pub fn actors(self, actors: u32) -> Self {
        self.option("actors", actors)
    }

    /// The run folder.
    pub fn out(self, folder: impl AsRef<Path>) -> Self {
        self.option("out", folder.as_ref().to_string_lossy())
    }

    /// Adds a limit on a signal's expected discounted total.
    pub fn limit(self, signal: &str, most: f64) -> Self {
        self.repeat("limit", format!("{signal}={most}"))
    }

    /// Adds your own utility with this `weight`. The reward then counts only if the option `utility` has named it.
    pub fn utility(mut self, utility: impl OfFeatures + 'static, weight: f64) -> Self {
        let name = format!("custom-{}:{weight}", self.context.utilities.len());
        self.context.utilities.push(OwnUtility::OfFeatures(Arc::new(utility)));
        self.repeat("utility", name)
    }

    fn repeat(mut self, name: &str, value: String) -> Self {
        let mut values = match self.options.remove(name) {
            Some(Value::Array(values)) => values,
            other => other.into_iter().collect(),
        };
        values.push(value.into());
        self.option(name, values)
    }

    /// Adds an observer, which is shown each update and may stop the run.
    pub fn observe(mut self, observer: impl FnMut(&Update) -> ControlFlow<()> + 'static) -> Self {
        self.context.observers.push(Box::new(observer));
        self
    }

    /// Runs it.
    pub fn train(self) -> Result<Trained> {
        let result = crate::execute(Config::from_options("train", self.options)?, self.context)?.json;
        let out = PathBuf::from(result["out"].as_str().unwrap_or_default());
        Ok(Trained { policy: fitgrad_files::load_policy(&out)?, result, out })
    }

    /// Runs it as the whole `fitgrad` program, with this environment behind every `gym:` name, and returns the exit code.
    /// So your own program can be the `actor` on another machine. Options come from the command line alone.
    pub fn main(self) -> u8 {
        crate::main(
            std::env::args_os().skip(1).collect(),
            Context { has_actor_threads: false, supervises_actor: true, ..self.context },
        )
    }
}
