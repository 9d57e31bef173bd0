//! The sampling error of a fitted gradient.
//!
//! An episode's influence on the gradient is a mixed derivative of the utility, by the episode's weight and by θ. It can
//! be had by a refit for each episode, or by one for each parameter. Where both are too many, random multipliers on the
//! episodes estimate the same sum of squares.

use super::design::Weights;
use super::fit::Fit;
use super::{Asked, Interval, Study};
use crate::utility::Utility;
use fitgrad_common::Result;
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::random::{Purpose, Random, stream};
use fitgrad_numerics::dense::product;
use fitgrad_numerics::threads::pooled;
use fitgrad_numerics::vector::{dot, mean_and_error, quantile, scaled, shifted};
use ndarray::Array2;
use rand::RngExt;
use rayon::prelude::*;

/// The size of a finite difference, in weights or logits.
const STEP: f64 = 1e-5;
/// About how many operations the refits may take, beyond the fewest that are needed.
const EFFORT: usize = 4_000_000_000;

/// The covariance of the gradient, if it was asked for.
type Covariance = Option<Array2<f64>>;

/// `work(0)`, `work(1)`, ... on all cores, with a check between batches.
fn in_parallel<T: Send>(count: usize, asked: Asked, work: impl Fn(usize) -> T + Sync) -> Result<Vec<T>> {
    let mut results = Vec::with_capacity(count);
    for first in (0..count).step_by(32) {
        (asked.check)()?;
        pooled(|| results.par_extend((first..count.min(first + 32)).into_par_iter().map(&work)));
    }
    Ok(results)
}

/// The sums of squares of the columns of `rows`, and if asked all their products.
pub(super) fn second_moments(rows: &[Vec<f64>], asked: Asked) -> (Vec<f64>, Covariance) {
    let mut squares = vec![0.0; rows[0].len()];
    rows.iter().for_each(|row| squares.iter_mut().zip(row).for_each(|(sum, x)| *sum += x * x));
    let matrix = asked.covariance.then(|| Array2::from_shape_fn((rows.len(), squares.len()), |(i, j)| rows[i][j]));
    (squares, matrix.map(|matrix| product(matrix.t(), matrix.view())))
}

/// How often each of `count` episodes is drawn in one resample.
pub(super) fn resample(count: usize, random: &mut Random) -> Vec<f64> {
    let mut times = vec![0.0; count];
    (0..count).for_each(|_| times[random.random_range(0..count)] += 1.0);
    times
}

/// Percentile intervals around `point`, from `replicates` of it. The covariance leaves out the first number, the utility.
pub(super) fn percentiles(point: Vec<f64>, replicates: &[Vec<f64>], asked: Asked) -> (Interval<Vec<f64>>, Covariance) {
    let (mut all, mut means, tail) =
        (Interval { estimate: point, ..Interval::default() }, Vec::new(), 0.5 - 0.5 * asked.confidence);
    for j in 0..all.estimate.len() {
        let column: Vec<f64> = replicates.iter().map(|replicate| replicate[j]).collect();
        let (mean, error) = mean_and_error(&column);
        means.push(mean);
        all.std_error.push(error * (column.len() as f64).sqrt());
        all.lower.push(quantile(&column, tail).min(all.estimate[j]));
        all.upper.push(quantile(&column, 1.0 - tail).max(all.estimate[j]));
    }
    let deviation = |replicate: &Vec<f64>| {
        scaled((replicates.len() as f64 - 1.0).sqrt().recip(), &shifted(&replicate[1..], -1.0, &means[1..]))
    };
    (all, second_moments(&replicates.iter().map(deviation).collect::<Vec<_>>(), asked).1)
}

