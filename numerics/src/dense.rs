//! Dense matrices: `ndarray` holds them and `faer` factors them.

use faer::linalg::solvers::{PartialPivLu, Solve};
use faer::{Accum, MatMut, MatRef, Par, Side};
use ndarray::{Array2, ArrayView2};

fn view<'a>(matrix: &ArrayView2<'a, f64>) -> MatRef<'a, f64> {
    let (rows, columns) = matrix.dim();
    match matrix.to_slice() {
        Some(values) => MatRef::from_row_major_slice(values, rows, columns),
        None => MatRef::from_column_major_slice(matrix.reversed_axes().to_slice().expect("a contiguous matrix"), rows, columns),
    }
}

/// Adds `a b` to `target`. All three must be contiguous, in either order.
pub fn add_product(target: &mut Array2<f64>, a: ArrayView2<f64>, b: ArrayView2<f64>) {
    let (rows, columns) = target.dim();
    let target = MatMut::from_row_major_slice_mut(target.as_slice_mut().expect("a row-major matrix"), rows, columns);
    faer::linalg::matmul::matmul(target, Accum::Add, view(&a), view(&b), 1.0, Par::Seq);
}

/// The product `a b`.
pub fn product(a: ArrayView2<f64>, b: ArrayView2<f64>) -> Array2<f64> {
    let mut result = Array2::zeros((a.nrows(), b.ncols()));
    add_product(&mut result, a, b);
    result
}

/// The eigenvalues of a symmetric matrix, ascending, and its eigenvectors as columns. NaN if the matrix is not finite.
pub fn eigen(matrix: &Array2<f64>) -> (Vec<f64>, Array2<f64>) {
    match view(&matrix.view()).self_adjoint_eigen(Side::Lower) {
        Ok(found) => {
            (found.S().column_vector().iter().copied().collect(), Array2::from_shape_fn(matrix.dim(), |at| found.U()[at]))
        }
        Err(_) => (vec![f64::NAN; matrix.nrows()], Array2::from_elem(matrix.dim(), f64::NAN)),
    }
}

/// The LU factors of a square matrix A.
pub struct Lu(PartialPivLu<f64>);

impl Lu {
    /// Factors `matrix`.
    pub fn new(matrix: &Array2<f64>) -> Self {
        Self(view(&matrix.view()).partial_piv_lu())
    }

    /// `A⁻¹ b`, or `A⁻ᵀ b` if `transposed`.
    pub fn solve(&self, b: &[f64], transposed: bool) -> Vec<f64> {
        let mut x = b.to_vec();
        let column = MatMut::from_column_major_slice_mut(&mut x, b.len(), 1);
        if transposed {
            self.0.solve_transpose_in_place(column)
        } else {
            self.0.solve_in_place(column)
        }
        x
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ndarray::array;

    #[test]
    fn solves_both_ways() {
        let lu = Lu::new(&array![[0.0, 2.0], [4.0, 1.0]]);
        assert_eq!(lu.solve(&[4.0, 6.0], false), [1.0, 2.0]);
        assert_eq!(lu.solve(&[8.0, 4.0], true), [1.0, 2.0]);
    }

    #[test]
    fn multiplies_transposed_views() {
        let a = array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
        assert_eq!(product(a.t(), a.view()), a.t().dot(&a));
    }
}
