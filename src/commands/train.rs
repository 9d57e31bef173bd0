//! `fitgrad train` and `fitgrad learner`.

use super::{offline, online};
use crate::context::{Context, Outcome};
use crate::options::USUAL_DISCOUNT;
use crate::options::numbers::{Real, Whole};
use crate::options::train::{Shape, Train};
use crate::setup::open_policy;
use fitgrad_common::error::{Context as _, unknown};
use fitgrad_common::{Result, refuse};
use fitgrad_files::Stored;
use std::path::Path;

impl Train {
    pub(crate) fn run(mut self, local: bool, mut context: Context) -> Result<Outcome> {
        if self.resume && self.out.is_none() {
            refuse!("--resume needs --out, the folder of the run");
        }
        let shape = self.shape(&mut context)?;
        if let Shape::Start(start) = &shape {
            self.inherit_discount(start);
        }
        match (&self.env.env, &self.log.data) {
            (None, None) if self.resume => refuse!("--out holds no run to resume; name its folder, or give --env to start one"),
            (None, None) => refuse!("give --env to train in an environment, or --data to train from a log"),
            (None, Some(_)) => offline::run(self, shape, context),
            (Some(_), _) => {
                let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
                let actors = self.running.actors.unwrap_or(Whole(if local { (cores - 1).clamp(1, 8) } else { 1 }));
                self.running.parallel.get_or_insert(Whole(actors.0));
                self.running.actors = local.then_some(actors);
                online::run(self, shape, context)
            }
        }
    }

    /// Whether it goes on with a run that has begun.
    pub(super) fn is_resumed(&self) -> bool {
        self.resume && self.out.as_ref().is_some_and(|out| out.join("run.toml").exists())
    }

    /// Takes the discount that the policy to `start` from was trained for, unless one was given.
    fn inherit_discount(&mut self, start: &Stored) {
        // The policy files of earlier releases do not have it, and their runs recorded the default as if it had been given.
        let recorded = || {
            let path = Path::new(self.method.policy.as_ref()?);
            let folder = if path.file_stem()? == "policy" && path.is_file() { path.parent()? } else { path };
            let settings: toml::Table = std::fs::read_to_string(folder.join("run.toml")).ok()?.parse().ok()?;
            settings.get("discount")?.as_float().filter(|discount| *discount != USUAL_DISCOUNT)
        };
        if let Some(discount) =
            start.discount.or_else(recorded).filter(|_| self.goal.time.discount.is_none() && !self.is_resumed())
        {
            tracing::info!("the policy was trained with --discount {discount}, so this run has that too");
            self.goal.time.discount = Some(Real(discount));
        }
    }

    fn shape(&self, context: &mut Context) -> Result<Shape> {
        Ok(match self.method.policy.as_deref() {
            None => Shape::Usual,
            Some("tabular") => Shape::Table,
            Some("linear") => Shape::Network(Some(Vec::new())),
            Some("mlp") => Shape::Network(None),
            Some(text) if text.starts_with("mlp:") => Shape::Network(
                text[4..]
                    .split(',')
                    .map(|width| width.trim().parse())
                    .collect::<Result<_, _>>()
                    .map(Some)
                    .or_refuse(format_args!("--policy {text} needs widths, as in mlp:64,64"))?,
            ),
            Some(text) if context.policy.is_some() || Path::new(text).exists() || text.contains(['.', '/']) => {
                Shape::Start(open_policy(text.as_ref(), context)?)
            }
            Some(text) => return Err(unknown("policy", text, &["tabular", "linear", "mlp"])),
        })
    }
}
