//! A network, from its observations to its outputs.

use super::graph::{Graph, Kind};
use fitgrad_common::observations::Element;
use fitgrad_common::policy::{Network, scaling::INPUT_LIMIT};
use fitgrad_common::spaces::Axis;
use fitgrad_numerics::layers::{Activation, CONSTANT_INPUT, EPSILON, Shape};

/// Whether observations are doubles, and some axis lies so far from zero, for its spread, that a float would change its input.
fn needs_doubles(policy: &Network) -> bool {
    /// A float's rounding at this many deviations from zero is about a ten-thousandth of one.
    const FAR: f64 = 1000.0;
    let is_far = |(shift, &scale): (&f64, &f32)| shift.abs() * f64::from(scale) > FAR;
    policy.spaces.element() == Element::Double && policy.scaling.shift.iter().zip(&policy.scaling.scale).any(is_far)
}

/// Adds the scaling, and the one-hot coding of whole axes. Returns the name of the inputs that `axes` give.
fn scale(graph: &mut Graph, policy: &Network, observation: &str, axes: impl Iterator<Item = (usize, Axis)>) -> String {
    // Each input is (x - shift) × scale of some axis; a one-hot input is then 1 - |that|, cut at zero.
    let mut inputs: Vec<(i64, [f64; 4])> = Vec::new();
    for (j, axis) in axes {
        match axis {
            Axis::Real(_) => inputs.push((j as i64, [policy.scaling.shift[j], policy.scaling.scale[j].into(), 1.0, 0.0])),
            Axis::Whole(start, count) => {
                inputs.extend((start..).take(count as usize).map(|value| (j as i64, [value as f64, 1.0, 0.0, 1.0])))
            }
        }
    }
    let [shift, scale, real, whole] = [0, 1, 2, 3].map(|k| {
        let values = inputs.iter().map(|input| input.1[k]);
        match k == 0 && needs_doubles(policy) {
            true => graph.doubles(&values.collect::<Vec<_>>()),
            false => graph.floats(&[inputs.len()], &values.map(|x| x as f32).collect::<Vec<_>>()),
        }
    });
    let (axes, [low, high]) = (
        graph.integers(&inputs.iter().map(|input| input.0).collect::<Vec<_>>()),
        [-INPUT_LIMIT, INPUT_LIMIT].map(|x| graph.floats(&[], &[x])),
    );
    let spread = graph.node("Gather", &[observation, &axes], &[("axis", 1)]);
    let shifted = graph.node("Sub", &[&spread, &shift], &[]);
    let shifted = graph.as_floats(&shifted);
    let scaled = graph.chain(&shifted, &[("Mul", &[&scale]), ("Clip", &[&low, &high])]);
    let hot = graph.chain(&scaled, &[("Abs", &[]), ("Neg", &[]), ("Add", &[&whole]), ("Relu", &[])]);
    graph.chain(&scaled, &[("Mul", &[&real]), ("Add", &[&hot])])
}

/// Adds a layer with these `parameters` on top of `value`.
fn layer(graph: &mut Graph, value: &str, is_first: bool, shape: Shape, parameters: &[f32]) -> String {
    let inputs = shape.inputs - usize::from(is_first && shape.has_gain());
    let (weights, rest) = parameters.split_at(shape.inputs * shape.outputs);
    let (weights, of_constant) = weights.split_at(inputs * shape.outputs);
    let weights = graph.floats(&[inputs, shape.outputs], weights);
    let rows: Vec<String> = rest.chunks_exact(shape.outputs).map(|row| graph.floats(&[shape.outputs], row)).collect();
    match shape.activation {
        None => graph.node("Gemm", &[value, &weights, &rows[0]], &[]),
        Some(Activation::Tanh) => graph.chain(value, &[("Gemm", &[&weights, &rows[0]]), ("Tanh", &[])]),
        Some(Activation::NormalisedRelu) => {
            let constant = |j: usize| CONSTANT_INPUT * of_constant.get(j).unwrap_or(&0.0);
            let constant = graph.floats(&[shape.outputs], &(0..shape.outputs).map(constant).collect::<Vec<_>>());
            let sums = graph.node("Gemm", &[value, &weights, &constant], &[]);
            let mean = graph.floats(&[shape.outputs, 1], &vec![1.0 / shape.outputs as f32; shape.outputs]);
            let epsilon = graph.floats(&[], &[EPSILON]);
            let size = graph.chain(&sums, &[("Mul", &[&sums]), ("MatMul", &[&mean]), ("Add", &[&epsilon]), ("Sqrt", &[])]);
            graph.chain(&sums, &[("Div", &[&size]), ("Mul", &[&rows[1]]), ("Add", &[&rows[0]]), ("Relu", &[])])
        }
    }
}

/// Returns the names of the observations and of the outputs.
pub(super) fn add(graph: &mut Graph, policy: &Network) -> (String, String) {
    let kind = if needs_doubles(policy) { Kind::Double } else { Kind::Float };
    let observation = graph.input("observation", kind, Some(policy.spaces.axes.len()));
    let (mut inputs, mut parameters) = (Vec::new(), &policy.parameters[policy.of_images()]);
    if policy.inputs() > policy.image_features() {
        inputs.push(scale(graph, policy, &observation, policy.plain_axes().flatten().map(|j| (j, policy.spaces.axes[j]))));
    }
    for image in &policy.images {
        let mut value = scale(graph, policy, &observation, image.order().map(|j| (j, Axis::Real(None))));
        for stage in &image.tower {
            let (shape, length) = (stage.shape(), stage.kernel[1] * stage.channels);
            let places = graph
                .integers(&stage.lines().flatten().flat_map(|first| first as i64..(first + length) as i64).collect::<Vec<_>>());
            let [by_patch, by_image] =
                [shape.inputs - 1, stage.patches() * stage.outputs].map(|width| graph.integers(&[-1, width as i64]));
            let gathered = graph.node("Gather", &[&value, &places], &[("axis", 1)]);
            let patches = graph.node("Reshape", &[&gathered, &by_patch], &[]);
            let outputs =
                layer(graph, &patches, true, shape, parameters.split_off(..shape.size()).expect("parameters match the stages"));
            value = graph.node("Reshape", &[&outputs, &by_image], &[]);
        }
        inputs.push(value);
    }
    let mut value = graph.side_by_side(&inputs);
    for (i, (shape, parameters)) in policy.layers().into_iter().enumerate() {
        value = layer(graph, &value, i == 0, shape, parameters);
    }
    (if needs_doubles(policy) { graph.as_floats(&observation) } else { observation }, value)
}
