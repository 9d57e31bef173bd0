//! A table, as a look-up of its probabilities.

use super::graph::{Graph, Kind};
use fitgrad_common::policy::Tabular;
use fitgrad_common::spaces::MOST_PAIRS;
use fitgrad_common::{Result, refuse};

pub(super) fn add(graph: &mut Graph, policy: &Tabular, samples: bool) -> Result<()> {
    let table = &policy.table;
    let numbers = table.states.iter().map(|label| label.parse().ok()).collect::<Option<Vec<i64>>>();
    if numbers.is_none() {
        graph.note("states", &serde_json::json!(table.states).to_string());
    }
    // Small integer labels index the table themselves. The rows between them are uniform.
    let small =
        |numbers: &Vec<i64>| numbers.iter().map(|&number| (0..1_000_000).contains(&number).then_some(number as usize)).collect();
    let indices: Option<Vec<usize>> = numbers.as_ref().and_then(small);
    let looked_up = numbers.filter(|_| indices.is_none());
    let rows = indices.unwrap_or_else(|| (0..table.states.len()).collect());
    // One more row serves all the numbers past the last, such as that of a state in which episodes end.
    let (height, width) = (rows.iter().max().map_or(0, |last| last + 2), table.actions.len());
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
    if let Some(labels) = looked_up {
        row = graph.look_up(&row, &labels, &(0..labels.len() as i64).collect::<Vec<_>>(), i64::from(i32::MAX));
    }
    let last = graph.integers(&[height as i64 - 1]);
    row = graph.node("Min", &[&row, &last], &[]);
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
    super::actions::choose_label(graph, &table.actions, samples);
    Ok(())
}
