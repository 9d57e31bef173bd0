//! What a round's episodes show of the policy that made them.

use crate::dual::calibration::Measure;
use crate::dual::multipliers::Multipliers;
use crate::on_policy::Sampler;
use crate::on_policy::network::Baseline;
use crate::phases::selection::Outcomes;
use crate::problem::Problem;
use crate::utility::{Limit, Utility};
use fitgrad_common::episodes::{Episodes, spans};
use fitgrad_common::policy::{Network, Policy};
use fitgrad_numerics::vector::add_scaled;

/// The occupancy of the policy that made `episodes`.
pub(crate) fn sampled_occupancy(problem: &Problem, policy: &Network, episodes: &Episodes) -> Vec<f64> {
    Sampler { problem, policy: &Policy::Network(policy.clone()) }.occupancy(&Baseline { problem, values: None }, episodes, None)
}

/// What each of `episodes` gave, under the goal's own shadow reward at the recent occupancy.
pub(crate) fn outcomes(problem: &Problem, multipliers: &Multipliers, acting: &Network, episodes: &Episodes) -> Outcomes {
    let goal = &problem.goal;
    let sampler = Sampler { problem, policy: &Policy::Network(acting.clone()) };
    let baseline = Baseline { problem, values: None };
    let occupancy = sampler.occupancy(&baseline, episodes, None);
    let recent = if multipliers.occupancy.is_empty() { &occupancy } else { &multipliers.occupancy };
    let shadow_reward = goal.tangent(recent, multipliers.slack.max(1e-3)).shadow_reward;
    let rewards = problem.cells.rewards(episodes, &shadow_reward);
    let discounted = |values: &[f64]| values.iter().zip(problem.objective.weights()).map(|(x, power)| x * power).sum::<f64>();
    let costs = |limit: &Limit| -> Vec<f64> {
        let paid = problem.cells.rewards(episodes, &problem.cells.layout.only(limit.place, 1.0));
        spans(&episodes.lengths)
            .map(|span| if limit.per_episode { paid[span].iter().sum() } else { discounted(&paid[span]) })
            .collect()
    };
    let (costs, count): (Vec<_>, _) = (goal.limits.iter().map(costs).collect(), episodes.lengths.len() as f64);
    let mean = |(limit, costs): (&Limit, &Vec<f64>)| {
        if limit.per_episode { costs.iter().sum::<f64>() / count } else { occupancy[limit.place] }
    };
    let mut beyond = [0.0; 2];
    for (&length, _) in episodes.lengths.iter().zip(&episodes.vector().terminated).filter(|(_, has_ended)| !**has_ended) {
        let time = problem.objective.remaining(length as usize);
        add_scaled(&mut beyond, count.recip(), &[problem.objective.discount.powi(length as i32).min(time), time]);
    }
    Outcomes {
        measure: Measure { totals: goal.limits.iter().zip(&costs).map(mean).collect(), episodes: count },
        mean_length: episodes.step_count() as f64 / count,
        beyond,
        cut_at: None,
        totals: spans(&episodes.lengths).map(|span| rewards[span].iter().sum()).collect(),
        values: spans(&episodes.lengths).map(|span| discounted(&rewards[span])).collect(),
        costs,
        occupancy,
    }
}
