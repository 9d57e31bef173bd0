//! Policies over vectors: a network with a softmax or a Gaussian head.

use super::gaussian::{Component, Gaussian};
use super::scaling::Scaling;
use crate::random::{Purpose, Random, choose, normal, stream};
use crate::spaces::{Actions, VectorSpaces, unit_scale};
use fitgrad_numerics::layers::{Activation, Mlp, Shape, Tape};
use serde::{Deserialize, Serialize};

/// The most parameters that a network may have.
pub const MOST_PARAMETERS: usize = 20_000_000;

/// A policy over vector observations.
///
/// Its outputs are the logits of discrete actions, or the means of continuous ones in units where the bounds are ±1.
/// A squashed Gaussian has a second output for each component, which sets its deviation.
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
    /// The parameters of each layer, as its [`Shape`] has them; then each continuous component's own log deviation.
    pub parameters: Vec<f32>,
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
        Self::of_kind(spaces, hidden, Activation::Tanh, Gaussian::Clipped, seed)
    }

    /// A network whose last layer is zero, so that it acts at random.
    pub fn of_kind(spaces: VectorSpaces, hidden: &[usize], activation: Activation, gaussian: Gaussian, seed: u64) -> Self {
        let scaling = Scaling::identity(spaces.axes.len());
        let mut network = Self { spaces, scaling, hidden: hidden.to_vec(), activation, gaussian, parameters: Vec::new() };
        let mut random = stream(seed, Purpose::Parameters, 0);
        network.parameters = first_parameters(&network.shapes(), network.spaces.axes.len(), &mut random);
        network.parameters.extend(vec![0.0; network.deviation_count()]);
        network
    }

    /// The size of each layer.
    pub fn shapes(&self) -> Vec<Shape> {
        let outputs = self.spaces.actions.count() + if self.gaussian == Gaussian::Squashed { self.deviation_count() } else { 0 };
        Shape::all(&[&[self.spaces.inputs()], &self.hidden[..], &[outputs]].concat(), self.activation)
    }

    /// The parameters of the layers.
    pub fn layer_parameters(&self) -> &[f32] {
        &self.parameters[..self.parameters.len() - self.deviation_count()]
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

    /// Takes the parameters of `layers`, which [`Network::mlp`] made, unless one of them is not finite.
    pub fn adopt(&mut self, layers: &Mlp) {
        if layers.parameters().all(f32::is_finite) {
            self.parameters.iter_mut().zip(layers.parameters()).for_each(|(own, new)| *own = new);
        }
    }

    /// The number of log deviations, which is zero for discrete actions.
    #[inline]
    pub fn deviation_count(&self) -> usize {
        if let Actions::Box(bounds) = &self.spaces.actions { bounds.len() } else { 0 }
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

    /// The bounds of a continuous action's components. Empty for discrete actions.
    #[inline]
    pub fn bounds(&self) -> &[Option<(f32, f32)>] {
        if let Actions::Box(bounds) = &self.spaces.actions { bounds } else { &[] }
    }

    /// Component `j` of a continuous action, given one row of outputs.
    #[inline]
    pub fn component(&self, outputs: &[f32], j: usize) -> Component {
        let bounds = self.bounds();
        let output = (self.gaussian == Gaussian::Squashed).then(|| outputs[bounds.len() + j]);
        Component::new(outputs[j], self.log_deviations()[j], output, bounds[j].map(|_| self.gaussian))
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

    /// The noise behind component `j` of a recorded `action`, and the logarithm of its density.
    #[inline]
    pub fn explain(&self, component: Component, action: &[f32], j: usize) -> (f64, f64) {
        let (centre, half) = unit_scale(self.bounds()[j]);
        let (noise, log_density) = component.explain((f64::from(action[j]) - centre) / half);
        (noise, if half == 1.0 { log_density } else { log_density - half.ln() })
    }

    /// Writes an action for one row of outputs, and returns the logarithm of its probability or density.
    /// Without `random` it is the likeliest action. `scratch` has a place for each discrete action.
    #[inline]
    pub fn act(
        &self,
        outputs: &[f32],
        mask: &[bool],
        mut random: Option<&mut Random>,
        scratch: &mut [f64],
        action: &mut [f32],
    ) -> f32 {
        let Actions::Box(bounds) = &self.spaces.actions else {
            Self::probabilities(outputs, mask, scratch);
            let Some(random) = random else {
                action[0] = super::tabular::likeliest(scratch) as f32;
                return 0.0;
            };
            let chosen = choose(scratch, random);
            action[0] = chosen as f32;
            return (scratch[chosen] as f32).ln();
        };
        let mut log_density = 0.0;
        for (j, &bounds) in bounds.iter().enumerate() {
            let (centre, half) = unit_scale(bounds);
            let component = self.component(outputs, j);
            action[j] = (centre + half * component.recorded(random.as_deref_mut().map_or(0.0, normal))) as f32;
            log_density += self.explain(component, action, j).1;
        }
        log_density as f32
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

/// A network laid out for acting, with its scratch space.
pub struct Pass {
    layers: Mlp,
    tape: Tape,
}

impl Pass {
    /// Lays out `network`.
    pub fn new(network: &Network) -> Self {
        Self { layers: network.mlp(), tape: Tape::default() }
    }

    /// The length of a row of outputs, padding included.
    pub fn width(&self) -> usize {
        self.layers.width()
    }

    /// The outputs for rows of `observations`, in rows of [`Pass::width`].
    pub fn forward<T: Copy + Into<f64>>(&mut self, network: &Network, observations: &[T]) -> &[f32] {
        let axes = &network.spaces.axes;
        let rows = self.layers.inputs(&mut self.tape, observations.len() / axes.len());
        for (inputs, observation) in rows.zip(observations.chunks_exact(axes.len())) {
            network.scaling.code(axes, observation, inputs);
        }
        self.layers.forward(&mut self.tape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_removes_actions_and_keeps_the_odds_of_the_others() {
        let mut probabilities = [0.0; 3];
        Network::probabilities(&[1.0, 50.0, 1.0 + 3f32.ln()], &[true, false, true], &mut probabilities);
        assert!(probabilities.iter().zip([0.25, 0.0, 0.75]).all(|(found, expected)| (found - expected).abs() < 1e-6));
    }
}
