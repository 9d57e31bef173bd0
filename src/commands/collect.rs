//! `fitgrad collect`.

use super::batches::Batches;
use crate::context::{Context, Outcome};
use crate::options::numbers::Count;
use crate::options::{EnvOptions, Seed, TimeOptions};
use crate::setup::open_policy;
use clap::Args;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::work::Hosted;
use fitgrad_common::{Result, refuse};
use fitgrad_files::log;
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Args, Deserialize)]
pub(crate) struct Collect {
    /// The policy [default: uniform]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The number of episodes
    #[arg(long, default_value = "1000")]
    episodes: Count,
    /// The log to write: .csv, .tsv or .parquet
    #[arg(long, value_name = "LOG")]
    out: PathBuf,
    /// Signals to take from a gym: environment's info
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    signals: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    env: EnvOptions,
    #[command(flatten)]
    #[serde(flatten)]
    time: TimeOptions,
    #[command(flatten)]
    #[serde(flatten)]
    seed: Seed,
}

impl Collect {
    pub(crate) fn run(self, mut context: Context) -> Result<Outcome> {
        if !["csv", "tsv", "parquet", "pq"].contains(&fitgrad_files::tables::extension(&self.out).as_str()) {
            refuse!("--out {} must end in .csv, .tsv or .parquet", self.out.display());
        }
        super::require_new(&self.out)?;
        let given = self.policy.as_ref().map(|path| open_policy(path, &mut context)).transpose()?.map(|stored| stored.policy);
        let signals = self.signals.into_iter().filter(|name| name != "reward").collect();
        let (_, mut rollouts, policy) =
            self.env.rollouts(given, Hosted { signals, ..Hosted::default() }, self.seed.get(), &context)?;
        rollouts.follow(policy.clone(), false);
        let (objective, time_limit, mut steps) = (self.time.objective()?, rollouts.spec().time_limit, 0);
        let names: Vec<String> = rollouts.spec().signals.iter().map(|signal| signal.name.clone()).collect();
        let counted = Batches::new(
            &mut rollouts,
            self.episodes.0,
            objective.cut(time_limit),
            objective.end(time_limit).is_some(),
            &context,
        )
        .map(|batch| batch.map(|(episodes, _)| episodes))
        .inspect(|batch| steps += batch.as_ref().map_or(0, Episodes::step_count));
        log::write(&self.out, &policy, &names, counted)?;
        let (log, episodes) = (self.out.display().to_string(), self.episodes.0);
        Ok(Outcome {
            text: format!("wrote {episodes} episodes, {steps} steps, to {log}\n"),
            json: serde_json::json!({ "episodes": episodes, "steps": steps, "log": log }),
        })
    }
}
