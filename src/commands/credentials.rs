//! `fitgrad credentials`.

use crate::context::Outcome;
use clap::Args;
use fitgrad_common::Result;
use fitgrad_common::error::Context;
use fitgrad_proto::join::Credentials;
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Args, Deserialize)]
pub(crate) struct Make {
    /// Where actors will find the learner
    #[arg(long, value_name = "HOST:PORT")]
    advertise: String,
    /// The folder for credentials.toml and join.toml
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Make {
    pub(crate) fn run(self) -> Result<Outcome> {
        let (path, credentials) = (self.out.join("credentials.toml"), Credentials::generate()?);
        super::require_new(&path)?;
        std::fs::create_dir_all(&self.out).or_fail(self.out.display())?;
        credentials.write(&path)?;
        credentials.join(self.advertise).write(&self.out.join("join.toml"))?;
        Ok(super::written("credentials", &path))
    }
}
