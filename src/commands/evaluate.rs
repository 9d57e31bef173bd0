//! `fitgrad evaluate`.

use super::batches::Batches;
use super::solve::totals;
use crate::context::{Context, Outcome};
use crate::goal::Origin;
use crate::options::numbers::Count;
use crate::options::{EnvOptions, GoalOptions, LogOptions, Seed, Tracking};
use crate::run::{findings, results::Results};
use crate::setup::{open_policy, places_of_rows};
use crate::terminal::{number, table};
use clap::Args;
use fitgrad_common::work::{Hosted, Recipe};
use fitgrad_common::{Result, policy::Policy};
use fitgrad_learner::assessment::{Background, Reading, Report, Seen, Tally};
use fitgrad_learner::markov::chain::Chain;
use fitgrad_learner::problem::Settings;
use fitgrad_learner::tabular::exact;
use fitgrad_learner::utility::Utility;
use serde::Deserialize;
use serde_json::json;
use std::path::PathBuf;

#[derive(Args, Deserialize)]
pub(crate) struct Evaluate {
    /// The policy: a run folder, a safetensors file or a CSV file [default: uniform]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The number of episodes
    #[arg(long, default_value = "100")]
    episodes: Count,
    /// Take the likeliest action
    #[arg(long)]
    greedy: bool,
    /// Record the first episode of a Gymnasium environment that renders: .mp4 or .gif
    #[arg(long, value_name = "FILE")]
    video: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    env: EnvOptions,
    #[command(flatten)]
    #[serde(flatten)]
    tracking: Tracking,
    #[command(flatten)]
    #[serde(flatten)]
    goal: GoalOptions,
    #[command(flatten)]
    #[serde(flatten)]
    seed: Seed,
}

impl Evaluate {
    pub(crate) fn run(mut self, mut context: Context) -> Result<Outcome> {
        let given = self.policy.as_ref().map(|path| open_policy(path, &mut context)).transpose()?;
        if self.greedy && given.as_ref().is_some_and(|given| given.must_be_sampled) {
            tracing::warn!(
                "this policy's randomness is part of its answer; with --greedy it may break its limits, or lose its utility"
            );
        }
        self.video.as_deref().map_or(Ok(()), super::require_new)?;
        let video = self.video.as_ref().map_or(String::new(), |path| path.display().to_string());
        let mut wanted = Hosted { video, ..self.goal.wanted() };
        self.tracking.add_success();
        let tracked = self.tracking.ask(&mut wanted);
        let (recipe, mut rollouts, policy) =
            self.env.rollouts(given.as_ref().map(|given| given.policy.clone()), wanted, self.seed.get(), &context)?;
        if let Policy::Tabular(policy) = &policy {
            self.goal.time.follow(policy);
        }
        self.tracking.check(rollouts.spec())?;
        let problem = self.goal.problem(
            rollouts.spec().clone(),
            Settings { tracked, ..Settings::default() },
            (Origin::Environment, &LogOptions::default()),
            &context,
        )?;
        let (mut result, mut rows) = (json!({ "episodes": self.episodes.0 }), Vec::new());
        if let (Recipe::Model(model), Policy::Tabular(table)) = (recipe, &policy) {
            let process = exact::known(model, problem.objective)?;
            let chain = Chain::new(&process, if self.greedy { table.greedy() } else { table.clone() });
            exact::require_ending(&chain)?;
            let (utility, gradient) = (
                problem.goal.value(&chain.occupancy),
                chain.policy_gradient(&problem.goal.tangent(&chain.occupancy, 0.0).shadow_reward),
            );
            let in_order =
                |original| places_of_rows(&original, &policy).iter().map(|place| place.map_or(0.0, |i| gradient[i])).collect();
            let (totals, listed) = totals(&problem, &chain.occupancy);
            result["exact"] =
                json!({ "utility": utility, "gradient": given.map_or_else(|| gradient.clone(), in_order), "totals": totals });
            rows.extend([
                ["exact utility".into(), format!("{} at discount {}", number(utility), problem.objective.discount)],
                ["exact totals".into(), listed],
            ]);
        }
        let cut = problem.cut();
        let (mut tally, mut seen, mut steps) = (Tally::new(&problem, cut), Seen::default(), 0);
        rollouts.follow(policy.clone(), self.greedy);
        let is_declared = problem.objective.end(problem.spec.time_limit).is_some();
        let mut batches =
            Batches::new(&mut rollouts, self.episodes.0, cut, is_declared, &context).allowing(&problem.settings.tracked);
        for batch in &mut batches {
            let (batch, cut) = batch?;
            tally.move_cut(cut);
            seen.observe(&problem.spec, &batch, cut);
            tally.add(&problem, &batch, cut, &seen);
            steps += batch.step_count();
        }
        seen.attendance = batches.attendance().clone();
        drop(batches);
        rollouts.close()?;
        let acting = match policy {
            Policy::Tabular(table) if self.greedy => Policy::Tabular(table.greedy()),
            policy => policy,
        };
        let report = Report::new(&Reading::new(&problem, &acting, &tally, &seen), &Background::default());
        problem.goal.check()?;
        rows.splice(0..0, Results { problem: &problem, seen: &seen }.add_report(&report, &mut result));
        let findings = findings::of_episodes(&problem, &seen, &report.totals);
        rows.extend(findings::add(&findings, &mut result));
        let returns = report.totals.of(0);
        (result["mean_return"], result["std_error"], result["steps"]) =
            (json!(returns.mean()), json!(returns.std_error()), json!(steps));
        result["return"]["std_error"] = json!(returns.std_error());
        if let Some(video) = self.video.map(|path| path.display().to_string()) {
            result["video"] = video.clone().into();
            rows.push(["video".into(), video]);
        }
        Ok(Outcome { json: result, text: table(&rows) })
    }
}
