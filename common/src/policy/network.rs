//! Policies over vectors: a network with a softmax for each choice, and a Gaussian for each real component.

use super::gaussian::{Component, Gaussian};
use super::images::Image;
use super::scaling::Scaling;
use crate::actions::{Bounds, Slot};
use crate::observations::Observations;
use crate::random::{Purpose, Random, choose, normal, stream};
use crate::spaces::{Actions, VectorSpaces, unit_scale};
use crate::with_numbers;
use fitgrad_numerics::layers::convolution::{ConvolutionTape, Convolutions, Stage};
use fitgrad_numerics::layers::{Activation, Mlp, Shape, Tape};
use fitgrad_numerics::simd;
use rand::RngExt;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The most parameters that a network may have.
pub const MOST_PARAMETERS: usize = 20_000_000;

/// A policy over vector observations.
///
/// Its inputs are the axes that are not of images, and then the images' features. Its outputs are the logits of all options,
/// and then the means of real components, in units where the bounds are ±1. A squashed Gaussian then has a second output
/// for each component, which sets its deviation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    /// The observations and actions.
    pub spaces: VectorSpaces,
    /// How observations become inputs.
    pub scaling: Scaling,
    /// The widths of the hidden layers.
    pub hidden: Vec<usize>,
    /// Their activation.
    pub activation: Activation,
    /// How continuous actions are drawn.
    pub gaussian: Gaussian,
    /// The parameters of each layer, as its [`Shape`] has them; those of each convolution; and each component's own log deviation.
    pub parameters: Vec<f32>,
    /// The images that convolutions read.
    #[serde(default)]
    pub images: Vec<Image>,
    /// The unit of each component whose bounds are no guide to its size. Empty if there is none.
    #[serde(default)]
    pub units: Vec<Option<Unit>>,
}

/// A component that is centre + size × a plain Gaussian, and is clipped only as it reaches the environment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    /// What an output of 0 means.
    pub centre: f32,
    /// What a further 1 adds. It is zero where the bounds are equal.
    pub size: f32,
}

impl Unit {
    /// The unit of a component that has one bound, or two equal ones.
    fn of(slot: Slot, bounds: Bounds) -> Option<Self> {
        let (Slot::Quantity { low, high, .. }, None) = (slot, bounds) else { return None };
        let centre = 0f64.clamp(low, high) as f32;
        // A large centre needs a size that an `f32` can add to it.
        let size = if low as f32 == high as f32 { 0.0 } else { (1e-4 * centre.abs()).max(1.0) };
        Some(Self { centre, size }).filter(|unit| *unit != Self { centre: 0.0, size: 1.0 })
    }
}

/// Random first parameters for layers of these `shapes`, of which `active` inputs are not zero. The last layer is zero.
pub fn first_parameters(shapes: &[Shape], active: usize, random: &mut Random) -> Vec<f32> {
    let mut parameters = Vec::new();
    for (layer, shape) in shapes.iter().enumerate() {
        let weight =
            if shape.activation.is_some() { (if layer == 0 { active } else { shape.inputs } as f64).sqrt().recip() } else { 0.0 };
        // Biases spread the first tanh units over their range. A normalised layer has its constant input for that.
        let bias = if layer == 0 && shape.activation == Some(Activation::Tanh) { 0.5 } else { 0.0 };
        parameters.extend((0..shape.inputs * shape.outputs).map(|_| (weight * normal(random)) as f32));
        parameters.extend((0..shape.outputs).map(|_| (bias * normal(random)) as f32));
        parameters.extend((0..shape.outputs).filter(|_| shape.has_gain()).map(|_| 1.0));
    }
    parameters
}

impl Network {
    /// A network of tanh layers with a clipped Gaussian, which acts at random.
    pub fn new(spaces: VectorSpaces, hidden: &[usize], seed: u64) -> Self {
        Self::of_kind(spaces, Vec::new(), hidden, Activation::Tanh, Gaussian::Clipped, seed)
    }

