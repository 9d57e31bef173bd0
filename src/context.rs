//! What the program around a command supplies, and what it gets back.

use fitgrad_actor::environments::{Host, no_host};
use fitgrad_common::files::frame::Frame;
use fitgrad_common::policy::Policy;
use fitgrad_common::{Error, Result};
use fitgrad_learner::estimate::literal::Regressor;
use fitgrad_learner::utility::{Layout, Utility};
use std::{ffi::OsString, sync::Arc};

/// Makes a user's own utility, once the layout of occupancies and the names of the signals are known.
pub type UtilityMaker = Box<dyn Fn(&Layout, &[String]) -> Result<Arc<dyn Utility>>>;

/// What cannot be said on a command line.
pub struct Context {
    /// Makes `gym:` environments.
    pub host: Host,
    /// The command line that runs this program again, for actor processes. Empty for the current executable.
    pub program: Vec<OsString>,
    /// Whether the user has asked to stop.
    pub interrupted: Box<dyn Fn() -> bool>,
    /// A pickled function that makes the environment of a `gym:` name.
    pub factory: Vec<u8>,
    /// The utilities that the names `custom-0`, `custom-1`, ... stand for.
    pub utilities: Vec<UtilityMaker>,
    /// The log that `--data` stands for.
    pub data: Option<Frame>,
    /// The policy that `--policy` stands for.
    pub policy: Option<Policy>,
    /// The regressor that `estimate` uses in place of a linear class.
    pub regressor: Option<Box<dyn Regressor>>,
}

impl Default for Context {
    fn default() -> Self {
        Self {
            host: no_host,
            program: Vec::new(),
            interrupted: Box::new(|| false),
            factory: Vec::new(),
            utilities: Vec::new(),
            data: None,
            policy: None,
            regressor: None,
        }
    }
}

impl Context {
    /// Fails once the user has asked to stop.
    pub(crate) fn check(&self) -> Result<()> {
        if (self.interrupted)() { Err(Error::Interrupted) } else { Ok(()) }
    }
}

/// A command's result.
#[derive(Default)]
pub struct Outcome {
    /// What `--json` prints.
    pub json: serde_json::Value,
    /// What is printed otherwise.
    pub text: String,
}
