//! From a policy's outputs to its likeliest `action`, and to a `sample` where its randomness is part of the answer.

use super::graph::{Graph, Kind};
use fitgrad_common::actions::{Actions, Slot, places};
use fitgrad_common::policy::Network;
use fitgrad_common::policy::gaussian::{Gaussian, LEAST_LOG_DEVIATION, LOG_DEVIATION_SPAN};

/// What is taken off the logit of an option that a mask rules out.
const BARRED: f32 = 1e30;

/// The outputs to add, each with whether it is drawn at random.
fn kinds(samples: bool) -> impl Iterator<Item = (&'static str, bool)> {
    [("action", false)].into_iter().chain(samples.then_some(("sample", true)))
}

/// The position of the likeliest of `probabilities`, or of a draw: the greatest probability over an exponential variate.
fn position(graph: &mut Graph, probabilities: &str, is_drawn: bool, keeps_axis: bool) -> String {
    let mut scores = probabilities.to_owned();
    if is_drawn {
        let least = graph.floats(&[], &[1e-30]);
        let waits = graph.chain(
            probabilities,
            &[("RandomUniformLike", &[]), ("Max", &[&least]), ("Log", &[]), ("Neg", &[]), ("Max", &[&least])],
        );
        scores = graph.node("Div", &[probabilities, &waits], &[]);
    }
    graph.node("ArgMax", &[&scores], &[("axis", 1), ("keepdims", keeps_axis.into())])
}

/// Chooses by the output `probabilities`. An action is its label if all `labels` are integers, and otherwise its position.
pub(super) fn choose_label(graph: &mut Graph, labels: &[String], samples: bool) {
    let numbers = labels.iter().map(|label| label.parse().ok()).collect::<Option<Vec<i64>>>();
    let numbers = graph.integers(&numbers.unwrap_or_else(|| (0..labels.len() as i64).collect()));
    for (name, is_drawn) in kinds(samples) {
        let chosen = position(graph, "probabilities", is_drawn, false);
        graph.output(name, Kind::Integer, None, "Gather", &[&numbers, &chosen]);
    }
    graph.note("actions", &serde_json::json!(labels).to_string());
}

/// Adds the output `probabilities`, and returns those of each choice.
fn softmaxes(graph: &mut Graph, policy: &Network, observation: &str, outputs: &str) -> Vec<String> {
    let actions = &policy.spaces.actions;
    let mut logits = graph.columns(outputs, 0..actions.options());
    if let Some(axes) = policy.spaces.mask_axes() {
        let ([one, barred], mask) = ([1.0, BARRED].map(|x| graph.floats(&[], &[x])), graph.columns(observation, axes));
        logits = graph.chain(&mask, &[("Abs", &[]), ("Sign", &[]), ("Sub", &[&one]), ("Mul", &[&barred]), ("Add", &[&logits])]);
    }
    let softmax = |choice| {
        let own = graph.columns(&logits, choice);
        graph.node("Softmax", &[&own], &[])
    };
    let each: Vec<String> = actions.choices().map(softmax).collect();
    let all = graph.side_by_side(&each);
    graph.output("probabilities", Kind::Float, Some(actions.options()), "Identity", &[&all]);
    each
}

/// The Gaussians of the real components, in the policy's units.
struct Gaussians {
    means: String,
    deviations: String,
    centres: String,
    sizes: String,
}

fn row(graph: &mut Graph, count: usize, of: impl Fn(usize) -> f32) -> String {
    graph.floats(&[count], &(0..count).map(of).collect::<Vec<_>>())
}

