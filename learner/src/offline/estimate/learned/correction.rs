//! The two solves on a critic's features, on the fold that did not train it. They make its value doubly robust:
//!
//! ```text
//! value = ν·Q + Σ ω δ      δ = r + γQ′ - Q
//! ```
//!
//! The weights ω start as γᵗ over the episodes, which is the logged behaviour's own occupancy. So on its own log a policy's
//! value is its mean return, less noise, whatever the critic. The forward solve adds what balances the features under the policy:
//!
//! ```text
//! A = Σ φ (φ - γφ′)ᵀ      ω = ω₀ + φᵀ A⁺ᵀ (ν - Σ ω₀ (φ - γφ′))      Q += φᵀ A⁺ Σ φ δ
//! ```

use super::networks::{Critic, Pair, Setting};
use super::steps::Step;
use fitgrad_numerics::dense::{add_product, eigen, product};
use fitgrad_numerics::layers::Tape;
use fitgrad_numerics::vector::add_scaled;
use ndarray::{Array1, Array2, ArrayView1, Axis, s};

/// The steps that are described at a time.
pub(super) const BLOCK: usize = 256;
/// Episodes are dealt into this many groups in each fold, for the errors of the gradient.
pub(super) const GROUPS: usize = 12;

/// A critic on the steps that it did not see.
#[derive(Clone, Copy)]
pub(super) struct Held<'a> {
    pub setting: Setting<'a>,
    pub critic: &'a Critic,
    pub steps: &'a [Step],
    /// The episodes that start as future ones will, and their first observations.
    pub starts: &'a [(u32, u32)],
    /// ω₀ over γᵗ. It is zero for blocks of a few long episodes.
    pub share: f64,
    /// About how many steps count.
    pub span: f64,
}

/// What the solves found.
pub(super) struct Correction {
    pub value: f64,
    /// The same with a smaller class.
    pub coarse_value: f64,
    /// ω of each step.
    pub weights: Vec<f64>,
    /// δ of each step, under the corrected Q.
    pub residuals: Vec<f64>,
    /// Each episode's influence on the value.
    pub influences: Vec<f64>,
    /// The weights of Q on a row of [`Critic::describe`].
    pub of_values: Array1<f64>,
    /// What a further copy of each group would add to those, and to the weights of ω.
    pub changes: [Array2<f64>; 2],
}

pub(super) fn group_of(episode: u32) -> usize {
    episode as usize / 2 % GROUPS
}

