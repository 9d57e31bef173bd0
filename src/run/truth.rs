//! Exact values from a known model. They are only reported: nothing here reaches the learner.

use fitgrad_common::{Error, Result, policy::Policy, work::Recipe};
use fitgrad_learner::problem::Problem;
use fitgrad_learner::tabular::chain::{Chain, Process};
use fitgrad_learner::tabular::exact;
use fitgrad_learner::utility::Utility;

/// A few seconds' worth of operations.
const EFFORT: f64 = 3e9;

pub(crate) struct Truth {
    process: Process,
    optimum: Option<f64>,
}

pub(crate) struct Exact {
    pub utility: f64,
    pub optimum: Option<f64>,
    pub suboptimality: Option<f64>,
    pub occupancy: Vec<f64>,
}

impl Truth {
    /// Solves the model, if the environment is one. Limits that it cannot meet leave the optimum unknown.
    pub(crate) fn new(recipe: &Recipe, problem: &Problem) -> Result<Option<Self>> {
        let Recipe::Model(model) = recipe else { return Ok(None) };
        let process = exact::known(model.clone(), problem.objective)?;
        let optimum = match exact::solve(&process, &problem.goal, EFFORT) {
            Err(error @ Error::Input(_)) => return Err(error),
            // A search that ran out of effort gives the ceiling that duality proves.
            solution => solution.ok().map(|found| found.optimum + if found.converged { 0.0 } else { found.gap }),
        };
        Ok(Some(Self { process, optimum }))
    }

    pub(crate) fn judge(&self, problem: &Problem, policy: Policy) -> Option<Exact> {
        let Policy::Tabular(policy) = policy else { return None };
        let occupancy = Chain::new(&self.process, policy).occupancy;
        let utility = problem.goal.value(&occupancy);
        Some(Exact {
            utility,
            optimum: self.optimum,
            suboptimality: self.optimum.map(|optimum| (optimum - utility).max(0.0)),
            occupancy,
        })
    }
}
