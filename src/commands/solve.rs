//! `fitgrad solve`.

use crate::context::{Context, Outcome};
use crate::goal::Origin;
use crate::options::{EnvOptions, GoalOptions, LogOptions};
use crate::setup::stored;
use crate::terminal::{number, table};
use clap::Args;
use fitgrad_common::{Result, fail, policy::Policy, refuse, work::Recipe};
use fitgrad_learner::markov::chain::Chain;
use fitgrad_learner::problem::{Problem, Settings};
use fitgrad_learner::tabular::exact;
use serde::Deserialize;
use serde_json::{Value, json};
use std::{path::PathBuf, sync::Arc};

/// About a minute's worth of operations.
const EFFORT: f64 = 6e10;

#[derive(Args, Deserialize)]
pub(crate) struct Solve {
    /// Write an optimal policy here: .csv or .safetensors
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    env: EnvOptions,
    #[command(flatten)]
    #[serde(flatten)]
    goal: GoalOptions,
}

/// The discounted total of each signal, for JSON and for reading.
pub(crate) fn totals(problem: &Problem, occupancy: &[f64]) -> (Value, String) {
    let totals = || problem.spec.signals.iter().zip(occupancy.iter().skip(problem.cells.layout.pairs()));
    let listed: Vec<String> = totals().map(|(signal, total)| format!("{} {}", signal.name, number(*total))).collect();
    (totals().map(|(signal, &total)| (signal.name.clone(), total)).collect(), listed.join(", "))
}

impl Solve {
    pub(crate) fn run(self, context: &Context) -> Result<Outcome> {
        let Recipe::Model(model) = self.env.recipe(Default::default(), context)? else {
            refuse!(
                "`solve` needs a known table: a model file, FrozenLake, CliffWalking or Taxi; for this environment use `train`"
            );
        };
        self.out.as_deref().map_or(Ok(()), super::require_new)?;
        let problem =
            self.goal.problem(model.spec(), Settings::default(), (Origin::Environment, &LogOptions::default()), context)?;
        let is_endless = problem.objective.total().is_infinite();
        let model = if is_endless { Arc::new(Arc::unwrap_or_clone(model).ending_where_idle()) } else { model };
        let process = exact::known(model, problem.objective)?;
        let solution = exact::solve(&process, &problem.goal, EFFORT)?;
        if !solution.is_optimal() {
            let (least, most) = (number(solution.optimum), number(solution.optimum + solution.gap));
            fail!("the search ran out of effort before it converged; the optimum is between {least} and {most}");
        }
        self.out.iter().try_for_each(|path| stored(&problem, Policy::Tabular(solution.policy.clone())).save(path))?;
        let (totals, listed) = totals(&problem, &Chain::new(&process, solution.policy).occupancy);
        let mut rows = vec![
            ["optimum".into(), format!("{:.8}", solution.optimum)],
            ["duality gap".into(), number(solution.gap)],
            ["totals".into(), listed],
        ];
        rows.extend(self.out.map(|path| ["policy".into(), path.display().to_string()]));
        Ok(Outcome {
            json: json!({ "optimum": solution.optimum, "duality_gap": solution.gap, "totals": totals }),
            text: table(&rows),
        })
    }
}