impl Gaussians {
    fn new(graph: &mut Graph, policy: &Network, outputs: &str) -> Self {
        let (first, count) = (policy.spaces.actions.options(), policy.deviation_count());
        let (means, offsets) = (graph.columns(outputs, first..first + count), row(graph, count, |j| policy.log_deviations()[j]));
        let log_deviations = if policy.gaussian == Gaussian::Squashed {
            let [one, span, least] = [1.0, LOG_DEVIATION_SPAN, LEAST_LOG_DEVIATION].map(|x| graph.floats(&[], &[x]));
            let gates = graph.columns(outputs, first + count..first + 2 * count);
            let sigmoid = graph.chain(&gates, &[("Add", &[&gates]), ("Add", &[&one]), ("Sigmoid", &[])]);
            graph.chain(&sigmoid, &[("Mul", &[&span]), ("Add", &[&least]), ("Add", &[&offsets])])
        } else {
            let shape = graph.node("Shape", &[&means], &[]);
            graph.node("Expand", &[&offsets, &shape], &[])
        };
        graph.note("gaussian", if policy.gaussian == Gaussian::Squashed { "squashed" } else { "clipped" });
        Self {
            means,
            deviations: graph.node("Exp", &[&log_deviations], &[]),
            centres: row(graph, count, |j| policy.unit(j).0 as f32),
            sizes: row(graph, count, |j| policy.unit(j).1 as f32),
        }
    }

    /// The components at their means, or at a draw, before they are clipped.
    fn values(&self, graph: &mut Graph, policy: &Network, is_drawn: bool) -> String {
        let mut raw = self.means.clone();
        if is_drawn {
            raw = graph.chain(&raw, &[("RandomNormalLike", &[]), ("Mul", &[&self.deviations]), ("Add", &[&self.means])]);
        }
        let is_squashed = |j| policy.gaussian == Gaussian::Squashed && policy.bounds(j).is_some();
        let [squashed, plain] =
            [true, false].map(|kind| row(graph, policy.deviation_count(), |j| f32::from(is_squashed(j) == kind)));
        let kept = graph.node("Mul", &[&raw, &plain], &[]);
        graph.chain(
            &raw,
            &[("Tanh", &[]), ("Mul", &[&squashed]), ("Add", &[&kept]), ("Mul", &[&self.sizes]), ("Add", &[&self.centres])],
        )
    }
}

/// Adds the output `name`: a network's `action`, in the order of `slots` and within what they allow.
fn realise(graph: &mut Graph, name: &str, action: &str, slots: &[Slot]) {
    let of = |j: usize| match slots[j] {
        Slot::Choice { first, .. } => [first as f32, f32::MIN, f32::MAX, 0.0],
        Slot::Quantity { low, high, is_whole } => [0.0, (low as f32).max(f32::MIN), (high as f32).min(f32::MAX), is_whole.into()],
    };
    let [first, low, high, whole] = [0, 1, 2, 3].map(|k| row(graph, slots.len(), |j| of(j)[k]));
    let ordered = graph.columns(action, places(slots));
    let rounded = graph.chain(&ordered, &[("Round", &[]), ("Sub", &[&ordered]), ("Mul", &[&whole]), ("Add", &[&ordered])]);
    let raised = graph.chain(&rounded, &[("Add", &[&first]), ("Max", &[&low])]);
    graph.output(name, Kind::Float, Some(slots.len()), "Min", &[&raised, &high]);
}

pub(super) fn add(graph: &mut Graph, policy: &Network, observation: &str, outputs: &str, samples: bool) {
    let (actions, count) = (&policy.spaces.actions, policy.deviation_count());
    let choices = if actions.options() > 0 { softmaxes(graph, policy, observation, outputs) } else { Vec::new() };
    if let Actions::Discrete(labels) = actions {
        return choose_label(graph, labels, samples);
    }
    let gaussians = (count > 0).then(|| Gaussians::new(graph, policy, outputs));
    if let Some(Gaussians { means, centres, sizes, .. }) = &gaussians {
        let scaled = graph.node("Mul", &[means, sizes], &[]);
        graph.output("mean", Kind::Float, Some(count), "Add", &[&scaled, centres]);
    }
    for (name, is_drawn) in kinds(samples) {
        let mut parts = Vec::new();
        for probabilities in &choices {
            let chosen = position(graph, probabilities, is_drawn, true);
            parts.push(graph.node("Cast", &[&chosen], &[("to", Kind::Float as i64)]));
        }
        parts.extend(gaussians.iter().map(|gaussians| gaussians.values(graph, policy, is_drawn)));
        let action = graph.side_by_side(&parts);
        realise(graph, name, &action, &policy.spaces.slots());
        if let Some(Gaussians { deviations, sizes, .. }) = gaussians.as_ref().filter(|_| !is_drawn) {
            graph.output("deviation", Kind::Float, Some(count), "Mul", &[deviations, sizes]);
        }
    }
}
