//! Iterative solves with I - P on many states: BiCGSTAB, preconditioned by a Gauss-Seidel sweep.
//!
//! With I - P = D - L - U, on, below and above the diagonal, it is (I - U (D - L)⁻¹) (D - L). So a product with the preconditioned
//! matrix reads each entry once (Eisenstat, 1981). The entries are in flat lists, since a loop over a short row mispredicts its end.

use fitgrad_numerics::iterative::stabilised_biconjugate;
use fitgrad_numerics::vector::{add_scaled, norm, shifted};

/// A solve ends at this residual, as a share of its right side.
const TOLERANCE: f64 = 1e-11;
const MOST_SWEEPS: usize = 20_000;

/// D⁻¹, and the entries of D⁻¹L and of U as `(from, to, probability)`, in the order of `from`.
pub(crate) struct Triangles {
    scales: Vec<f64>,
    lower: Vec<(u32, u32, f64)>,
    upper: Vec<(u32, u32, f64)>,
}

impl Triangles {
    /// From D, and the `entries` of L and U in the order of `from`.
    pub(super) fn new(diagonal: impl Iterator<Item = f64>, entries: impl Iterator<Item = (u32, u32, f64)>) -> Self {
        let scales: Vec<f64> = diagonal.map(f64::recip).collect();
        let (mut lower, upper): (Vec<_>, _) = entries.partition(|&(from, to, _)| to < from);
        lower.iter_mut().for_each(|(from, _, p)| *p *= scales[*from as usize]);
        Self { scales, lower, upper }
    }

    /// `(I - P)⁻¹ b`, or with Pᵀ if `forward`. It is NaN if no method converges.
    pub(super) fn solve(&self, b: &[f64], forward: bool) -> Vec<f64> {
        let (found, error) = stabilised_biconjugate(|y| self.apply(y, forward), b, b.to_vec(), TOLERANCE);
        self.sweep(&if error <= TOLERANCE { found } else { self.relax(b, found, forward) }, forward)
    }

    /// `(D - L)⁻¹ y`. It carries values, or visits if `forward`, along a whole path at once.
    fn sweep(&self, y: &[f64], forward: bool) -> Vec<f64> {
        let mut x = y.to_vec();
        if forward {
            self.lower.iter().rev().for_each(|&(from, to, p)| x[to as usize] += p * x[from as usize]);
        }
        x.iter_mut().zip(&self.scales).for_each(|(x, scale)| *x *= scale);
        if !forward {
            self.lower.iter().for_each(|&(from, to, p)| x[from as usize] += p * x[to as usize]);
        }
        x
    }

    /// `(I - U (D - L)⁻¹) y`.
    fn apply(&self, y: &[f64], forward: bool) -> Vec<f64> {
        let (x, mut image) = (self.sweep(y, forward), y.to_vec());
        if forward {
            self.upper.iter().for_each(|&(from, to, p)| image[to as usize] -= p * x[from as usize]);
        } else {
            self.upper.iter().for_each(|&(from, to, p)| image[from as usize] -= p * x[to as usize]);
        }
        image
    }

    /// Gauss-Seidel's iteration from `y`, which is slow and cannot break down. The result is NaN if it does not get there.
    fn relax(&self, b: &[f64], mut y: Vec<f64>, forward: bool) -> Vec<f64> {
        for _ in 0..MOST_SWEEPS {
            let residual = shifted(b, -1.0, &self.apply(&y, forward));
            // Rounding leaves a residual in proportion to the solution, which is huge near a loop with no discount.
            match norm(&residual) {
                size if size <= 1e-8 * norm(b) + 1e-14 * norm(&self.sweep(&y, forward)) => return y,
                size if size.is_finite() => add_scaled(&mut y, 1.0, &residual),
                _ => break,
            }
        }
        vec![f64::NAN; y.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relaxation_finishes_what_a_krylov_solver_left() {
        let matrix = Triangles::new([1.0; 40].into_iter(), (0..40).map(|s| (s, (7 * s + 1) % 40, 0.99)));
        for forward in [false, true] {
            let found = matrix.sweep(&matrix.relax(&[1.0; 40], vec![0.0; 40], forward), forward);
            assert!(found.iter().all(|x| (x - 100.0).abs() < 1e-5), "{found:?}");
        }
    }
}
