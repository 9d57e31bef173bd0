//! One-sided SOAP (Vyas and others, 2024): Adam in the eigenbasis Q of each layer's input-side covariance E[GGᵀ].
//!
//! ```text
//! G̃ = QᵀG      W += rate × Q adam(G̃)
//! ```
//!
//! Without the rotation it is Adam, which is what biases, gains and very wide layers get.

use super::patches::Patches;
use fitgrad_numerics::dense::eigen;
use fitgrad_numerics::floats::Floats;
use fitgrad_numerics::layers::{Gradient, Layer, Mlp, Shape, convolution::Stage};
use fitgrad_numerics::simd::{self, Left, WIDE_LANES};
use fitgrad_numerics::threads::pooled;
use ndarray::Array2;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// Adam's ε.
const EPSILON: f32 = 1e-8;
/// Moments are cut off here, before they decay into slow subnormal numbers.
const NEGLIGIBLE: f32 = 1e-18;

/// A layer with more inputs than this gets plain Adam, since the cost of a rotation grows with their square.
pub(crate) const WIDEST_ROTATION: usize = 256;
/// The steps between two eigendecompositions.
const ROTATION_EVERY: u64 = 200;
/// The steps between two updates of the gradients' covariance.
const COVARIANCE_EVERY: u64 = 4;
/// The weight of the newest gradient in that covariance.
const COVARIANCE_RATE: f32 = 0.04;

/// The length of one step.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub rate: f64,
    /// The share of the way that the network's running average moves.
    pub following: f64,
    /// The weight of an L2 penalty on the weights, in the gradient's units.
    pub ridge: f64,
    /// Decoupled weight decay, as in AdamW.
    pub decay: f64,
}

/// Square matrices over a layer's inputs, in rows padded to `width`.
#[derive(Clone, Serialize, Deserialize)]
struct Rotation {
    width: usize,
    covariance: Floats,
    basis: Floats,
}

/// Adam's running means.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Moments {
    mean: Floats,
    square: Floats,
}

#[derive(Clone, Serialize, Deserialize)]
struct LayerMoments {
    #[serde(flatten)]
    moments: Moments,
    rotation: Option<Rotation>,
    #[serde(default)]
    patches: Option<Patches>,
    #[serde(skip)]
    gradient: Floats,
    #[serde(skip)]
    spare: Floats,
}

/// The optimiser of one network.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Soap {
    layers: Vec<LayerMoments>,
    steps: u64,
}

impl Soap {
    /// An optimiser for `network`, which rotates the layers of at most `widest` inputs.
    pub(crate) fn new(network: &Mlp, widest: usize) -> Self {
        let moments = |layer: &Layer| {
            let shape = layer.shape();
            let moments = Moments::zeros(shape.rows() * shape.width());
            let rotation = (shape.inputs <= widest).then(|| Rotation::identity(shape.inputs));
            LayerMoments { moments, rotation, patches: None, gradient: Floats::default(), spare: Floats::default() }
        };
        Self { layers: network.layers().iter().map(moments).collect(), steps: 0 }
    }

    /// The same for the one `layer` of a convolution's `stage`.
    pub(crate) fn of_stage(layer: &Mlp, stage: Stage) -> Self {
        let mut soap = Self::new(layer, WIDEST_ROTATION);
        soap.layers[0].patches = Some(Patches::new(stage));
        soap
    }

    /// Moves `network` up the sum of these `parts` of its gradient, and its running `average` after it.
    pub(crate) fn step(&mut self, network: &mut Mlp, average: &mut Mlp, parts: &[&Gradient], pace: Pace) {
        self.steps += 1;
        let layers = network.layers_mut().par_iter_mut().zip(average.layers_mut()).zip(&mut self.layers);
        pooled(|| {
            layers.enumerate().for_each(|(i, ((layer, average), moments))| {
                if moments.add_up(parts.iter().map(|part| part.layer(i))) {
                    moments.step(layer, parts, self.steps, pace);
                }
                average.follow(layer, pace.following as f32);
            })
        });
    }
}

impl Rotation {
    fn identity(size: usize) -> Self {
        let width = size.next_multiple_of(WIDE_LANES);
        let mut basis = Floats::zeros(size * width);
        basis.iter_mut().step_by(width + 1).for_each(|one| *one = 1.0);
        Self { width, covariance: Floats::zeros(size * width), basis }
    }

    fn observe(&mut self, gradient: &[f32], shape: Shape, rate: f32, spare: &mut Floats) {
        let transposed = spare.zeroed(shape.outputs * self.width);
        simd::transpose(transposed, self.width, gradient, shape.width(), (shape.inputs, shape.outputs));
        // Only the eigenvectors matter, so the sum need not be normalised.
        self.covariance.iter_mut().for_each(|x| *x = if x.abs() > NEGLIGIBLE { (1.0 - rate) * *x } else { 0.0 });
        simd::multiply(&mut self.covariance, Left::rows(gradient, shape.width()), transposed, self.width, None);
    }

    /// Finds the basis again, and carries `mean` over to it. The squares keep their order by eigenvalue.
    fn refresh(&mut self, mean: &mut [f32], shape: Shape, spare: &mut Floats) {
        let size = shape.inputs;
        let (_, vectors) = eigen(&Array2::from_shape_fn((size, size), |(i, j)| self.covariance[i * self.width + j].into()));
        if !vectors.iter().all(|x| x.is_finite()) {
            return;
        }
        let unrotated = spare.reuse(mean.len());
        simd::product(unrotated, Left::rows(&self.basis, self.width), mean, shape.width());
        for ((i, j), &x) in vectors.indexed_iter() {
            self.basis[i * self.width + j] = if x.abs() > 1e-9 { x as f32 } else { 0.0 };
        }
        simd::product(mean, Left::transposed(&self.basis, self.width), unrotated, shape.width());
    }
}

