//! Multilayer perceptrons, with hand-derived backward passes.
//!
//! An [`Mlp`] holds parameters alone. What a pass leaves behind is on a [`Tape`], so threads can share one network.

pub mod convolution;

use crate::floats::Floats;
use crate::normalised;
use crate::simd::{self, LANES, Left, WIDE_LANES};
use serde::{Deserialize, Serialize};

pub use normalised::EPSILON;

/// A further input of a normalised network. Without it, the first normalisation would discard the size of the others.
pub const CONSTANT_INPUT: f32 = 3.0;

/// A gradient is summed over this many rows at a time, which stay in the cache. The order of its terms is the same for any.
const CACHED_ROWS: usize = 128;

/// What follows the weights of a hidden layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activation {
    /// A bias, and tanh.
    #[default]
    Tanh,
    /// RMSNorm with a gain and a bias, and a rectifier.
    NormalisedRelu,
}

/// The size of one layer. Its parameters are rows of `outputs`: one for each input, the bias, and any gain.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// The inputs, with any [`CONSTANT_INPUT`].
    pub inputs: usize,
    /// The outputs.
    pub outputs: usize,
    /// The activation. The last layer has none.
    pub activation: Option<Activation>,
}

impl Shape {
    /// The layers of a network with these `widths`, from its inputs to its outputs.
    pub fn all(widths: &[usize], activation: Activation) -> Vec<Self> {
        let layer = |(i, pair): (usize, &[usize])| {
            let shape = Self { inputs: pair[0], outputs: pair[1], activation: (i + 2 < widths.len()).then_some(activation) };
            Self { inputs: shape.inputs + usize::from(i == 0 && shape.has_gain()), ..shape }
        };
        widths.windows(2).enumerate().map(layer).collect()
    }

    /// Whether the layer is normalised.
    #[inline]
    pub fn has_gain(self) -> bool {
        self.activation == Some(Activation::NormalisedRelu)
    }

    /// The number of rows of parameters.
    pub fn rows(self) -> usize {
        self.inputs + 1 + usize::from(self.has_gain())
    }

    /// The number of parameters.
    pub fn size(self) -> usize {
        self.rows() * self.outputs
    }

    /// The length of a row in memory, padded to whole vectors.
    pub fn width(self) -> usize {
        self.outputs.next_multiple_of(if self.has_gain() { WIDE_LANES } else { LANES })
    }
}

/// The parameters of one layer, in padded rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Layer {
    shape: Shape,
    values: Floats,
    /// How many of the first inputs a backward pass reaches, and the padded length of a row of them.
    reach: (usize, usize),
    /// Their weights, transposed.
    transposed: Floats,
}

impl Layer {
    /// Its size.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The parameters, in rows of [`Shape::width`].
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// Changes the parameters. The padding must stay zero.
    pub fn update(&mut self, change: impl FnOnce(&mut [f32])) {
        change(&mut self.values);
        if self.reach.0 > 0 {
            let size = (self.reach.0, self.shape.outputs);
            simd::transpose(&mut self.transposed, self.reach.1, &self.values, self.shape.width(), size);
        }
    }

    /// Moves a `share` of the way to the parameters of `leader`.
    pub fn follow(&mut self, leader: &Self, share: f32) {
        self.update(|values| {
            simd::vectorised(
                #[inline(always)]
                || values.iter_mut().zip(&*leader.values).for_each(|(own, theirs)| *own = share.mul_add(theirs - *own, *own)),
            );
        });
    }

    /// The weights, and the rows after them.
    fn split(&self) -> (&[f32], &[f32]) {
        self.values.split_at(self.shape.inputs * self.shape.width())
    }
}

/// What a forward pass computed in one layer.
#[derive(Clone, Default)]
struct Record {
    sums: Floats,
    scales: Floats,
    activations: Floats,
}

