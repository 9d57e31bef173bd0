//! The policies that gather data for the fitted estimator. Exploring costs it nothing, since it learns off-policy.

use super::bound::Optimism;
use super::chain::Chain;
use super::plan::Plan;
use super::search::allowed_only;
use super::uncertainty::Evidence;
use crate::objective::Objective;
use fitgrad_common::policy::Tabular;
use fitgrad_common::spaces::Signal;
use fitgrad_numerics::vector::{add_scaled, largest, scaled, shifted};
use serde::{Deserialize, Serialize};

/// The share of uniform actions in the rounds that have any.
const UNIFORM_SHARE: f64 = 0.08;

/// Takes turns among three ways to explore. It keeps the last values of each plan, to start the next from.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Explorer {
    optimistic: Vec<f64>,
    reward_free: Vec<f64>,
}

impl Explorer {
    /// The policy that seeks the pairs with the fewest steps. One plan would spend the whole round on one loop, so where
    /// plans are cheap it mixes several, each of which counts the steps that the earlier ones will take.
    fn reward_free(&mut self, Evidence { counts, process }: Evidence) -> Tabular {
        let (plans, open) = ((100_000 / counts.solve_cost(process.objective)).clamp(1, 6), counts.open_policy(1));
        let (mut tried, mut usage) = (counts.tried.clone(), vec![0.0; process.stages() * counts.tried.len()]);
        let steps = tried.iter().sum::<f64>() / 10.0 / plans as f64;
        for _ in 0..plans {
            let rewards = allowed_only(tried.iter().map(|n| 1.0 / (n + 1.0)).collect(), &open);
            let plan = Plan::new(process, &rewards, &self.reward_free, 4);
            let policy = plan.policy(process, 1e-9 * largest(&plan.states));
            self.reward_free = plan.states;
            if plans == 1 {
                return policy;
            }
            let chain = Chain::new(process, policy);
            add_scaled(&mut tried, steps / chain.mass(), &chain.occupancy);
            add_scaled(&mut usage, 1.0, &shifted(&chain.usage(), 1e-30, &chain.policy.probabilities));
        }
        Tabular::from_weights(counts.table.clone(), usage)
    }

    /// The policy for round number `round`, after `chain` was found best under `shadow_reward`.
    pub(crate) fn behaviour(
        &mut self,
        round: u64,
        evidence: Evidence,
        chain: &Chain,
        (shadow_reward, linear): (&[f64], bool),
        signals: &[Signal],
    ) -> Tabular {
        let Evidence { counts, process } = evidence;
        // Bonuses on a loop that never ends would add up without limit.
        let finite = process.objective.total().is_finite();
        let process = &process.under(if finite {
            process.objective
        } else {
            Objective { discount: 1.0 - 0.1 / counts.mean_length().max(10.0), horizon: None }
        });
        let policy = match round % 3 {
            2 => self.reward_free(Evidence { counts, process }),
            1 if !linear => chain.policy.clone(),
            _ => {
                let hoped = |(signal, &(low, high)): (&Signal, &(f64, f64))| signal.range.unwrap_or((low, high + (high - low)));
                let ranges: Vec<(f64, f64)> = signals.iter().zip(&counts.seen).map(hoped).collect();
                let values = chain.values(&process.rewards(shadow_reward), &[]).states;
                let optimism =
                    Optimism { deviations: if round.is_multiple_of(3) { 1.0 } else { 0.3 }, surprises: 0.0, leap: 0.0 };
                let plan = Evidence { counts, process }.optimistic_plan(
                    shadow_reward,
                    &ranges,
                    optimism,
                    (&values, &self.optimistic),
                    4,
                );
                let policy = plan.policy(process, 1e-9 * largest(&plan.states));
                self.optimistic = plan.states;
                policy
            }
        };
        // Half the rounds have almost no noise: a long corridor is never walked with one step in twelve astray.
        let share = if round.is_multiple_of(2) { UNIFORM_SHARE } else { UNIFORM_SHARE / 16.0 };
        let uniform = counts.open_policy(policy.layers());
        Tabular::from_weights(
            policy.table.clone(),
            shifted(&scaled(1.0 - share, &policy.probabilities), share, &uniform.probabilities),
        )
    }
}
