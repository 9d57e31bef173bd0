//! `fitgrad export`: a policy as an ONNX graph.

use crate::context::{Context, Outcome};
use crate::setup::open_policy;
use clap::Args;
use fitgrad_common::disk::atomic;
use fitgrad_common::error::Context as _;
use fitgrad_common::{Result, refuse};
use serde::Deserialize;
use std::{io::Write, path::PathBuf};

#[derive(Args, Deserialize)]
pub(crate) struct Export {
    /// The policy: a run folder, a safetensors file or a CSV file
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// The ONNX file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Export {
    pub(crate) fn run(self, mut context: Context) -> Result<Outcome> {
        super::require_new(&self.out)?;
        if self.out.extension().is_some_and(|ending| ending == "csv" || ending == "safetensors") {
            refuse!("`export` writes ONNX, so name the file .onnx; the run's folder has the policy in its own format");
        }
        let model = crate::onnx::encode(&open_policy(&self.policy, &mut context)?)?;
        atomic(&self.out, |file| file.write_all(&model)).or_fail(self.out.display())?;
        Ok(super::written("onnx", &self.out))
    }
}
