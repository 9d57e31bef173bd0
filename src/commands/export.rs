//! `fitgrad export`: a policy as an ONNX graph.

use crate::context::{Context, Outcome};
use crate::onnx::{Graph, Kind};
use crate::setup::open_policy;
use clap::Args;
use fitgrad_common::error::Context as _;
use fitgrad_common::policy::gaussian::{Gaussian, LEAST_LOG_DEVIATION, LOG_DEVIATION_SPAN};
use fitgrad_common::policy::{Network, Policy, Tabular, scaling::INPUT_LIMIT};
use fitgrad_common::spaces::{Actions, Axis, MOST_PAIRS, unit_scale};
use fitgrad_common::{Result, files::atomic, refuse};
use fitgrad_numerics::layers::{Activation, CONSTANT_INPUT, EPSILON, Shape};
use serde::Deserialize;
use std::{io::Write, path::PathBuf};

#[derive(Args, Deserialize)]
pub(crate) struct Export {
    /// The policy: a run folder, a safetensors file or a CSV file
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// The ONNX file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Export {
    pub(crate) fn run(self, mut context: Context) -> Result<Outcome> {
        super::require_new(&self.out)?;
        let graph = match open_policy(&self.policy, &mut context)?.0 {
            Policy::Tabular(policy) => of_table(&policy)?,
            Policy::Network(policy) => of_network(&policy),
        };
        atomic(&self.out, |file| file.write_all(&graph.encode())).or_fail(self.out.display())?;
        Ok(super::written("onnx", &self.out))
    }
}

/// Adds `action`: the likeliest action's label if all labels are integers, and otherwise its position.
fn choose(graph: &mut Graph, labels: &[String]) {
    let numbers = labels
        .iter()
        .map(|label| label.parse().ok())
        .collect::<Option<Vec<i64>>>()
        .unwrap_or_else(|| (0..labels.len() as i64).collect());
    let (best, numbers) = (graph.node("ArgMax", &["probabilities"], &[("axis", 1), ("keepdims", 0)]), graph.integers(&numbers));
    graph.output("action", Kind::Integer, None, "Gather", &[&numbers, &best]);
    graph.note("actions", &serde_json::json!(labels).to_string());
}

fn of_table(policy: &Tabular) -> Result<Graph> {
    let (table, mut graph) = (&policy.table, Graph::default());
    // Integer labels index the table themselves. The rows between them are uniform.
    let numbers =
        table.states.iter().map(|label| label.parse().ok().filter(|&number| number < 1_000_000)).collect::<Option<Vec<usize>>>();
    if numbers.is_none() {
        graph.note("states", &serde_json::json!(table.states).to_string());
    }
    let rows = numbers.unwrap_or_else(|| (0..table.states.len()).collect());
    let (height, width) = (rows.iter().max().map_or(0, |last| last + 1), table.actions.len());
    if policy.layers() * height * width > 10 * MOST_PAIRS {
        refuse!(
            "the table would have {} entries, and ONNX files are limited to {}",
            policy.layers() * height * width,
            10 * MOST_PAIRS
        );
    }
    let mut values = vec![1.0 / width as f32; policy.layers() * height * width];
    for (layer, values) in values.chunks_exact_mut(height * width).enumerate() {
        rows.iter().for_each(|row| values[row * width..][..width].fill(0.0));
        table
            .pairs
            .iter()
            .zip(policy.at(layer))
            .for_each(|(&(state, action), &p)| values[rows[state as usize] * width + action as usize] = p as f32);
    }
    let mut row = graph.input("observation", Kind::Integer, None);
    if policy.layers() > 1 {
        let (step, last, height) = (
            graph.input("step", Kind::Integer, None),
            graph.integers(&[policy.layers() as i64 - 1]),
            graph.integers(&[height as i64]),
        );
        let layer = graph.node("Min", &[&step, &last], &[]);
        let first = graph.node("Mul", &[&layer, &height], &[]);
        row = graph.node("Add", &[&first, &row], &[]);
    }
    let values = graph.floats(&[values.len() / width, width], &values);
    graph.output("probabilities", Kind::Float, Some(width), "Gather", &[&values, &row]);
    choose(&mut graph, &table.actions);
    Ok(graph)
}

