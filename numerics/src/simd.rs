//! `f32` kernels, dispatched to the CPU's vector instructions at run time.
//!
//! Each output is one chain of fused multiply-adds in a fixed order, so a row's result does not depend on which
//! other rows share its batch. A general matrix library gives no such promise, and reproducible rollouts need it.

use crate::threads::pooled;
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;
use std::sync::LazyLock;

/// Widths given to [`multiply`] are multiples of this.
pub const LANES: usize = 8;

/// `width`, rounded up to whole [`LANES`].
pub const fn padded(width: usize) -> usize {
    width.next_multiple_of(LANES)
}

/// The widest instructions that the CPU has, or no more than AVX2 if the variable `FITGRAD_AVX2` is set.
#[inline]
pub(crate) fn instructions() -> Arch {
    static CHOSEN: LazyLock<Arch> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = pulp::x86::V3::try_new().filter(|_| std::env::var_os("FITGRAD_AVX2").is_some()) {
            return Arch::V3(simd);
        }
        Arch::new()
    });
    *CHOSEN
}

/// Runs `work`, which should be `#[inline(always)]`, with the widest instructions that the CPU has.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    instructions().dispatch(work)
}

/// The left factor of a product: element `(i, k)` is `values[i * row_step + k * depth_step]`.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    values: &'a [f32],
    row_step: usize,
    depth_step: usize,
}

impl<'a> Left<'a> {
    /// A matrix stored in rows of `width`.
    pub fn rows(values: &'a [f32], width: usize) -> Self {
        Self { values, row_step: width, depth_step: 1 }
    }

    /// The transpose of a matrix stored in rows of `width`.
    pub fn transposed(values: &'a [f32], width: usize) -> Self {
        Self { values, row_step: 1, depth_step: width }
    }
}

/// Sets `out` to `left · right + bias`, where `out` and `right` have rows of `width`. Without a bias, adds to `out`.
pub fn multiply(out: &mut [f32], left: Left, right: &[f32], width: usize, bias: Option<&[f32]>) {
    Product { out, left, right, width, start: bias.map_or(Start::Out, Start::Bias), triangle: None }.run();
}

/// Sets `out` to `left · right`, where `out` and `right` have rows of `width`.
pub fn product(out: &mut [f32], left: Left, right: &[f32], width: usize) {
    Product { out, left, right, width, start: Start::Zero, triangle: None }.run();
}

/// What a product is added to.
#[derive(Clone, Copy)]
enum Start<'a> {
    Zero,
    Bias(&'a [f32]),
    Out,
}

struct Product<'a> {
    out: &'a mut [f32],
    left: Left<'a>,
    right: &'a [f32],
    width: usize,
    start: Start<'a>,
    /// Computes only what reaches the lower triangle, where `out` starts at this row.
    triangle: Option<usize>,
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (rows, lanes) = (self.out.len() / self.width, S::F32_LANES);
        let mut column = 0;
        while column < self.width {
            let mut row = self.triangle.map_or(0, |first| column.saturating_sub(first).min(rows));
            // Vectors of sixteen come with twice the registers, which hold a tile that is twice as wide.
            let vectors = match (self.width - column) / lanes {
                4.. if lanes == 16 => 4,
                2.. => 2,
                _ => 1,
            };
            while row < rows {
                row += match (vectors, rows - row) {
                    (4, 6..) => self.tile::<S, 6, 4>(simd, row, column),
                    (4, 4..) => self.tile::<S, 4, 4>(simd, row, column),
                    (4, _) => self.tile::<S, 1, 4>(simd, row, column),
                    (2, 6..) => self.tile::<S, 6, 2>(simd, row, column),
                    (2, 4..) => self.tile::<S, 4, 2>(simd, row, column),
                    (2, 2..) => self.tile::<S, 2, 2>(simd, row, column),
                    (2, _) => self.tile::<S, 1, 2>(simd, row, column),
                    (_, 8..) => self.tile::<S, 8, 1>(simd, row, column),
                    _ => self.tile::<S, 1, 1>(simd, row, column),
                };
            }
            column += vectors * lanes;
        }
    }
}

