//! Linear and tanh networks with a softmax or a Gaussian head, and their batched passes.

use super::scaling::Scaling;
use crate::random::{Purpose, Random, choose, normal, stream};
use crate::spaces::{Actions, Axis, VectorSpaces, unit_scale};
use fitgrad_numerics::simd::{self, Left, padded};
use serde::{Deserialize, Serialize};

/// The most parameters that a network may have.
pub const MOST_PARAMETERS: usize = 20_000_000;

/// A policy over vector observations.
///
/// Its outputs are the logits of discrete actions, or the means of continuous ones in units where the bounds are ±1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    /// The observations and actions.
    pub spaces: VectorSpaces,
    /// How observations become inputs.
    pub scaling: Scaling,
    /// The widths of the hidden layers.
    pub hidden: Vec<usize>,
    /// For each layer its weights (inputs by outputs) and its biases; then a Gaussian's log deviations.
    pub parameters: Vec<f32>,
}

impl Network {
    /// A network whose last layer is zero, so that it acts at random.
    pub fn new(spaces: VectorSpaces, hidden: &[usize], seed: u64) -> Self {
        let scaling = Scaling::identity(spaces.axes.len());
        let mut network = Self { spaces, scaling, hidden: hidden.to_vec(), parameters: Vec::new() };
        let mut random = stream(seed, Purpose::Parameters, 0);
        for (layer, (inputs, outputs)) in network.shapes().into_iter().enumerate() {
            let active = if layer == 0 { network.spaces.axes.len() } else { inputs };
            let gain = if layer == hidden.len() { 0.0 } else { 1.0 };
            let mut draw = |size: f64| (gain * size * normal(&mut random)) as f32;
            network.parameters.extend((0..inputs * outputs).map(|_| draw((active as f64).sqrt().recip())));
            network.parameters.extend((0..outputs).map(|_| draw(if layer == 0 { 0.5 } else { 0.0 })));
        }
        network.parameters.extend(vec![0.0; network.deviation_count()]);
        network
    }

    /// The inputs and outputs of each layer.
    pub fn shapes(&self) -> Vec<(usize, usize)> {
        let widths = [&[self.spaces.inputs()], &self.hidden[..], &[self.spaces.actions.count()]].concat();
        widths.windows(2).map(|pair| (pair[0], pair[1])).collect()
    }

    /// The weights and the biases of each layer.
    pub fn layers(&self) -> Vec<(&[f32], &[f32])> {
        let mut rest = &self.parameters[..];
        let mut take = |count| rest.split_off(..count).expect("parameters match the shapes");
        self.shapes().into_iter().map(|(inputs, outputs)| (take(inputs * outputs), take(outputs))).collect()
    }

    /// The number of log deviations, which is zero for discrete actions.
    pub fn deviation_count(&self) -> usize {
        if let Actions::Box(bounds) = &self.spaces.actions { bounds.len() } else { 0 }
    }

    /// The logarithm of each action component's deviation.
    pub fn log_deviations(&self) -> &[f32] {
        &self.parameters[self.parameters.len() - self.deviation_count()..]
    }

    /// Adopts `scaling`, and changes the first layer so that the policy acts as before.
    pub fn rescale(&mut self, scaling: Scaling) {
        let (inputs, outputs) = self.shapes()[0];
        let (weights, biases) = self.parameters.split_at_mut(inputs * outputs);
        let mut rows = weights.chunks_exact_mut(outputs);
        for (i, axis) in self.spaces.axes.iter().enumerate() {
            let skipped = if let Axis::Whole(_, count) = axis { *count as usize - 1 } else { 0 };
            if let (Some(row), Axis::Real(_)) = (rows.nth(skipped), axis) {
                for (weight, bias) in row.iter_mut().zip(biases.iter_mut()) {
                    *bias += *weight * self.scaling.scale[i] * (scaling.shift[i] - self.scaling.shift[i]);
                    *weight *= self.scaling.scale[i] / scaling.scale[i];
                }
            }
        }
        self.scaling = scaling;
    }

    /// The probabilities of discrete actions, from one row of outputs and a mask that may be empty.
    #[inline]
    pub fn probabilities(outputs: &[f32], mask: &[bool], probabilities: &mut [f64]) {
        if let ([first, second], []) = (&mut *probabilities, mask) {
            let odds = f64::from((outputs[0] - outputs[1]).clamp(-80.0, 80.0).exp());
            *second = (1.0 + odds).recip();
            *first = odds * *second;
            return;
        }
        let logit = |a: usize| if mask.get(a) == Some(&false) && mask.contains(&true) { f32::NEG_INFINITY } else { outputs[a] };
        let top = (0..probabilities.len()).map(logit).fold(f32::NEG_INFINITY, f32::max);
        let mut total = 0.0;
        for (a, p) in probabilities.iter_mut().enumerate() {
            *p = if logit(a) == top { 1.0 } else { (logit(a) - top).exp().into() };
            total += *p;
        }
        let scale = total.recip();
        probabilities.iter_mut().for_each(|p| *p *= scale);
    }