    /// A network whose last layer is zero, so that it acts at random.
    pub fn of_kind(
        spaces: VectorSpaces,
        images: Vec<Image>,
        hidden: &[usize],
        activation: Activation,
        gaussian: Gaussian,
        seed: u64,
    ) -> Self {
        let quantities = spaces.slots().into_iter().filter(|slot| matches!(slot, Slot::Quantity { .. }));
        let mut units: Vec<_> = quantities.zip(spaces.actions.bounds()).map(|(slot, &bounds)| Unit::of(slot, bounds)).collect();
        if units.iter().all(Option::is_none) {
            units.clear();
        }
        let scaling = Scaling::identity(spaces.axes.len());
        let mut network =
            Self { spaces, scaling, hidden: hidden.to_vec(), activation, gaussian, parameters: Vec::new(), images, units };
        let mut random = stream(seed, Purpose::Parameters, 0);
        let mut parameters = first_parameters(&network.shapes(), network.active_inputs(), &mut random);
        for shape in network.stages().map(Stage::shape) {
            parameters.extend(first_parameters(&[shape], shape.inputs, &mut random));
        }
        parameters.extend(vec![0.0; network.deviation_count()]);
        network.parameters = parameters;
        network
    }

    /// The runs of axes that are not of images.
    pub fn plain_axes(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        let starts = [0].into_iter().chain(self.images.iter().map(|image| image.axes().end));
        starts.zip(self.images.iter().map(|image| image.first).chain([self.spaces.axes.len()])).map(|(start, end)| start..end)
    }

    /// The number of the images' features.
    pub fn image_features(&self) -> usize {
        self.images.iter().filter_map(|image| image.tower.last()).map(|stage| stage.outputs).sum()
    }

    /// The inputs of its first layer.
    pub fn inputs(&self) -> usize {
        self.plain_axes().flat_map(|axes| &self.spaces.axes[axes]).map(|axis| axis.inputs()).sum::<usize>()
            + self.image_features()
    }

    /// How many of them can differ from zero at once.
    pub fn active_inputs(&self) -> usize {
        self.plain_axes().map(|axes| axes.len()).sum::<usize>() + self.image_features()
    }

    /// The size of each layer.
    pub fn shapes(&self) -> Vec<Shape> {
        let outputs = self.spaces.actions.count() + if self.gaussian == Gaussian::Squashed { self.deviation_count() } else { 0 };
        Shape::all(&[&[self.inputs()], &self.hidden[..], &[outputs]].concat(), self.activation)
    }

