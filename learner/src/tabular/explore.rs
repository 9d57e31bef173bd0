//! The policies that gather data for the fitted estimator. Exploring costs it nothing, since it learns off-policy.

use super::bound::Bound;
use super::search::allowed_only;
use crate::markov::chain::Chain;
use crate::markov::evidence::Evidence;
use crate::markov::plan::Plan;
use crate::objective::Objective;
use crate::problem::Problem;
use fitgrad_common::policy::Tabular;
use fitgrad_common::signals::Signal;
use fitgrad_numerics::vector::{add_scaled, extent, largest, scaled, shifted};
use serde::{Deserialize, Serialize};

/// The share of uniform actions in the rounds that have any.
const UNIFORM_SHARE: f64 = 0.08;
/// With fewer steps than this for each pair, the bound is so wide everywhere that it is no guide.
const WELL_TRIED: f64 = 100.0;
/// How much more a step is worth on a pair that holds the bound up.
const DOUBT: f64 = 8.0;

/// Takes turns among three ways to explore. It keeps the last values of each plan, to start the next from.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Explorer {
    optimistic: Vec<f64>,
    reward_free: Vec<f64>,
}

impl Explorer {
    /// The policy that seeks the pairs with the fewest steps for their `needs`. One plan would spend the whole round on one
    /// loop, so where plans are cheap beside the round it mixes several. Each counts the steps that the earlier ones will take.
    fn reward_free(&mut self, Evidence { counts, process }: Evidence, needs: &[f64]) -> Tabular {
        let (cost, open) = (counts.solve_cost(process.objective), counts.open_policy(1));
        let plans = (100_000 / cost).clamp(1, 6).max((counts.steps() as u64 / cost).min(8));
        let (mut tried, mut usage) = (counts.tried.clone(), vec![0.0; process.stages() * counts.tried.len()]);
        let steps = tried.iter().sum::<f64>() / 10.0 / plans as f64;
        for _ in 0..plans {
            let rewards = allowed_only(tried.iter().zip(needs).map(|(n, need)| need / (n + 1.0)).collect(), &open);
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
        shadow_reward: &[f64],
        (problem, bound): (&Problem, &Bound),
    ) -> Tabular {
        let Evidence { counts, process } = evidence;
        let (signals, linear) = (&problem.spec.signals, problem.goal.is_cumulative());
        // Bonuses on a loop that never ends would add up without limit.
        let finite = process.objective.total().is_finite();
        let process = &process.under(if finite {
            process.objective
        } else {
            Objective { discount: 1.0 - 0.1 / counts.mean_length().max(10.0), horizon: None }
        });
        let policy = match round % 3 {
            2 => {
                let mut needs = vec![1.0; counts.tried.len()];
                let is_well_tried = counts.steps() >= WELL_TRIED * needs.len() as f64;
                // The bound is held up by the policy's own pairs in every state, and by those that could be better.
                if let Some(doubtful) = is_well_tried.then(|| bound.most_doubtful(problem, counts, shadow_reward)).flatten() {
                    add_scaled(&mut needs, DOUBT, chain.policy.at(0));
                    add_scaled(&mut needs, 0.5 * DOUBT, &doubtful.probabilities);
                }
                self.reward_free(Evidence { counts, process }, &needs)
            }
            1 if !linear => chain.policy.clone(),
            _ => {
                let hoped = |(signal, &(low, high)): (&Signal, &(f64, f64))| signal.range.unwrap_or((low, high + (high - low)));
                let ranges: Vec<(f64, f64)> = signals.iter().zip(&counts.seen).map(hoped).collect();
                let values = chain.values(&process.rewards(shadow_reward), &[]).states;
                let deviations = if round.is_multiple_of(3) { 1.0 } else { 0.3 };
                let plan =
                    Evidence { counts, process }.optimistic_plan(shadow_reward, &ranges, deviations, (&values, &self.optimistic));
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

impl Evidence<'_> {
    /// The most that `shadow_reward` can pay for a step, with signals in `ranges`.
    fn best_pay(self, shadow_reward: &[f64], ranges: &[(f64, f64)]) -> f64 {
        let (pairs, weights) = shadow_reward.split_at(self.counts.tried.len());
        let of_signals =
            weights.iter().zip(ranges).filter(|(weight, _)| **weight != 0.0).map(|(w, (low, high))| (w * low).max(w * high));
        extent(pairs.iter().copied()).1 + of_signals.sum::<f64>()
    }

    /// Plans with a bonus of `deviations` standard errors under `values`, and with untried pairs worth the most that `ranges` allow.
    fn optimistic_plan(
        self,
        shadow_reward: &[f64],
        ranges: &[(f64, f64)],
        deviations: f64,
        (values, guess): (&[f64], &[f64]),
    ) -> Plan {
        let (best, total) = (self.best_pay(shadow_reward, ranges), self.process.objective.total());
        // An untried pair stays where it is for the whole of T, or ends at once where T is infinite.
        let untried = if total.is_finite() { best.max(best / total) } else { best.max(best * self.counts.mean_length()) };
        let variances = self.variances(shadow_reward, values);
        let mut rewards = self.process.rewards(shadow_reward);
        for (pair, (reward, &n)) in rewards.iter_mut().zip(&self.counts.tried).enumerate() {
            *reward = match n {
                0.0 if self.counts.is_open(pair) => untried,
                0.0 => f64::NEG_INFINITY,
                _ => *reward + deviations * (variances[pair] / n).sqrt(),
            };
        }
        // A state whose every action a mask has barred was never entered; it still needs a value.
        for row in self.counts.table.rows().filter(|row| !row.clone().any(|pair| self.counts.is_open(pair))) {
            rewards[row].fill(untried);
        }
        Plan::new(self.process, &rewards, guess, 4)
    }
}
