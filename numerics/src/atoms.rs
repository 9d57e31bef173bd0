//! Distributions on a few fixed values, the *atoms* (Bellemare, Dabney and Munos, 2017).

use crate::floats::Floats;
use crate::simd::{WIDE_LANES, exp_of_negative, instructions, wide_dot};
use pulp::{Simd, WithSimd};

/// The places of the atoms, which need not be evenly spaced.
#[derive(Clone)]
pub struct Atoms {
    places: Floats,
    /// One over the distance from each atom to the one below it, and to the one above it.
    below: Floats,
    above: Floats,
    /// The logit that each atom has before a network adds its own.
    prior: Floats,
}

impl Atoms {
    /// Atoms at these increasing `places`, whose number is a whole multiple of [`WIDE_LANES`].
    pub fn new(places: &[f32]) -> Self {
        assert!(!places.is_empty() && places.len().is_multiple_of(WIDE_LANES));
        let nearness: Vec<f32> = places.windows(2).map(|pair| (pair[1] - pair[0]).recip()).collect();
        let (below, above) = ([&[0.0], &nearness[..]].concat(), [&nearness[..], &[0.0]].concat());
        let nearest = nearness.iter().copied().fold(0.0, f32::max);
        let prior: Vec<f32> = below.iter().zip(&above).map(|(below, above)| 2.0 * (below.max(*above) / nearest).ln()).collect();
        Self { places: places.into(), below: below[..].into(), above: above[..].into(), prior: prior[..].into() }
    }

    /// Where each atom is.
    #[inline(always)]
    pub fn places(&self) -> &[f32] {
        &self.places
    }

    /// Turns rows of logits into probabilities, and writes the mean of each row.
    ///
    /// With logits of zero, an atom's probability goes as one over the square of its spacing. So atoms that are far out, where
    /// they are far apart, add little to a mean until there is evidence for them.
    pub fn softmax(&self, logits: &mut [f32], means: &mut Vec<f32>) {
        means.resize(logits.len() / self.places.len(), 0.0);
        instructions().dispatch(Softmax { places: &self.places, prior: &self.prior, logits, means });
    }

    /// Adds to `target` the distribution of `offset + slope × X`, where X has these `probabilities`.
    ///
    /// Each mass is shared between the two nearest atoms, which keeps the mean unless the mass lies beyond an end.
    #[inline(always)]
    pub fn project(&self, probabilities: &[f32], offset: f32, slope: f32, target: &mut [f32]) {
        let (first, last) = (self.places[0], self.places[self.places.len() - 1]);
        for (&mass, &place) in probabilities.iter().zip(self.places()) {
            let position = slope.mul_add(place, offset).clamp(first, last);
            // Each atom takes what its hat function gives, which costs less in vectors than two scattered additions do.
            for (((sum, &atom), &below), &above) in target.iter_mut().zip(self.places()).zip(&*self.below).zip(&*self.above) {
                let distance = position - atom;
                let share = distance.mul_add(if distance > 0.0 { -above } else { below }, 1.0);
                *sum = mass.mul_add(if share > 0.0 { share } else { 0.0 }, *sum);
            }
        }
    }
}

struct Softmax<'a> {
    places: &'a [f32],
    prior: &'a [f32],
    logits: &'a mut [f32],
    means: &'a mut [f32],
}

impl WithSimd for Softmax<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for row in self.logits.chunks_exact_mut(self.places.len()) {
            let row = S::as_mut_simd_f32s(row).0;
            for (logits, &prior) in row.iter_mut().zip(S::as_simd_f32s(self.prior).0) {
                *logits = simd.add_f32s(*logits, prior);
            }
            let top = simd.reduce_max_f32s(row.iter().fold(row[0], |top, &logits| simd.max_f32s(top, logits)));
            for logits in row {
                *logits = simd.sub_f32s(*logits, simd.splat_f32s(top));
            }
        }
        for logit in self.logits.iter_mut() {
            *logit = exp_of_negative(*logit);
        }
        for (row, mean) in self.logits.chunks_exact_mut(self.places.len()).zip(self.means) {
            let weights = S::as_mut_simd_f32s(row).0;
            let mut total = simd.splat_f32s(0.0);
            for &weights in &*weights {
                total = simd.add_f32s(total, weights);
            }
            let scale = simd.splat_f32s(simd.reduce_sum_f32s(total).recip());
            for weights in weights {
                *weights = simd.mul_f32s(*weights, scale);
            }
            *mean = wide_dot(simd, row, self.places);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example(atoms: &Atoms) -> (Vec<f32>, f32) {
        let mut logits: Vec<f32> = (0..atoms.places().len()).map(|i| 3.0 * (i as f32).sin() + 50.0).collect();
        let mut means = Vec::new();
        atoms.softmax(&mut logits, &mut means);
        (logits, means[0])
    }

    #[test]
    fn the_softmax_matches_the_one_in_doubles() {
        let (found, mean) = example(&Atoms::new(&Vec::from_iter((0..32).map(|atom| atom as f32 / 31.0))));
        let mut expected: Vec<f64> = (0..32).map(|i| 3.0 * f64::from(i).sin()).collect();
        crate::vector::softmax(&mut expected);
        assert!(found.iter().zip(&expected).all(|(&found, expected)| (f64::from(found) - expected).abs() < 1e-6));
        let plain: f64 = expected.iter().zip(0..).map(|(p, i)| p * f64::from(i) / 31.0).sum();
        assert!((f64::from(mean) - plain).abs() < 1e-6);
    }

    #[test]
    fn far_atoms_hardly_move_the_mean_before_anything_is_learned() {
        let places: Vec<f32> = (0..32).map(|atom| (0.4 * (atom - 29) as f32).sinh()).collect();
        let mut means = Vec::new();
        Atoms::new(&places).softmax(&mut [0.0; 32], &mut means);
        assert!(places[0] < -5e4 && means[0].abs() < 2.0, "{means:?}");
    }

    #[test]
    fn a_projection_on_uneven_atoms_keeps_the_mass_and_maps_the_mean() {
        let atoms = Atoms::new(&Vec::from_iter((0..48).map(|atom| (atom as f32 / 47.0).powi(3))));
        let (probabilities, mean) = example(&atoms);
        for (offset, slope, expected) in [(0.07, 0.9, 0.07 + 0.9 * mean), (0.4, 0.0, 0.4), (2.0, 0.5, 1.0), (-2.0, 0.5, 0.0)] {
            let mut target = vec![0.0; 48];
            atoms.project(&probabilities, offset, slope, &mut target);
            let found: f32 = target.iter().zip(atoms.places()).map(|(p, place)| p * place).sum();
            assert!((target.iter().sum::<f32>() - 1.0).abs() < 1e-5 && (found - expected).abs() < 1e-5, "{offset}, {slope}");
        }
    }
}
