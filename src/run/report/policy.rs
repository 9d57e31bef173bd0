//! The report's view of the policy, and of where it goes.

use super::table;
use crate::plot::{heat_map, on_grid};
use crate::run::picture::{Picture, SIDE};
use crate::terminal::brief;
use fitgrad_common::observations::Observations;
use fitgrad_common::policy::network::Pass;
use fitgrad_common::policy::tabular::likeliest;
use fitgrad_common::policy::{Network, Policy, Tabular};
use fitgrad_common::spaces::{Actions, positions};
use fitgrad_files::Stored;
use fitgrad_numerics::vector::extent;

/// The table lists this many states, the most visited first.
const LISTED: usize = 40;

pub(super) fn show(stored: &Stored, picture: &Picture) -> String {
    let columns = stored.schema.as_ref().map_or(Vec::new(), |schema| schema.axis_names());
    match &stored.policy {
        Policy::Tabular(policy) => {
            of_table(policy, picture, &if columns.is_empty() { "state".into() } else { columns.join("|") })
        }
        Policy::Network(policy) => of_network(policy, picture, &columns),
    }
}

fn of_table(policy: &Tabular, picture: &Picture, columns: &str) -> String {
    let (states, places) = (&policy.table.states, positions(&picture.states));
    let share_in = |shares: &[f64], state: usize| {
        places.get(states[state].as_str()).and_then(|&place| shares.get(place as usize)).copied().unwrap_or(0.0)
    };
    let (share, has_demonstrations) = (|state: usize| share_in(&picture.shares, state), !picture.demonstrated.is_empty());
    let mut page =
        String::from(if policy.layers() > 1 { "<p>The policy depends on the step. This is its first.</p>" } else { "" });
    if let Some(columns) = policy.table.grid_columns.filter(|&columns| columns > 0).map(|columns| columns as usize) {
        let choice = |state: usize| {
            let row = policy.table.pairs_of(state);
            let pair = row.start + likeliest(&policy.at(0)[row]);
            (policy.at(0)[pair].powi(4), policy.table.labels(pair).1.to_owned())
        };
        page += &heat_map(
            "Likeliest action",
            "Darker is surer. Grey cells are not states.",
            columns,
            &on_grid(columns, states, choice),
        );
        let maps = [("Occupancy", &picture.shares), ("Where the demonstrations go", &picture.demonstrated)];
        for (title, shares) in &maps[..1 + usize::from(has_demonstrations)] {
            let time = |state: usize| (share_in(shares, state), format!("{:.1}", 100.0 * share_in(shares, state)));
            page += &heat_map(title, "Per cent of the discounted time before the end.", columns, &on_grid(columns, states, time));
        }
    }
    let mut order: Vec<(f64, usize)> = (0..states.len()).map(|state| (share(state), state)).collect();
    order.sort_by(|a, b| b.0.total_cmp(&a.0));
    let listed = if policy.table.grid_columns.is_some() { LISTED / 4 } else { LISTED };
    let row = |&(share, state): &(f64, usize)| {
        let mut pairs: Vec<usize> = policy.table.pairs_of(state).filter(|&pair| policy.at(0)[pair] >= 0.005).collect();
        pairs.sort_by(|&a, &b| policy.at(0)[b].total_cmp(&policy.at(0)[a]));
        let actions: Vec<String> = pairs
            .iter()
            .take(6)
            .map(|&pair| format!("{} ({:.0}%)", policy.table.labels(pair).1, 100.0 * policy.at(0)[pair]))
            .collect();
        let shown = has_demonstrations.then(|| format!("{:.2}%", 100.0 * share_in(&picture.demonstrated, state)));
        [states[state].clone(), format!("{:.2}%", 100.0 * share), actions.join(", ")].into_iter().chain(shown)
    };
    page += &format!("<p>The {} most visited of {} states:</p>", listed.min(states.len()), states.len());
    let header = [columns, "occupancy", "actions", "occupancy of the demonstrations"];
    page + &table(&header[..3 + usize::from(has_demonstrations)], order.iter().take(listed).map(row))
}

fn of_network(policy: &Network, picture: &Picture, columns: &[String]) -> String {
    let widths: Vec<String> =
        [policy.inputs()].iter().chain(&policy.hidden).chain(&[policy.spaces.actions.count()]).map(usize::to_string).collect();
    let mut page = format!("<p>A network of widths {}, with {} parameters.</p>", widths.join(", "), policy.parameters.len());
    let &[across, up] = &picture.ranges[..] else { return page };
    let names = if picture.names.is_empty() { columns } else { &picture.names };
    let name = |j: usize| if names.is_empty() { Some(format!("axis {j}")) } else { names.get(j).cloned() };
    let sides = [("Across", across), ("Up", up)].into_iter().enumerate();
    let sides =
        sides.filter_map(|(j, (side, (low, high)))| Some(format!("{side}: {}, {} to {}. ", name(j)?, brief(low), brief(high))));
    let note: String = sides.collect();
    let map = |title: &str, shares: &[f64]| {
        heat_map(title, &note, SIDE, &shares.iter().map(|&share| Some((share, String::new()))).collect::<Vec<_>>())
    };
    if picture.names.is_empty() {
        // The first two pixels of an image would show nothing.
        if !policy.images.is_empty() {
            return page;
        }
        page += &actions(policy, across, up);
    }
    page += &map("Where the policy goes", &picture.shares);
    if !picture.demonstrated.is_empty() {
        page += &map("Where the demonstrations go", &picture.demonstrated);
    }
    page
}

/// What `policy` does over these ranges of its first two axes.
fn actions(policy: &Network, across: (f64, f64), up: (f64, f64)) -> String {
    let (mut pass, mut observation) = (Pass::new(policy), policy.scaling.shift.clone());
    let mut probabilities = vec![0.0; policy.spaces.actions.count()];
    let mut choices: Vec<Option<(f64, String)>> = (0..SIDE * SIDE)
        .map(|cell| {
            let point = [(across, cell % SIDE), (up, SIDE - 1 - cell / SIDE)]
                .map(|((low, high), bin)| low + (high - low) * (bin as f64 + 0.5) / SIDE as f64);
            observation.iter_mut().zip(point).for_each(|(x, value)| *x = value);
            let outputs = pass.forward(policy, [(&Observations::Doubles(observation.clone()), 0)].into_iter());
            let Actions::Discrete(labels) = &policy.spaces.actions else { return Some((outputs[0].into(), String::new())) };
            policy.probabilities(outputs, &[], &mut probabilities);
            let best = likeliest(&probabilities);
            Some(((best as f64 + 0.2).powi(2), labels[best].chars().take(2).collect()))
        })
        .collect();
    let discrete = matches!(policy.spaces.actions, Actions::Discrete(_));
    let least = extent(choices.iter().flatten().map(|cell| cell.0)).0;
    choices.iter_mut().flatten().filter(|_| !discrete).for_each(|cell| cell.0 = (cell.0 - least).powi(2));
    let title = match policy.spaces.actions {
        Actions::Discrete(_) => "Likeliest action",
        Actions::Box(_) => "First action component; darker is higher",
        Actions::Factored { .. } => "Logit of the first option; darker is higher",
    };
    heat_map(title, "Any further axes are at their means.", SIDE, &choices)
}
