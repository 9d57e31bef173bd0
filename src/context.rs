//! What the program around a command supplies, and what it gets back.

use fitgrad_actor::environments::{Host, no_host};
use fitgrad_common::error::Context as _;
use fitgrad_common::{Error, Result};
use fitgrad_files::Stored;
use fitgrad_files::log::Answer;
use fitgrad_files::tables::frame::Frame;
use fitgrad_learner::halt::Halt;
use fitgrad_learner::offline::estimate::literal::Regressor;
use fitgrad_learner::progress::{Clock, Diagnostics};
use fitgrad_learner::utility::sampled::OfFeatures;
use fitgrad_learner::utility::{Layout, Utility};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{ffi::OsString, ops::ControlFlow, sync::Arc, time::Duration};

/// Makes a user's own utility, once the layout of occupancies and the names of the signals are known.
pub type UtilityMaker = Box<dyn Fn(&Layout, &[String]) -> Result<Arc<dyn Utility>>>;

/// A user's own utility.
pub enum OwnUtility {
    /// Of the occupancy of a table's pairs, or of a grid's.
    OfPairs(UtilityMaker),
    /// Of expected features.
    OfFeatures(Arc<dyn OfFeatures>),
}

/// A user's own function as a policy. It gets a log's state columns.
pub type Rule = Box<dyn Fn(Frame) -> Result<Answer>>;

/// What an observer is shown after each update.
pub struct Update<'a> {
    /// How far the run has come.
    pub clock: Clock,
    /// What the update found.
    pub diagnostics: &'a Diagnostics,
    /// Its line of `progress.jsonl`.
    pub record: &'a serde_json::Value,
    /// The share of the budget that is spent, if there is one.
    pub spent: Option<f64>,
    /// What the progress bar says.
    pub status: &'a str,
}

/// Watches a run. If it breaks, the run stops as it does for Ctrl-C.
pub type Observer = Box<dyn FnMut(&Update) -> ControlFlow<()>>;

/// What cannot be said on a command line.
pub struct Context {
    /// Makes `gym:` environments.
    pub host: Host,
    /// Whether the host knows an environment of this name, which may then go without `gym:`.
    pub is_hosted: fn(&str) -> bool,
    /// Whether the actors that `train` starts are threads of this process, and not processes.
    pub has_actor_threads: bool,
    /// Whether `train` starts none, and steps the environment on the caller's own thread.
    pub steps_here: bool,
    /// Whether `actor` works in a further process, which it can replace if a simulator hangs or crashes.
    pub supervises_actor: bool,
    /// Those who watch `train`.
    pub observers: Vec<Observer>,
    /// Whether one of them shows the progress, so that the terminal need not.
    pub shows_progress: bool,
    /// The command line that runs this program again, for actor processes. Empty for the current executable.
    pub program: Vec<OsString>,
    /// Whether the user has asked to stop.
    pub interrupted: Box<dyn Fn() -> bool>,
    /// A pickled function that makes the environment of a `gym:` name.
    pub factory: Vec<u8>,
    /// The utilities that the names `custom-0`, `custom-1`, ... stand for.
    pub utilities: Vec<OwnUtility>,
    /// The log that `--data` stands for.
    pub data: Option<Frame>,
    /// The policy that `--policy` stands for.
    pub policy: Option<Stored>,
    /// The episodes of `--data` to read, if it is a Minari dataset and they are not all.
    pub data_episodes: Option<Vec<u64>>,
    /// The function that `--policy` stands for.
    pub rule: Option<Rule>,
    /// The policy that `--baseline` stands for,
    pub baseline: Option<Stored>,
    /// or the function.
    pub baseline_rule: Option<Rule>,
    /// The regressor that `estimate` uses in place of a linear class.
    pub regressor: Option<Box<dyn Regressor>>,
}

impl Default for Context {
    fn default() -> Self {
        Self {
            host: Arc::new(no_host),
            is_hosted: |_| false,
            has_actor_threads: false,
            steps_here: false,
            supervises_actor: false,
            observers: Vec::new(),
            shows_progress: false,
            program: Vec::new(),
            interrupted: Box::new(|| false),
            factory: Vec::new(),
            utilities: Vec::new(),
            data: None,
            policy: None,
            data_episodes: None,
            rule: None,
            baseline: None,
            baseline_rule: None,
            regressor: None,
        }
    }
}

impl Context {
    /// Shows `update` to every observer. Returns whether one has asked to stop.
    pub(crate) fn notify(&mut self, update: &Update) -> bool {
        self.observers.iter_mut().map(|observer| observer(update)).filter(ControlFlow::is_break).count() > 0
    }

    /// Runs `work` on another thread, and halts it once the user has asked to stop.
    pub(crate) fn interruptibly<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let (halt, (done, result)) = (Halt::default(), mpsc::channel());
        std::thread::scope(|scope| {
            let own = halt.clone();
            scope.spawn(move || done.send(own.run(work)));
            loop {
                match result.recv_timeout(Duration::from_millis(50)) {
                    Err(RecvTimeoutError::Timeout) if (self.interrupted)() => halt.request(),
                    Err(RecvTimeoutError::Timeout) => {}
                    ended => return ended.or_fail("the work")?,
                }
            }
        })
    }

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
