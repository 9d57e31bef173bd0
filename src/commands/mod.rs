//! A file for each command.

mod actor;
mod batches;
mod collect;
mod conclusion;
pub(crate) mod config;
mod credentials;
mod estimate;
mod evaluate;
mod export;
mod idle;
mod offline;
mod online;
mod recorded;
mod solve;
mod train;

use crate::context::{Context, Outcome};
use crate::options::train::Train;
use clap::Subcommand;
use fitgrad_common::Result;
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Subcommand, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub(crate) enum Command {
    /// Train a policy, with actor processes on this machine or from a log
    Train(Train),
    /// Train with actors that join from elsewhere
    Learner(Train),
    /// Roll out episodes for a learner
    Actor(actor::Actor),
    /// Estimate a policy's utility and gradient from a log, with error bars
    Estimate(estimate::Estimate),
    /// Roll out a policy, and add exact values where the model is known
    Evaluate(evaluate::Evaluate),
    /// Write a log of a policy's episodes
    Collect(collect::Collect),
    /// Find the optimum of a known tabular model
    Solve(solve::Solve),
    /// Write a run's report, or one page that compares several
    Report {
        /// Run folders
        #[arg(required = true, value_name = "DIR")]
        dir: Vec<PathBuf>,
        /// The page to write [default: DIR/report.html, or for several comparison.html]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Write a policy as ONNX
    Export(export::Export),
    /// Make a learner's credentials and its actors' join file beforehand, for a scheduler
    Credentials(credentials::Make),
}

impl Command {
    pub(crate) fn run(self, context: Context) -> Result<Outcome> {
        // Freeing one large block teaches glibc to keep such blocks, so that each round's columns are not faulted in anew.
        drop(std::hint::black_box(Vec::<u8>::with_capacity(30 << 20)));
        match self {
            Self::Train(options) => options.run(true, context),
            Self::Learner(options) => options.run(false, context),
            Self::Actor(options) => options.run(&context),
            Self::Estimate(options) => options.run(context),
            Self::Evaluate(options) => options.run(context),
            Self::Collect(options) => options.run(context),
            Self::Solve(options) => options.run(&context),
            Self::Report { dir, out } => report(&dir, out).map(|path| written("report", &path)),
            Self::Export(options) => options.run(context),
            Self::Credentials(options) => options.run(),
        }
    }
}

fn report(folders: &[PathBuf], out: Option<PathBuf>) -> Result<PathBuf> {
    // A config file's `out` is that of a run.
    match (folders, out.filter(|out| !out.is_dir())) {
        (_, Some(out)) if !["html", "htm"].contains(&fitgrad_files::tables::extension(&out).as_str()) => {
            fitgrad_common::refuse!("--out {} must end in .html", out.display())
        }
        ([folder], out) => crate::run::report::write(folder, out.as_deref()),
        (_, out) => crate::run::report::compare(folders, &out.unwrap_or_else(|| "comparison.html".into())),
    }
}

/// The outcome of a command that only writes a file.
fn written(what: &str, path: &std::path::Path) -> Outcome {
    Outcome { json: serde_json::json!({ what: path.display().to_string() }), text: format!("wrote {}\n", path.display()) }
}

/// Refuses to write over a user's file.
fn require_new(path: &std::path::Path) -> Result<()> {
    if path.exists() {
        fitgrad_common::refuse!("{} exists; remove it, or choose another name", path.display());
    }
    Ok(())
}
