//! The fitted estimator's update of a network: fit Q on replayed episodes, then move the policy towards it.

use super::action_values::{Acting, ActionValues, Regression, novelty};
use super::heads::{self, Heads};
use super::passes::{observation_rows, sweep};
use super::steps::{ascend, bounded_step};
use super::timeline::Timeline;
use crate::optimizer::{Adam, Optimizer};
use crate::problem::{Class, Problem};
use fitgrad_common::episodes::{Episodes, VectorSteps};
use fitgrad_common::policy::{Network, network::Pass};
use fitgrad_common::random::Random;
use fitgrad_common::spaces::Actions;
use fitgrad_numerics::vector::{dot, extent, mean_and_error, softmax};
use rand::{Rng, seq::SliceRandom};
use serde::{Deserialize, Serialize};

/// The nodes, in deviations, on which a continuous action's improved distribution is found.
const NODES: [f64; 7] = [-2.4, -1.6, -0.8, 0.0, 0.8, 1.6, 2.4];

/// The fewest and the most states that the network is fitted to in one improvement. Too few are used again.
const PROJECTED: (usize, usize) = (3000, 4096);
/// The share of its logits that a policy keeps from one improvement to the next, so that no action is lost for good.
const MEMORY: f64 = 0.97;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Fitted {
    critic: Option<ActionValues>,
    adam: Adam,
}

/// How an update should behave.
#[derive(Clone, Copy)]
pub(super) struct Stance<'a> {
    /// The quantile of the targets that Q tends to where there are no data: high to explore, low to be safe.
    pub outlook: f64,
    /// The weight of the reward for novelty.
    pub curiosity: f64,
    /// The KL divergence of each improvement.
    pub divergence: f64,
    /// How much randomness the policy must keep, from 1 down to 0.
    pub randomness: f64,
    /// The number of improvements.
    pub improvements: usize,
    /// The policy that each improvement starts from, if not the current one.
    pub anchor: Option<&'a Network>,
}

/// What the last fit says of the sample.
pub(super) struct Findings {
    /// Q - V of each step's action.
    pub advantages: Vec<f64>,
    /// What the best action would gain at each step.
    pub regrets: Vec<f64>,
    pub ratios: Vec<f64>,
}

impl Fitted {
    /// The function class for a sample of `steps` steps. The usual one grows with the sample.
    pub(super) fn class(problem: &Problem, heads: Heads, steps: usize) -> Class {
        match &problem.settings.class {
            Class::Usual => {
                let count = 2.5 * (steps as f64).sqrt() / (heads.reach() as f64).sqrt();
                Class::Fourier((count as usize).clamp(64, 512).min(2048 / heads.reach()).max(8).next_multiple_of(16))
            }
            class => class.clone(),
        }
    }

    /// Improves `policy` on `sample`, whose steps pay `pay`.
    pub(super) fn update(
        &mut self,
        problem: &Problem,
        policy: &mut Network,
        sample: &Episodes,
        mut pay: Vec<f64>,
        stance: Stance,
        random: &mut Random,
    ) -> Findings {
        let (spaces, steps) = (policy.spaces.clone(), sample.vector());
        let (timeline, heads) = (Timeline::new(problem, &spaces, sample), Heads::of(&spaces.actions));
        // Fresh features for each update average out the errors of any one draw.
        let mut features = |class: &Class| {
            timeline.features(class, heads.count(), random.next_u64()).expect("the class was checked at the start")
        };
        if stance.curiosity > 0.01 {
            let novelty = novelty(&timeline, &features(&Class::Fourier(48.min(2048 / heads.reach()).max(1))));
            let level = mean_and_error(&novelty).0;
            // The bonus has a mean of zero, so that it does not change whether ending is wanted.
            let typical = mean_and_error(&pay).0;
            let size = if typical == 0.0 { 1.0 } else { typical.abs() };
            pay.iter_mut().zip(novelty).for_each(|(pay, novelty)| *pay += stance.curiosity * size * (novelty - level));
        }
        let class = Self::class(problem, heads, pay.len());
        let mut regression = Regression::new(&timeline, heads, features(&class), problem.settings.ridge, self.critic.as_ref());
        let (range, mut rows) = (timeline.value_range(problem, &pay), observation_rows(sample));
        let mut findings = None;
        for improvement in 0..stance.improvements.max(1) {
            let acting = regression.act(policy, &steps.probabilities);
            let iterations = if self.critic.is_none() && improvement == 0 { 15 } else { 4 };
            (0..iterations).for_each(|_| regression.iterate(&pay, range, &acting, stance.outlook));
            findings.get_or_insert_with(|| self::findings(&timeline, &regression, heads, acting));
            if stance.improvements == 0 {
                break;
            }
            if problem.optimizer() == Optimizer::Adam {
                let count = rows.len().min(PROJECTED.1);
                let rows = &*rows.partial_shuffle(random, count).0;
                self.project(policy, steps, rows, &regression.values, stance);
            } else {
                let gradient = heads::pull_back(policy, steps, &regression.values);
                bounded_step(policy, (problem.optimizer(), &mut self.adam), sample, &gradient, 0.25 * stance.divergence);
            }
        }
        self.critic = Some(regression.critic);
        findings.expect("there is at least one fit")
    }

