//! The optimum of a known model. It serves reports and `solve`, and never steers training.

use super::search::{HARD_WALLS, Search, allowed_only};
use crate::markov::chain::{Chain, Process};
use crate::markov::check_size;
use crate::markov::plan::Plan;
use crate::markov::resolvent::solve_cost;
use crate::objective::Objective;
use crate::utility::{Goal, Limit, Utility};
use fitgrad_common::error::listed;
use fitgrad_common::model::Model;
use fitgrad_common::policy::Tabular;
use fitgrad_common::{Result, fail, refuse};
use fitgrad_numerics::vector::largest;
use std::sync::Arc;

/// An expected length beyond which an undiscounted episode counts as endless.
const ENDLESS: f64 = 1e9;

/// The smoothing that is left in an optimum, as a share of what there is to gain.
const ACCURACY: f64 = 1e-7;

/// The best that can be done on a known model.
pub struct Solution {
    /// The utility of `policy`.
    pub optimum: f64,
    /// How much better any policy could be, by duality.
    pub gap: f64,
    /// Whether the search ended before its effort was spent.
    pub converged: bool,
    /// An optimal policy. With a horizon it is timed.
    pub policy: Tabular,
}

impl Solution {
    /// Whether the search converged, or duality shows that it came within four digits.
    pub fn is_optimal(&self) -> bool {
        self.converged || self.gap <= 1e-4 * self.optimum.abs()
    }
}

/// Prepares a known model, and refuses one on which the objective has no meaning.
pub fn known(model: Arc<Model>, objective: Objective) -> Result<Process> {
    if let Some(state) = objective.total().is_infinite().then(|| model.endless_state()).flatten() {
        refuse!(
            "with --discount 1 episodes must end, and from state `{}` none can; pass --horizon, or a discount under 1",
            model.table.states[state]
        );
    }
    check_size(model.table.pairs.len(), objective)?;
    Ok(Process::new(model, objective))
}

/// Refuses an undiscounted policy that earns or pays for ever.
pub fn require_ending(chain: &Chain) -> Result<()> {
    let totals = &chain.occupancy[chain.process.table().pairs.len()..];
    if chain.mass() > ENDLESS && totals[0].abs() > 1e-3 * ENDLESS * largest(&chain.process.model.signals) {
        refuse!(
            "with --discount 1 the total is infinite, since the policy can go on for ever; pass --horizon, or a discount under 1"
        );
    }
    Ok(())
}

/// The plan that makes a limit's total least, among the actions that `prior` takes. Its value is minus that total.
fn thriftiest(process: &Process, limit: &Limit, prior: &Tabular) -> Plan {
    let mut shadow_reward = vec![0.0; process.table().pairs.len() + process.model.names.len()];
    shadow_reward[limit.place] = -1.0;
    Plan::new(process, &allowed_only(process.rewards(&shadow_reward), prior), &[], 1000)
}

/// Maximises `goal` on `process`. A search that is not linear stops after about `effort` operations, if it has not converged.
pub fn solve(process: &Process, goal: &Goal, effort: f64) -> Result<Solution> {
    let prior = Tabular::uniform(process.table().clone(), process.stages());
    if let Some(limit) = goal.limits.iter().find(|limit| limit.per_episode) {
        refuse!("the {limit} has no exact solution here; use --limit with --discount 1 and the episode's length as --horizon");
    }
    let tolerance = |limit: &Limit| 1e-7 * limit.value.abs().max(1e-2);
    for limit in &goal.limits {
        let plan = thriftiest(process, limit, &prior);
        let least = 0.0 - plan.value;
        if plan.converged && least > limit.value + tolerance(limit) {
            fail!("no policy can meet the {limit}: the least `{}` that can be reached is {least:.6}", limit.name);
        }
    }
    let plan = |shadow_reward: &[f64]| {
        let plan = Plan::new(process, &process.rewards(shadow_reward), &[], 10_000);
        if !plan.converged {
            fail!("policy iteration did not converge on this model; lower the --discount");
        }
        Ok(plan)
    };
    let (chain, ceiling, converged) = if goal.is_cumulative() {
        let plan = plan(&goal.tangent(&process.occupancy(vec![0.0; prior.table.pairs.len()]), 0.0).shadow_reward)?;
        let temperature = if process.objective.total().is_finite() { 1e-14 * largest(&plan.states) } else { 0.0 };
        (Chain::new(process, plan.policy(process, temperature)), plan.value, true)
    } else {
        let search = Search::new(process, goal, &prior, (&vec![0.0; goal.limits.len()], HARD_WALLS));
        search
            .solves
            .set((effort / solve_cost(process.table(), process.model.next.len(), process.objective) as f64).max(100.0) as isize);
        let point = search.run(&prior, f64::INFINITY, (ACCURACY, 0.0));
        (point.chain, plan(&point.tangent.shadow_reward)?.value - point.tangent.conjugate, search.solves.get() > 0)
    };
    let optimum = goal.value(&chain.occupancy);
    require_ending(&chain)?;
    if goal.limits.iter().any(|limit| chain.occupancy[limit.place] > limit.value + 1e3 * tolerance(limit)) {
        let totals = goal.limits.iter().map(|limit| format!("`{}` at {:.6}", limit.name, chain.occupancy[limit.place]));
        fail!("no policy can meet the limits together: the nearest has {}", listed(totals));
    }
    if optimum == f64::NEG_INFINITY {
        fail!("no policy stays under the barrier; raise its ceiling");
    }
    Ok(Solution { optimum, gap: (ceiling - optimum).max(0.0), converged, policy: chain.policy })
}