impl Held<'_> {
    pub(super) fn rows(self, tape: &mut Tape, pairs: &[Pair]) -> Array2<f64> {
        let rows = self.critic.describe(self.setting, tape, pairs);
        Array2::from_shape_vec((pairs.len(), self.critic.width()), rows).expect("a row for each pair")
    }

    /// The policy's mean row at each of `nodes`.
    pub(super) fn expected(self, tape: &mut Tape, nodes: impl ExactSizeIterator<Item = u32> + Clone) -> Array2<f64> {
        let (width, all) = (self.critic.width(), self.critic.describe(self.setting, tape, &self.setting.chosen(nodes.clone())));
        let (mut rows, mut means) = (all.chunks_exact(width), vec![0.0; nodes.len() * width]);
        for (node, mean) in nodes.clone().zip(means.chunks_exact_mut(width)) {
            self.setting.draws.at(node).zip(&mut rows).for_each(|((weight, _), row)| add_scaled(mean, weight.into(), row));
        }
        Array2::from_shape_vec((nodes.len(), width), means).expect("a row for each node")
    }

    /// Shows `each` every block of steps, with its rows φ and φ - γφ′.
    fn sweep(self, mut each: impl FnMut(&[Step], &Array2<f64>, &Array2<f64>)) {
        let mut tape = Tape::default();
        for block in self.steps.chunks(BLOCK) {
            let now = self.rows(&mut tape, &block.iter().map(|step| self.setting.taken(step)).collect::<Vec<_>>());
            let mut differences = self.expected(&mut tape, block.iter().map(|step| step.node + 1));
            for ((mut next, own), step) in differences.rows_mut().into_iter().zip(now.rows()).zip(block) {
                next.zip_mut_with(&own, |next, own| *next = own - step.carry * *next);
            }
            each(block, &now, &differences);
        }
    }

    /// Shows `each` every start, with the policy's mean row there.
    fn sweep_starts(self, mut each: impl FnMut(u32, ArrayView1<f64>)) {
        let mut tape = Tape::default();
        for block in self.starts.chunks(BLOCK) {
            let rows = self.expected(&mut tape, block.iter().map(|start| start.1));
            block.iter().zip(rows.rows()).for_each(|(start, row)| each(start.0, row));
        }
    }

    /// A⁺ with a zero row and column for Q, and the number of features that count. Directions that the steps hardly fill, or
    /// that would take far longer than the span to fade, are left to the critic. A greater `coarseness` leaves more.
    fn inverse(self, gram: &Array2<f64>, moments: &Array2<f64>, coarseness: f64) -> (Array2<f64>, f64) {
        let (size, count, learning) = (gram.nrows() - 1, self.steps.len() as f64, self.setting.learning);
        let (values, vectors) = eigen(&gram.slice(s![..size, ..size]).to_owned());
        let floor = coarseness * learning.log_ridge * values.iter().sum::<f64>() / count;
        let whitening = vectors / &Array1::from_iter(values.iter().map(|value| (value.max(0.0) + floor).sqrt()));
        let matrix =
            product(whitening.t(), product(moments.slice(s![..size, ..size]).to_owned().view(), whitening.view()).view());
        // Tikhonov's inverse stays bounded where fitted iteration would diverge.
        let (squares, bases) = eigen(&product(matrix.t(), matrix.view()));
        let ridge = coarseness * (learning.log_damping / self.span).powi(2);
        let damped = &bases / &Array1::from_iter(squares.iter().map(|square| square.max(0.0) + ridge));
        let solved = product(product(damped.view(), bases.t()).view(), matrix.t());
        let mut inverse = Array2::zeros(gram.dim());
        inverse.slice_mut(s![..size, ..size]).assign(&product(product(whitening.view(), solved.view()).view(), whitening.t()));
        (inverse, squares.iter().map(|square| square.max(0.0) / (square.max(0.0) + ridge)).sum())
    }

    pub(super) fn correct(self) -> Correction {
        let (width, starts) = (self.critic.width(), self.starts.len() as f64);
        let (mut gram, mut moments) = (Array2::zeros((width, width)), Array2::zeros((width, width)));
        let (mut pulls, mut start) = (Array1::<f64>::zeros(width), Array1::<f64>::zeros(width));
        self.sweep_starts(|_, row| start.scaled_add(starts.recip(), &row));
        let (mut imbalance, mut plain_value) = (start.clone(), start[width - 1]);
        self.sweep(|block, now, differences| {
            add_product(&mut gram, now.t(), now.view());
            add_product(&mut moments, now.t(), differences.view());
            for ((step, own), difference) in block.iter().zip(now.rows()).zip(differences.rows()) {
                let residual = step.reward - difference[width - 1];
                pulls.scaled_add(residual, &own);
                imbalance.scaled_add(-self.share * step.weight, &difference);
                plain_value += self.share * step.weight * residual;
            }
        });
        let (inverse, freedom) = self.inverse(&gram, &moments, 1.0);
        let coarse_value =
            plain_value + imbalance.dot(&self.inverse(&gram, &moments, self.setting.learning.log_coarseness).0.dot(&pulls));
        let (mut of_values, of_weights) = (inverse.dot(&pulls), inverse.t().dot(&imbalance));
        let value = plain_value + imbalance.dot(&of_values);
        of_values[width - 1] = 1.0;

        // The residuals of a fit are smaller than its errors.
        let inflation = (1.0 - freedom / self.steps.len() as f64).max(0.1).recip();
        let (mut weights, mut influences) = (Vec::with_capacity(self.steps.len()), vec![0.0; self.setting.steps.episodes]);
        let [mut group_pulls, mut group_imbalances] = [(); 2].map(|()| Array2::<f64>::zeros((GROUPS, width)));
        let mut residuals = Vec::with_capacity(self.steps.len());
        let first_value = start.dot(&of_values);
        self.sweep_starts(|episode, row| {
            influences[episode as usize] += (row.dot(&of_values) - first_value) / starts;
            group_imbalances.row_mut(group_of(episode)).scaled_add(starts.recip(), &(&row - &start));
        });
        self.sweep(|block, now, differences| {
            for ((step, own), difference) in block.iter().zip(now.rows()).zip(differences.rows()) {
                let (weight, residual) =
                    (self.share * step.weight + own.dot(&of_weights), step.reward - difference.dot(&of_values));
                weights.push(weight);
                residuals.push(residual);
                influences[step.episode as usize] += inflation * weight * residual;
                group_pulls.row_mut(group_of(step.episode)).scaled_add(inflation * residual, &own);
                group_imbalances.row_mut(group_of(step.episode)).scaled_add(-weight, &difference);
            }
        });
        // Weights are shares of the whole, so what all groups have in common changes nothing.
        let common = group_imbalances.sum_axis(Axis(0)) / GROUPS as f64;
        let changes = [product(group_pulls.view(), inverse.t()), product((group_imbalances - common).view(), inverse.view())];
        Correction { value, coarse_value, weights, residuals, influences, of_values, changes }
    }
}
