//! The running mean and deviation of each axis, from which the scaling of observations comes.

use fitgrad_common::observations::Observations;
use fitgrad_common::policy::{Network, scaling::Scaling};
use fitgrad_common::spaces::Axis;
use fitgrad_numerics::vector::extent;
use serde::{Deserialize, Serialize};

/// The most rows of one batch that are looked at. The others would change the scaling by under two per cent.
const MOST_ROWS: usize = 4096;
/// The most numbers. Only images have so many, and their pixels are pooled.
const MOST_NUMBERS: usize = 1 << 18;
/// An axis is scaled by its deviation, or by this share of its range if that is more, so that a rare flag is not huge.
const LEAST_DEVIATION: f64 = 0.0625;
/// A value is wild, as a -9999 for a missing reading is, if it lies this many interquartile ranges from its batch's median, and
/// this many deviations of the earlier batches too. Wild values do not count towards the scaling.
const WILD: f64 = 30.0;

#[derive(Clone, Serialize, Deserialize)]
struct AxisMoments {
    mean: f64,
    variance: f64,
    low: f64,
    high: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Moments {
    count: f64,
    axes: Vec<AxisMoments>,
}

impl Moments {
    /// The moments behind `scaling`, as if from `count` observations.
    pub(crate) fn new(scaling: &Scaling, count: f64) -> Self {
        let axis = |(&mean, &scale): (&f64, &f32)| AxisMoments {
            mean: if count > 0.0 { mean } else { 0.0 },
            variance: f64::from(scale).powi(-2).min(f64::MAX),
            low: f64::INFINITY,
            high: f64::NEG_INFINITY,
        };
        Self { count, axes: scaling.shift.iter().zip(&scaling.scale).map(axis).collect() }
    }

    /// The moments of `observations` alone.
    pub(crate) fn of(axes: usize, observations: &Observations) -> Self {
        let mut moments = Self::new(&Scaling::identity(axes), 0.0);
        moments.add(observations);
        moments
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0.0
    }

    /// Takes in more observations, by the pairwise update of Chan, Golub and LeVeque.
    pub(crate) fn add(&mut self, observations: &Observations) {
        let width = self.axes.len();
        let rows = observations.len() / width;
        self.count += rows as f64;
        let share = rows as f64 / self.count;
        let every = rows.div_ceil(MOST_ROWS.min(MOST_NUMBERS / width).max(16));
        let mut values = Vec::new();
        for (j, axis) in self.axes.iter_mut().enumerate() {
            values.clear();
            values.extend((0..rows).step_by(every).map(|row| observations.at(row * width + j)));
            drop_wild(&mut values, (axis.high - axis.low > 0.0).then(|| axis.variance.sqrt()));
            axis.add(&values, share);
        }
    }

    /// The scaling that gives each real axis a mean of 0, and a deviation of 1 unless that is under [`LEAST_DEVIATION`] of its range.
    pub(crate) fn scaling(&self, axes: &[Axis]) -> Scaling {
        let mut scaling = Scaling::identity(axes.len());
        for (j, moments) in self.axes.iter().enumerate().filter(|&(j, _)| matches!(axes[j], Axis::Real(_))) {
            (scaling.shift[j], scaling.scale[j]) = moments.standardising();
        }
        scaling
    }