impl Product<'_> {
    fn run(self) {
        assert!(self.width.is_multiple_of(LANES));
        // Vectors of sixteen do not divide every padded width.
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = pulp::x86::V3::try_new().filter(|_| !self.width.is_multiple_of(16)) {
            return Simd::vectorize(simd, self);
        }
        instructions().dispatch(self);
    }

    /// Computes `R` rows by `V` vectors in registers, and returns `R`.
    #[inline(always)]
    fn tile<S: Simd, const R: usize, const V: usize>(&mut self, simd: S, row: usize, column: usize) -> usize {
        let span = V * S::F32_LANES;
        let mut sums = [[simd.splat_f32s(0.0); V]; R];
        for (i, sum) in sums.iter_mut().enumerate() {
            let first = match self.start {
                Start::Zero => continue,
                Start::Bias(bias) => bias,
                Start::Out => &self.out[(row + i) * self.width..],
            };
            sum.copy_from_slice(S::as_simd_f32s(&first[column..column + span]).0);
        }
        let Left { values, row_step, depth_step } = self.left;
        let depth = self.right.len() / self.width;
        assert!(column + span <= self.width);
        macro_rules! accumulate {
            ($right:expr, $i:ident => $left:expr) => {
                let right = S::as_simd_f32s(&$right[column..column + span]).0;
                for $i in 0..R {
                    let factor = simd.splat_f32s($left);
                    for v in 0..V {
                        sums[$i][v] = simd.mul_add_f32s(factor, right[v], sums[$i][v]);
                    }
                }
            };
        }
        if depth_step == 1 {
            let lines: [&[f32]; R] = std::array::from_fn(|i| &values[(row + i) * row_step..][..depth]);
            for (k, right) in (0..depth).zip(self.right.chunks_exact(self.width)) {
                accumulate!(right, i => lines[i][k]);
            }
        } else {
            assert!(row + R <= depth_step);
            for (line, right) in values.chunks_exact(depth_step).zip(self.right.chunks_exact(self.width)) {
                let line = &line[row..row + R];
                accumulate!(right, i => line[i]);
            }
        }
        for (i, sum) in sums.iter().enumerate() {
            S::as_mut_simd_f32s(&mut self.out[(row + i) * self.width + column..][..span]).0.copy_from_slice(sum);
        }
        R
    }
}