impl LayerMoments {
    /// Sums the `parts` in their order. Returns whether the sum is finite.
    fn add_up<'a>(&mut self, mut parts: impl Iterator<Item = &'a [f32]>) -> bool {
        let gradient = self.gradient.reuse(self.moments.len());
        gradient.copy_from_slice(parts.next().expect("there is a shard"));
        simd::vectorised(
            #[inline(always)]
            || {
                for part in parts {
                    simd::add_scaled(gradient, 1.0, part);
                }
                simd::dot(gradient, gradient).is_finite()
            },
        )
    }

    fn step(&mut self, layer: &mut Layer, parts: &[&Gradient], steps: u64, pace: Pace) {
        let Self { moments, rotation, patches, gradient, spare } = self;
        let shape = layer.shape();
        let weights = shape.inputs * shape.width();
        if pace.ridge > 0.0 {
            simd::add_scaled(&mut gradient[..weights], -pace.ridge as f32, layer.values());
        }
        patches.iter_mut().for_each(|patches| patches.enter(gradient, parts));
        if let Some(rotation) = rotation {
            if steps.is_multiple_of(COVARIANCE_EVERY) {
                rotation.observe(&gradient[..weights], shape, COVARIANCE_RATE, spare);
            }
            if steps.is_multiple_of(ROTATION_EVERY) {
                rotation.refresh(&mut moments.mean[..weights], shape, spare);
            }
            rotate(gradient, Left::transposed(&rotation.basis, rotation.width), shape, spare);
        }
        moments.adam(gradient, steps);
        if let Some(rotation) = rotation {
            rotate(gradient, Left::rows(&rotation.basis, rotation.width), shape, spare);
        }
        patches.iter_mut().for_each(|patches| patches.leave(gradient, steps));
        let (rate, decay) = (pace.rate as f32, (pace.rate * pace.decay) as f32);
        layer.update(|values| {
            simd::vectorised(
                #[inline(always)]
                || {
                    values[..weights].iter_mut().for_each(|weight| *weight *= 1.0 - decay);
                    simd::add_scaled(values, rate, gradient);
                },
            );
        });
    }
}

/// Multiplies the weights' part of `values` by `basis`.
fn rotate(values: &mut Floats, basis: Left, shape: Shape, spare: &mut Floats) {
    let (weights, rest) = values.split_at(shape.inputs * shape.width());
    let (rotated, copied) = spare.reuse(values.len()).split_at_mut(weights.len());
    simd::product(rotated, basis, weights, shape.width());
    copied.copy_from_slice(rest);
    std::mem::swap(values, spare);
}

impl Moments {
    pub(super) fn zeros(count: usize) -> Self {
        Self { mean: Floats::zeros(count), square: Floats::zeros(count) }
    }

    pub(super) fn len(&self) -> usize {
        self.mean.len()
    }

    /// Replaces `gradient` by Adam's direction.
    pub(super) fn adam(&mut self, gradient: &mut [f32], steps: u64) {
        let (first, second) = (super::adam::MEAN_DECAY as f32, super::adam::SQUARE_DECAY as f32);
        let unbias = super::adam::unbiasing(steps) as f32;
        simd::vectorised(
            #[inline(always)]
            || {
                for ((x, mean), square) in gradient.iter_mut().zip(&mut *self.mean).zip(&mut *self.square) {
                    let moved = first.mul_add(*mean - *x, *x);
                    *mean = if moved.abs() > NEGLIGIBLE { moved } else { 0.0 };
                    *square = second.mul_add(*square, (1.0 - second).mul_add(*x * *x, NEGLIGIBLE * NEGLIGIBLE));
                    *x = unbias * *mean / (square.sqrt() + EPSILON);
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fitgrad_numerics::layers::{Activation, Tape};

    /// The error left in a linear regression on two nearly equal inputs, whose target is their difference.
    fn error_after_training(widest: usize) -> f32 {
        let shapes = Shape::all(&[2, 1], Activation::Tanh);
        let mut network = Mlp::new(&shapes, &[0.0; 3]).trainable(0);
        let (mut average, mut soap) = (network.clone(), Soap::new(&network, widest));
        let (mut tape, mut gradient) = (Tape::default(), Gradient::default());
        for step in 0..5 * ROTATION_EVERY as usize {
            let phase = |row: usize| (8 * step + row) as f32;
            for (row, inputs) in network.inputs(&mut tape, 8).enumerate() {
                inputs.copy_from_slice(&[1.0, -1.0].map(|sign| phase(row).sin() + sign * 0.02 * (2.7 * phase(row)).cos()));
            }
            network.forward(&mut tape);
            let (outputs, derivatives) = tape.outputs_and_derivatives();
            for row in 0..8 {
                let target = 0.04 * (2.7 * phase(row)).cos() + 0.03 * (0.37 * phase(row)).sin() * phase(row).sin();
                derivatives[row * network.width()] = target - outputs[row * network.width()];
            }
            gradient.clear();
            network.backward(&mut tape, &mut gradient);
            soap.step(&mut network, &mut average, &[&gradient], Pace { rate: 0.01, following: 0.05, ridge: 0.0, decay: 0.0 });
        }
        let weights: Vec<f32> = average.parameters().collect();
        (weights[0] - weights[1] - 2.0).abs()
    }

    #[test]
    fn the_rotation_finds_a_narrow_direction_that_adam_misses() {
        let (soap, adam) = (error_after_training(2), error_after_training(0));
        assert!(soap < 0.5 && adam > 2.0 * soap, "{soap}, {adam}");
    }
}
