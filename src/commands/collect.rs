//! `fitgrad collect`.

use crate::context::{Context, Outcome};
use crate::options::numbers::Count;
use crate::options::{EnvOptions, Seed, TimeOptions};
use crate::setup::open_policy;
use crate::terminal::Progress;
use clap::Args;
use fitgrad_actor::rollout::Rollouts;
use fitgrad_common::episodes::Episodes;
use fitgrad_common::signals::Attendance;
use fitgrad_common::work::{Hosted, Order};
use fitgrad_common::{Result, refuse};
use fitgrad_files::log;
use serde::Deserialize;
use std::path::PathBuf;
use std::time::Instant;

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

/// Rolls out `total` episodes in batches, with progress. They are other episodes than training with the same seed has.
pub(super) fn batches<'a>(
    rollouts: &'a mut Rollouts,
    total: u64,
    cut: u32,
    context: &'a Context,
) -> impl Iterator<Item = Result<Episodes>> + 'a {
    let (progress, mut done, mut count) = (Progress::new(true, 2.0), 0, 1);
    let mut attendance = Attendance::default();
    std::iter::from_fn(move || {
        let (order, started) = (Order::new((1 << 62) + done, count.min(total - done) as u32, cut), Instant::now());
        done += u64::from(order.count);
        progress.show(done as f64 / total as f64, || format!("{done} of {total} episodes"));
        (order.count > 0).then(|| {
            let episodes = context.check().and_then(|()| rollouts.run(order))?;
            count *= if episodes.step_count() < 50_000 && started.elapsed().as_millis() < 100 { 2 } else { 1 };
            episodes.check(rollouts.spec())?;
            attendance.observe(&rollouts.spec().signals, &episodes, done == total).map(|()| episodes)
        })
    })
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
        let (cut, mut steps) = (self.time.objective()?.cut(rollouts.spec().time_limit), 0);
        let names: Vec<String> = rollouts.spec().signals.iter().map(|signal| signal.name.clone()).collect();
        let counted = batches(&mut rollouts, self.episodes.0, cut, &context)
            .inspect(|batch| steps += batch.as_ref().map_or(0, Episodes::step_count));
        log::write(&self.out, &policy, &names, counted)?;
        let (log, episodes) = (self.out.display().to_string(), self.episodes.0);
        Ok(Outcome {
            text: format!("wrote {episodes} episodes, {steps} steps, to {log}\n"),
            json: serde_json::json!({ "episodes": episodes, "steps": steps, "log": log }),
        })
    }
}
