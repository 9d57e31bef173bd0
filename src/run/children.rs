//! Actors that this process has started, and replaces.

use super::tether::LastWords;
use crate::context::Context;
use fitgrad_actor::client::{Client, Departure, work};
use fitgrad_actor::leaving::Leaving;
use fitgrad_common::error::Context as _;
use fitgrad_common::{Result, fail};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use std::ffi::OsString;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// An actor is given up once it has crashed this often in a row before it joined. The learner judges later crashes.
const MOST_FALSE_STARTS: u32 = 5;
/// The time that an actor has to close its environment.
pub(crate) const CLOSING: Duration = Duration::from_secs(5);
/// The processes are looked at no more often than this,
pub(crate) const LOOK: Duration = Duration::from_millis(40);
/// and one is killed once it has been found stopped this many times running, which takes five seconds or a little more.
const FROZEN_LOOKS: u32 = 125;

struct Process {
    name: String,
    child: Child,
    tether: UnixStream,
    frozen_looks: u32,
    false_starts: u32,
}

/// Each process leaves when its tether closes, so none outlives this one, even after SIGKILL.
pub(crate) struct Children {
    command: Vec<OsString>,
    processes: Vec<Process>,
    threads: Vec<JoinHandle<Result<Departure>>>,
    leaving: Leaving,
    /// Whether their environments need closing.
    are_hosts: bool,
    looked: Instant,
}

/// Whether a process ended by a fault of its own, and not because it was told to.
fn is_crash(status: ExitStatus) -> bool {
    status
        .signal()
        .is_none_or(|signal| ![Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP].map(Signal::as_raw).contains(&signal))
}

impl Process {
    fn start(command: &[OsString], name: String, crash: Option<ExitStatus>) -> Result<Self> {
        let start = || {
            let (tether, theirs) = UnixStream::pair()?;
            let mut process = Command::new(&command[0]);
            process.args(&command[1..]).arg(format!("--name={name}")).args(crash.map(|status| format!("--after-crash={status}")));
            // A group of its own keeps Ctrl-C from the actor, and whatever a simulator prints stays out of the result.
            process.process_group(0).stdin(OwnedFd::from(theirs)).stdout(std::io::stderr()).spawn().map(|child| (child, tether))
        };
        let (child, tether) = start().or_fail("cannot start an actor")?;
        Ok(Self { name, child, tether, frozen_looks: 0, false_starts: 0 })
    }

    /// Kills what is left of its group, which has all that its simulator started.
    fn sweep(&self) {
        _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
    }

    /// Replaces it if it has ended, unless that is because the run has. Returns whether it is.
    fn supervise(&mut self, command: &[OsString]) -> Result<bool> {
        let Ok(Some(status)) = self.child.try_wait() else {
            let stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            let is_frozen = matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), stopped), Ok(Some(_)));
            self.frozen_looks = if is_frozen { self.frozen_looks + 1 } else { 0 };
            if self.frozen_looks == FROZEN_LOOKS {
                tracing::warn!("actor {} is frozen; killing it", self.name);
                self.sweep();
            }
            return Ok(false);
        };
        self.sweep();
        let LastWords { has_joined, departure } = LastWords::read(&self.tether);
        if departure? == Departure::Finished {
            return Ok(true);
        }
        let false_starts = if has_joined { 0 } else { self.false_starts + u32::from(is_crash(status)) };
        if false_starts >= MOST_FALSE_STARTS {
            fail!("actor {} keeps dying as it starts ({status})", self.name);
        }
        tracing::warn!("actor {} ended ({status}); starting another", self.name);
        let crash = Some(status).filter(|&status| has_joined && is_crash(status));
        *self = Self { false_starts, ..Self::start(command, self.name.clone(), crash)? };
        Ok(false)
    }
}

impl Children {
    /// Starts an actor of each of these `names`, with these further `options`.
    pub(crate) fn spawn(names: Vec<String>, join: &Path, options: &[&str], are_hosts: bool, context: &Context) -> Result<Self> {
        let mut command = context.program.clone();
        if command.is_empty() {
            command.push(std::env::current_exe().or_fail("cannot find this program")?.into());
        }
        command.extend(["actor".into(), "--tethered".into(), "--join".into(), join.into()]);
        command.extend(options.iter().map(OsString::from));
        let leaving = Leaving::default();
        let mut children =
            Self { command, processes: Vec::new(), threads: Vec::new(), leaving, are_hosts, looked: Instant::now() };
        for name in names {
            if context.has_actor_threads {
                let (host, leaving) = (context.host.clone(), children.leaving.clone());
                let mut client = Client { join_file: join.to_owned(), name, host, leaving, supervisor: None, crash: None };
                let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(move || work(&mut client));
                children.threads.push(thread.or_fail("cannot start an actor")?);
            } else {
                children.processes.push(Process::start(&children.command, name, None)?);
            }
        }
        Ok(children)
    }

    /// Replaces processes that have ended or frozen, and returns whether one has seen its run end. A thread cannot be replaced.
    pub(crate) fn supervise(&mut self) -> Result<bool> {
        if self.looked.elapsed() < LOOK {
            return Ok(false);
        }
        self.looked = Instant::now();
        if let Some(number) = self.threads.iter().position(JoinHandle::is_finished) {
            let ended = self.threads.remove(number).join();
            let cause = ended.map_or("it panicked".into(), |ended| ended.err().map_or("it left".into(), |e| e.to_string()));
            fail!("actor local-{number} ended: {cause}");
        }
        self.processes.iter_mut().try_fold(false, |is_over, process| Ok(process.supervise(&self.command)? || is_over))
    }

    /// Ends the actors, once they have closed their environments.
    pub(crate) fn dismiss(&mut self) {
        self.leaving.set();
        self.processes.iter().for_each(|process| _ = process.tether.shutdown(Shutdown::Both));
        let deadline = Instant::now() + CLOSING;
        while self.are_hosts && Instant::now() < deadline && self.is_any_running() {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.threads.clear();
        self.processes.iter().for_each(Process::sweep);
        self.processes.drain(..).for_each(|mut process| _ = process.child.wait());
    }

    fn is_any_running(&mut self) -> bool {
        self.processes.iter_mut().any(|process| matches!(process.child.try_wait(), Ok(None)))
            || !self.threads.iter().all(JoinHandle::is_finished)
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.dismiss();
    }
}
