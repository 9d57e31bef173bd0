//! What each number of an action does to the next state, to first order.
//!
//! One step's action often moves the value far less than the state does, so a critic that must learn the two apart gets the
//! action's part wrong. With B from the regression x′ - x ≈ A x + B a + c, the critic reads x + B a in place of x, an
//! *afterstate*. Whatever it learns of how the value varies with the state then tells it about the action too.

use crate::replay::batch::{Pairs, Transitions};
use fitgrad_numerics::dense::Lu;
use fitgrad_numerics::simd::{self, Left, WIDE_LANES};
use serde::{Deserialize, Serialize};

/// The most inputs of x that are regressors. The critic sees the action too, so a B that is somewhat off does no harm.
const MOST_REGRESSORS: usize = 128;
/// The ridge of the regression, for each step.
const RIDGE: f64 = 1e-3;
/// The least weight of a new regression in the running mean that is B.
const RATE: f32 = 0.1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Effects {
    /// B, as a row over the state's inputs for each number of the action. It is empty before the first regression.
    rows: Vec<f32>,
    /// The number of those inputs.
    inputs: usize,
    regressions: u32,
}

impl Effects {
    /// The length of a row, with its padding.
    #[inline(always)]
    fn width(&self) -> usize {
        self.inputs.next_multiple_of(WIDE_LANES)
    }

    /// Moves B towards its least-squares estimate on `transitions`, for their first `inputs` inputs.
    pub(super) fn regress(&mut self, transitions: &Transitions, inputs: usize) {
        let Transitions { now, next, .. } = transitions;
        let numbers = now.actions.len() / now.rows;
        let every = inputs.div_ceil(MOST_REGRESSORS);
        let size = (numbers + inputs.div_ceil(every) + 1).next_multiple_of(WIDE_LANES);
        self.inputs = inputs;
        let width = self.width();
        let (mut regressors, mut changes) = (vec![0.0; now.rows * size], vec![0.0; now.rows * width]);
        for (row, ((before, action), after)) in now.input_rows().zip(now.action_rows()).zip(next.input_rows()).enumerate() {
            let own = action.iter().chain(before[..inputs].iter().step_by(every)).chain(&[1.0]);
            regressors[row * size..].iter_mut().zip(own).for_each(|(to, from)| *to = *from);
            changes[row * width..]
                .iter_mut()
                .zip(&before[..inputs])
                .zip(after)
                .for_each(|((to, before), after)| *to = after - before);
        }
        let mut gram = simd::gram(now.rows, size, |row, to| to.copy_from_slice(&regressors[row * size..][..size]));
        gram.diag_mut().mapv_inplace(|x| x + RIDGE * now.rows as f64);
        let factors = Lu::new(&gram);
        let unit = |number: usize| Vec::from_iter((0..size).map(|i| f64::from(i == number)));
        let inverse: Vec<f32> = (0..numbers).flat_map(|number| factors.solve(&unit(number), false)).map(|x| x as f32).collect();
        let (mut moments, mut found) = (vec![0.0; size * width], vec![0.0; numbers * width]);
        simd::product(&mut moments, Left::transposed(&regressors, size), &changes, width);
        simd::product(&mut found, Left::rows(&inverse, size), &moments, width);

        self.regressions += 1;
        let rate = RATE.max((self.regressions as f32).recip());
        self.rows.resize(found.len(), 0.0);
        self.rows.iter_mut().zip(found).filter(|(_, new)| new.is_finite()).for_each(|(own, new)| *own += rate * (new - *own));
    }

    /// Writes B a for each of `pairs`, in padded rows. Before the first regression the rows are empty.
    pub(super) fn of(&self, pairs: &Pairs, effects: &mut Vec<f32>) {
        effects.resize(pairs.rows * self.width(), 0.0);
        if !effects.is_empty() {
            simd::product(effects, Left::rows(&pairs.actions, pairs.actions.len() / pairs.rows), &self.rows, self.width());
        }
    }

    /// Adds Bᵀ × the `derivatives` by a state's inputs to the `totals` by the action's numbers. `padded` is scratch space.
    #[inline(always)]
    pub(super) fn pull_back(&self, derivatives: &[f32], padded: &mut Vec<f32>, totals: &mut [f32]) {
        padded.resize(self.width(), 0.0);
        padded[..self.inputs].copy_from_slice(&derivatives[..self.inputs]);
        for (total, row) in totals.iter_mut().zip(self.rows.chunks_exact(self.width().max(1))) {
            *total += simd::dot(row, padded);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_common::random::{Purpose, normal, stream};

    #[test]
    fn the_effects_of_a_linear_system_are_found_though_its_actions_follow_its_state() {
        let mut random = stream(0, Purpose::Resample, 0);
        let (mut states, mut actions, mut next) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..2000 {
            let [x, y, noise, other] = [(); 4].map(|()| normal(&mut random) as f32);
            let action = [0.5 * noise - x, other];
            states.extend([x, y]);
            actions.extend(action);
            next.extend([0.7 * x + y + 0.3 * action[0], y - 0.2 * action[0] + 0.5 * action[1]]);
        }
        let pairs =
            |inputs: &[f32], actions| Pairs { rows: inputs.len() / 2, inputs: inputs.into(), actions, ..Pairs::default() };
        let transitions = Transitions { now: pairs(&states, actions), next: pairs(&next, Vec::new()), ..Transitions::default() };
        let (mut effects, mut moved, mut by_action) = (Effects::default(), Vec::new(), [0.0; 2]);
        effects.regress(&transitions, 2);
        effects.of(&pairs(&[0.0; 2], vec![1.0, 2.0]), &mut moved);
        effects.pull_back(&[1.0, 10.0], &mut Vec::new(), &mut by_action);
        for (found, expected) in moved[..2].iter().chain(&by_action).zip([0.3, 0.8, -1.7, 5.0]) {
            assert!((found - expected).abs() < 0.02, "{moved:?}, {by_action:?}");
        }
    }
}
