//! What a round's episodes show of the policy that made them.

use super::on_policy::Baseline;
use crate::estimator::Sampler;
use crate::problem::Problem;
use crate::stop::selection::Outcomes;
use crate::utility::multipliers::Multipliers;
use crate::utility::{Limit, Utility};
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::policy::{Network, Policy};

/// The occupancy of the policy that made `episodes`.
pub(super) fn sampled_occupancy(problem: &Problem, policy: &Network, episodes: &Episodes) -> Vec<f64> {
    Sampler { problem, policy: &Policy::Network(policy.clone()) }.occupancy(&Baseline { problem, values: None }, episodes, None)
}

/// What each of `episodes` gave, under the goal's own shadow reward at the recent occupancy.
pub(super) fn outcomes(problem: &Problem, multipliers: &Multipliers, acting: &Network, episodes: &Episodes) -> Outcomes {
    let goal = &problem.goal;
    let sampler = Sampler { problem, policy: &Policy::Network(acting.clone()) };
    let baseline = Baseline { problem, values: None };
    let occupancy = sampler.occupancy(&baseline, episodes, None);
    let recent = if multipliers.occupancy.is_empty() { &occupancy } else { &multipliers.occupancy };
    let shadow_reward = goal.tangent(recent, multipliers.slack.max(1e-3)).shadow_reward;
    let rewards = problem.cells.pay(episodes, &shadow_reward);
    let discounted = |values: &[f64]| values.iter().zip(problem.objective.weights()).map(|(x, power)| x * power).sum();
    let costs = |limit: &Limit| {
        let mut total = problem.cells.layout.zeros();
        total[limit.place] = 1.0;
        sampler.returns(&baseline, episodes, &total)
    };
    Outcomes {
        totals: spans(&episodes.lengths).map(|span| rewards[span].iter().sum()).collect(),
        values: spans(&episodes.lengths).map(|span| discounted(&rewards[span])).collect(),
        costs: goal.limits.iter().map(costs).collect(),
        occupancy,
    }
}
