//! The actor processes that `train` starts.

use crate::context::Context;
use fitgrad_common::error::Context as _;
use fitgrad_common::{Result, fail};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// The run ends once each actor has died this often with no round completed.
const MOST_DEATHS: usize = 5;

/// Each child holds a pipe from this process and exits when it closes, so none outlives `train`, even after SIGKILL.
pub(crate) struct Children {
    command: Vec<OsString>,
    running: Vec<Child>,
    deaths: usize,
    checked: Instant,
}

impl Children {
    pub(crate) fn spawn(count: u32, join: &Path, context: &Context) -> Result<Self> {
        let mut command = context.program.clone();
        if command.is_empty() {
            command.push(std::env::current_exe().or_fail("cannot find this program")?.into());
        }
        command.extend(["actor".into(), "--tethered".into(), "--quiet".into(), "--join".into(), join.into()]);
        let mut children = Self { command, running: Vec::new(), deaths: 0, checked: Instant::now() };
        for number in 0..count as usize {
            children.running.push(children.start(number)?);
        }
        Ok(children)
    }

    fn start(&self, number: usize) -> Result<Child> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).arg(format!("--name=local-{number}"));
        // A group of its own keeps Ctrl-C from the actor, and whatever a simulator prints stays out of the result.
        command.process_group(0).stdin(Stdio::piped()).stdout(std::io::stderr()).spawn().or_fail("cannot start an actor")
    }

    /// Replaces actors that have died.
    pub(crate) fn supervise(&mut self) -> Result<()> {
        if self.checked.elapsed() < Duration::from_millis(40) {
            return Ok(());
        }
        self.checked = Instant::now();
        for number in 0..self.running.len() {
            if let Ok(Some(status)) = self.running[number].try_wait() {
                self.deaths += 1;
                if self.deaths >= MOST_DEATHS * self.running.len() {
                    fail!("actor local-{number} keeps dying ({status}); does the simulator crash?");
                }
                tracing::warn!("actor local-{number} ended ({status}); starting another");
                self.running[number] = self.start(number)?;
            }
        }
        Ok(())
    }

    pub(crate) fn note_progress(&mut self) {
        self.deaths = 0;
    }

    /// Ends the actors, which hold nothing worth waiting for.
    pub(crate) fn dismiss(&mut self) {
        self.running.iter_mut().for_each(|child| _ = child.kill());
        self.running.drain(..).for_each(|mut child| _ = child.wait());
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.dismiss();
    }
}
