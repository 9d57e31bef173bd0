//! Solves with I - P, for a substochastic matrix P over states.

use crate::objective::Objective;
use fitgrad_common::spaces::Table;
use fitgrad_numerics::dense::Lu;
use fitgrad_numerics::iterative::stabilised_biconjugate;
use fitgrad_numerics::vector::{add_scaled, norm, shifted};
use ndarray::Array2;
use std::sync::OnceLock;

/// Up to this many states that are both entered and left, a dense LU is the faster, and it is exact. Beyond, even a sparse LU fills in.
const MOST_DENSE_STATES: usize = 750;
const MOST_SWEEPS: usize = 20_000;

/// About how many operations one solve takes, on a model with this many entries.
pub(crate) fn solve_cost(table: &Table, entries: usize, objective: Objective) -> u64 {
    let (states, entries) = (table.states.len(), entries + table.pairs.len());
    (match objective.horizon {
        Some(horizon) => entries * horizon as usize,
        None if states <= MOST_DENSE_STATES => 2 * entries + states * states / 2,
        None => 30 * entries,
    }) as u64
}

pub(crate) enum Resolvent {
    /// The factors for the `core` states, which are both entered and left. The others follow by substitution.
    Dense { matrix: Sparse, core: Vec<usize>, sources: Vec<usize>, factors: Lu },
    /// The matrix and its transpose, over states that are renumbered: `order` has the state at each place.
    Sparse { order: Vec<u32>, matrix: Sparse, transposed: OnceLock<Sparse> },
}

/// I - P as its diagonal, and the rest of P in compressed rows.
pub(crate) struct Sparse {
    diagonal: Vec<f64>,
    offsets: Vec<usize>,
    entries: Vec<(u32, f64)>,
}

impl Resolvent {
    /// Prepares to solve. `entries` gives `(from, to, probability)` in any order, and repeats add up.
    pub(crate) fn new(states: usize, entries: impl Iterator<Item = (usize, usize, f64)> + Clone) -> Self {
        let given = Sparse::new(vec![1.0; states], entries);
        let mut is_entered = vec![false; states];
        given.entries.iter().for_each(|&(to, _)| is_entered[to as usize] = true);
        let (core, sources): (Vec<_>, _) =
            (0..states).filter(|&state| !given.row(state).is_empty()).partition(|&state| is_entered[state]);
        if core.len() > MOST_DENSE_STATES {
            let (order, mut place) = (given.successors_first(), vec![0; states]);
            order.iter().enumerate().for_each(|(i, &state)| place[state as usize] = i);
            let diagonal = order.iter().map(|&state| given.diagonal[state as usize]).collect();
            let matrix = Sparse::new(diagonal, given.triples().map(|(from, to, p)| (place[from], place[to], p)));
            return Self::Sparse { order, matrix, transposed: OnceLock::new() };
        }
        let mut places = vec![None; states];
        core.iter().enumerate().for_each(|(place, &state)| places[state] = Some(place));
        let mut dense = Array2::zeros((core.len(), core.len()));
        for (row, &state) in core.iter().enumerate() {
            dense[(row, row)] = given.diagonal[state];
            for (column, probability) in given.row(state).iter().filter_map(|&(to, p)| Some((places[to as usize]?, p))) {
                dense[(row, column)] -= probability;
            }
        }
        Self::Dense { matrix: given, core, sources, factors: Lu::new(&dense) }
    }

    /// `(I - P)⁻¹ b` for values, or `(I - Pᵀ)⁻¹ b` for visits if `forward`. It is NaN if no method converges.
    pub(crate) fn solve(&self, b: &[f64], forward: bool) -> Vec<f64> {
        crate::halt::Halt::point();
        let (order, matrix, transposed) = match self {
            Self::Dense { matrix, core, sources, factors } if forward => return matrix.visits(b, core, sources, factors),
            Self::Dense { matrix, core, sources, factors } => return matrix.values(b, core, sources, factors),
            Self::Sparse { order, matrix, transposed } => (order, matrix, transposed),
        };
        let transpose = || Sparse::new(matrix.diagonal.clone(), matrix.triples().map(|(from, to, p)| (to, from, p)));
        let matrix = if forward { transposed.get_or_init(transpose) } else { matrix };
        let (b, mut solution): (Vec<f64>, _) = (order.iter().map(|&state| b[state as usize]).collect(), vec![0.0; b.len()]);
        let sweep = |b: &[f64]| matrix.sweep(b, forward);
        let (found, error) = stabilised_biconjugate(|x| matrix.apply(x), sweep, &b, sweep(&b), 1e-11);
        let found = if error <= 1e-11 { found } else { matrix.relax(&b, found, forward) };
        order.iter().zip(found).for_each(|(&state, x)| solution[state as usize] = x);
        solution
    }
}

