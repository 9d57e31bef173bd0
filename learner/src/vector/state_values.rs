//! The critic of the on-policy estimators: V, linear in a few features, fitted to the latest round.

use super::features::Features;
use super::passes::observation_rows;
use super::timeline::Timeline;
use crate::problem::{Class, Problem};
use fitgrad_numerics::dense::Lu;
use fitgrad_numerics::simd;
use fitgrad_numerics::vector::mean_and_error;
use serde::{Deserialize, Serialize};

/// λ of the returns, as in generalised advantage estimation.
pub(super) const TRACE: f64 = 0.92;

/// V = offset + unit × ψᵀw.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StateValues {
    features: Features,
    weights: Vec<f32>,
    offset: f64,
    unit: f64,
}

impl StateValues {
    /// The function class. The usual one is small, since it runs on every step.
    pub(super) fn class(problem: &Problem, inputs: usize) -> Class {
        match &problem.settings.class {
            Class::Usual => Class::Fourier((12 * inputs).clamp(48, 256).next_multiple_of(16)),
            class => class.clone(),
        }
    }

    fn append(&self, features: &[f32], values: &mut Vec<f64>) {
        simd::vectorised(
            #[inline(always)]
            || {
                for row in features.chunks_exact(self.weights.len()) {
                    values.push(self.offset + self.unit * f64::from(simd::dot(row, &self.weights)));
                }
            },
        );
    }

    /// V of each observation.
    pub(super) fn at(&self, observations: &[f32]) -> Vec<f64> {
        let mut values = Vec::new();
        self.features.blocks(observations, |block| self.append(block, &mut values));
        values
    }

    /// Fits V on `features` to steps that pay `pay`, by a few iterations that start from the `earlier` critic.
    pub(super) fn fit(problem: &Problem, timeline: &Timeline, pay: &[f64], features: Features, earlier: Option<&Self>) -> Self {
        let (all, width, rows) =
            (features.compute(&timeline.observations), features.width(), observation_rows(timeline.episodes));
        let own = |step: usize| &all[rows[step] as usize * width..][..width];
        let mut gram = simd::gram(rows.len(), width, |step, row| row.copy_from_slice(own(step)));
        let trace = gram.diag().sum();
        let ridge = problem.settings.ridge.unwrap_or(0.02 * trace / rows.len() as f64).max(1e-8 * trace);
        gram.diag_mut().mapv_inplace(|x| x + ridge);
        let (lu, range) = (Lu::new(&gram), timeline.value_range(problem, pay));
        let mut values = earlier.map_or_else(|| vec![0.0; all.len() / width], |critic| critic.at(&timeline.observations));
        let mut critic = Self { features, weights: Vec::new(), offset: 0.0, unit: (range.1 - range.0).max(1e-100) };
        for _ in 0..3 {
            let targets = timeline.returns(pay, &values, range, |_, row| (TRACE, values[row]));
            critic.offset = mean_and_error(&targets).0;
            let mut sums = vec![0.0; width];
            simd::vectorised(
                #[inline(always)]
                || {
                    for (step, target) in targets.iter().enumerate() {
                        let scale = (target - critic.offset) / critic.unit;
                        sums.iter_mut().zip(own(step)).for_each(|(sum, &x)| *sum += scale * f64::from(x));
                    }
                },
            );
            critic.weights =
                lu.solve(&sums, false).iter().map(|&x| if (x as f32).is_finite() { x as f32 } else { 0.0 }).collect();
            values.clear();
            critic.append(&all, &mut values);
        }
        critic
    }
}
