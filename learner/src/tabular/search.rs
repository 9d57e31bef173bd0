//! Natural-gradient ascent of a concave utility on a model, with no learning rate.
//!
//! The search follows a path of smoothed problems, F(λ) - τ Σ visits × KL(π ‖ prior), as an interior-point method does.
//! One number, the *slack*, sets τ, the smoothing of kinks and the walls of limits. The natural gradient is corrected for
//! the utility's curvature by conjugate gradients, and a backtracking search sets its length.

use crate::markov::chain::{Chain, Process, centre};
use crate::markov::plan::Plan;
use crate::utility::{Goal, LogBarrier, Tangent, Utility};
use fitgrad_common::policy::Tabular;
use fitgrad_numerics::iterative::conjugate_gradients;
use fitgrad_numerics::vector::{dot, shifted};
use std::{cell::Cell, sync::Arc};

/// No allowed action falls below this share of its prior, so that it can come back in a few steps.
const FLOOR: f64 = 1e-12;
/// The slack falls by this factor from one smoothed problem to the next.
const TIGHTENING: f64 = 3.0;

/// How steep the wall of a limit becomes, as a multiple of the multiplier at which the limit would cost all there is to gain.
pub(crate) const HARD_WALLS: f64 = 1e3;
/// The same for sampled steps, which would rebound from a hard wall.
pub(crate) const SOFT_WALLS: f64 = 10.0;

/// A goal on a process, ready to be climbed.
pub(crate) struct Search<'a, 'g> {
    process: &'a Process,
    goal: &'g Goal,
    /// The goal with a wall for each limit.
    pub walled: Goal,
    prior: &'g Tabular,
    /// The smoothed utility of the prior.
    baseline: f64,
    /// The duality gap at the prior, which bounds what there is to gain.
    pub reach: f64,
    /// Added to the model's occupancy before the utility sees it.
    pub offset: Vec<f64>,
    /// Taken from the reward of each pair.
    pub penalty: Vec<f64>,
    /// How many more solves the search may spend.
    pub solves: Cell<isize>,
}

/// A policy with its place on the smoothed objective.
pub(crate) struct Point<'a> {
    pub chain: Chain<'a>,
    pub tangent: Tangent,
    pub slack: f64,
    temperature: f64,
    /// -τ log(π / prior) for each probability.
    bonus: Vec<f64>,
    objective: f64,
}

/// `policy` with its logits moved by `length * direction`.
pub(crate) fn moved(policy: &Tabular, prior: &Tabular, direction: &[f64], length: f64) -> Tabular {
    let mut weights = vec![0.0; direction.len()];
    for row in policy.rows() {
        let allowed = row.filter(|&i| prior.probabilities[i] > 0.0);
        let logit = |i: usize| policy.probabilities[i].max(FLOOR * prior.probabilities[i]).ln() + length * direction[i];
        allowed.clone().for_each(|i| weights[i] = logit(i));
        let top = allowed.clone().map(|i| weights[i]).fold(f64::NEG_INFINITY, f64::max);
        allowed.for_each(|i| weights[i] = (weights[i] - top).exp().max(FLOOR * prior.probabilities[i]));
    }
    Tabular::from_weights(policy.table.clone(), weights)
}

/// `rewards`, with -∞ for the pairs that `prior` never takes.
pub(crate) fn allowed_only(mut rewards: Vec<f64>, prior: &Tabular) -> Vec<f64> {
    rewards.iter_mut().zip(prior.at(0)).filter(|(_, p)| **p == 0.0).for_each(|(reward, _)| *reward = f64::NEG_INFINITY);
    rewards
}

impl<'a, 'g> Search<'a, 'g> {
    /// Prepares a search among the actions that `prior` takes, keeping `margins` inside the goal's limits.
    pub(crate) fn new(process: &'a Process, goal: &'g Goal, prior: &'g Tabular, (margins, steepness): (&[f64], f64)) -> Self {
        let occupancy = Chain::new(process, prior.clone()).occupancy;
        // A generous slack here keeps a barrier that the prior breaks from setting the scale.
        let rough = goal.tangent(&occupancy, goal.value(&occupancy).abs().min(1.0));
        let rewards = process.rewards(&rough.shadow_reward);
        let best = Plan::new(process, &allowed_only(rewards.clone(), prior), &[], 3).value;
        let size: f64 = rewards.iter().zip(&occupancy).map(|(reward, mass)| reward.abs() * mass).sum();
        let reach = match (best - dot(&rewards, &occupancy)).max(1e-3 * size) {
            reach if reach > 1e-100 => reach,
            _ => 1.0,
        };
        let mut walled = Goal { terms: goal.terms.clone(), limits: Vec::new() };
        for (limit, &margin) in goal.limits.iter().zip(margins) {
            let scale = (occupancy[limit.place] - limit.value).abs() + limit.value.abs() + margin + 1e-12;
            walled.terms.push((
                1.0,
                Arc::new(LogBarrier { place: limit.place, limit: limit.value, margin, steepness: steepness * reach / scale }),
            ));
        }
        let (offset, penalty) = (vec![0.0; occupancy.len()], vec![0.0; rewards.len()]);
        Self {
            process,
            goal,
            walled,
            prior,
            baseline: goal.value(&occupancy),
            reach,
            offset,
            penalty,
            solves: Cell::new(isize::MAX),
        }
    }

    fn seen(&self, chain: &Chain) -> Vec<f64> {
        shifted(&chain.occupancy, 1.0, &self.offset)
    }