/// Adds the scaling, and the one-hot coding of whole axes. Returns the name of the network's inputs.
fn scale(graph: &mut Graph, policy: &Network) -> String {
    // Each input is (x - shift) × scale of some axis; a one-hot input is then 1 - |that|, cut at zero.
    let mut inputs: Vec<(i64, [f32; 4])> = Vec::new();
    for (j, axis) in policy.spaces.axes.iter().enumerate() {
        match *axis {
            Axis::Real(_) => inputs.push((j as i64, [policy.scaling.shift[j] as f32, policy.scaling.scale[j], 1.0, 0.0])),
            Axis::Whole(start, count) => {
                inputs.extend((start..).take(count as usize).map(|value| (j as i64, [value as f32, 1.0, 0.0, 1.0])))
            }
        }
    }
    let observation = graph.input("observation", Kind::Float, Some(policy.spaces.axes.len()));
    let [shift, scale, real, whole] =
        [0, 1, 2, 3].map(|k| graph.floats(&[inputs.len()], &inputs.iter().map(|input| input.1[k]).collect::<Vec<_>>()));
    let (axes, [low, high]) = (
        graph.integers(&inputs.iter().map(|input| input.0).collect::<Vec<_>>()),
        [-INPUT_LIMIT, INPUT_LIMIT].map(|x| graph.floats(&[], &[x])),
    );
    let spread = graph.node("Gather", &[&observation, &axes], &[("axis", 1)]);
    let scaled = graph.chain(&spread, &[("Sub", &[&shift]), ("Mul", &[&scale]), ("Clip", &[&low, &high])]);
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

/// Adds `mean`, `deviation` and `action`. The first two describe the Gaussian before it is brought within the bounds.
fn gaussian(graph: &mut Graph, policy: &Network, outputs: &str) {
    let (bounds, count) = (policy.bounds(), policy.deviation_count());
    let mut row = |of: &dyn Fn(usize) -> f32| graph.floats(&[count], &(0..count).map(of).collect::<Vec<_>>());
    let centre = row(&|j| unit_scale(bounds[j]).0 as f32);
    let half = row(&|j| unit_scale(bounds[j]).1 as f32);
    let low = row(&|j| bounds[j].map_or(f32::MIN, |bounds| bounds.0));
    let high = row(&|j| bounds[j].map_or(f32::MAX, |bounds| bounds.1));
    let offsets = row(&|j| policy.log_deviations()[j]);
    let bounded = row(&|j| f32::from(bounds[j].is_some()));
    let unbounded = row(&|j| f32::from(bounds[j].is_none()));
    let [means, gates] = [0, count].map(|first| graph.integers(&(first as i64..).take(count).collect::<Vec<_>>()));
    let mut unit = graph.node("Gather", &[outputs, &means], &[("axis", 1)]);
    let scaled = graph.node("Mul", &[&unit, &half], &[]);
    graph.output("mean", Kind::Float, Some(count), "Add", &[&scaled, &centre]);
    let log_deviations = if policy.gaussian == Gaussian::Squashed {
        let kept = graph.node("Mul", &[&unit, &unbounded], &[]);
        unit = graph.chain(&unit, &[("Tanh", &[]), ("Mul", &[&bounded]), ("Add", &[&kept])]);
        let [one, span, least] = [1.0, LOG_DEVIATION_SPAN, LEAST_LOG_DEVIATION].map(|x| graph.floats(&[], &[x]));
        let gates = graph.node("Gather", &[outputs, &gates], &[("axis", 1)]);
        let sigmoid = graph.chain(&gates, &[("Add", &[&gates]), ("Add", &[&one]), ("Sigmoid", &[])]);
        graph.chain(&sigmoid, &[("Mul", &[&span]), ("Add", &[&least]), ("Add", &[&offsets])])
    } else {
        let shape = graph.node("Shape", &["mean"], &[]);
        graph.node("Expand", &[&offsets, &shape], &[])
    };
    let raised = graph.chain(&unit, &[("Mul", &[&half]), ("Add", &[&centre]), ("Max", &[&low])]);
    graph.output("action", Kind::Float, Some(count), "Min", &[&raised, &high]);
    let deviations = graph.node("Exp", &[&log_deviations], &[]);
    graph.output("deviation", Kind::Float, Some(count), "Mul", &[&deviations, &half]);
    graph.note("gaussian", if policy.gaussian == Gaussian::Squashed { "squashed" } else { "clipped" });
}

fn of_network(policy: &Network) -> Graph {
    let mut graph = Graph::default();
    let mut value = scale(&mut graph, policy);
    for (i, (shape, parameters)) in policy.layers().into_iter().enumerate() {
        value = layer(&mut graph, &value, i == 0, shape, parameters);
    }
    match &policy.spaces.actions {
        Actions::Discrete(labels) => {
            graph.output("probabilities", Kind::Float, Some(labels.len()), "Softmax", &[&value]);
            choose(&mut graph, labels);
        }
        Actions::Box(_) => gaussian(&mut graph, policy, &value),
    }
    graph
}
