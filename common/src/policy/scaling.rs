//! The learned scaling that turns observations into a network's inputs.

use crate::observations::{Observations, widen};
use crate::spaces::Axis;
use crate::with_numbers;
use serde::{Deserialize, Serialize};

/// Scaled inputs are clipped to this magnitude, so that a wild observation cannot overflow a network.
pub const INPUT_LIMIT: f32 = 20.0;

/// Input = (observation - shift) × scale for a real axis. A whole axis is coded one-hot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scaling {
    /// The shift of each axis. It is subtracted in doubles, so a small change of a large reading survives.
    pub shift: Vec<f64>,
    /// The scale of each axis.
    pub scale: Vec<f32>,
}

#[inline(always)]
fn scaled(x: f64, shift: f64, scale: f32) -> f32 {
    ((x - shift) as f32 * scale).clamp(-INPUT_LIMIT, INPUT_LIMIT)
}

impl Scaling {
    /// The scaling that changes nothing.
    pub fn identity(axes: usize) -> Self {
        Self { shift: vec![0.0; axes], scale: vec![1.0; axes] }
    }

    /// Writes the `inputs` for one `row` of `observations`.
    #[inline(always)]
    pub fn apply(&self, axes: &[Axis], observations: &Observations, row: usize, inputs: &mut [f32]) {
        with_numbers!(observations, numbers => self.code(axes, &numbers[row * axes.len()..][..axes.len()], inputs));
    }

    /// Writes the `inputs` for one `observation`.
    #[inline(always)]
    pub fn code<T: Copy + Into<f64>>(&self, axes: &[Axis], observation: &[T], inputs: &mut [f32]) {
        self.code_from(0, axes, observation, inputs);
    }

    /// The same for the `axes` and the numbers that start at axis `first`.
    #[inline(always)]
    pub(super) fn code_from<T: Copy + Into<f64>>(&self, first: usize, axes: &[Axis], observation: &[T], mut inputs: &mut [f32]) {
        let (shifts, scales) = (&self.shift[first..][..axes.len()], &self.scale[first..][..axes.len()]);
        if axes.iter().fold(true, |all, axis| all & matches!(axis, Axis::Real(_))) {
            for ((input, &x), (&shift, &scale)) in inputs.iter_mut().zip(observation).zip(shifts.iter().zip(scales)) {
                *input = scaled(widen(x), shift, scale);
            }
            return;
        }
        for (j, axis) in axes.iter().enumerate() {
            let own = inputs.split_off_mut(..axis.inputs()).expect("a place for each input");
            match *axis {
                Axis::Real(_) => own[0] = scaled(widen(observation[j]), shifts[j], scales[j]),
                Axis::Whole(start, _) => own
                    .iter_mut()
                    .zip(start..)
                    .for_each(|(input, value)| *input = f32::from(value as f64 == widen(observation[j]))),
            }
        }
    }
}
