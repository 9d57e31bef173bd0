//! Krylov solvers, for systems that are known only through their products.

use crate::vector::{add_scaled, dot, norm, shifted};

/// Solves `apply(x) = b` from `x` by BiCGSTAB, restarted when it breaks down.
///
/// Returns the solution and its residual relative to `b`, which is above `tolerance` if the system resisted.
pub fn stabilised_biconjugate(apply: impl Fn(&[f64]) -> Vec<f64>, b: &[f64], mut x: Vec<f64>, tolerance: f64) -> (Vec<f64>, f64) {
    const RESTARTS: usize = 40;
    const ITERATIONS: usize = 250;
    let size = norm(b);
    if size == 0.0 {
        return (b.to_vec(), 0.0);
    }
    let mut best = (x.clone(), f64::INFINITY);
    let mut setbacks = 0;
    for _ in 0..RESTARTS {
        let mut residual = shifted(b, -1.0, &apply(&x));
        let error = norm(&residual) / size;
        if error.is_nan() || error > 0.9 * best.1 {
            setbacks += 1;
        }
        if error < best.1 {
            best = (x.clone(), error);
        }
        if best.1 <= tolerance || setbacks == 3 {
            break;
        }
        // The usual shadow, the residual itself, breaks down at once on a single start state.
        let level = norm(&residual) / (b.len() as f64).sqrt();
        let shadow: Vec<f64> = residual.iter().enumerate().map(|(i, r)| r + level * ((i * 7919 % 101) as f64 / 101.0)).collect();
        let mut direction = residual.clone();
        let mut rho = dot(&shadow, &residual);
        for _ in 0..ITERATIONS {
            let image = apply(&direction);
            let alpha = rho / dot(&shadow, &image);
            if !alpha.is_finite() {
                break;
            }
            add_scaled(&mut x, alpha, &direction);
            add_scaled(&mut residual, -alpha, &image);
            if norm(&residual) <= 0.5 * tolerance * size {
                break;
            }
            let change = apply(&residual);
            let omega = dot(&change, &residual) / dot(&change, &change);
            if !omega.is_normal() {
                break;
            }
            add_scaled(&mut x, omega, &residual);
            add_scaled(&mut residual, -omega, &change);
            let previous = std::mem::replace(&mut rho, dot(&shadow, &residual));
            let beta = rho / previous * alpha / omega;
            direction.iter_mut().zip(&residual).zip(&image).for_each(|((d, r), v)| *d = r + beta * (*d - omega * v));
        }
    }
    best
}

/// Solves `apply(x) = b` by conjugate gradients, for an operator that is positive under the inner product `inner`.
pub fn conjugate_gradients(
    apply: impl Fn(&[f64]) -> Vec<f64>,
    inner: impl Fn(&[f64], &[f64]) -> f64,
    b: &[f64],
    iterations: usize,
    tolerance: f64,
) -> Vec<f64> {
    let (mut x, mut residual, mut direction) = (vec![0.0; b.len()], b.to_vec(), b.to_vec());
    let mut size = inner(b, b);
    let goal = size * tolerance * tolerance;
    for _ in 0..iterations {
        let image = apply(&direction);
        let step = size / inner(&direction, &image);
        if !(step.is_finite() && step > 0.0) {
            break;
        }
        add_scaled(&mut x, step, &direction);
        add_scaled(&mut residual, -step, &image);
        let previous = std::mem::replace(&mut size, inner(&residual, &residual));
        if size <= goal {
            break;
        }
        direction = shifted(&residual, size / previous, &direction);
    }
    x
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn solves_a_long_discounted_chain() {
        let apply = |x: &[f64]| (0..x.len()).map(|i| x[i] - if i > 0 { 0.99 * x[i - 1] } else { 0.0 }).collect();
        let mut b = vec![0.0; 60];
        b[0] = 1.0;
        let (x, error) = stabilised_biconjugate(apply, &b, vec![0.0; 60], 1e-12);
        assert!(error <= 1e-12 && (x[59] - 0.99f64.powi(59)).abs() < 1e-10, "{error}");
    }

    #[test]
    fn conjugate_gradients_end_in_as_many_steps_as_unknowns() {
        let x = conjugate_gradients(|x| vec![2.0 * x[0] + x[1], x[0] + 3.0 * x[1]], dot, &[4.0, 7.0], 2, 0.0);
        assert!(norm(&shifted(&x, -1.0, &[1.0, 2.0])) < 1e-12);
    }
}