    /// The size of what matters at `chain`: the gain over the prior, or the size of the rewards if that is less.
    pub(crate) fn scale(&self, chain: &Chain, slack: f64) -> f64 {
        let occupancy = self.seen(chain);
        let rewards = self.process.rewards(&self.goal.tangent(&occupancy, slack).shadow_reward);
        let size: f64 = rewards.iter().zip(&chain.occupancy).map(|(reward, mass)| reward.abs() * mass).sum();
        size.min((self.goal.value(&occupancy) - self.baseline).abs()).max(1e-3 * self.reach)
    }

    pub(crate) fn point(&self, chain: Chain<'a>, slack: f64) -> Point<'a> {
        let temperature = slack / chain.mass();
        self.point_at(chain, slack, temperature)
    }

    fn point_at(&self, chain: Chain<'a>, slack: f64, temperature: f64) -> Point<'a> {
        let tangent = self.walled.tangent(&self.seen(&chain), slack);
        let probabilities = chain.policy.probabilities.iter().zip(&self.prior.probabilities);
        let bonus: Vec<f64> =
            probabilities.map(|(p, prior)| if *p > 0.0 { temperature * (prior / p).ln() } else { 0.0 }).collect();
        let objective = tangent.value + dot(&chain.usage(), &bonus) - dot(&chain.occupancy, &self.penalty);
        Point { chain, tangent, slack, temperature, bonus, objective }
    }

    /// The natural gradient of the smoothed objective, where the utility's part comes from `rewards`.
    pub(crate) fn advantages(&self, point: &Point, rewards: &[f64]) -> Vec<f64> {
        point.chain.values(&shifted(rewards, -1.0, &self.penalty), &point.bonus).advantages
    }

    /// Moves `point` along the natural gradient `advantages`, by at most `radius` in root mean square of the logits.
    /// Returns the gain that was expected, or zero if no step helped.
    pub(crate) fn step(&self, point: &mut Point<'a>, advantages: &[f64], radius: f64) -> f64 {
        let (chain, usage, occupancy) = (&point.chain, point.chain.usage(), self.seen(&point.chain));
        let inner = |a: &[f64], b: &[f64]| usage.iter().zip(a).zip(b).map(|((usage, a), b)| usage * a * b).sum::<f64>();
        // Without this damping, the noise of a sampled gradient would fill the radius along the flattest directions.
        let damping = point.temperature + 2.5 * (inner(advantages, advantages) / chain.mass()).sqrt() / radius;
        let curved = |direction: &[f64]| {
            self.solves.set(self.solves.get() - 2);
            let change: Vec<f64> = direction.iter().zip(&chain.policy.probabilities).map(|(x, p)| x * p).collect();
            let bend = self.walled.curvature(&occupancy, point.slack, &chain.flow(&chain.visits, &change));
            let bent = chain.values(&self.process.rewards(&bend), &[]).advantages;
            direction.iter().zip(bent).map(|(x, bent)| damping * x - bent).collect()
        };
        let mut direction = conjugate_gradients(curved, inner, advantages, (self.solves.get() / 8).clamp(8, 200) as usize, 1e-3);
        centre(&chain.policy, &mut direction);
        // The quadratic model cannot see a rare action grow, so count that apart, and let it grow only to a small share.
        let mut expected = inner(advantages, &direction);
        for ((x, p), usage) in direction.iter_mut().zip(&chain.policy.probabilities).zip(&usage).filter(|((_, p), _)| **p > 0.0) {
            *x = x.min((-p.ln() - 3.0).max(3.0)).max(-3.0 * radius);
            expected += point.temperature * usage * (x.exp() - 1.0 - *x).max(0.0) * f64::from(*x > 1.0);
        }
        let mut length = (radius * (chain.mass() / inner(&direction, &direction)).sqrt()).min(1.0);
        for _ in 0..14 {
            self.solves.set(self.solves.get() - 3);
            let policy = moved(&point.chain.policy, self.prior, &direction, length);
            let trial = self.point_at(Chain::new(self.process, policy), point.slack, point.temperature);
            if trial.objective >= point.objective - 1e-4 * point.slack {
                *point = trial;
                return expected;
            }
            length /= 3.0;
        }
        0.0
    }

    /// Climbs from `start` at `slack`, tightening until the slack is `accuracy` times the scale, or `floor`, or the solves run out.
    pub(crate) fn run(&self, start: &Tabular, slack: f64, (accuracy, floor): (f64, f64)) -> Point<'a> {
        let start = moved(start, self.prior, &vec![0.0; start.probabilities.len()], 0.0);
        let mut point = self.point(Chain::new(self.process, start), slack.min(self.reach));
        loop {
            let mut steps = 0;
            let converged = loop {
                let advantages = self.advantages(&point, &self.process.rewards(&point.tangent.shadow_reward));
                steps += 1;
                match self.step(&mut point, &advantages, f64::INFINITY) {
                    expected if expected < 0.02 * point.slack || steps == 60 => break true,
                    _ if self.solves.get() <= 0 => break false,
                    _ => {}
                }
            };
            let target = floor.max(accuracy * self.scale(&point.chain, point.slack));
            if !converged || !point.objective.is_finite() || point.slack <= 1.5 * target {
                return point;
            }
            let slack = target.max(point.slack / TIGHTENING);
            point = self.point(point.chain, slack);
        }
    }
}
