//! Exact values from a known model. They are only reported: nothing here reaches the learner.

use fitgrad_common::{Error, Result, policy::Policy, work::Recipe};
use fitgrad_learner::markov::chain::{Chain, Process};
use fitgrad_learner::problem::Problem;
use fitgrad_learner::tabular::exact;
use fitgrad_learner::utility::Utility;

/// A few seconds' worth of operations.
const EFFORT: f64 = 3e9;

pub(crate) struct TrueModel {
    process: Process,
    optimum: Option<f64>,
}

pub(crate) struct Exact {
    pub utility: f64,
    pub optimum: Option<f64>,
    pub suboptimality: Option<f64>,
    pub occupancy: Vec<f64>,
}

impl TrueModel {
    /// Solves the model, if the environment is one. Limits that it cannot meet, or a search that does not converge,
    /// leave the optimum unknown.
    pub(crate) fn new(recipe: &Recipe, problem: &Problem) -> Result<Option<Self>> {
        let Recipe::Model(model) = recipe else { return Ok(None) };
        let process = exact::known(model.clone(), problem.objective)?;
        let is_solvable = problem.goal.limits.iter().all(|limit| !limit.per_episode);
        let optimum = match is_solvable.then(|| exact::solve(&process, &problem.goal, EFFORT)) {
            Some(Err(error @ Error::Input(_))) => return Err(error),
            Some(Ok(found)) if found.is_optimal() => Some(found.optimum),
            _ => None,
        };
        problem.goal.check()?;
        Ok(Some(Self { process, optimum }))
    }

    pub(crate) fn judge(&self, problem: &Problem, policy: Policy) -> Option<Exact> {
        let Policy::Tabular(policy) = policy else { return None };
        let occupancy = Chain::new(&self.process, policy).occupancy;
        let utility = problem.goal.value(&occupancy);
        problem.goal.check().is_ok().then(|| Exact {
            utility,
            optimum: self.optimum,
            suboptimality: self.optimum.map(|optimum| (optimum - utility).max(0.0)),
            occupancy,
        })
    }
}
