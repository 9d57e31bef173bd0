//! The cells over which occupancies are measured: a table's own pairs, or a grid over vectors.

mod coordinate;
mod layout;

pub use coordinate::Coordinate;
pub use layout::Layout;

use crate::objective::Objective;
use fitgrad_common::episodes::{Episodes, Steps, VectorSteps, spans};
use fitgrad_common::spaces::{Actions, Axis, Spaces, Spec, Table, VectorSpaces, unit_scale};
use fitgrad_common::{Result, refuse};
use std::sync::Arc;

/// By default, a grid has about this many cells of observations.
const DEFAULT_CELLS: f64 = 1500.0;
const MOST_GRID_PAIRS: f64 = 2e6;
/// Each component of a continuous action is cut into this many bins.
const ACTION_BINS: usize = 3;

/// Maps steps to the places of an occupancy.
#[derive(Clone)]
pub struct Cells {
    /// The places.
    pub layout: Layout,
    /// What utilities of the distribution are measured on, if not everything.
    pub over: Vec<Coordinate>,
    /// Those that the goal imitates.
    pub demonstrations: Option<Arc<Episodes>>,
    /// The vector spaces, with the number of bins along each axis, if there is a grid.
    grid: Option<(VectorSpaces, Vec<usize>)>,
}

/// How far along `axis` a `value` lies, from 0 to 1. An unbounded axis is squashed by the arctangent.
pub(crate) fn share_of_axis(axis: Axis, value: f64) -> f64 {
    let share = match axis {
        Axis::Whole(start, count) => (value - start as f64 + 0.5) / f64::from(count),
        Axis::Real(None) => 0.5 + value.atan() / std::f64::consts::PI,
        Axis::Real(bounds) => 0.5 + 0.5 * (value - unit_scale(bounds).0) / unit_scale(bounds).1,
    };
    share.clamp(0.0, 1.0)
}

fn bin(axis: Axis, bins: usize, value: f64) -> usize {
    ((share_of_axis(axis, value) * bins as f64) as usize).min(bins - 1)
}

/// The first two Legendre polynomials at a `share` of the way along an axis, each with a mean square of 1.
pub(crate) fn legendre(share: f64) -> [f64; 2] {
    let x = 2.0 * share - 1.0;
    [3f64.sqrt() * x, 5f64.sqrt() * (1.5 * x * x - 0.5)]
}

impl Cells {
    /// The pairs of a table. Vector spaces get no pairs, which serves utilities of signals alone.
    pub fn new(spec: &Spec, objective: Objective) -> Self {
        let table = if let Spaces::Table(table) = &spec.spaces { table.clone() } else { Arc::default() };
        let layout = Layout { table, signals: spec.signals.len(), estimated: 0, total: objective.total() };
        Self { layout, over: Vec::new(), demonstrations: None, grid: None }
    }

