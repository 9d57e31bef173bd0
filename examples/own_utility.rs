//! A utility of your own, through the Rust API: `cargo run --release --example own_utility`.
//!
//! F(λ) = Σ √λ(s,a) pays for trying everything, with diminishing returns. The episodes are rolled out in this process.

use fitgrad_actor::environments::{no_host, recipe};
use fitgrad_actor::rollout::Rollouts;
use fitgrad_common::Result;
use fitgrad_learner::cells::Cells;
use fitgrad_learner::objective::Objective;
use fitgrad_learner::problem::{Budget, Problem, Settings};
use fitgrad_learner::training::Training;
use fitgrad_learner::utility::{Goal, Tangent, Utility};

/// An occupancy holds the pairs' masses first, and then the signals' totals.
struct Roots {
    pairs: usize,
}

impl Utility for Roots {
    fn value(&self, occupancy: &[f64]) -> f64 {
        occupancy[..self.pairs].iter().map(|mass| mass.max(0.0).sqrt()).sum()
    }

    /// The slope is infinite at zero, so the tangent is taken a little way in.
    fn tangent(&self, occupancy: &[f64], slack: f64) -> Tangent {
        let floor = (slack / self.pairs as f64).powi(2).max(1e-12);
        let raised: Vec<f64> = occupancy[..self.pairs].iter().map(|mass| mass.max(0.0) + floor).collect();
        let mut derivatives: Vec<f64> = raised.iter().map(|mass| 0.5 / mass.sqrt()).collect();
        derivatives.resize(occupancy.len(), 0.0);
        Tangent::touching(&raised, self.value(&raised), derivatives)
    }
}

fn main() -> Result<()> {
    let mut rollouts = Rollouts::new(&recipe("FrozenLake-v1")?, 0, no_host)?;
    let (spec, objective) = (rollouts.spec().clone(), Objective::new(0.95, None)?);
    let cells = Cells::new(&spec, objective);
    let settings = Settings { budget: Budget { steps: Some(200_000), ..Budget::default() }, ..Settings::default() };
    let problem = Problem { goal: Goal::of(Roots { pairs: cells.layout.pairs() }), spec, objective, cells, settings };

    let mut training = Training::new(&problem)?;
    while training.stop(&problem).is_none() {
        let round = training.round(&problem);
        rollouts.follow(round.policy, false);
        training.learn(&problem, &rollouts.run(round.order)?)?;
    }
    let found = training.diagnostics();
    println!("utility {:.3}, within {:.3} of the optimum", found.utility, found.suboptimality_bound.unwrap_or(f64::INFINITY));
    Ok(())
}