/// The inputs and activations of a batch, and room for its backward pass. It allocates nothing once it has grown.
#[derive(Clone, Default)]
pub struct Tape {
    rows: usize,
    inputs: Floats,
    records: Vec<Record>,
    derivatives: Floats,
    spare: Floats,
    discarded: Floats,
}

impl Tape {
    /// The outputs of the last forward pass, in rows of [`Mlp::width`].
    pub fn outputs(&self) -> &[f32] {
        self.records.last().map_or(&[], |record| &record.activations)
    }

    /// The outputs, and zeroed places for an objective's derivatives by them. A backward pass does not read the outputs.
    pub fn outputs_and_derivatives(&mut self) -> (&mut [f32], &mut [f32]) {
        let outputs = &mut self.records.last_mut().expect("a forward pass came first").activations;
        let derivatives = self.derivatives.zeroed(outputs.len());
        (outputs, derivatives)
    }

    /// The outputs, to be changed in place.
    pub fn outputs_mut(&mut self) -> &mut [f32] {
        self.records.last_mut().map_or(&mut [], |record| &mut record.activations)
    }
}

/// Derivatives by the parameters of each layer, laid out as they are.
#[derive(Clone, Default)]
pub struct Gradient {
    layers: Vec<Floats>,
    is_started: bool,
    mean_input: Vec<f32>,
}

impl Gradient {
    /// Makes the next backward pass start a new sum.
    pub fn clear(&mut self) {
        self.is_started = false;
    }

    /// The part of one layer, after a backward pass.
    pub fn layer(&self, layer: usize) -> &[f32] {
        &self.layers[layer]
    }

    /// For a convolution, about the mean of the patches in its last backward pass.
    pub fn mean_input(&self) -> &[f32] {
        &self.mean_input
    }
}

/// A multilayer perceptron.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mlp {
    layers: Vec<Layer>,
}

impl Mlp {
    /// The network of these `shapes`, with the `parameters` of each layer in turn. It can only run forwards.
    pub fn new(shapes: &[Shape], parameters: &[f32]) -> Self {
        let layer = |&shape: &Shape| Layer {
            shape,
            values: Floats::zeros(shape.rows() * shape.width()),
            reach: (0, 0),
            transposed: Floats::default(),
        };
        let mut network = Self { layers: shapes.iter().map(layer).collect() };
        network.load(parameters);
        network
    }

    /// The same network, ready for backward passes that reach its first `inputs` inputs.
    pub fn trainable(mut self, inputs: usize) -> Self {
        let mut reach = (inputs, simd::padded(inputs));
        for layer in &mut self.layers {
            layer.reach = reach;
            layer.transposed = Floats::zeros(layer.shape.outputs * reach.1);
            layer.update(|_| {});
            reach = (layer.shape.outputs, layer.shape.width());
        }
        self
    }

    /// Takes up new `parameters`.
    pub fn load(&mut self, mut parameters: &[f32]) {
        for layer in &mut self.layers {
            let shape = layer.shape;
            let own = parameters.split_off(..shape.size()).expect("parameters match the shapes");
            layer.update(|values| {
                for (to, from) in values.chunks_exact_mut(shape.width()).zip(own.chunks_exact(shape.outputs)) {
                    to[..shape.outputs].copy_from_slice(from);
                }
            });
        }
        assert!(parameters.is_empty(), "parameters match the shapes");
    }

    /// The parameters, as [`Mlp::new`] takes them.
    pub fn parameters(&self) -> impl Iterator<Item = f32> {
        let rows = self.layers.iter().flat_map(|layer| unpadded(&layer.values, layer.shape));
        rows.flatten().copied()
    }

    /// Adds `gradient` to the start of `total`, which is laid out as [`Mlp::parameters`] are.
    pub fn add_gradient(&self, gradient: &Gradient, mut total: &mut [f64]) {
        for (layer, values) in self.layers.iter().zip(&gradient.layers).filter(|_| gradient.is_started) {
            let part = total.split_off_mut(..layer.shape.size()).expect("a place for each parameter");
            for (to, from) in part.chunks_exact_mut(layer.shape.outputs).zip(unpadded(values, layer.shape)) {
                to.iter_mut().zip(from).for_each(|(to, &from)| *to += f64::from(from));
            }
        }
    }

