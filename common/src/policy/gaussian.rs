//! Expectations under a clipped Gaussian action.

/// Nodes and weights of the five-point Gauss-Hermite rule for a standard normal, exact to degree nine.
pub const GAUSS_HERMITE: [(f64, f64); 5] = [
    (-2.856_970_013_872_806, 0.011_257_411_327_720_69),
    (-1.355_626_179_974_266, 0.222_075_922_005_612_6),
    (0.0, 0.533_333_333_333_333_3),
    (1.355_626_179_974_266, 0.222_075_922_005_612_6),
    (2.856_970_013_872_806, 0.011_257_411_327_720_69),
];

/// For u = mean + deviation·ε, clipped to `[-1, 1]` if `bounded`: `[E u, E u²]`, and their derivatives by the mean
/// and by the logarithm of the deviation.
pub fn moments(mean: f64, deviation: f64, bounded: bool) -> [[f64; 2]; 3] {
    let mut sums = [[0.0; 2]; 3];
    for (node, weight) in GAUSS_HERMITE {
        let raw = mean + deviation * node;
        let u = if bounded { raw.clamp(-1.0, 1.0) } else { raw };
        let slope = if u == raw { weight } else { 0.0 };
        let terms =
            [[weight * u, weight * u * u], [slope, slope * 2.0 * u], [1.0, 2.0 * u].map(|x| x * slope * deviation * node)];
        sums.as_flattened_mut().iter_mut().zip(terms.as_flattened()).for_each(|(sum, term)| *sum += term);
    }
    sums
}
