//! The activation h = max(0, gain × z / rms(z) + bias): RMSNorm (Zhang and Sennrich, 2019), then a rectifier.
//!
//! Rows are padded with zeros to whole [`WIDE_LANES`](crate::simd::WIDE_LANES), and a padded gain is zero.

use crate::simd::{instructions, wide_dot};
use pulp::{Simd, WithSimd};

/// Added to the mean square, so that a row of zeros stays finite.
pub const EPSILON: f32 = 1e-6;

/// Normalises the rows of `sums` in place, and writes their `activations` and their `scales` 1 / rms.
pub(crate) struct Forward<'a> {
    pub sums: &'a mut [f32],
    pub activations: &'a mut [f32],
    pub scales: &'a mut [f32],
    pub bias: &'a [f32],
    pub gain: &'a [f32],
    /// The units of a row, without its padding.
    pub units: usize,
}

impl Forward<'_> {
    pub(crate) fn run(self) {
        instructions().dispatch(self);
    }
}

impl WithSimd for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let width = self.gain.len();
        for (scale, sums) in self.scales.iter_mut().zip(self.sums.chunks_exact(width)) {
            *scale = wide_dot(simd, sums, sums);
        }
        for scale in self.scales.iter_mut() {
            *scale = (*scale / self.units as f32 + EPSILON).sqrt().recip();
        }
        let (bias, gain) = (S::as_simd_f32s(self.bias).0, S::as_simd_f32s(self.gain).0);
        let rows = self.sums.chunks_exact_mut(width).zip(self.activations.chunks_exact_mut(width));
        for ((sums, activations), &scale) in rows.zip(&*self.scales) {
            let units = S::as_mut_simd_f32s(sums).0.iter_mut().zip(S::as_mut_simd_f32s(activations).0);
            for ((sum, activation), (&gain, &bias)) in units.zip(gain.iter().zip(bias)) {
                *sum = simd.mul_f32s(*sum, simd.splat_f32s(scale));
                *activation = simd.max_f32s(simd.mul_add_f32s(*sum, gain, bias), simd.splat_f32s(0.0));
            }
        }
    }
}

/// Turns the derivatives by the activations into those by the sums, and adds to those by the bias and the gain.
pub(crate) struct Backward<'a> {
    pub derivatives: &'a mut [f32],
    /// The sums, as [`Forward`] left them.
    pub sums: &'a [f32],
    pub activations: &'a [f32],
    pub scales: &'a [f32],
    pub gain: &'a [f32],
    pub units: usize,
    /// A row for the bias, and one for the gain.
    pub gradient: &'a mut [f32],
}

impl Backward<'_> {
    pub(crate) fn run(self) {
        instructions().dispatch(self);
    }
}

impl WithSimd for Backward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (width, zero) = (self.gain.len(), simd.splat_f32s(0.0));
        let gain = S::as_simd_f32s(self.gain).0;
        let (by_bias, by_gain) = S::as_mut_simd_f32s(self.gradient).0.split_at_mut(gain.len());
        let by_gain = &mut by_gain[..gain.len()];
        let forward = self.sums.chunks_exact(width).zip(self.activations.chunks_exact(width)).zip(self.scales);
        for (derivatives, ((sums, activations), &scale)) in self.derivatives.chunks_exact_mut(width).zip(forward) {
            let derivatives = &mut S::as_mut_simd_f32s(derivatives).0[..gain.len()];
            let sums = &S::as_simd_f32s(sums).0[..gain.len()];
            let activations = &S::as_simd_f32s(activations).0[..gain.len()];
            let mut along = zero;
            for i in 0..gain.len() {
                let slope = simd.select_f32s(simd.greater_than_f32s(activations[i], zero), derivatives[i], zero);
                by_bias[i] = simd.add_f32s(by_bias[i], slope);
                by_gain[i] = simd.mul_add_f32s(slope, sums[i], by_gain[i]);
                derivatives[i] = simd.mul_f32s(slope, gain[i]);
                along = simd.mul_add_f32s(derivatives[i], sums[i], along);
            }
            // Normalising discards any change along the row itself.
            let discarded = simd.splat_f32s(simd.reduce_sum_f32s(along) * (-1.0 / self.units as f32));
            for (slope, &sum) in derivatives.iter_mut().zip(sums) {
                *slope = simd.mul_f32s(simd.mul_add_f32s(sum, discarded, *slope), simd.splat_f32s(scale));
            }
        }
    }
}