    /// A proximal natural step: tilts each state's distribution by exp(ηQ), with η set by the KL divergence, and fits the
    /// network to the result.
    fn project(&mut self, policy: &mut Network, steps: &VectorSteps, rows: &[u32], values: &[f64], stance: Stance) {
        let (actions, anchor) = (policy.spaces.actions.clone(), stance.anchor.unwrap_or(policy).clone());
        let (heads, continuous) = (Heads::of(&actions).count(), matches!(actions, Actions::Box(_)));
        // Each state has one distribution to tilt, or one for each component of a continuous action.
        let size = if continuous { NODES.len() } else { heads };
        let (mut logits, mut gains, mut places) = (Vec::new(), Vec::new(), Vec::new());
        let memory = if stance.anchor.is_some() { 1.0 } else { MEMORY };
        sweep(&anchor, &mut Pass::new(&anchor), steps, rows, None, |i, row| {
            let values = &values[rows[i] as usize * heads..][..heads];
            let Actions::Box(bounds) = &actions else {
                logits.extend(row.distribution.iter().map(|p| memory * p.ln()));
                return gains.extend(values);
            };
            for (j, bounds) in bounds.iter().enumerate() {
                for node in NODES {
                    let raw = f64::from(row.outputs[j]) + row.distribution[j] * node;
                    let u = if bounds.is_some() { raw.clamp(-1.0, 1.0) } else { raw };
                    logits.push(-0.5 * node * node);
                    gains.push(values[1 + 2 * j] * u + values[2 + 2 * j] * u * u);
                    places.push(raw);
                }
            }
        });
        let targets = tilted(&logits, &gains, size, stance.divergence);
        let (width, floor) = (actions.count(), 0.01 * stance.randomness);
        let least_variance = (0.1 + 0.3 * stance.randomness).powi(2) * f64::from(stance.anchor.is_none());
        let order: Vec<usize> = (0..rows.len()).cycle().take(rows.len().max(PROJECTED.0)).collect();
        let repeated: Vec<u32> = order.iter().map(|&i| rows[i]).collect();
        ascend(policy, &mut self.adam, (steps, &repeated), (64, 3e-3), |i, row| {
            let i = order[i];
            if continuous {
                for j in 0..width {
                    let (weights, places) =
                        (&targets[(i * width + j) * size..][..size], &places[(i * width + j) * size..][..size]);
                    let mean = dot(weights, places);
                    let variance: f64 = weights.iter().zip(places).map(|(w, x)| w * (x - mean).powi(2)).sum();
                    let current = row.distribution[j].powi(2);
                    row.slopes[j] += (mean - f64::from(row.outputs[j])) as f32;
                    row.deviation_slopes[j] += (1.04 * variance).max(least_variance) / current - 1.0;
                }
            } else {
                row.slopes
                    .iter_mut()
                    .zip(&targets[i * size..])
                    .zip(row.distribution)
                    .for_each(|((slope, target), p)| *slope += (target - p) as f32);
            }
            row.add_restraint(floor);
        });
    }
}

/// The distributions ∝ exp(logit + η gain), of `size` outcomes each, with η such that their mean KL divergence is `divergence`.
fn tilted(logits: &[f64], gains: &[f64], size: usize, divergence: f64) -> Vec<f64> {
    let tilt = |strength: f64, count: usize| {
        let mut all: Vec<f64> =
            logits.iter().zip(gains).take(count * size).map(|(logit, gain)| logit + strength * gain).collect();
        all.chunks_exact_mut(size).for_each(softmax);
        all
    };
    let spread = mean_and_error(
        &gains.chunks_exact(size).map(|gains| extent(gains.iter().copied())).map(|(low, high)| high - low).collect::<Vec<_>>(),
    )
    .0;
    if !spread.is_normal() {
        return tilt(0.0, logits.len());
    }
    // The states are in random order, so the first few hundred stand for all.
    let count = (logits.len() / size).min(400);
    let (before, mut range) = (tilt(0.0, count), (0.01f64, 10.0));
    for _ in 0..8 {
        let middle = (range.0 * range.1).sqrt();
        let moved: f64 =
            tilt(middle / spread, count).iter().zip(&before).filter(|(q, _)| **q > 0.0).map(|(q, p)| q * (q / p).ln()).sum();
        if moved > divergence * count as f64 { range.1 = middle } else { range.0 = middle }
    }
    tilt(range.0 / spread, logits.len())
}

fn findings(timeline: &Timeline, regression: &Regression, heads: Heads, acting: Acting) -> Findings {
    let (values, rows) = (regression.state_values(&acting), observation_rows(timeline.episodes));
    let best = |row: usize| {
        let own = &regression.values[row * heads.count()..][..heads.count()];
        let along = |terms: &[f64]| {
            extent([-1.0, 1.0, (-0.5 * terms[0] / terms[1]).clamp(-1.0, 1.0)].map(|u| terms[0] * u + terms[1] * u * u)).1
        };
        if heads.reach() == 1 { extent(own.iter().copied()).1 } else { own[0] + own[1..].chunks_exact(2).map(along).sum::<f64>() }
    };
    Findings {
        advantages: rows.iter().enumerate().map(|(step, &row)| regression.taken_value(step) - values[row as usize]).collect(),
        regrets: rows.iter().map(|&row| (best(row as usize) - values[row as usize]).max(0.0)).collect(),
        ratios: acting.ratios,
    }
}