    /// The convolutions of all its images.
    pub fn stages(&self) -> impl Iterator<Item = Stage> + '_ {
        self.images.iter().flat_map(|image| &image.tower).copied()
    }

    /// Where their parameters are.
    pub fn of_images(&self) -> Range<usize> {
        let end = self.parameters.len() - self.deviation_count();
        end - self.stages().map(|stage| stage.shape().size()).sum::<usize>()..end
    }

    /// Them, laid out for passes.
    pub fn convolutions(&self) -> Convolutions {
        Convolutions::new(self.images.iter().map(|image| image.tower.clone()).collect(), &self.parameters[self.of_images()])
    }

    /// The parameters of the layers.
    pub fn layer_parameters(&self) -> &[f32] {
        &self.parameters[..self.of_images().start]
    }

    /// The size and the parameters of each layer.
    pub fn layers(&self) -> Vec<(Shape, &[f32])> {
        let mut rest = self.layer_parameters();
        self.shapes()
            .into_iter()
            .map(|shape| (shape, rest.split_off(..shape.size()).expect("parameters match the shapes")))
            .collect()
    }

    /// The layers, laid out for passes.
    pub fn mlp(&self) -> Mlp {
        Mlp::new(&self.shapes(), self.layer_parameters())
    }

    /// Takes the parameters of its `layers` and its `convolutions`, unless one of them is not finite.
    pub fn adopt(&mut self, layers: &Mlp, convolutions: &Convolutions) {
        let all = || layers.parameters().chain(convolutions.parameters());
        if all().all(f32::is_finite) {
            self.parameters.iter_mut().zip(all()).for_each(|(own, new)| *own = new);
        }
    }

    /// Writes each row of inputs, for the observation at a row of some observations.
    #[inline(always)]
    pub fn write_inputs<'a, 'b>(
        &self,
        convolutions: &Convolutions,
        image_tape: &mut ConvolutionTape,
        rows: impl Iterator<Item = (&'a mut [f32], (&'b Observations, usize))>,
    ) {
        let axes = &self.spaces.axes;
        if self.images.is_empty() {
            return rows.for_each(|(inputs, (observations, row))| self.scaling.apply(axes, observations, row, inputs));
        }
        let (mut inputs, sources): (Vec<_>, Vec<_>) = rows.unzip();
        for run in self.plain_axes().filter(|run| !run.is_empty()) {
            let (own, count) = (&axes[run.clone()], axes[run.clone()].iter().map(|axis| axis.inputs()).sum());
            for (rest, &(observations, row)) in inputs.iter_mut().zip(&sources) {
                let inputs = rest.split_off_mut(..count).expect("a place for each input");
                with_numbers!(observations, all => self.scaling.code_from(run.start, own, &all[row * axes.len()..][run.clone()], inputs));
            }
        }
        convolutions.forward(image_tape, &mut inputs, |row, image, pixels| {
            let (observations, row) = sources[row];
            simd::vectorised(
                #[inline(always)]
                || with_numbers!(observations, all => self.images[image].draw(&self.scaling, &all[row * axes.len()..], pixels)),
            );
        });
    }

    /// The number of real components, each of which has a log deviation.
    #[inline]
    pub fn deviation_count(&self) -> usize {
        self.spaces.actions.bounds().len()
    }

    /// The part of each component's log deviation that is the same in every state.
    #[inline]
    pub fn log_deviations(&self) -> &[f32] {
        &self.parameters[self.parameters.len() - self.deviation_count()..]
    }

    /// The same, to be changed.
    pub fn log_deviations_mut(&mut self) -> &mut [f32] {
        let first = self.parameters.len() - self.deviation_count();
        &mut self.parameters[first..]
    }

    /// The bounds that the Gaussian of component `j` is brought within, if any.
    #[inline]
    pub fn bounds(&self, j: usize) -> Bounds {
        self.spaces.actions.bounds()[j].filter(|_| self.units.get(j).is_none_or(Option::is_none))
    }

    /// Whether component `j` can have only one value, so that there is nothing to learn of it.
    #[inline]
    pub fn is_pinned(&self, j: usize) -> bool {
        matches!(self.units.get(j), Some(Some(Unit { size: 0.0, .. })))
    }

    /// The centre and the size of the units of component `j`. A pinned one has any, since its slot ignores it.
    #[inline]
    pub fn unit(&self, j: usize) -> (f64, f64) {
        match self.units.get(j) {
            Some(Some(unit)) if unit.size > 0.0 => (unit.centre.into(), unit.size.into()),
            _ => unit_scale(self.spaces.actions.bounds()[j]),
        }
    }

    /// Real component `j`, given a row of outputs from its first mean on.
    #[inline]
    pub fn component(&self, outputs: &[f32], j: usize) -> Component {
        let output = (self.gaussian == Gaussian::Squashed).then(|| outputs[self.deviation_count() + j]);
        Component::new(outputs[j], self.log_deviations()[j], output, self.bounds(j).map(|_| self.gaussian))
    }

    /// The probability of each option within its choice, from one row of outputs and a mask that may be empty.
    #[inline]
    pub fn probabilities(&self, outputs: &[f32], mask: &[bool], probabilities: &mut [f64]) {
        if let Actions::Discrete(_) = self.spaces.actions {
            return Self::softmax(outputs, mask, probabilities);
        }
        for choice in self.spaces.actions.choices() {
            Self::softmax(&outputs[choice.clone()], mask.get(choice.clone()).unwrap_or_default(), &mut probabilities[choice]);
        }
    }

    /// The probabilities of one choice, from its logits and a mask that may be empty.
    #[inline]
    fn softmax(outputs: &[f32], mask: &[bool], probabilities: &mut [f64]) {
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

    /// The noise behind the recorded `value` of component `j`, and the logarithm of its density.
    #[inline]
    pub fn explain(&self, component: Component, value: f32, j: usize) -> (f64, f64) {
        let (centre, half) = self.unit(j);
        let (noise, log_density) = component.explain((f64::from(value) - centre) / half);
        (noise, if half == 1.0 { log_density } else { log_density - half.ln() })
    }

    /// Writes an action for one row of outputs, and returns the logarithm of its probability or density.
    /// Without `random` it is the likeliest action. `probabilities` gets those of each option.
    #[inline]
    pub fn act(
        &self,
        outputs: &[f32],
        mask: &[bool],
        mut random: Option<&mut Random>,
        probabilities: &mut [f64],
        action: &mut [f32],
    ) -> f32 {
        self.probabilities(outputs, mask, probabilities);
        let mut pick = |probabilities: &[f64], position: &mut f32| {
            let chosen = random
                .as_deref_mut()
                .map_or_else(|| super::tabular::likeliest(probabilities), |random| choose(probabilities, random));
            *position = chosen as f32;
            (probabilities[chosen] as f32).ln()
        };
        if let Actions::Discrete(_) = self.spaces.actions {
            return pick(probabilities, &mut action[0]);
        }
        let (positions, values) = action.split_at_mut(action.len() - self.deviation_count());
        let choices = self.spaces.actions.choices().zip(positions);
        let mut log_density: f64 = choices.map(|(choice, position)| f64::from(pick(&probabilities[choice], position))).sum();
        for (j, value) in values.iter_mut().enumerate() {
            let (centre, half) = self.unit(j);
            if self.gaussian == Gaussian::Uniform && self.bounds(j).is_some() {
                *value = (centre + half * random.as_deref_mut().map_or(0.0, |random| random.random_range(-1.0..1.0))) as f32;
                log_density -= (2.0 * half).ln();
                continue;
            }
            let component = self.component(&outputs[probabilities.len()..], j);
            *value = (centre + half * component.recorded(random.as_deref_mut().map_or(0.0, normal))) as f32;
            log_density += self.explain(component, *value, j).1;
        }
        log_density as f32
    }
}

