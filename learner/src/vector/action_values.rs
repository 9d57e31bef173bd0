//! The fitted critic: Q by repeated ridge regression on Retrace targets.
//!
//! One-step regressions on random features diverge off-policy. Multi-step targets, clipped to the range that the rewards
//! allow, cannot. Actions differ far less than states do, so each action's weights are held near a fit that all share.

use super::features::Features;
use super::heads::Heads;
use super::passes::{all_rows, observation_rows, sweep};
use super::timeline::Timeline;
use fitgrad_common::policy::network::{Network, Pass};
use fitgrad_numerics::dense::Lu;
use fitgrad_numerics::simd::{self, Left, padded};
use fitgrad_numerics::vector::{add_scaled, dot, quantile};
use ndarray::{Array2, s};
use serde::{Deserialize, Serialize};

/// λ of Retrace (Munos and others, 2016).
const TRACE: f64 = 0.95;
/// The usual ridge, as a share of one step's squared features.
const RIDGE: f64 = 1e-3;

/// Q = offset + unit × ψᵀw, for each head.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ActionValues {
    features: Features,
    /// A row of padded heads for each feature.
    weights: Vec<f32>,
    /// What each head is where the regression has no data.
    offsets: Vec<f64>,
    unit: f64,
}

impl ActionValues {
    fn append(&self, features: &[f32], values: &mut Vec<f64>) {
        let (width, stride) = (self.features.width(), padded(self.offsets.len()));
        let (mut products, zeros) = (vec![0.0; features.len() / width * stride], vec![0.0; stride]);
        simd::multiply(&mut products, Left::rows(features, width), &self.weights, stride, Some(&zeros));
        values.extend(
            products
                .chunks_exact(stride)
                .flat_map(|row| row.iter().zip(&self.offsets).map(|(&x, offset)| offset + self.unit * f64::from(x))),
        );
    }

    /// The value of each head at each observation.
    pub(super) fn at(&self, observations: &[f32]) -> Vec<f64> {
        let mut values = Vec::new();
        self.features.blocks(observations, |block| self.append(block, &mut values));
        values
    }
}

/// The regression for one sample of episodes, factored once for all its iterations.
pub(super) struct Regression<'a> {
    timeline: &'a Timeline<'a>,
    heads: Heads<'a>,
    rows: Vec<u32>,
    /// ψ of each observation.
    features: Vec<f32>,
    /// The factors of each discrete action's Gram matrix, or of the one that a continuous action's heads share.
    factors: Vec<Lu>,
    /// The factors for all actions together, and the penalty that pulls each action's weights towards that fit.
    shared: Lu,
    pull: f64,
    pub critic: ActionValues,
    /// The value of each head at each observation.
    pub values: Vec<f64>,
}

/// What a policy does on a sample.
pub(super) struct Acting {
    /// The expectation of each head at each observation.
    pub expectations: Vec<f64>,
    /// π/μ of each step.
    pub ratios: Vec<f64>,
}

impl<'a> Regression<'a> {
    pub(super) fn new(
        timeline: &'a Timeline<'a>,
        heads: Heads<'a>,
        features: Features,
        ridge: Option<f64>,
        earlier: Option<&ActionValues>,
    ) -> Self {
        let (steps, rows, width) = (timeline.episodes.vector(), observation_rows(timeline.episodes), features.width());
        let all = features.compute(&timeline.observations);
        let mut groups = vec![Vec::new(); heads.count() / heads.reach()];
        (0..rows.len()).for_each(|step| groups[heads.taken(steps, step).next().map_or(0, |taken| taken.0)].push(step));
        let gram = |group: &Vec<usize>| {
            simd::gram(group.len(), heads.reach() * width, |i, row| {
                let own = &all[rows[group[i]] as usize * width..][..width];
                for (part, (_, x)) in row.chunks_exact_mut(width).zip(heads.taken(steps, group[i])) {
                    part.iter_mut().zip(own).for_each(|(to, from)| *to = x as f32 * from);
                }
            })
        };
        let grams: Vec<Array2<f64>> = groups.iter().map(gram).collect();
        let mut total = grams.iter().fold(Array2::zeros((width, width)), |total, gram| total + gram.slice(s![..width, ..width]));
        let size = total.diag().sum() / rows.len() as f64;
        // The floor stays above the rounding of the `f32` products.
        let penalty = |share: f64| ridge.unwrap_or(share * size).max(1e-8 * size * rows.len() as f64).max(1e-6);
        // The more axes, the thinner the data lie, and the more an action that was not taken nearby must borrow.
        // The heads of a continuous action already share every step, and need less.
        let power = if heads.reach() == 1 { 2 } else { 4 };
        let (light, pull) = (penalty(RIDGE), penalty((timeline.axes() as f64 / 10.0).powi(power).clamp(RIDGE, 3.0)));
        total.diag_mut().mapv_inplace(|x| x + light);
        let factor = |mut gram: Array2<f64>| {
            gram.diag_mut().mapv_inplace(|x| x + pull);
            Lu::new(&gram)
        };
        let factors = grams.into_iter().map(factor).collect();
        let values =
            earlier.map_or_else(|| vec![0.0; all.len() / width * heads.count()], |critic| critic.at(&timeline.observations));
        let critic = ActionValues { features, weights: Vec::new(), offsets: vec![0.0; heads.count()], unit: 1.0 };
        Self { timeline, heads, rows, features: all, factors, shared: Lu::new(&total), pull, critic, values }
    }