/// `XᵀX` for `rows` rows of `width`, which `fill(index, row)` writes. Short sums are `f32`, and their total `f64`.
pub fn gram(rows: usize, width: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> ndarray::Array2<f64> {
    const BLOCK: usize = 128;
    const BLOCKS_PER_SUM: usize = 8;
    let part = |range: std::ops::Range<usize>| {
        let (mut total, mut sum, mut block) = (vec![0.0; width * width], vec![0.0; width * width], vec![0.0; BLOCK * width]);
        for (number, first) in range.clone().step_by(BLOCK).enumerate() {
            let block = &mut block[..BLOCK.min(range.end - first) * width];
            block.chunks_exact_mut(width).enumerate().for_each(|(i, row)| fill(first + i, row));
            Product {
                out: &mut sum,
                left: Left::transposed(block, width),
                right: block,
                width,
                start: Start::Out,
                triangle: Some(0),
            }
            .run();
            if (number + 1) % BLOCKS_PER_SUM == 0 || first + BLOCK >= range.end {
                total.iter_mut().zip(&mut sum).for_each(|(total, sum)| *total += f64::from(std::mem::take(sum)));
            }
        }
        total
    };
    // The split depends on the size alone, so the order of the sums is the same on any machine.
    let pieces = (rows * width * width / (1 << 29)).clamp(1, 8);
    let parts: Vec<Vec<f64>> = match pieces {
        1 => vec![part(0..rows)],
        _ => pooled(|| (0..pieces).into_par_iter().map(|i| part(rows * i / pieces..rows * (i + 1) / pieces)).collect()),
    };
    ndarray::Array2::from_shape_fn((width, width), |(i, j)| parts.iter().map(|part| part[i.max(j) * width + i.min(j)]).sum())
}

/// Writes the transpose of `rows` × `columns` values, which lie in rows of `width`, in rows of `out_width`.
pub fn transpose(out: &mut [f32], out_width: usize, values: &[f32], width: usize, (rows, columns): (usize, usize)) {
    let whole = rows / LANES * LANES;
    vectorised(
        #[inline(always)]
        || {
            for first in (0..whole).step_by(LANES) {
                let lines: [&[f32]; LANES] = std::array::from_fn(|i| &values[(first + i) * width..][..columns]);
                for (column, out) in (0..columns).zip(out.chunks_exact_mut(out_width)) {
                    out[first..first + LANES].copy_from_slice(&lines.map(|line| line[column]));
                }
            }
        },
    );
    for row in whole..rows {
        for column in 0..columns {
            out[column * out_width + row] = values[row * width + column];
        }
    }
}

/// The inner product of two rows of whole [`LANES`].
#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [[0.0f32; LANES]; 4];
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>().0.as_chunks::<4>(), b.as_chunks::<LANES>().0.as_chunks::<4>());
    for (a, b) in a.iter().zip(b) {
        for v in 0..4 {
            for i in 0..LANES {
                sums[v][i] = a[v][i].mul_add(b[v][i], sums[v][i]);
            }
        }
    }
    for (a, b) in a_rest.iter().zip(b_rest) {
        for i in 0..LANES {
            sums[0][i] = a[i].mul_add(b[i], sums[0][i]);
        }
    }
    let lanes: [f32; LANES] = std::array::from_fn(|i| (sums[0][i] + sums[1][i]) + (sums[2][i] + sums[3][i]));
    lanes.iter().sum()
}

/// Adds `scale * source` to `target`.
#[inline(always)]
pub fn add_scaled(target: &mut [f32], scale: f32, source: &[f32]) {
    target.iter_mut().zip(source).for_each(|(t, s)| *t = scale.mul_add(*s, *t));
}

/// Applies tanh, to within 2e-4, by Lambert's continued fraction cut at its ninth term.
pub fn tanh(values: &mut [f32]) {
    vectorised(
        #[inline(always)]
        || {
            for value in values {
                let x = value.clamp(-6.1, 6.1);
                let s = x * x;
                let above = (s + 990.0).mul_add(s, 135_135.0).mul_add(s, 4_729_725.0).mul_add(s, 34_459_425.0);
                let below = s.mul_add(45.0, 13_860.0).mul_add(s, 945_945.0).mul_add(s, 16_216_200.0).mul_add(s, 34_459_425.0);
                *value = x * above / below;
            }
        },
    );
}

/// eˣ for x ≤ 0, to within 3e-7 of its size, and never under e⁻⁴⁰, so that its products are not subnormal.
#[inline(always)]
pub fn exp_of_negative(x: f32) -> f32 {
    // Adding this leaves the nearest whole number in the last bits of the sum.
    const ROUNDER: f32 = 12_582_912.0;
    const LN_2_REST: f32 = -1.904_654_2e-9;
    let x = if x > -40.0 { x } else { -40.0 };
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let twos = shifted - ROUNDER;
    let rest = twos.mul_add(-LN_2_REST, twos.mul_add(-std::f32::consts::LN_2, x));
    let series =
        [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0].iter().fold(1.0f32 / 720.0, |sum, &term| sum.mul_add(rest, term));
    f32::from_bits(series.to_bits().wrapping_add(shifted.to_bits() << 23))
}

