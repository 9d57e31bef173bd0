//! `fitgrad actor`.

use crate::context::{Context, Outcome};
use crate::run::children::{CLOSING, Children, LOOK};
use crate::run::tether::Tether;
use clap::Args;
use fitgrad_actor::client::{Client, Departure, Supervisor, work};
use fitgrad_actor::leaving::Leaving;
use fitgrad_common::{Result, error::Context as _};
use serde::Deserialize;
use std::path::PathBuf;
use std::sync::Arc;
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
    /// How the last process of this name crashed
    #[arg(long, hide = true)]
    after_crash: Option<String>,
}

/// Once `wait` returns, asks the actor to leave, and ends the process if its simulator will not.
fn leave_after(leaving: &Leaving, tether: &Option<Arc<Tether>>, wait: impl FnOnce() + Send + 'static) {
    let (leaving, tether) = (leaving.clone(), tether.clone());
    std::thread::spawn(move || {
        wait();
        leaving.set();
        std::thread::sleep(CLOSING);
        tether.iter().for_each(|tether| tether.abandon());
        signal_hook::low_level::exit(0)
    });
}

impl Actor {
    /// Keeps one process at work, until the run ends or this one is `leaving`.
    fn supervise(&self, client: &Client, context: &Context) -> Result<()> {
        let is_quiet = !tracing::enabled!(tracing::Level::INFO);
        let options: Vec<&str> =
            [("--linger", self.linger), ("--quiet", is_quiet)].iter().filter(|one| one.1).map(|one| one.0).collect();
        let mut children = Children::spawn(vec![client.name.clone()], &client.join_file, &options, true, context)?;
        while !client.leaving.is_set() && !children.supervise()? {
            std::thread::sleep(LOOK);
        }
        Ok(())
    }

    fn work(&self, client: &mut Client) -> Result<Departure> {
        loop {
            let departure = work(client)?;
            if !self.linger || departure == Departure::Left {
                return Ok(departure);
            }
            (0..200).take_while(|_| !client.leaving.is_set()).for_each(|_| std::thread::sleep(Duration::from_millis(50)));
        }
    }

    pub(crate) fn run(self, context: &Context) -> Result<Outcome> {
        let (leaving, tether) = (Leaving::default(), self.tethered.then(Tether::take).transpose()?.map(Arc::new));
        let mut signals = signal_hook::iterator::Signals::new(crate::signals::stopping()).or_fail("cannot listen for signals")?;
        leave_after(&leaving, &tether, move || _ = signals.forever().next());
        if let Some(own) = tether.clone() {
            leave_after(&leaving, &tether, move || own.wait());
        }
        let mut client = Client {
            join_file: if self.join.is_dir() { self.join.join("join.toml") } else { self.join.clone() },
            name: self.name.clone().unwrap_or_else(|| format!("{}-{}", crate::run::network::host_name(), std::process::id())),
            host: context.host.clone(),
            leaving,
            supervisor: tether.clone().map(|tether| tether as _),
            crash: self.after_crash.clone(),
        };
        match tether {
            Some(tether) => tether.end(self.work(&mut client)),
            None if context.supervises_actor => self.supervise(&client, context)?,
            None => self.work(&mut client).map(drop)?,
        }
        Ok(Outcome { json: serde_json::json!({ "name": client.name }), text: String::new() })
    }
}
