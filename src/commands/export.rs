//! `fitgrad export`: a policy as an ONNX graph.

use crate::context::{Context, Outcome};
use crate::onnx::{Graph, Kind};
use crate::setup::open_policy;
use clap::Args;
use fitgrad_common::error::Context as _;
use fitgrad_common::policy::{Network, Policy, Tabular, scaling::INPUT_LIMIT};
use fitgrad_common::spaces::{Actions, Axis, MOST_PAIRS, unit_scale};
use fitgrad_common::{Result, files::atomic, refuse};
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
            Axis::Real(_) => inputs.push((j as i64, [policy.scaling.shift[j], policy.scaling.scale[j], 1.0, 0.0])),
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

fn of_network(policy: &Network) -> Graph {
    let (mut graph, count) = (Graph::default(), policy.spaces.actions.count());
    let mut value = scale(&mut graph, policy);
    for (i, (weights, biases)) in policy.layers().into_iter().enumerate() {
        let (weights, biases) =
            (graph.floats(&[weights.len() / biases.len(), biases.len()], weights), graph.floats(&[biases.len()], biases));
        value = graph.chain(
            &value,
            &[("Gemm", &[&weights[..], &biases][..]), ("Tanh", &[])][..if i < policy.hidden.len() { 2 } else { 1 }],
        );
    }
    match &policy.spaces.actions {
        Actions::Discrete(labels) => {
            graph.output("probabilities", Kind::Float, Some(count), "Softmax", &[&value]);
            choose(&mut graph, labels);
        }
        Actions::Box(bounds) => {
            let each = |j: usize| {
                let ((centre, half), (low, high)) = (unit_scale(bounds[j]), bounds[j].unwrap_or((f32::MIN, f32::MAX)));
                [centre as f32, half as f32, low, high, half as f32 * policy.log_deviations()[j].exp()]
            };
            let [centre, half, low, high, deviation] =
                [0, 1, 2, 3, 4].map(|k| graph.floats(&[count], &(0..count).map(|j| each(j)[k]).collect::<Vec<_>>()));
            let scaled = graph.node("Mul", &[&value, &half], &[]);
            graph.output("mean", Kind::Float, Some(count), "Add", &[&scaled, &centre]);
            let (raised, shape) = (graph.node("Max", &["mean", &low], &[]), graph.node("Shape", &["mean"], &[]));
            graph.output("action", Kind::Float, Some(count), "Min", &[&raised, &high]);
            graph.output("deviation", Kind::Float, Some(count), "Expand", &[&deviation, &shape]);
        }
    }
    graph
}