    /// The density of a continuous `action`, before clipping, given one row of outputs.
    pub fn density(&self, outputs: &[f32], action: &[f32]) -> f64 {
        let Actions::Box(bounds) = &self.spaces.actions else { return f64::NAN };
        let mut logarithm = 0.0;
        for (j, &log_deviation) in self.log_deviations().iter().enumerate() {
            let (centre, half) = unit_scale(bounds[j]);
            let noise = ((f64::from(action[j]) - centre) / half - f64::from(outputs[j])) / f64::from(log_deviation).exp();
            logarithm -= 0.5 * noise * noise + f64::from(log_deviation) + (half * std::f64::consts::TAU.sqrt()).ln();
        }
        logarithm.exp()
    }

    /// Writes an action for one row of outputs, and returns its probability or density.
    /// Without `random` it is the likeliest action. `scratch` has a place for each output.
    #[inline]
    pub fn act(
        &self,
        outputs: &[f32],
        mask: &[bool],
        random: Option<&mut Random>,
        scratch: &mut [f64],
        action: &mut [f32],
    ) -> f32 {
        let Actions::Box(bounds) = &self.spaces.actions else {
            Self::probabilities(outputs, mask, scratch);
            let Some(random) = random else {
                action[0] = super::tabular::likeliest(scratch) as f32;
                return 1.0;
            };
            let chosen = choose(scratch, random);
            action[0] = chosen as f32;
            return scratch[chosen] as f32;
        };
        let mut random = random;
        for (j, log_deviation) in self.log_deviations().iter().enumerate() {
            let (centre, half) = unit_scale(bounds[j]);
            let noise = random.as_deref_mut().map_or(0.0, normal);
            action[j] = (centre + half * (f64::from(outputs[j]) + f64::from(log_deviation.exp()) * noise)) as f32;
        }
        (self.density(outputs, action) as f32).clamp(f32::MIN_POSITIVE, f32::MAX)
    }

    /// Clips a continuous action to its bounds.
    pub fn clip(&self, action: &mut [f32]) {
        if let Actions::Box(bounds) = &self.spaces.actions {
            for (x, bounds) in action.iter_mut().zip(bounds) {
                *x = bounds.map_or(*x, |(low, high)| x.clamp(low, high));
            }
        }
    }
}

#[derive(Default)]
struct Layer {
    inputs: usize,
    outputs: usize,
    /// Weights and then biases, in rows padded to whole vectors.
    weights: Vec<f32>,
    /// The transposed weights, made by the first backward pass after a load.
    transposed: Vec<f32>,
    /// The gradient, laid out as the weights are.
    gradient: Vec<f32>,
    activations: Vec<f32>,
}

/// A network laid out for batched passes, with their scratch space. A pass allocates nothing once it has grown.
#[derive(Default)]
pub struct Pass {
    layers: Vec<Layer>,
    inputs: Vec<f32>,
    errors: [Vec<f32>; 2],
}

impl Pass {
    /// The most rows worth passing at once: more would leave the cache.
    pub const ROWS: usize = 96;

    /// Lays out `network`.
    pub fn new(network: &Network) -> Self {
        let mut pass = Self::default();
        pass.load(network);
        pass
    }

    /// Takes up the parameters of `network`, and forgets the gradient.
    pub fn load(&mut self, network: &Network) {
        let layers = network.layers();
        self.layers.resize_with(layers.len(), Layer::default);
        for (layer, (weights, biases)) in self.layers.iter_mut().zip(layers) {
            (layer.inputs, layer.outputs) = (weights.len() / biases.len(), biases.len());
            layer.weights.clear();
            for row in weights.chunks_exact(biases.len()).chain([biases]) {
                layer.weights.extend(row);
                layer.weights.resize(padded(layer.weights.len()), 0.0);
            }
            layer.transposed.clear();
            layer.gradient.clear();
        }
    }

    /// The length of a row of outputs, padding included.
    pub fn width(&self) -> usize {
        self.layers.last().map_or(0, |layer| padded(layer.outputs))
    }

    /// The outputs for rows of `observations`, in rows of [`Pass::width`].
    pub fn forward(&mut self, network: &Network, observations: &[f32]) -> &[f32] {
        network.scaling.apply(&network.spaces.axes, observations, &mut self.inputs);
        let (rows, last) = (self.inputs.len() / self.layers[0].inputs, self.layers.len() - 1);
        let mut below = (&self.inputs[..], self.layers[0].inputs);
        for (i, layer) in self.layers.iter_mut().enumerate() {
            let width = padded(layer.outputs);
            let (weights, biases) = layer.weights.split_at(layer.inputs * width);
            layer.activations.resize(rows * width, 0.0);
            simd::multiply(&mut layer.activations, Left::rows(below.0, below.1), weights, width, Some(biases));
            if i < last {
                simd::tanh(&mut layer.activations);
            }
            below = (&layer.activations, width);
        }
        below.0
    }

