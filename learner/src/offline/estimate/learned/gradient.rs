//! The gradient Σ visits(s) ∇E Q(s, a) of a corrected critic, on a sample of the states that the policy visits.

use super::correction::{BLOCK, Correction, GROUPS, Held, group_of};
use super::networks::Pair;
use crate::offline::heads::{Heads, pull_back};
use crate::policy::passes::{Sweeper, all_rows};
use fitgrad_common::episodes::VectorSteps;
use fitgrad_common::observations::Observations;
use fitgrad_common::policy::Network;
use fitgrad_numerics::dense::product;
use fitgrad_numerics::layers::Tape;
use ndarray::{Array2, Axis, concatenate};

/// About how many pairs the critic is asked about in each fold.
const PROBES: usize = 40_000;
/// A real component is probed at least this far to either side, where its bounds are ±1.
const LEAST_REACH: f64 = 0.05;

/// The visits to some observations, and what a further copy of each group would add to them.
struct Visits {
    nodes: Vec<u32>,
    masses: Vec<[f64; 1 + GROUPS]>,
}

impl Visits {
    /// About `count` of them, drawn systematically, and more often where ω is large.
    fn sample(held: Held, correction: &Correction, count: usize) -> Self {
        let mut visits = Self { nodes: Vec::new(), masses: Vec::new() };
        let starts: Vec<_> = held.starts.iter().step_by(held.starts.len().div_ceil(count.div_ceil(2))).collect();
        for &(episode, node) in &starts {
            let own = |k: usize| if k == 0 { 1.0 } else { f64::from(k - 1 == group_of(*episode)) - 1.0 / GROUPS as f64 };
            visits.nodes.push(*node);
            visits.masses.push(std::array::from_fn(|k| own(k) / starts.len() as f64));
        }
        let usual = correction.weights.iter().map(|weight| weight.abs()).sum::<f64>() / held.steps.len() as f64;
        let (unit, mut waiting, mut drawn) = (2.0 * usual * held.steps.len() as f64 / count as f64, 0.5, Vec::new());
        for (step, &weight) in held.steps.iter().zip(&correction.weights).filter(|(step, _)| step.carry > 0.0) {
            let chance = if held.steps.len() <= count { 1.0 } else { ((weight.abs() + usual) / unit).min(1.0) };
            waiting += chance;
            if waiting >= 1.0 {
                waiting -= 1.0;
                drawn.push((step, weight, chance));
            }
        }
        let mut tape = Tape::default();
        for block in drawn.chunks(BLOCK) {
            let rows = held.rows(&mut tape, &block.iter().map(|(step, ..)| held.setting.taken(step)).collect::<Vec<_>>());
            for (&(step, weight, chance), changes) in block.iter().zip(product(rows.view(), correction.changes[1].t()).rows()) {
                let own = |k: usize| {
                    if k == 0 {
                        weight
                    } else {
                        changes[k - 1] + weight * (f64::from(k - 1 == group_of(step.episode)) - 1.0 / GROUPS as f64)
                    }
                };
                visits.nodes.push(step.node + 1);
                visits.masses.push(std::array::from_fn(|k| step.carry * own(k) / chance));
            }
        }
        visits
    }
}

/// The actions at which Q is needed at one observation: `action` with each option in turn, and with each component at three
/// `places`, a centre and its reach to either side.
fn probes(network: &Network, action: &[f32], places: &[[f64; 2]], all: &mut Vec<f32>) {
    let mut changed =
        |part: usize, value: f32| all.extend(action.iter().enumerate().map(|(i, &own)| if i == part { value } else { own }));
    for (part, choice) in network.spaces.actions.choices().enumerate() {
        (0..choice.len()).for_each(|option| changed(part, option as f32));
    }
    for (j, [middle, reach]) in places.iter().enumerate() {
        let (centre, half) = network.unit(j);
        [-1.0, 0.0, 1.0]
            .iter()
            .for_each(|side| changed(action.len() - places.len() + j, (centre + half * (middle + side * reach)) as f32));
    }
}

/// Appends the value of each head, given those at the probes. A component's are of the parabola through its three.
fn head_values(options: usize, places: &[[f64; 2]], values: &[f64], heads: &mut Vec<f64>) {
    heads.extend(values[..options].iter().copied().chain((options == 0).then_some(0.0)));
    for ([middle, reach], [below, level, above]) in places.iter().zip(values[options..].as_chunks().0) {
        let curvature = (above + below - 2.0 * level) / (2.0 * reach * reach);
        heads.extend([(above - below) / (2.0 * reach) - 2.0 * curvature * middle, curvature]);
    }
}

/// The gradient, and then `with_errors` what a further copy of each group would add to it.
pub(super) fn gradients(held: Held, correction: &Correction, network: &Network, with_errors: bool) -> Vec<Vec<f64>> {
    let (options, components, width) =
        (network.spaces.actions.options(), network.deviation_count(), network.spaces.actions.width());
    let (each, heads) = (options + 3 * components, Heads::of(network).count());
    let visits = Visits::sample(held, correction, (PROBES / each).max(BLOCK));
    let (all, axes) = (&held.setting.steps.logged.observations, network.spaces.axes.len());
    let mut sample = VectorSteps {
        observations: Observations::new(all.element()),
        terminated: vec![false; visits.nodes.len()],
        ..VectorSteps::default()
    };
    visits.nodes.iter().for_each(|&node| sample.observations.append(all, node as usize * axes..(node as usize + 1) * axes));

    // These are the nodes of the three-point Gauss-Hermite rule, moved within the bounds.
    let mut places = Vec::new();
    Sweeper::new(network).sweep(network, &sample, &all_rows(&sample), None, |_, row| {
        places.extend(row.components.iter().enumerate().map(|(j, component)| {
            let [mean, square] = component.moments()[0];
            let reach = (3.0 * (square - mean * mean)).max(LEAST_REACH * LEAST_REACH).sqrt();
            if network.bounds(j).is_some() {
                [mean.clamp(reach.min(1.0) - 1.0, 1.0 - reach.min(1.0)), reach.min(1.0)]
            } else {
                [mean, reach]
            }
        }));
    });
    let columns: Array2<f64> = concatenate![Axis(0), correction.of_values.view().insert_axis(Axis(0)), correction.changes[0]];
    let columns = columns.as_standard_layout();
    let (mut sensitivities, mut tape) = (vec![Vec::new(); if with_errors { 1 + GROUPS } else { 1 }], Tape::default());
    for (i, (&node, masses)) in visits.nodes.iter().zip(&visits.masses).enumerate() {
        let (places, mut actions) = (&places[i * components..][..components], Vec::new());
        held.setting.draws.at(node).take(1).for_each(|(_, action)| probes(network, action, places, &mut actions));
        let pairs: Vec<Pair> = actions.chunks_exact(width).map(|action| (node, action)).collect();
        let values = product(columns.view(), held.rows(&mut tape, &pairs).t());
        for (k, sensitivity) in sensitivities.iter_mut().enumerate() {
            let own = &values.row(0) * masses[k] + &values.row(k) * if k > 0 { masses[0] } else { 0.0 };
            head_values(options, places, &own.to_vec(), sensitivity);
        }
    }
    debug_assert_eq!(sensitivities[0].len(), heads * visits.nodes.len());
    sensitivities.iter().map(|sensitivity| pull_back(network, &sample, sensitivity)).collect()
}
