//! `fitgrad actor`.

use crate::context::{Context, Outcome};
use clap::Args;
use fitgrad_common::Result;
use serde::Deserialize;
use std::path::PathBuf;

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

impl Actor {
    pub(crate) fn run(self, context: &Context) -> Result<Outcome> {
        if self.tethered {
            std::thread::spawn(|| {
                _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
                signal_hook::low_level::exit(0);
            });
        }
        let name = self.name.unwrap_or_else(|| format!("{}-{}", crate::run::network::host_name(), std::process::id()));
        let join = if self.join.is_dir() { self.join.join("join.toml") } else { self.join };
        fitgrad_actor::client::work(&join, &name, context.host)?;
        if self.linger {
            loop {
                std::thread::sleep(std::time::Duration::from_secs(10));
                fitgrad_actor::client::work(&join, &name, context.host)?;
            }
        }
        Ok(Outcome { json: serde_json::json!({ "name": name }), text: String::new() })
    }
}