impl Sparse {
    fn new(mut diagonal: Vec<f64>, entries: impl Iterator<Item = (usize, usize, f64)> + Clone) -> Self {
        let (states, entries) = (diagonal.len(), entries.filter(|entry| entry.2.abs() > 1e-16));
        let mut offsets = vec![0; states + 1];
        entries.clone().for_each(|(from, to, p)| if from == to { diagonal[from] -= p } else { offsets[from + 1] += 1 });
        (0..states).for_each(|state| offsets[state + 1] += offsets[state]);
        let (mut places, mut placed) = (offsets.clone(), vec![(0, 0.0); offsets[states]]);
        entries.filter(|entry| entry.0 != entry.1).for_each(|(from, to, p)| {
            placed[places[from]] = (to as u32, p);
            places[from] += 1;
        });
        Self { diagonal, offsets, entries: placed }
    }

    #[inline(always)]
    fn row(&self, state: usize) -> &[(u32, f64)] {
        &self.entries[self.offsets[state]..self.offsets[state + 1]]
    }

    fn triples(&self) -> impl Iterator<Item = (usize, usize, f64)> + Clone + '_ {
        (0..self.diagonal.len()).flat_map(|from| self.row(from).iter().map(move |&(to, p)| (from, to as usize, p)))
    }

    /// The states that lead to no other.
    fn sinks(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.diagonal.len()).filter(|&state| self.row(state).is_empty())
    }

    /// `(I - P)⁻¹ b`, from the sinks back through the `core`, which has these `factors`, to the `sources`.
    fn values(&self, b: &[f64], core: &[usize], sources: &[usize], factors: &Lu) -> Vec<f64> {
        let mut x = vec![0.0; b.len()];
        self.sinks().for_each(|state| x[state] = b[state] / self.diagonal[state]);
        let known: Vec<f64> = core.iter().map(|&state| b[state] + self.onward(state, &x)).collect();
        core.iter().zip(factors.solve(&known, false)).for_each(|(&state, value)| x[state] = value);
        sources.iter().for_each(|&state| x[state] = (b[state] + self.onward(state, &x)) / self.diagonal[state]);
        x
    }

    /// `(I - Pᵀ)⁻¹ b`, the other way.
    fn visits(&self, b: &[f64], core: &[usize], sources: &[usize], factors: &Lu) -> Vec<f64> {
        let (mut arrivals, mut x) = (b.to_vec(), vec![0.0; b.len()]);
        let mut visit = |state: usize, visits: f64, arrivals: &mut [f64]| {
            x[state] = visits;
            self.row(state).iter().for_each(|&(to, p)| arrivals[to as usize] += p * visits);
        };
        sources.iter().for_each(|&state| visit(state, b[state] / self.diagonal[state], &mut arrivals));
        let found = factors.solve(&core.iter().map(|&state| arrivals[state]).collect::<Vec<_>>(), true);
        core.iter().zip(found).for_each(|(&state, visits)| visit(state, visits, &mut arrivals));
        self.sinks().for_each(|state| x[state] = arrivals[state] / self.diagonal[state]);
        x
    }

    /// The states, each after its likeliest successor unless that closes a loop.
    fn successors_first(&self) -> Vec<u32> {
        let (mut order, mut seen) = (Vec::new(), vec![false; self.diagonal.len()]);
        for first in 0..seen.len() as u32 {
            let (path, mut state) = (order.len(), Some(first));
            while let Some(here) = state.filter(|&here| !std::mem::replace(&mut seen[here as usize], true)) {
                order.push(here);
                state = self.row(here as usize).iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|entry| entry.0);
            }
            order[path..].reverse();
        }
        order
    }

    #[inline(always)]
    fn onward(&self, state: usize, x: &[f64]) -> f64 {
        self.row(state).iter().map(|&(to, p)| p * x[to as usize]).sum()
    }

    fn apply(&self, x: &[f64]) -> Vec<f64> {
        (0..x.len()).map(|state| self.diagonal[state] * x[state] - self.onward(state, x)).collect()
    }

    /// Gauss-Seidel's iteration from `x`, which is slow and cannot break down. The result is NaN if it does not get there.
    fn relax(&self, b: &[f64], mut x: Vec<f64>, forward: bool) -> Vec<f64> {
        for _ in 0..MOST_SWEEPS {
            let residual = shifted(b, -1.0, &self.apply(&x));
            // Rounding leaves a residual in proportion to the solution, which is huge near a loop with no discount.
            match norm(&residual) {
                size if size <= 1e-8 * norm(b) + 1e-14 * norm(&x) => return x,
                size if size.is_finite() => add_scaled(&mut x, 1.0, &self.sweep(&residual, forward)),
                _ => break,
            }
        }
        vec![f64::NAN; x.len()]
    }

    /// A Gauss-Seidel sweep with the flow of values, or of visits if `forward`. It carries them along a whole path at once.
    fn sweep(&self, b: &[f64], forward: bool) -> Vec<f64> {
        let mut x = vec![0.0; b.len()];
        for i in 0..b.len() {
            let state = if forward { b.len() - 1 - i } else { i };
            x[state] = (b[state] + self.onward(state, &x)) / self.diagonal[state];
        }
        x
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_numerics::vector::largest;

    #[test]
    fn a_system_with_no_solution_gives_no_numbers() {
        const STATES: usize = MOST_DENSE_STATES + 1;
        let ring = Resolvent::new(STATES, (0..STATES).map(|s| (s, (s + 1) % STATES, 1.0)));
        let solution = ring.solve(&[1.0; STATES], false);
        assert!(solution.iter().all(|x| x.is_nan() || x.abs() > 1e13), "{}", solution[0]);
    }

    #[test]
    fn substitution_around_the_core_matches_a_solve_of_the_whole() {
        use fitgrad_common::random::{Purpose, stream};
        use rand::RngExt;
        for seed in 0..200 {
            let (mut random, mut matrix) = (stream(seed, Purpose::Resample, 0), Array2::eye(12));
            let entry = |_| (random.random_range(0..12), random.random_range(0..12), random.random_range(0.0..0.2));
            let entries: Vec<(usize, usize, f64)> = (0..seed % 20).map(entry).collect();
            entries.iter().for_each(|&(from, to, p)| matrix[(from, to)] -= p);
            let (resolvent, b) = (Resolvent::new(12, entries.into_iter()), random.random::<[f64; 12]>());
            for forward in [false, true] {
                assert!(largest(&shifted(&resolvent.solve(&b, forward), -1.0, &Lu::new(&matrix).solve(&b, forward))) < 1e-12);
            }
        }
    }

    #[test]
    fn relaxation_finishes_what_a_krylov_solver_left() {
        let matrix = Sparse::new(vec![1.0; 40], (0..40).map(|s| (s, (7 * s + 1) % 40, 0.99)));
        assert!(matrix.relax(&[1.0; 40], vec![0.0; 40], false).iter().all(|x| (x - 100.0).abs() < 1e-5));
    }

    #[test]
    fn iterative_solves_match_dense_ones() {
        const STATES: usize = MOST_DENSE_STATES + 50;
        let walk = |s: usize| [(s, (s + 1).min(STATES - 1), 0.5), (s, s.max(1) - 1, 0.4999)];
        let tangle = |s: usize| [(s, (s * s + 7) % STATES, 0.9), (s, 31 * s % STATES, 0.099)];
        for entries in [(0..STATES).flat_map(walk).collect::<Vec<_>>(), (0..STATES).flat_map(tangle).collect()] {
            let mut matrix = Array2::eye(STATES);
            entries.iter().for_each(|&(from, to, p)| matrix[(from, to)] -= p);
            let (sparse, b): (_, Vec<f64>) =
                (Resolvent::new(STATES, entries.into_iter()), (0..STATES).map(|s| f64::from(s == 3)).collect());
            for forward in [false, true] {
                let expected = Lu::new(&matrix).solve(&b, forward);
                assert!(largest(&shifted(&sparse.solve(&b, forward), -1.0, &expected)) < 1e-8 * largest(&expected));
            }
        }
    }
}
