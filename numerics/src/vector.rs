//! Operations on slices of `f64`.

/// The inner product, summed in four lanes.
#[inline]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let length = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..length].as_chunks::<4>(), b[..length].as_chunks::<4>());
    let mut lanes = [0.0; 4];
    for (x, y) in a.iter().zip(b) {
        for i in 0..4 {
            lanes[i] += x[i] * y[i];
        }
    }
    lanes.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(x, y)| x * y).sum::<f64>()
}

/// The Euclidean length.
pub fn norm(a: &[f64]) -> f64 {
    dot(a, a).sqrt()
}

/// Adds `scale * source` to `target`.
#[inline]
pub fn add_scaled(target: &mut [f64], scale: f64, source: &[f64]) {
    target.iter_mut().zip(source).for_each(|(t, s)| *t += scale * s);
}

/// `a + scale * b`.
pub fn shifted(a: &[f64], scale: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + scale * b).collect()
}

/// `scale * a`.
pub fn scaled(scale: f64, a: &[f64]) -> Vec<f64> {
    a.iter().map(|a| scale * a).collect()
}

/// The least and the greatest value; `(∞, -∞)` of none.
pub fn extent(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    values.into_iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), x| (low.min(x), high.max(x)))
}

/// The greatest magnitude.
pub fn largest(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |most, x| x.abs().max(most))
}

/// The mean and its standard error, which is zero for one value.
pub fn mean_and_error(values: &[f64]) -> (f64, f64) {
    let n = values.len() as f64;
    let mean = values.iter().sum::<f64>() / n;
    let squares: f64 = values.iter().map(|x| (x - mean).powi(2)).sum();
    (mean, (squares / (n - 1.0).max(1.0) / n).sqrt())
}

/// The mean and the sample standard deviation, which is zero for one value.
pub fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let (mean, error) = mean_and_error(values);
    (mean, error * (values.len() as f64).sqrt())
}

/// The value below which `share` of `values` lies, by linear interpolation.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut values = values.to_vec();
    let place = share * (values.len() - 1) as f64;
    let (_, &mut below, above) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    if place.fract() == 0.0 { below } else { below + place.fract() * (extent(above.iter().copied()).0 - below) }
}

/// Turns logits into probabilities.
pub fn softmax(logits: &mut [f64]) {
    let top = extent(logits.iter().copied()).1;
    logits.iter_mut().for_each(|x| *x = (*x - top).exp());
    normalise(logits);
}

/// Scales weights to sum to 1, or makes them uniform where all are zero.
pub fn normalise(weights: &mut [f64]) {
    let (total, uniform) = (weights.iter().sum::<f64>(), 1.0 / weights.len() as f64);
    weights.iter_mut().for_each(|x| *x = if total > 0.0 { *x / total } else { uniform });
}

/// Moves a point to the nearest probability vector.
pub fn project_on_simplex(point: &mut [f64]) {
    let mut sorted = point.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let (mut total, mut level) = (0.0, f64::NEG_INFINITY);
    for (i, x) in sorted.iter().enumerate() {
        total += x;
        level = level.max((total - 1.0) / (i + 1) as f64);
    }
    point.iter_mut().for_each(|x| *x = (*x - level).max(0.0));
    normalise(point);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn projection_shifts_the_support_equally() {
        let mut point = [0.9, 0.5, -1.0];
        project_on_simplex(&mut point);
        assert!(norm(&shifted(&point, -1.0, &[0.7, 0.3, 0.0])) < 1e-15);
    }

    #[test]
    fn quantiles_interpolate() {
        assert_eq!([0.0, 0.5, 1.0].map(|share| quantile(&[4.0, 1.0, 2.0, 3.0], share)), [1.0, 2.5, 4.0]);
    }
}
