//! The bound on suboptimality: the most that any policy could earn in the [`Region`], less the least that this one could.
//!
//! For any shadow reward z, F(λ\*) ≤ V\*(z) - F\*(z), so the first is a plan for a cumulative reward.

use super::region::Region;
use crate::markov::chain::Chain;
use crate::markov::counts::Counts;
use crate::problem::Problem;
use crate::utility::{Tangent, Utility};
use fitgrad_common::policy::Tabular;
use fitgrad_numerics::vector::{extent, scaled};
use serde::{Deserialize, Serialize};

/// The optimum is bounded afresh when the steps have grown by this factor. An earlier bound on it still holds.
const GROWTH: f64 = 1.3;
/// The Frank-Wolfe steps down a utility that is not of totals alone.
const DESCENTS: usize = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Bound {
    /// The least bound on the optimum so far.
    optimum: Option<f64>,
    /// The steps when one was last found.
    planned_at: f64,
    /// The states' values in that plan.
    values: Vec<f64>,
}

/// The least that `utility` could be for the policy of `chain`, if the signals have ranges.
fn least(problem: &Problem, region: &Region, utility: &dyn Utility, chain: &Chain, slack: f64) -> Option<f64> {
    let (layout, policy) = (&problem.cells.layout, &chain.policy);
    let mut tangent = utility.tangent(&chain.occupancy, slack);
    if utility.is_of_totals() {
        let mut worst = chain.occupancy.clone();
        for (place, slope) in tangent.shadow_reward.iter().enumerate().filter(|(_, slope)| **slope != 0.0) {
            let sign = -slope.signum();
            worst[place] = sign * region.optimist(&layout.only(place, sign), Some(policy))?.greatest(&mut Vec::new());
        }
        return Some(utility.value(&worst));
    }
    let (mut lowest, mut values) = (utility.value(&chain.occupancy), Vec::new());
    for _ in 0..DESCENTS {
        let pessimist = region.optimist(&scaled(-1.0, &tangent.shadow_reward), Some(policy))?;
        let on_plane = -pessimist.greatest(&mut values) - tangent.conjugate;
        let occupancy = pessimist.occupancy(policy, &values);
        lowest = lowest.min(on_plane).min(utility.value(&occupancy));
        tangent = utility.tangent(&occupancy, slack);
    }
    Some(lowest.max(utility.range().0))
}

impl Bound {
    /// How far the policy of `chain` may be from the optimum, or none while the declared ranges allow no bound.
    /// `priced` has the limits' multipliers, and lies above the utility of every policy that keeps them.
    pub(crate) fn find(
        &mut self,
        problem: &Problem,
        counts: &Counts,
        chain: &Chain,
        (priced, slack): (Option<&Tangent>, f64),
        is_last: bool,
    ) -> Option<f64> {
        let (goal, steps) = (&problem.goal, counts.steps());
        let region = Region::new(counts, problem.objective, &problem.spec.signals);
        if is_last || steps >= GROWTH * self.planned_at {
            let bare = goal.tangent(&chain.occupancy, slack);
            for plane in std::iter::once(&bare).chain(priced) {
                let found =
                    region.optimist(&plane.shadow_reward, None).map(|best| best.greatest(&mut self.values) - plane.conjugate);
                self.optimum = self.optimum.into_iter().chain(found).reduce(f64::min);
            }
            self.planned_at = steps;
        }
        let optimum = self.optimum?.min(goal.range().1);
        let of_terms =
            goal.terms.iter().map(|(weight, term)| Some(weight * least(problem, &region, &**term, chain, slack / weight)?));
        let gap = optimum - of_terms.sum::<Option<f64>>()?;
        // With no discount, a loop that never ends stands for an infinite total.
        let (low, high) = extent(counts.seen.iter().flat_map(|seen| [seen.0, seen.1]));
        Some(gap.max(0.0)).filter(|_| gap.is_finite() && (problem.objective.total().is_finite() || gap < 1e7 * high.max(-low)))
    }

    /// The policy that takes the pairs which hold the bound on the optimum up.
    pub(crate) fn most_doubtful(&self, problem: &Problem, counts: &Counts, shadow_reward: &[f64]) -> Option<Tabular> {
        let region = Region::new(counts, problem.objective, &problem.spec.signals);
        let optimist = region.optimist(shadow_reward, None).filter(|_| !self.values.is_empty())?;
        let mut weights = optimist.backups(&self.values);
        for row in counts.table.rows() {
            let best = extent(weights[row.clone()].iter().copied()).1;
            weights[row].iter_mut().for_each(|value| *value = f64::from(*value >= best - 1e-9 * best.abs()));
        }
        Some(Tabular::from_weights(counts.table.clone(), weights))
    }
}