/// A network laid out for acting, with its scratch space.
pub struct Pass {
    layers: Mlp,
    tape: Tape,
    convolutions: Convolutions,
    image_tape: ConvolutionTape,
}

impl Pass {
    /// Lays out `network`.
    pub fn new(network: &Network) -> Self {
        Self {
            layers: network.mlp(),
            tape: Tape::default(),
            convolutions: network.convolutions(),
            image_tape: ConvolutionTape::default(),
        }
    }

    /// The length of a row of outputs, padding included.
    pub fn width(&self) -> usize {
        self.layers.width()
    }

    /// The outputs at some `rows` of observations, in rows of [`Pass::width`].
    #[inline]
    pub fn forward<'a>(&mut self, network: &Network, rows: impl ExactSizeIterator<Item = (&'a Observations, usize)>) -> &[f32] {
        network.write_inputs(&self.convolutions, &mut self.image_tape, self.layers.inputs(&mut self.tape, rows.len()).zip(rows));
        self.layers.forward(&mut self.tape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_removes_actions_and_keeps_the_odds_of_the_others() {
        let mut probabilities = [0.0; 3];
        Network::softmax(&[1.0, 50.0, 1.0 + 3f32.ln()], &[true, false, true], &mut probabilities);
        assert!(probabilities.iter().zip([0.25, 0.0, 0.75]).all(|(found, expected)| (found - expected).abs() < 1e-6));
    }
}