    /// The same for `policy`. All the pixels of an image are scaled alike, channel by channel, as a convolution needs.
    pub(crate) fn scaling_for(&self, policy: &Network) -> Scaling {
        let mut scaling = self.scaling(&policy.spaces.axes);
        for image in &policy.images {
            let (order, channels): (Vec<usize>, _) = (image.order().collect(), image.tower[0].channels);
            for channel in 0..channels {
                let axes = order.iter().skip(channel).step_by(channels);
                let pooled = AxisMoments::pooled(axes.clone().map(|&j| &self.axes[j])).standardising();
                axes.for_each(|&j| (scaling.shift[j], scaling.scale[j]) = pooled);
            }
        }
        scaling
    }
}

/// Takes the wild ones out of the `values` of one axis, whose earlier values had this `deviation` if they varied.
fn drop_wild(values: &mut Vec<f64>, deviation: Option<f64>) {
    const QUARTILE_SAMPLE: usize = 64;
    let (low, high) = extent(values.iter().copied());
    if high - low <= WILD * deviation.unwrap_or(0.0) {
        return;
    }
    let mut sample: Vec<f64> = values.iter().copied().step_by(values.len().div_ceil(QUARTILE_SAMPLE)).collect();
    sample.sort_unstable_by(f64::total_cmp);
    let [lower, median, upper] = [1, 2, 3].map(|quarters| sample[quarters * sample.len() / 4]);
    // An axis that mostly has one value says all that it says by its rare ones.
    if upper > lower {
        let reach = WILD * (upper - lower).max(deviation.unwrap_or(0.0));
        values.retain(|value| (value - median).abs() <= reach);
    }
}

impl AxisMoments {
    /// Takes in `values`, which have this `share` of the weight.
    fn add(&mut self, values: &[f64], share: f64) {
        // Differences from the first value keep a large reading from swamping its own variance.
        let origin = values[0];
        let mean_of = |power: i32| values.iter().map(|value| (value - origin).powi(power)).sum::<f64>() / values.len() as f64;
        let mean = mean_of(1);
        let variance = (mean_of(2) - mean * mean).max(0.0);
        let gap = origin + mean - self.mean;
        self.mean += share * gap;
        self.variance = (1.0 - share) * (self.variance + share * gap * gap) + share * variance;
        let (low, high) = extent(values.iter().copied());
        self.low = self.low.min(low);
        self.high = self.high.max(high);
    }

    fn pooled<'a>(all: impl ExactSizeIterator<Item = &'a Self> + Clone) -> Self {
        let mean_of = |of: &dyn Fn(&Self) -> f64| all.clone().map(of).sum::<f64>() / all.len() as f64;
        let mean = mean_of(&|one| one.mean);
        let (low, high) = extent(all.clone().flat_map(|one| [one.low, one.high]).filter(|end| end.is_finite()));
        Self { mean, variance: mean_of(&|one| one.variance + (one.mean - mean).powi(2)), low, high }
    }

    /// The shift and the scale.
    fn standardising(&self) -> (f64, f32) {
        let deviation = self.variance.sqrt().max(LEAST_DEVIATION * (self.high - self.low).max(0.0));
        // What varies by no more than rounding is constant, and must not be magnified into noise.
        let varies = deviation > 1e-13 * self.mean.abs().max(1.0);
        (self.mean, if varies { deviation.recip() as f32 } else { 1.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_give_the_moments_of_all_their_rows_at_any_offset() {
        for offset in [0.0, 1e9] {
            let mut moments = Moments::of(1, &Observations::Doubles(vec![offset + 2.0, offset + 4.0, offset + 4.0]));
            moments.add(&Observations::Doubles([4.0, 5.0, 5.0, 7.0, 9.0].map(|x| offset + x).to_vec()));
            let scaling = moments.scaling(&[Axis::Real(None)]);
            assert!((scaling.shift[0] - offset - 5.0).abs() < 1e-6 && (scaling.scale[0] - 0.5).abs() < 1e-6, "{scaling:?}");
        }
    }

    #[test]
    fn a_wild_value_does_not_set_the_scale_and_a_rare_flag_does() {
        let row = |i: usize| [if i % 97 == 5 { -9999.0 } else { (i % 2 * 2) as f64 - 1.0 }, f64::from(i == 7)];
        let batch = Observations::Doubles((0..63).flat_map(row).collect());
        let mut moments = Moments::of(2, &batch);
        moments.add(&batch);
        let scaling = moments.scaling(&[Axis::Real(None); 2]);
        assert!(scaling.shift[0].abs() < 0.05 && (scaling.scale[0] - 1.0).abs() < 0.01, "{scaling:?}");
        assert!((scaling.scale[1] - 63.0 / 62f32.sqrt()).abs() < 0.01, "{scaling:?}");
    }
}
