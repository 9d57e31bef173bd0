//! `fitgrad actor`.

use crate::context::{Context, Outcome};
use crate::run::children::CLOSING;
use clap::Args;
use fitgrad_actor::leaving::Leaving;
use fitgrad_common::{Result, error::Context as _};
use rustix::process::{Signal, getpgrp, getpid, kill_current_process_group};
use serde::Deserialize;
use signal_hook::consts::{SIGINT, SIGTERM};
use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args, Deserialize)]
pub(crate) struct Actor {
    /// The join file that the learner writes, or its run folder
    #[arg(long, value_name = "FILE")]
    join: PathBuf,
    /// What the learner's messages call this actor [default: HOST-PID]
    #[arg(long)]
    name: Option<String>,
    /// After the run, wait for another instead of exiting
    #[arg(long)]
    linger: bool,
    /// Exit when standard input closes, as it does however the parent ends
    #[arg(long, hide = true)]
    tethered: bool,
}

/// Ends this process at once. One that `train` started takes along whatever its simulator started.
fn end(is_tethered: bool) -> ! {
    if is_tethered && getpgrp() == getpid() {
        _ = kill_current_process_group(Signal::KILL);
    }
    signal_hook::low_level::exit(0)
}

impl Actor {
    /// Once `wait` returns, asks the actor to leave, and ends the process if its simulator will not.
    fn leave_after(&self, leaving: &Leaving, wait: impl FnOnce() + Send + 'static) {
        let (leaving, is_tethered) = (leaving.clone(), self.tethered);
        std::thread::spawn(move || {
            wait();
            leaving.set();
            std::thread::sleep(CLOSING);
            end(is_tethered)
        });
    }

    pub(crate) fn run(self, context: &Context) -> Result<Outcome> {
        let leaving = Leaving::default();
        let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM]).or_fail("cannot listen for signals")?;
        self.leave_after(&leaving, move || _ = signals.forever().next());
        if self.tethered {
            // A simulator that reads standard input finds it empty.
            let mut tether = File::from(std::io::stdin().as_fd().try_clone_to_owned().or_fail("standard input")?);
            rustix::stdio::dup2_stdin(File::open("/dev/null").or_fail("/dev/null")?).or_fail("standard input")?;
            self.leave_after(&leaving, move || _ = std::io::copy(&mut tether, &mut std::io::sink()));
        }
        let name = self.name.unwrap_or_else(|| format!("{}-{}", crate::run::network::host_name(), std::process::id()));
        let join = if self.join.is_dir() { self.join.join("join.toml") } else { self.join };
        fitgrad_actor::client::work(&join, &name, &context.host, &leaving)?;
        while self.linger && !leaving.is_set() {
            (0..200).take_while(|_| !leaving.is_set()).for_each(|_| std::thread::sleep(Duration::from_millis(50)));
            fitgrad_actor::client::work(&join, &name, &context.host, &leaving)?;
        }
        if self.tethered {
            end(true);
        }
        Ok(Outcome { json: serde_json::json!({ "name": name }), text: String::new() })
    }
}