/// The lanes of the widest vectors.
pub const WIDE_LANES: usize = 16;

/// The inner product of two rows of whole [`WIDE_LANES`].
#[inline(always)]
pub(crate) fn wide_dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let mut sum = simd.splat_f32s(0.0);
    for (&a, &b) in S::as_simd_f32s(a).0.iter().zip(S::as_simd_f32s(b).0) {
        sum = simd.mul_add_f32s(a, b, sum);
    }
    simd.reduce_sum_f32s(sum)
}

/// Replaces each value, a number of whole turns, by its cosine, to within 1e-5.
pub fn cosine_of_turns(values: &mut [f32]) {
    vectorised(
        #[inline(always)]
        || {
            for value in values {
                let x = (0.25 - (*value - value.round_ties_even()).abs()) * std::f32::consts::TAU;
                let s = x * x;
                *value =
                    x * s.mul_add(1.0 / 362_880.0, -1.0 / 5040.0).mul_add(s, 1.0 / 120.0).mul_add(s, -1.0 / 6.0).mul_add(s, 1.0);
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(count: usize) -> Vec<f32> {
        (0..count).map(|i| (i as f32 * 0.7).sin()).collect()
    }

    #[test]
    fn a_row_is_the_same_alone_and_in_a_batch() {
        let (left, right, bias) = (numbers(23 * 5), numbers(5 * 24), numbers(24));
        let mut batch = vec![0.0; 23 * 24];
        multiply(&mut batch, Left::rows(&left, 5), &right, 24, Some(&bias));
        for (row, expected) in left.chunks(5).zip(batch.chunks(24)) {
            let mut alone = vec![0.0; 24];
            multiply(&mut alone, Left::rows(row, 5), &right, 24, Some(&bias));
            assert_eq!(alone, expected);
            let plain: f32 = bias[20] + (0..5).map(|k| row[k] * right[k * 24 + 20]).sum::<f32>();
            assert!((alone[20] - plain).abs() < 1e-5);
        }
    }

    #[test]
    fn a_transpose_swaps_rows_and_columns() {
        let (values, mut out) = (numbers(19 * 16), vec![0.0; 13 * 24]);
        transpose(&mut out, 24, &values, 16, (19, 13));
        assert!((0..19).all(|row| (0..13).all(|column| out[column * 24 + row] == values[row * 16 + column])));
    }

    #[test]
    fn the_exponential_matches_the_standard_library() {
        for x in (0..4000).map(|i| i as f32 * -0.01) {
            assert!((f64::from(exp_of_negative(x)) / f64::from(x).exp() - 1.0).abs() < 4e-7, "{x}");
        }
        assert_eq!(exp_of_negative(f32::NEG_INFINITY), exp_of_negative(-40.0));
    }

    #[test]
    fn the_gram_matrix_equals_the_plain_sum() {
        let values = numbers(1500 * 40);
        let found = gram(1500, 40, |i, row| row.copy_from_slice(&values[i * 40..][..40]));
        for ((i, j), found) in found.indexed_iter() {
            let plain: f64 = values.chunks(40).map(|row| f64::from(row[i] * row[j])).sum();
            assert!((found - plain).abs() < 1e-2, "{i} {j}");
        }
    }

    #[test]
    fn the_approximations_match_the_standard_library() {
        let inputs: Vec<f32> = (-1000..1000).map(|i| i as f32 * 0.0101).collect();
        let (mut tangents, mut cosines) = (inputs.clone(), inputs.clone());
        tanh(&mut tangents);
        cosine_of_turns(&mut cosines);
        for (i, x) in inputs.iter().map(|&x| f64::from(x)).enumerate() {
            assert!((f64::from(tangents[i]) - x.tanh()).abs() < 2e-4, "{x}");
            assert!((f64::from(cosines[i]) - (x * std::f64::consts::TAU).cos()).abs() < 1e-5, "{x}");
        }
    }
}
