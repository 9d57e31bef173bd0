//! The learned scaling that turns observations into a network's inputs.

use crate::spaces::Axis;
use serde::{Deserialize, Serialize};

/// Scaled inputs are clipped to this magnitude, so that a wild observation cannot overflow a network.
pub const INPUT_LIMIT: f32 = 20.0;

/// Input = (observation - shift) × scale for a real axis. A whole axis is coded one-hot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scaling {
    /// The shift of each axis.
    pub shift: Vec<f32>,
    /// The scale of each axis.
    pub scale: Vec<f32>,
}

fn scaled(x: f32, shift: f32, scale: f32) -> f32 {
    ((x - shift) * scale).clamp(-INPUT_LIMIT, INPUT_LIMIT)
}

impl Scaling {
    /// The scaling that changes nothing.
    pub fn identity(axes: usize) -> Self {
        Self { shift: vec![0.0; axes], scale: vec![1.0; axes] }
    }

    /// Writes the inputs for rows of `observations`.
    pub fn apply(&self, axes: &[Axis], observations: &[f32], inputs: &mut Vec<f32>) {
        inputs.clear();
        if axes.iter().all(|axis| matches!(axis, Axis::Real(_))) {
            inputs.extend(observations);
            for row in inputs.chunks_exact_mut(axes.len()) {
                row.iter_mut().zip(&self.shift).zip(&self.scale).for_each(|((x, shift), scale)| *x = scaled(*x, *shift, *scale));
            }
            return;
        }
        for observation in observations.chunks_exact(axes.len()) {
            for (((axis, x), shift), scale) in axes.iter().zip(observation).zip(&self.shift).zip(&self.scale) {
                match *axis {
                    Axis::Real(_) => inputs.push(scaled(*x, *shift, *scale)),
                    Axis::Whole(start, count) => inputs.extend((start..).take(count as usize).map(|v| f32::from(v as f32 == *x))),
                }
            }
        }
    }
}
