//! Learns the scaling of observations.

use fitgrad_common::policy::scaling::Scaling;
use fitgrad_common::spaces::Axis;
use fitgrad_numerics::vector::{extent, mean_and_error};

/// The scaling that gives each axis of `observations` a mean of 0 and a deviation of 1.
pub(crate) fn learn_scaling(axes: &[Axis], observations: &[f32]) -> Scaling {
    let (mut scaling, rows) = (Scaling::identity(axes.len()), observations.len() / axes.len());
    for j in (0..axes.len()).filter(|&j| matches!(axes[j], Axis::Real(_))) {
        let column: Vec<f64> = observations[j..].iter().step_by(axes.len() * rows.div_ceil(4096)).map(|&x| x.into()).collect();
        let ((mean, error), (low, high)) = (mean_and_error(&column), extent(column.iter().copied()));
        // A flag that is rarely set has a tiny deviation, and must not become a huge input.
        let deviation = (error * (column.len() as f64).sqrt()).max((high - low) / 8.0);
        (scaling.shift[j], scaling.scale[j]) =
            (mean as f32, 1.0 / if deviation > 1e-6 * mean.abs() + 1e-15 { deviation } else { mean.abs().max(1.0) } as f32);
    }
    scaling
}
