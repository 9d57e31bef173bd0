//! The returns of many options, each an exponential tilt of one distribution that the state's options share.
//!
//! A row of outputs has the shared logits, and then one number for each option, where a head would take one for each atom.
//! Tilting a bell moves it and keeps its width, so the options of a state may differ in value by any amount.

use fitgrad_numerics::simd;
use serde::{Deserialize, Serialize};

/// A tilt of 1 raises the logits by this from each atom to the next.
const GAIN: f32 = 0.06;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Tilts {
    /// The number of options, or zero if they have heads of their own.
    pub options: usize,
    /// What a tilt of 1 adds to each atom's logit.
    ramp: Vec<f32>,
}

impl Tilts {
    pub(super) fn new(options: usize, atoms: usize) -> Self {
        Self { options, ramp: (0..atoms).map(|atom| GAIN * (atom as f32 - 0.5 * (atoms - 1) as f32)).collect() }
    }

    /// Turns rows of `outputs` into the logits of each one's action, packed at the start, and returns those.
    pub(super) fn of_taken<'a, 'b>(
        &self,
        outputs: &'a mut [f32],
        actions: impl ExactSizeIterator<Item = &'b [f32]>,
    ) -> &'a mut [f32] {
        let (atoms, rows) = (self.ramp.len(), actions.len());
        let width = outputs.len() / rows;
        for (row, action) in actions.enumerate() {
            let tilt = outputs[row * width + atoms + taken(action)];
            outputs.copy_within(row * width..row * width + atoms, row * atoms);
            simd::add_scaled(&mut outputs[row * atoms..][..atoms], tilt, &self.ramp);
        }
        &mut outputs[..rows * atoms]
    }

    /// Writes the logits of every option, from one row of `outputs`.
    pub(super) fn of_all(&self, outputs: &[f32], logits: &mut [f32]) {
        let (shared, tilts) = outputs.split_at(self.ramp.len());
        simd::vectorised(
            #[inline(always)]
            || {
                for (logits, tilt) in logits.chunks_exact_mut(shared.len()).zip(tilts) {
                    logits.copy_from_slice(shared);
                    simd::add_scaled(logits, *tilt, &self.ramp);
                }
            },
        );
    }

    /// Completes a row of `derivatives` that starts with the derivatives by the logits of `action`.
    pub(super) fn pull_back(&self, action: &[f32], derivatives: &mut [f32]) {
        let (by_logits, by_tilts) = derivatives.split_at_mut(self.ramp.len());
        by_tilts[taken(action)] = simd::dot(by_logits, &self.ramp);
    }
}

fn taken(action: &[f32]) -> usize {
    action.iter().position(|&weight| weight > 0.0).expect("an action was taken")
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_numerics::atoms::Atoms;

    #[test]
    fn a_tilt_moves_a_bell_by_its_variance() {
        let (tilts, variance) = (Tilts::new(3, 32), 4.0);
        let bell = (0..32).map(|atom| -(atom as f32 - 14.0).powi(2) / (2.0 * variance));
        let (outputs, mut logits, mut means) = (bell.chain([0.0, 5.0, -3.0]).collect::<Vec<_>>(), vec![0.0; 96], Vec::new());
        tilts.of_all(&outputs, &mut logits);
        let actions = [[0.0, 0.0, 1.0], [0.0, 1.0, 0.0]];
        let mut twice = outputs.repeat(2);
        assert_eq!(tilts.of_taken(&mut twice, actions.iter().map(|own| &own[..])), [&logits[64..], &logits[32..64]].concat());
        Atoms::new(&Vec::from_iter((0..32).map(|atom| atom as f32 / 31.0))).softmax(&mut logits, &mut means);
        for (mean, tilt) in means.iter().zip(&outputs[32..]) {
            assert!((31.0 * mean - (14.0 + GAIN * tilt * variance)).abs() < 1e-2, "{means:?}");
        }
    }

    #[test]
    fn the_slope_by_a_tilt_is_that_of_the_logits_which_it_moves() {
        let (tilts, action) = (Tilts::new(2, 16), [0.0, 1.0]);
        let weights: Vec<f32> = (0..16).map(|atom| (atom as f32).sin()).collect();
        let objective = |tilt: f32| {
            let mut outputs = [&[0.5; 16][..], &[9.0, tilt]].concat();
            simd::dot(tilts.of_taken(&mut outputs, [&action[..]].into_iter()), &weights)
        };
        let mut derivatives = [&weights[..], &[0.0; 2]].concat();
        tilts.pull_back(&action, &mut derivatives);
        assert!(derivatives[16] == 0.0 && (derivatives[17] - (objective(2.0) - objective(1.0))).abs() < 1e-4, "{derivatives:?}");
    }
}