    /// Runs `policy` over the sample. Where a log has no probabilities, they are taken from `behaviour`.
    pub(super) fn act(&self, policy: &Network, behaviour: &[f32]) -> Acting {
        let (steps, mut acting) = (self.timeline.episodes.vector(), Acting { expectations: Vec::new(), ratios: Vec::new() });
        sweep(policy, &mut Pass::new(policy), steps, &all_rows(steps), None, |i, row| {
            self.heads.expect(row, &mut acting.expectations);
            let step = acting.ratios.len();
            if self.rows.get(step) == Some(&(i as u32)) {
                acting.ratios.push(row.likelihood(step) / f64::from(behaviour[step]).max(1e-30));
            }
        });
        acting
    }

    /// V of each observation.
    pub(super) fn state_values(&self, acting: &Acting) -> Vec<f64> {
        self.values
            .chunks_exact(self.heads.count())
            .zip(acting.expectations.chunks_exact(self.heads.count()))
            .map(|(q, p)| dot(q, p))
            .collect()
    }

    /// Q of a step's own action.
    pub(super) fn taken_value(&self, step: usize) -> f64 {
        let values = &self.values[self.rows[step] as usize * self.heads.count()..];
        self.heads.taken(self.timeline.episodes.vector(), step).map(|(head, x)| x * values[head]).sum()
    }

    /// One iteration. Away from the data, Q tends to the quantile `outlook` of the targets.
    pub(super) fn iterate(&mut self, pay: &[f64], range: (f64, f64), acting: &Acting, outlook: f64) {
        let values: Vec<f64> = self.state_values(acting).iter().map(|value| value.max(range.0).min(range.1)).collect();
        let onward = |step: usize, _| (TRACE * acting.ratios[step].min(1.0), self.taken_value(step).max(range.0).min(range.1));
        self.fit(&self.timeline.returns(pay, &values, range, onward), range, outlook);
    }

    /// Regresses `targets`, first for all actions together and then for each.
    fn fit(&mut self, targets: &[f64], range: (f64, f64), outlook: f64) {
        let (steps, heads, width) = (self.timeline.episodes.vector(), self.heads, self.critic.features.width());
        let (offset, unit) = (quantile(targets, outlook), (range.1 - range.0).max(1e-100));
        let (mut sums, mut partial) = (vec![0.0; heads.count() * width], vec![0.0f32; heads.count() * width]);
        for (number, chunk) in targets.chunks(256).enumerate() {
            simd::vectorised(
                #[inline(always)]
                || {
                    for (step, target) in (number * 256..).zip(chunk) {
                        let own = &self.features[self.rows[step] as usize * width..][..width];
                        for (head, x) in heads.taken(steps, step) {
                            simd::add_scaled(&mut partial[head * width..][..width], (x * (target - offset) / unit) as f32, own);
                        }
                    }
                },
            );
            sums.iter_mut().zip(&mut partial).for_each(|(sum, part)| *sum += f64::from(std::mem::take(part)));
        }
        let mut common = vec![0.0; width];
        sums.chunks_exact(heads.reach() * width).for_each(|sums| add_scaled(&mut common, 1.0, sums));
        let common = self.shared.solve(&common, false);
        sums.chunks_exact_mut(heads.reach() * width).for_each(|sums| add_scaled(sums, self.pull, &common));
        let solved: Vec<f64> = self
            .factors
            .iter()
            .zip(sums.chunks_exact(heads.reach() * width))
            .flat_map(|(lu, sums)| lu.solve(sums, false))
            .collect();
        // A fit that is not finite is dropped, and the last one stands.
        if solved.iter().all(|x| (*x as f32).is_finite()) || self.critic.weights.is_empty() {
            let stride = padded(heads.count());
            self.critic.weights = vec![0.0; width * stride];
            solved
                .iter()
                .enumerate()
                .filter(|(_, x)| (**x as f32).is_finite())
                .for_each(|(i, &x)| self.critic.weights[i % width * stride + i / width] = x as f32);
            self.critic.offsets =
                (0..heads.count()).map(|head| if heads.reach() == 1 || head == 0 { offset } else { 0.0 }).collect();
            self.critic.unit = unit;
            self.values.clear();
            self.critic.append(&self.features, &mut self.values);
        }
    }
}

/// How unusual each step's next observation is: the logarithm of its leverage on a few random features.
pub(super) fn novelty(timeline: &Timeline, features: &Features) -> Vec<f64> {
    let (all, width) = (features.compute(&timeline.observations), features.width());
    let mut gram = simd::gram(all.len() / width, width, |i, row| row.copy_from_slice(&all[i * width..][..width]));
    let ridge = 1e-4 * gram.diag().sum() / width as f64;
    gram.diag_mut().mapv_inplace(|x| x + ridge);
    let lu = Lu::new(&gram);
    let inverse: Vec<f32> = (0..width)
        .flat_map(|i| lu.solve(&(0..width).map(|j| f64::from(i == j)).collect::<Vec<_>>(), false))
        .map(|x| x as f32)
        .collect();
    let mut products = vec![0.0; all.len()];
    simd::multiply(&mut products, Left::rows(&all, width), &inverse, width, None);
    let leverage = |row: usize| {
        simd::vectorised(
            #[inline(always)]
            || simd::dot(&all[row * width..][..width], &products[row * width..][..width]),
        )
    };
    observation_rows(timeline.episodes).iter().map(|&row| f64::from(leverage(row as usize + 1)).max(1e-9).ln()).collect()
}
