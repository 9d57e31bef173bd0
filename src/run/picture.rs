//! `occupancy.json`: where the written policy spends its time.

use fitgrad_common::episodes::{Episodes, Steps, VectorSteps, spans};
use fitgrad_common::spaces::Spaces;
use fitgrad_learner::problem::Problem;
use fitgrad_learner::stream::{Delivery, Window};
use fitgrad_learner::utility::sampled::Coordinate;
use fitgrad_numerics::vector::{extent, normalise};
use serde::{Deserialize, Serialize};

/// The bins along each side of the picture of vector observations.
pub(crate) const SIDE: usize = 24;
/// A trail takes no more episodes once it has this many points.
const MOST_POINTS: usize = 100_000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Picture {
    /// The label of each state. For vectors there are none.
    pub states: Vec<String>,
    /// The share of the time in each state, or in each bin of two coordinates, row by row from the top.
    pub shares: Vec<f64>,
    /// For vectors, the range of the two coordinates.
    pub ranges: Vec<(f64, f64)>,
    /// Their names, unless they are the first two axes.
    #[serde(default)]
    pub names: Vec<String>,
    /// The shares of the demonstrations in the same states or bins.
    #[serde(default)]
    pub demonstrated: Vec<f64>,
}

/// The steps of some episodes of vectors, in the two coordinates that are shown.
#[derive(Default)]
pub(crate) struct Trail(Vec<[f64; 2]>);

/// The first two of `--over`, or of the observation.
fn drawn(problem: &Problem, axes: usize) -> Vec<Coordinate> {
    let over = &problem.cells.over;
    if over.is_empty() { (0..axes.min(2)).map(Coordinate::Axis).collect() } else { over[..over.len().min(2)].to_vec() }
}

impl Trail {
    pub(crate) fn of(problem: &Problem, episodes: &Episodes) -> Self {
        let mut trail = Self::default();
        trail.add(problem, episodes);
        trail
    }

    /// That of a window of the stream.
    pub(crate) fn of_window(problem: &Problem, window: &Window) -> Self {
        let mut trail = Self::default();
        for delivery in window.iter().flatten() {
            if let Delivery::Segments(segments) = delivery {
                segments.iter().for_each(|segment| trail.add_steps(problem, &segment.steps, &[segment.steps.len() as u32]));
            }
        }
        trail
    }

    pub(crate) fn add(&mut self, problem: &Problem, episodes: &Episodes) {
        if let Steps::Vector(steps) = &episodes.steps {
            self.add_steps(problem, steps, &episodes.lengths);
        }
    }

    fn add_steps(&mut self, problem: &Problem, steps: &VectorSteps, lengths: &[u32]) {
        let Spaces::Vector(spaces) = &problem.spec.spaces else { return };
        let (sizes, shown) = ([spaces.axes.len(), problem.spec.signals.len()], drawn(problem, spaces.axes.len()));
        let room = MOST_POINTS.saturating_sub(self.0.len());
        for (episode, span) in spans(lengths).enumerate().take_while(|(_, span)| span.start < room) {
            let at = |j: usize, step: usize| shown.get(j).map_or(0.0, |one| one.at(steps, sizes, step + episode, step));
            self.0.extend(span.map(|step| [at(0, step), at(1, step)]));
        }
    }

    fn histogram(&self, ranges: [(f64, f64); 2]) -> Vec<f64> {
        let mut shares = vec![0.0; SIDE * SIDE];
        let bin = |x: f64, (low, high): (f64, f64)| (((x - low) / (high - low) * SIDE as f64) as usize).min(SIDE - 1);
        self.0.iter().for_each(|&[x, y]| shares[(SIDE - 1 - bin(y, ranges[1])) * SIDE + bin(x, ranges[0])] += 1.0);
        normalise(&mut shares);
        shares
    }
}

impl Picture {
    /// A table's is its estimated `occupancy`. That of vectors is a histogram of a `trail`.
    pub(crate) fn new(problem: &Problem, occupancy: &[f64], trail: &Trail) -> Self {
        let shown = problem.cells.demonstrations.as_deref();
        match &problem.spec.spaces {
            Spaces::Table(table) if !occupancy.is_empty() => {
                let shares = |occupancy: &[f64]| {
                    let mut shares: Vec<f64> = table.state_sums(occupancy).iter().map(|x| x.max(0.0)).collect();
                    normalise(&mut shares);
                    shares
                };
                let demonstrated =
                    shown.map_or(Vec::new(), |shown| shares(&problem.cells.demonstrated(shown, problem.objective)));
                Self { states: table.states.clone(), shares: shares(occupancy), demonstrated, ..Self::default() }
            }
            Spaces::Vector(_) if !trail.0.is_empty() => {
                let demonstrated = shown.map(|shown| Trail::of(problem, shown));
                let points = || trail.0.iter().chain(demonstrated.iter().flat_map(|trail| &trail.0));
                let ranges = [0, 1].map(|j| extent(points().map(|point| point[j])));
                let name = |coordinate: &Coordinate| match *coordinate {
                    Coordinate::Axis(j) => format!("axis {j}"),
                    Coordinate::Signal(j) => problem.spec.signals[j].name.clone(),
                };
                Self {
                    states: Vec::new(),
                    shares: trail.histogram(ranges),
                    ranges: ranges.to_vec(),
                    names: problem.cells.over.iter().take(2).map(name).collect(),
                    demonstrated: demonstrated.map_or(Vec::new(), |trail| trail.histogram(ranges)),
                }
            }
            _ => Self::default(),
        }
    }
}