    /// The signals among [`Cells::over`].
    pub(crate) fn over_signals(&self) -> impl Iterator<Item = usize> + '_ {
        self.over.iter().filter_map(|coordinate| if let Coordinate::Signal(signal) = coordinate { Some(*signal) } else { None })
    }

    /// Lays a grid over `spaces`, with `bins` along each chosen real axis. Its cells are numbered with the last axis fastest.
    pub fn with_grid(self, spaces: &VectorSpaces, bins: Option<usize>) -> Result<Self> {
        let is_chosen = |j: usize| self.over.is_empty() || self.over.contains(&Coordinate::Axis(j));
        let real = (0..spaces.axes.len()).filter(|&j| is_chosen(j) && matches!(spaces.axes[j], Axis::Real(_))).count();
        let bins = bins.unwrap_or((DEFAULT_CELLS.powf(1.0 / real as f64) as usize).clamp(2, 20));
        let count = |(j, axis): (usize, &Axis)| match axis {
            _ if !is_chosen(j) => 1,
            Axis::Whole(_, count) => *count as usize,
            Axis::Real(_) => bins,
        };
        let counts: Vec<usize> = spaces.axes.iter().enumerate().map(count).collect();
        let options: f64 = spaces.actions.choices().map(|choice| choice.len() as f64).product();
        let actions = options * (ACTION_BINS as f64).powi(spaces.actions.bounds().len() as i32);
        let states: f64 = counts.iter().map(|&count| count as f64).product();
        if !(1.0..=MOST_GRID_PAIRS).contains(&(states * actions)) {
            refuse!("{bins} bins along each axis make {:e} cells with the actions; --bins must give 1 to 2e6", states * actions);
        }
        let numbers = |count: f64| (0..count as usize).map(|number| number.to_string()).collect();
        let labels = if let Actions::Discrete(labels) = &spaces.actions { labels.clone() } else { numbers(actions) };
        let table = Table { grid_columns: (counts.len() == 2).then(|| counts[1] as u32), ..Table::full(numbers(states), labels) };
        Ok(Self { layout: Layout { table: Arc::new(table), ..self.layout }, grid: Some((spaces.clone(), counts)), ..self })
    }

    /// The same pairs, for episodes whose one observation is the number of the state.
    pub(crate) fn of_numbered_states(self, spaces: &VectorSpaces) -> Self {
        Self { grid: Some((spaces.clone(), vec![self.layout.table.states.len()])), ..self }
    }

    /// Features of a grid's cells for `coverage`: 1, and the first two Legendre polynomials along each axis.
    pub fn grid_features(&self) -> Option<Vec<Vec<f64>>> {
        let (_, counts) = self.grid.as_ref()?;
        let features = |mut cell: usize| {
            let mut row = vec![1.0];
            for &count in counts.iter().rev() {
                row.extend(legendre(((cell % count) as f64 + 0.5) / count as f64).iter().take(count - 1));
                cell /= count;
            }
            row
        };
        Some((0..self.layout.table.states.len()).map(features).collect())
    }

    /// The pair of each step. Without pairs it is a number past their end.
    pub fn of(&self, episodes: &Episodes) -> Vec<u32> {
        match (&episodes.steps, &self.grid) {
            (Steps::Table(steps), _) => steps.outcomes.iter().map(|&outcome| steps.pair[outcome as usize]).collect(),
            (Steps::Vector(steps), None) => vec![u32::MAX; steps.log_probabilities.len()],
            (Steps::Vector(steps), Some(_)) => {
                let episodes = spans(&episodes.lengths).enumerate();
                episodes.flat_map(|(episode, span)| span.map(move |step| self.pair(steps, step + episode, step))).collect()
            }
        }
    }

    /// The pair of a vector `step`, whose observation is in this `row`.
    pub(crate) fn pair(&self, steps: &VectorSteps, row: usize, step: usize) -> u32 {
        let Some((spaces, counts)) = &self.grid else { return u32::MAX };
        let along = |j: usize| bin(spaces.axes[j], counts[j], steps.observations.at(row * counts.len() + j));
        let state = (0..counts.len()).fold(0, |cell, j| cell * counts[j] + along(j));
        let action = &steps.actions[step * spaces.actions.width()..];
        let chosen =
            spaces.actions.choices().zip(action).fold(0, |cell, (choice, &position)| cell * choice.len() + position as usize);
        let components = spaces.actions.bounds().iter().zip(spaces.actions.components(action));
        let action =
            components.fold(chosen, |cell, (&bounds, &x)| cell * ACTION_BINS + bin(Axis::Real(bounds), ACTION_BINS, x.into()));
        self.layout.table.pair(state as u32, action as u32).unwrap_or(u32::MAX)
    }

    /// What `shadow_reward` pays for each step.
    pub fn rewards(&self, episodes: &Episodes, shadow_reward: &[f64]) -> Vec<f64> {
        match &episodes.steps {
            Steps::Table(steps) => {
                let rewards: Vec<f64> = (0..steps.pair.len())
                    .map(|i| self.layout.reward(shadow_reward, steps.pair[i], steps.signals_of(i)))
                    .collect();
                steps.outcomes.iter().map(|&outcome| rewards[outcome as usize]).collect()
            }
            Steps::Vector(steps) => {
                let signals = steps.signals.chunks_exact(episodes.signals(0).len());
                self.of(episodes)
                    .iter()
                    .zip(signals)
                    .map(|(&pair, signals)| self.layout.reward(shadow_reward, pair, signals))
                    .collect()
            }
        }
    }

    /// The occupancy in which each step has the given weight.
    pub fn measure(&self, episodes: &Episodes, weights: &[f64]) -> Vec<f64> {
        let mut occupancy = self.layout.zeros();
        match &episodes.steps {
            Steps::Table(steps) => {
                let mut sums = vec![0.0; steps.pair.len()];
                steps.outcomes.iter().zip(weights).for_each(|(&outcome, weight)| sums[outcome as usize] += weight);
                sums.iter()
                    .enumerate()
                    .for_each(|(i, &sum)| self.layout.visit(&mut occupancy, sum, steps.pair[i], steps.signals_of(i)));
            }
            Steps::Vector(steps) => {
                for ((&pair, signals), &weight) in
                    self.of(episodes).iter().zip(steps.signals.chunks_exact(episodes.signals(0).len())).zip(weights)
                {
                    self.layout.visit(&mut occupancy, weight, pair, signals);
                }
            }
        }
        occupancy
    }

    /// The discounted mass that demonstrations put on each pair, and then on `done`.
    pub fn demonstrated(&self, episodes: &Episodes, objective: Objective) -> Vec<f64> {
        let (weights, mut masses) = (
            episodes.lengths.iter().flat_map(|&length| objective.weights().take(length as usize)),
            vec![0.0; self.layout.pairs()],
        );
        self.of(episodes).into_iter().zip(weights).for_each(|(pair, weight)| masses[pair as usize] += weight);
        let ended = spans(&episodes.lengths).enumerate().filter(|(episode, span)| episodes.terminated(*episode, span));
        masses.push(ended.map(|(_, span)| objective.remaining(span.len())).sum());
        masses
    }
}
