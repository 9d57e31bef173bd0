//! The fitted estimator's update of a table: ascent on the model that all episodes so far give.

use super::learner::{Improved, TableLearner};
use super::margins::standings;
use super::search::{HARD_WALLS, Search, allowed_only, moved};
use super::shared_features;
use crate::assessment::margin::Test;
use crate::markov::chain::Chain;
use crate::markov::evidence::Evidence;
use crate::markov::plan::Plan;
use crate::optimizer::Optimizer;
use crate::problem::{Class, Problem};
use crate::utility::Utility;
use fitgrad_common::policy::Tabular;

/// How much the smoothing is relaxed before each update, since the model has moved.
const RELAXATION: f64 = 9.0;

impl TableLearner {
    pub(super) fn improve_fitted<'a>(
        &mut self,
        problem: &Problem,
        evidence: Evidence<'a>,
        test: &Test,
        last: bool,
    ) -> Improved<'a> {
        let (Evidence { counts, process }, goal) = (evidence, &problem.goal);
        let prior = counts.tried_policy(problem.layers());
        let accuracy = (1.0 / counts.steps().sqrt()).clamp(3e-4, 0.1);
        let allowance = |ample: bool| {
            let (operations, fewest) = if ample { (400_000_000, 200) } else { (4_000_000, 30) };
            (operations / counts.solve_cost(problem.objective)).clamp(fewest, 20_000) as isize
        };
        let solves = allowance(last);
        let shared = matches!(problem.settings.class, Class::Given(_)) || problem.settings.ridge.is_some_and(|ridge| ridge > 0.0);
        let natural = problem.optimizer() == Optimizer::Natural && !shared;
        if natural && goal.is_cumulative() && problem.layers() == process.stages() {
            // For a cumulative reward the natural gradient's best step is infinite, which is policy iteration.
            let tangent = goal.tangent(&problem.cells.layout.zeros(), 0.0);
            let plan = Plan::new(
                process,
                &allowed_only(process.rewards(&tangent.shadow_reward), &prior),
                &self.guess,
                if last { 200 } else { 6 },
            );
            self.slack = accuracy * plan.value.abs();
            let chain =
                Chain::new(process, plan.policy(process, self.slack / process.objective.total().min(1e3 * counts.mean_length())));
            self.guess = plan.states;
            return Improved { chain, tangent, sampled: None };
        }
        let mut policy = self.policy.clone();
        // The margins depend on the policy, so the last update finds them twice.
        for pass in (0..if last && !goal.limits.is_empty() { 2 } else { 1 }).rev() {
            let before = Chain::new(process, moved(&policy, &prior, &prior.probabilities, 0.0));
            // A wider margin lowers the noise that called for it, so it narrows only by halves.
            for (margin, standing) in self.margins.iter_mut().zip(standings(problem, evidence, &before, test, &self.optimism)) {
                *margin = standing
                    .margin
                    .max(0.5 * (standing.margin + margin.min(standing.margin + 2.0 * (standing.margin - standing.bare_margin))));
            }
            let search = Search::new(process, goal, &prior, (&self.margins, HARD_WALLS));
            search.solves.set(solves);
            policy = if natural {
                // Actions that were given up on get a way back. A search that ran out of solves goes on where it stopped.
                let reopened = before.policy.probabilities.iter().map(|p| p + 1e-3 * p.powf(1.0 / RELAXATION)).collect();
                let target = accuracy * search.scale(&before, self.slack.min(search.reach));
                let slack = self.slack.max(RELAXATION * target);
                let mut point = search.run(&Tabular::from_weights(prior.table.clone(), reopened), slack, (accuracy, 0.0));
                // Near a wall a search can only crawl, so one from the middle is tried too whenever the run could end.
                if !goal.limits.is_empty() && (last || self.settling.has_doubled(counts)) {
                    search.solves.set(allowance(true));
                    let afresh = search.run(&prior, f64::INFINITY, (accuracy, 0.0));
                    if search.walled.tangent(&afresh.chain.occupancy, point.slack).value > point.tangent.value {
                        point = afresh;
                    }
                }
                self.slack = point.slack;
                point.chain.policy
            } else {
                self.slack = (0.7 * self.slack)
                    .min(0.1 * search.reach)
                    .max(10.0 * accuracy * search.scale(&before, self.slack.min(search.reach)));
                let (smoothed, steps) = ((&search.walled as &dyn Utility, self.slack), solves as usize / 8);
                match shared {
                    true => shared_features::climb(problem, counts, (&before.policy, &prior), smoothed, steps.min(20)),
                    false => {
                        self.first_order.climb(problem.optimizer(), process, (&before.policy, &prior), smoothed, steps).policy
                    }
                }
            };
            if pass == 0 {
                let chain = Chain::new(process, policy);
                return Improved { tangent: search.walled.tangent(&chain.occupancy, self.slack), chain, sampled: None };
            }
        }
        unreachable!("the last pass returns")
    }
}
