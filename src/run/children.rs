//! The actors that `train` starts.

use crate::context::Context;
use fitgrad_actor::leaving::Leaving;
use fitgrad_common::error::Context as _;
use fitgrad_common::{Result, fail};
use rustix::process::{Pid, Signal, kill_process_group};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// The run ends once each actor has died this often with no round completed.
const MOST_DEATHS: usize = 5;
/// The time that an actor has to close its environment.
pub(crate) const CLOSING: Duration = Duration::from_secs(5);

/// Each process holds a pipe from this one and leaves when it closes, so none outlives `train`, even after SIGKILL.
pub(crate) struct Children {
    command: Vec<OsString>,
    processes: Vec<Child>,
    threads: Vec<JoinHandle<Result<()>>>,
    leaving: Leaving,
    /// Whether their environments need closing.
    are_hosts: bool,
    deaths: usize,
    checked: Instant,
}

/// Kills what is left of an actor's process group, which has all that its simulator started.
fn sweep(child: &Child) {
    _ = kill_process_group(Pid::from_child(child), Signal::KILL);
}

impl Children {
    pub(crate) fn spawn(count: u32, join: &Path, are_hosts: bool, context: &Context) -> Result<Self> {
        let mut command = context.program.clone();
        if command.is_empty() {
            command.push(std::env::current_exe().or_fail("cannot find this program")?.into());
        }
        command.extend(["actor".into(), "--tethered".into(), "--quiet".into(), "--join".into(), join.into()]);
        let (leaving, checked) = (Leaving::default(), Instant::now());
        let mut children = Self { command, processes: Vec::new(), threads: Vec::new(), leaving, are_hosts, deaths: 0, checked };
        for number in 0..count as usize {
            if context.has_actor_threads {
                let (join, host, leaving) = (join.to_owned(), context.host.clone(), children.leaving.clone());
                let work = move || fitgrad_actor::client::work(&join, &format!("local-{number}"), &host, &leaving);
                children
                    .threads
                    .push(std::thread::Builder::new().stack_size(8 << 20).spawn(work).or_fail("cannot start an actor")?);
            } else {
                children.processes.push(children.start(number)?);
            }
        }
        Ok(children)
    }

    fn start(&self, number: usize) -> Result<Child> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).arg(format!("--name=local-{number}"));
        // A group of its own keeps Ctrl-C from the actor, and whatever a simulator prints stays out of the result.
        command.process_group(0).stdin(Stdio::piped()).stdout(std::io::stderr()).spawn().or_fail("cannot start an actor")
    }

    /// Replaces processes that have died. A thread that has is a fault of this program.
    pub(crate) fn supervise(&mut self) -> Result<()> {
        if self.checked.elapsed() < Duration::from_millis(40) {
            return Ok(());
        }
        self.checked = Instant::now();
        if let Some(number) = self.threads.iter().position(JoinHandle::is_finished) {
            let cause = self
                .threads
                .remove(number)
                .join()
                .map_or("it panicked".into(), |ended| ended.err().map_or("it left".into(), |e| e.to_string()));
            fail!("actor local-{number} ended: {cause}");
        }
        for number in 0..self.processes.len() {
            if let Ok(Some(status)) = self.processes[number].try_wait() {
                sweep(&self.processes[number]);
                self.deaths += 1;
                if self.deaths >= MOST_DEATHS * self.processes.len() {
                    fail!("actor local-{number} keeps dying ({status}); does the simulator crash?");
                }
                tracing::warn!("actor local-{number} ended ({status}); starting another");
                self.processes[number] = self.start(number)?;
            }
        }
        Ok(())
    }

    pub(crate) fn note_progress(&mut self) {
        self.deaths = 0;
    }

    /// Ends the actors, once they have closed their environments.
    pub(crate) fn dismiss(&mut self) {
        self.leaving.set();
        self.processes.iter_mut().for_each(|child| child.stdin = None);
        let deadline = Instant::now() + CLOSING;
        while self.are_hosts && Instant::now() < deadline && self.is_any_running() {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.threads.clear();
        self.processes.iter().for_each(sweep);
        self.processes.drain(..).for_each(|mut child| _ = child.wait());
    }

    fn is_any_running(&mut self) -> bool {
        self.processes.iter_mut().any(|child| matches!(child.try_wait(), Ok(None)))
            || !self.threads.iter().all(JoinHandle::is_finished)
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.dismiss();
    }
}