impl Study<'_> {
    /// About how many operations a refit takes.
    pub(super) fn refit_cost(&self) -> usize {
        let (design, stages) = (&self.design, self.problem.objective.horizon.unwrap_or(1) as usize);
        let solve = match &design.basis {
            Some(basis) => 4 * design.node.len() * basis.features.ncols() * stages,
            None if stages > 1 => 0,
            None => design.nodes.min(750).pow(3) / 40 + if design.nodes > 750 { 300 * design.next.len() } else { 0 },
        };
        solve + 20 * (design.next.len() + design.node.len()) * stages
    }

    /// The variances of the gradient, and if asked its covariance, by the infinitesimal jackknife over episodes.
    pub(super) fn jackknife(&self, weights: &Weights, fit: &Fit, asked: Asked) -> Result<(Vec<f64>, Covariance)> {
        let (episodes, cost) = (self.design.lengths.len(), self.refit_cost() + self.design.steps.len());
        let multipliers = (EFFORT / cost).min(30_000_000 / self.parameters()).clamp(100, 2000);
        // Refits reuse the factors, so the base is refitted likewise and the difference holds no rounding of theirs.
        let base = self.fit(weights, Some(fit));
        if let Policy::Tabular(policy) = self.policy
            && self.parameters() <= episodes.min(multipliers.max(500))
            && (!asked.covariance || episodes * self.parameters() <= 200_000_000)
        {
            return self.by_parameter(policy, weights, (fit, &base), asked);
        }
        let exact = episodes <= multipliers;
        let rows = in_parallel(episodes.min(multipliers), asked, |i| {
            let mut random = stream(self.problem.settings.seed, Purpose::Resample, i as u64);
            let sign = |episode| if exact { f64::from(episode == i) } else { 2.0 * f64::from(random.random::<bool>()) - 1.0 };
            let signs: Vec<f64> = (0..episodes).map(sign).collect();
            let moved = self.fit(&self.design.weigh(|episode| 1.0 + STEP * signs[episode]), Some(fit));
            let scale = STEP * if exact { 1.0 } else { (multipliers as f64).sqrt() };
            self.gradient(&scaled(1.0 / scale, &shifted(&moved.sensitivity, -1.0, &base.sensitivity)))
        })?;
        Ok(second_moments(&rows, asked))
    }

    fn parameters(&self) -> usize {
        self.policy.parameter_count()
    }

    fn by_parameter(
        &self,
        policy: &Tabular,
        weights: &Weights,
        (fit, base): (&Fit, &Fit),
        asked: Asked,
    ) -> Result<(Vec<f64>, Covariance)> {
        let (before, keep) = (base.episode_influences(&self.design, weights), asked.covariance);
        let columns = in_parallel(self.parameters(), asked, |j| {
            let mut probabilities = policy.probabilities.clone();
            probabilities[j] *= STEP.exp();
            let probabilities = Tabular::from_weights(policy.table.clone(), probabilities).probabilities;
            let moved = Fit::new(&self.design, weights, &probabilities, self.smoothed(), Some(fit));
            let column = scaled(1.0 / STEP, &shifted(&moved.episode_influences(&self.design, weights), -1.0, &before));
            (dot(&column, &column), if keep { column } else { Vec::new() })
        })?;
        let matrix = keep.then(|| Array2::from_shape_fn((columns.len(), before.len()), |(j, episode)| columns[j].1[episode]));
        Ok((columns.iter().map(|column| column.0).collect(), matrix.map(|matrix| product(matrix.view(), matrix.t()))))
    }

    /// Percentile intervals from refits on episodes drawn with replacement.
    pub(super) fn bootstrap(&self, point: Vec<f64>, resamples: usize, asked: Asked) -> Result<(Interval<Vec<f64>>, Covariance)> {
        let replicates = in_parallel(resamples, asked, |i| {
            let times = resample(self.design.lengths.len(), &mut stream(self.problem.settings.seed, Purpose::Resample, i as u64));
            let fit = self.fit(&self.design.weigh(|episode| times[episode]), None);
            [&[self.problem.goal.value(&fit.occupancy)], &self.gradient(&fit.sensitivity)[..]].concat()
        })?;
        Ok(percentiles(point, &replicates, asked))
    }
}