    /// Adds to the gradient, given `slopes`: the derivatives by the outputs of the last forward pass, laid out as they are.
    pub fn backward(&mut self, slopes: &[f32]) {
        let rows = slopes.len() / self.width();
        let [error, next_error] = &mut self.errors;
        error.clear();
        error.extend(slopes);
        for i in (0..self.layers.len()).rev() {
            let (lower, [layer, ..]) = self.layers.split_at_mut(i) else { return };
            let (below, stride) = lower.last().map_or((&self.inputs, layer.inputs), |l| (&l.activations, padded(l.outputs)));
            let width = padded(layer.outputs);
            layer.gradient.resize(layer.weights.len(), 0.0);
            let (weights, biases) = layer.gradient.split_at_mut(layer.inputs * width);
            simd::multiply(weights, Left::transposed(below, stride), error, width, None);
            simd::vectorised(
                #[inline(always)]
                || error.chunks_exact(width).for_each(|row| simd::add_scaled(biases, 1.0, row)),
            );
            if i == 0 {
                return;
            }
            if layer.transposed.is_empty() {
                // A last row of zeros serves as the product's bias.
                layer.transposed.resize((layer.outputs + 1) * stride, 0.0);
                for (k, row) in layer.weights.chunks_exact(width).take(layer.inputs).enumerate() {
                    layer.transposed[k..]
                        .iter_mut()
                        .step_by(stride)
                        .zip(&row[..layer.outputs])
                        .for_each(|(to, from)| *to = *from);
                }
            }
            let (transposed, zeros) = layer.transposed.split_at(layer.outputs * stride);
            next_error.resize(rows * stride, 0.0);
            simd::multiply(next_error, Left::rows(error, width), transposed, stride, Some(zeros));
            simd::vectorised(
                #[inline(always)]
                || next_error.iter_mut().zip(below).for_each(|(error, y)| *error *= y.mul_add(-y, 1.0)),
            );
            std::mem::swap(error, next_error);
        }
    }

    /// Adds the gradient so far to `total`, which is laid out as the parameters are, and forgets it.
    pub fn drain_gradient(&mut self, mut total: &mut [f64]) {
        for layer in &mut self.layers {
            let part = total.split_off_mut(..(layer.inputs + 1) * layer.outputs).expect("a place for each parameter");
            for (to, from) in part.chunks_exact_mut(layer.outputs).zip(layer.gradient.chunks_exact(padded(layer.outputs))) {
                to.iter_mut().zip(from).for_each(|(to, &from)| *to += f64::from(from));
            }
            layer.gradient.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example(hidden: &[usize]) -> Network {
        let spaces =
            VectorSpaces { axes: vec![Axis::Real(None), Axis::Whole(-1, 3), Axis::Real(None)], actions: Actions::numbered(0, 3) };
        let mut network = Network::new(spaces, hidden, 1);
        let mut random = stream(2, Purpose::Parameters, 0);
        network.parameters.iter_mut().for_each(|x| *x = 0.4 * normal(&mut random) as f32);
        network
    }

    const OBSERVATIONS: [f32; 6] = [0.3, -1.0, 0.8, -0.5, 1.0, 0.1];

    #[test]
    fn the_backward_pass_matches_finite_differences() {
        for hidden in [&[][..], &[5], &[19, 7]] {
            let network = example(hidden);
            let slopes: Vec<f32> = (0..16).map(|i| if i % 8 < 3 { (i as f32).cos() } else { 0.0 }).collect();
            let (mut pass, mut gradient) = (Pass::new(&network), vec![0.0; network.parameters.len()]);
            pass.forward(&network, &OBSERVATIONS);
            pass.backward(&slopes);
            pass.drain_gradient(&mut gradient);
            for (i, found) in gradient.iter().enumerate() {
                let at = |step: f32| {
                    let mut moved = network.clone();
                    moved.parameters[i] += step;
                    f64::from(simd::dot(Pass::new(&moved).forward(&moved, &OBSERVATIONS), &slopes))
                };
                assert!(((at(0.01) - at(-0.01)) / 0.02 - found).abs() < 1e-3, "{hidden:?}, parameter {i}");
            }
        }
    }

    #[test]
    fn a_new_scaling_leaves_the_outputs_alone() {
        let mut network = example(&[6]);
        let before = Pass::new(&network).forward(&network, &OBSERVATIONS).to_vec();
        network.rescale(Scaling { shift: vec![0.5, 0.0, -2.0], scale: vec![3.0, 1.0, 0.25] });
        let after = Pass::new(&network).forward(&network, &OBSERVATIONS).to_vec();
        assert!(before.iter().zip(after).all(|(a, b)| (a - b).abs() < 1e-5));
    }
}