    /// The layers, from the inputs to the outputs.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The layers, for an optimiser.
    pub fn layers_mut(&mut self) -> &mut [Layer] {
        &mut self.layers
    }

    /// The length of a row of outputs, padding included.
    pub fn width(&self) -> usize {
        self.layers[self.layers.len() - 1].shape.width()
    }

    /// Starts a batch of `rows` on `tape`, and gives each row of inputs to be written.
    pub fn inputs<'t>(&self, tape: &'t mut Tape, rows: usize) -> impl Iterator<Item = &'t mut [f32]> + use<'t> {
        let first = self.layers[0].shape;
        tape.rows = rows;
        tape.inputs.reuse(rows * first.inputs).chunks_exact_mut(first.inputs).map(move |row| {
            let (own, constant) = row.split_at_mut(first.inputs - usize::from(first.has_gain()));
            constant.iter_mut().for_each(|input| *input = CONSTANT_INPUT);
            own
        })
    }

    /// The outputs for the inputs on `tape`, in rows of [`Mlp::width`]. A row's outputs do not depend on the other rows.
    pub fn forward<'t>(&self, tape: &'t mut Tape) -> &'t [f32] {
        tape.records.resize_with(self.layers.len(), Record::default);
        let mut below = Left::rows(&tape.inputs, self.layers[0].shape.inputs);
        for (layer, record) in self.layers.iter().zip(&mut tape.records) {
            let width = layer.shape.width();
            let (weights, rest) = layer.split();
            let (bias, gain) = rest.split_at(width);
            let activations = record.activations.reuse(tape.rows * width);
            if layer.shape.has_gain() {
                let sums = record.sums.reuse(tape.rows * width);
                simd::product(sums, below, weights, width);
                let scales = record.scales.reuse(tape.rows);
                normalised::Forward { sums, activations, scales, bias, gain, units: layer.shape.outputs }.run();
            } else {
                simd::multiply(activations, below, weights, width, Some(bias));
            }
            if layer.shape.activation == Some(Activation::Tanh) {
                simd::tanh(activations);
            }
            below = Left::rows(activations, width);
        }
        tape.outputs()
    }

    /// What the last layer read in the last forward pass, row by row.
    pub fn features<'t>(&self, tape: &'t Tape) -> impl Iterator<Item = &'t [f32]> + use<'t> {
        let last = self.layers.len() - 1;
        let (values, width) = self.below(&tape.inputs, &tape.records, last);
        let count = self.layers[last].shape.inputs;
        values.chunks_exact(width).map(move |row| &row[..count])
    }

    /// The inputs of a layer, and the length of their rows.
    fn below<'t>(&self, inputs: &'t [f32], records: &'t [Record], layer: usize) -> (&'t [f32], usize) {
        match layer.checked_sub(1) {
            Some(lower) => (&records[lower].activations, self.layers[lower].shape.width()),
            None => (inputs, self.layers[0].shape.inputs),
        }
    }

    /// Propagates the derivatives of [`Tape::outputs_and_derivatives`], and adds the derivatives by the parameters to `gradient`.
    pub fn backward(&self, tape: &mut Tape, gradient: &mut Gradient) {
        gradient.layers.resize_with(self.layers.len(), Floats::default);
        for i in (0..self.layers.len()).rev() {
            let (shape, width) = (self.layers[i].shape, self.layers[i].shape.width());
            let (by_weights, by_rest) = gradient.layers[i].reuse(shape.rows() * width).split_at_mut(shape.inputs * width);
            if !gradient.is_started {
                by_rest.fill(0.0);
            }
            self.undo_activation(tape, i, Some(by_rest));
            let (below, stride) = self.below(&tape.inputs, &tape.records, i);
            for (block, (below, derivatives)) in
                below.chunks(CACHED_ROWS * stride).zip(tape.derivatives.chunks(CACHED_ROWS * width)).enumerate()
            {
                match gradient.is_started || block > 0 {
                    true => simd::multiply(by_weights, Left::transposed(below, stride), derivatives, width, None),
                    false => simd::product(by_weights, Left::transposed(below, stride), derivatives, width),
                }
            }
            if i > 0 {
                self.undo_weights(tape, i);
            }
        }
        gradient.is_started = true;
    }

    /// After [`Mlp::backward`], the derivatives by the inputs that [`Mlp::trainable`] named, row by row.
    pub fn finish_backward<'t>(&self, tape: &'t mut Tape) -> impl Iterator<Item = &'t [f32]> + use<'t> {
        self.undo_weights(tape, 0);
        self.descend(tape, 0)
    }

    /// Propagates the derivatives of [`Tape::outputs_and_derivatives`] to the inputs that [`Mlp::trainable`] named, row by row.
    pub fn input_derivatives<'t>(&self, tape: &'t mut Tape) -> impl Iterator<Item = &'t [f32]> + use<'t> {
        self.descend(tape, self.layers.len())
    }

    /// The same for the objective Σ `weights` · [`Mlp::features`].
    pub fn feature_derivatives<'t>(&self, tape: &'t mut Tape, weights: &[f32]) -> impl Iterator<Item = &'t [f32]> + use<'t> {
        let last = self.layers.len() - 1;
        let (count, width) = self.layers[last].reach;
        for row in tape.derivatives.zeroed(tape.rows * width).chunks_exact_mut(width) {
            row[..count].copy_from_slice(&weights[..count]);
        }
        self.descend(tape, last)
    }

    fn descend<'t>(&self, tape: &'t mut Tape, layers: usize) -> impl Iterator<Item = &'t [f32]> + use<'t> {
        for i in (0..layers).rev() {
            self.undo_activation(tape, i, None);
            self.undo_weights(tape, i);
        }
        let (count, width) = self.layers[0].reach;
        tape.derivatives.chunks_exact(width).map(move |row| &row[..count])
    }

    /// From the derivatives by a layer's activations to those by its weighted sums. Adds those by its bias and gain to `by_rest`.
    fn undo_activation(&self, tape: &mut Tape, layer: usize, by_rest: Option<&mut [f32]>) {
        let (shape, record, derivatives) = (self.layers[layer].shape, &tape.records[layer], &mut tape.derivatives[..]);
        if shape.has_gain() {
            let gain = &self.layers[layer].split().1[shape.width()..];
            let gradient = by_rest.unwrap_or_else(|| tape.discarded.zeroed(2 * shape.width()));
            let Record { sums, scales, activations } = record;
            return normalised::Backward { derivatives, sums, activations, scales, gain, units: shape.outputs, gradient }.run();
        }
        simd::vectorised(
            #[inline(always)]
            || {
                if shape.activation.is_some() {
                    derivatives.iter_mut().zip(&*record.activations).for_each(|(slope, y)| *slope *= y.mul_add(-y, 1.0));
                }
                if let Some(by_bias) = by_rest {
                    derivatives.chunks_exact(shape.width()).for_each(|row| simd::add_scaled(by_bias, 1.0, row));
                }
            },
        );
    }

    /// From the derivatives by a layer's weighted sums to those by its inputs.
    fn undo_weights(&self, tape: &mut Tape, layer: usize) {
        let Layer { shape, reach: (_, width), transposed, .. } = &self.layers[layer];
        assert!(*width > 0, "the network was made trainable");
        simd::product(tape.spare.reuse(tape.rows * width), Left::rows(&tape.derivatives, shape.width()), transposed, *width);
        std::mem::swap(&mut tape.derivatives, &mut tape.spare);
    }
}

fn unpadded(values: &[f32], shape: Shape) -> impl Iterator<Item = &[f32]> {
    values.chunks_exact(shape.width()).map(move |row| &row[..shape.outputs])
}

#[cfg(test)]
mod tests;
