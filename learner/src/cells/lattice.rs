//! Observations that are a table in all but name: a few axes of small whole numbers, declared as a Box.
//!
//! Neighbouring numbers may then have unrelated values, which a network on their sizes alone hardly fits. So a critic also
//! sees them one-hot.

use crate::learning::Learning;
use fitgrad_common::observations::Observations;
use fitgrad_common::spaces::{Axis, VectorSpaces};
use serde::{Deserialize, Serialize};

/// The least value of each axis, and how many it has. Empty for any other observations.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lattice(Vec<(f64, usize)>);

impl Lattice {
    /// That of `spaces`, if these first `observations` lie on one.
    pub(crate) fn of(spaces: &VectorSpaces, observations: &Observations, learning: &Learning) -> Self {
        let values = |axis: &Axis| match *axis {
            Axis::Real(Some((low, high))) if high - low >= 2.0 => Some((f64::from(low).ceil(), (high - low) as usize + 1)),
            _ => None,
        };
        let lattice = Self(spaces.axes.iter().map(values).collect::<Option<_>>().unwrap_or_default());
        let is_small = spaces.inputs() < learning.narrow_below && lattice.inputs() <= learning.lattice_inputs;
        if is_small && (0..observations.len()).all(|i| observations.at(i).fract() == 0.0) { lattice } else { Self::default() }
    }

    pub(crate) fn inputs(&self) -> usize {
        self.0.iter().map(|(_, count)| count).sum()
    }

    /// Writes the `inputs` for one `row` of `observations`.
    pub(crate) fn code(&self, observations: &Observations, row: usize, mut inputs: &mut [f32]) {
        /// About the size of the other inputs together.
        const RAISED: f32 = 2.0;
        inputs.fill(0.0);
        for (j, &(least, count)) in self.0.iter().enumerate() {
            let own = inputs.split_off_mut(..count).expect("a place for each value");
            own[((observations.at(row * self.0.len() + j) - least).round() as usize).min(count - 1)] = RAISED;
        }
    }
}
