//! Solves with I - P, for a substochastic matrix P over states.

use super::triangles::Triangles;
use crate::objective::Objective;
use fitgrad_common::spaces::Table;
use fitgrad_numerics::dense::Lu;
use ndarray::Array2;

/// Up to this many states that are both entered and left, a dense LU is the faster, and it is exact. Beyond, even a sparse LU fills in.
const MOST_DENSE_STATES: usize = 750;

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
    /// The matrix over states that are renumbered: `order` has the state at each place.
    Sparse { order: Vec<u32>, matrix: Triangles },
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
            order.iter().zip(0..).for_each(|(&state, i)| place[state as usize] = i);
            let row = |(&state, from): (&u32, u32)| {
                let place = &place;
                given.row(state as usize).iter().map(move |&(to, p)| (from, place[to as usize], p))
            };
            let diagonal = order.iter().map(|&state| given.diagonal[state as usize]);
            let matrix = Triangles::new(diagonal, order.iter().zip(0..).flat_map(row));
            return Self::Sparse { order, matrix };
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
        match self {
            Self::Dense { matrix, core, sources, factors } if forward => matrix.visits(b, core, sources, factors),
            Self::Dense { matrix, core, sources, factors } => matrix.values(b, core, sources, factors),
            Self::Sparse { order, matrix } => {
                let placed: Vec<f64> = order.iter().map(|&state| b[state as usize]).collect();
                let mut solution = vec![0.0; b.len()];
                order.iter().zip(matrix.solve(&placed, forward)).for_each(|(&state, x)| solution[state as usize] = x);
                solution
            }
        }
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
        let likeliest = |state: usize| self.row(state).iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|entry| entry.0);
        let successors: Vec<Option<u32>> = (0..seen.len()).map(likeliest).collect();
        for first in 0..seen.len() as u32 {
            let (path, mut state) = (order.len(), Some(first));
            while let Some(here) = state.filter(|&here| !std::mem::replace(&mut seen[here as usize], true)) {
                order.push(here);
                state = successors[here as usize];
            }
            order[path..].reverse();
        }
        order
    }

    #[inline(always)]
    fn onward(&self, state: usize, x: &[f64]) -> f64 {
        self.row(state).iter().map(|&(to, p)| p * x[to as usize]).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_numerics::vector::{largest, shifted};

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
    fn a_trap_of_huge_value_does_not_blur_the_other_states() {
        const STATES: usize = MOST_DENSE_STATES + 50;
        let tangle = (0..STATES).flat_map(|s| [(s, (s * s + 7) % STATES, 0.9), (s, (31 * s + 1) % STATES, 0.09)]);
        let found = Resolvent::new(STATES + 1, tangle.chain([(STATES, STATES, 1.0 - 1e-11)]));
        assert!(found.solve(&[-1.0; STATES + 1], false)[..STATES].iter().all(|value| (value + 100.0).abs() < 1e-6));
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
