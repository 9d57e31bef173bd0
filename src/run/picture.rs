//! `occupancy.json`: where the written policy spends its time.

use fitgrad_common::episodes::Episodes;
use fitgrad_common::spaces::Spaces;
use fitgrad_learner::problem::Problem;
use fitgrad_numerics::vector::{extent, normalise};
use serde::{Deserialize, Serialize};

/// The bins along each side of the picture of vector observations.
pub(crate) const SIDE: usize = 24;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Picture {
    /// The label of each state. For vectors there are none.
    pub states: Vec<String>,
    /// The share of the time in each state, or in each bin of the first two axes, row by row from the top.
    pub shares: Vec<f64>,
    /// For vectors, the range of the two axes.
    pub ranges: Vec<(f64, f64)>,
}

impl Picture {
    /// A table's is its estimated `occupancy`. That of vectors is a histogram of recent `episodes`.
    pub(crate) fn new(problem: &Problem, occupancy: &[f64], episodes: Option<&Episodes>) -> Self {
        let mut picture = match (&problem.spec.spaces, episodes) {
            (Spaces::Table(table), _) if !occupancy.is_empty() => Self {
                states: table.states.clone(),
                shares: table.state_sums(occupancy).iter().map(|x| x.max(0.0)).collect(),
                ranges: Vec::new(),
            },
            (Spaces::Vector(spaces), Some(episodes)) => {
                let points = || {
                    let (all, axes) = (&episodes.vector().observations, spaces.axes.len());
                    (0..all.len()).step_by(axes).map(move |first| [all.at(first), if axes > 1 { all.at(first + 1) } else { 0.0 }])
                };
                let (ranges, mut shares) = ([0, 1].map(|j| extent(points().map(|point| point[j]))), vec![0.0; SIDE * SIDE]);
                let bin = |x: f64, (low, high): (f64, f64)| (((x - low) / (high - low) * SIDE as f64) as usize).min(SIDE - 1);
                points().for_each(|[x, y]| shares[(SIDE - 1 - bin(y, ranges[1])) * SIDE + bin(x, ranges[0])] += 1.0);
                Self { states: Vec::new(), shares, ranges: ranges.to_vec() }
            }
            _ => Self::default(),
        };
        normalise(&mut picture.shares);
        picture
    }
}
