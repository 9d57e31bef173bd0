//! Tabular policies as rows of probabilities.

use crate::log::roles::Mapping;
use crate::tables::{rows::Sheet, text_cell};
use fitgrad_common::columns::{Field, Kind, Schema};
use fitgrad_common::disk::atomic;
use fitgrad_common::error::Context;
use fitgrad_common::labels::Labels;
use fitgrad_common::model::SUM_TOLERANCE;
use fitgrad_common::policy::Tabular;
use fitgrad_common::spaces::{MOST_PAIRS, Table};
use fitgrad_common::{Error, Result, refuse};
use std::{path::Path, sync::Arc};

/// Reads a policy file, whose columns may have the names that `columns` gives a log's. Without probabilities it is a rule.
///
/// Also returns where each of its rows lies in the probabilities, and the names of its columns unless they are the usual ones.
pub fn read(path: &Path, columns: &[String]) -> Result<(Tabular, Vec<usize>, Option<Schema>)> {
    let mapping = Mapping::new(columns)?;
    let mut sheet = Sheet::open(path, &mapping.expected_names())?;
    let (probability, step) = (sheet.find("probability")?, sheet.find("step")?);
    let own = |role: &str| {
        Ok::<_, Error>(sheet.find(role)?.map_or_else(|| mapping.given(&sheet, role).unwrap_or_default(), |one| vec![one]))
    };
    let (mut state, action) = (own("state")?, own("action")?);
    if state.is_empty() {
        state = sheet.other_columns(&action.iter().copied().chain(probability).chain(step).collect::<Vec<_>>());
    }
    if let Some((role, _)) = [("action", &action), ("state", &state)].iter().find(|(_, found)| found.is_empty()) {
        return Err(sheet.missing(role, ""));
    }
    let field = |&column: &usize| Field { name: sheet.header()[column].clone(), kind: Kind::Labels(Vec::new()) };
    let schema = (sheet.key(state[0]) != "state")
        .then(|| Schema { states: state.iter().map(field).collect(), actions: action.iter().map(field).collect() });
    let (mut states, mut actions, mut lines) = (Labels::default(), Labels::default(), Vec::new());
    while sheet.advance()? {
        let layer = step.map_or(Ok(0), |step| sheet.whole(step))? as usize;
        let pair = (states.add(&sheet.joint_label(&state)?), actions.add(&sheet.joint_label(&action)?));
        lines.push((pair, layer, probability.map_or(Ok(1.0), |column| sheet.probability(column))?, sheet.row()));
    }
    let ((states, state_rank), (actions, action_rank)) = (states.sorted(), actions.sorted());
    lines.iter_mut().for_each(|(pair, ..)| *pair = (state_rank[pair.0 as usize], action_rank[pair.1 as usize]));
    let mut pairs: Vec<(u32, u32)> = lines.iter().map(|line| line.0).collect();
    pairs.sort_unstable();
    pairs.dedup();
    let (file, size) = (path.display(), lines.iter().map(|line| (line.1 + 1) * pairs.len()).max().unwrap_or(0));
    if !(1..=MOST_PAIRS).contains(&size) {
        refuse!("{file} has {size} probabilities over all its steps; a policy needs 1 to {MOST_PAIRS}");
    }
    let mut policy = Tabular { table: Arc::new(Table::new(states, actions, pairs)), probabilities: vec![0.0; size] };
    let (table, mut row_of, mut places) = (policy.table.clone(), vec![0; size], Vec::new());
    for (pair, layer, probability, row) in lines {
        let pair = table.pairs.partition_point(|&other| other < pair);
        let place = layer * table.pairs.len() + pair;
        if row_of[place] != 0 {
            refuse!("{file}, row {row}: {} is also on row {}; keep one of them", table.describe(pair), row_of[place]);
        }
        (policy.probabilities[place], row_of[place]) = (probability, row);
        places.push(place);
    }
    for row in policy.rows() {
        let total: f64 = policy.probabilities[row.clone()].iter().sum();
        if (total - 1.0).abs() > SUM_TOLERANCE {
            let (state, line) = (table.labels(row.start % table.pairs.len()).0, row_of[row.start]);
            if probability.is_none() {
                refuse!("{file}, row {line}: state `{state}` needs one action, or there must be a column `probability`");
            }
            refuse!("{file}, row {line}: the probabilities in state `{state}` sum to {total:.6}; make them sum to 1");
        }
    }
    Ok((Tabular::from_weights(table, policy.probabilities), places, schema))
}

/// Writes a policy file, with a `step` column if the policy is timed.
pub fn write(policy: &Tabular, path: &Path) -> Result<()> {
    let columns = if policy.layers() > 1 { 4 } else { 3 };
    atomic(path, |file| {
        let mut writer = csv::Writer::from_writer(file);
        writer.write_record(&["state", "action", "probability", "step"][..columns])?;
        for (place, probability) in policy.probabilities.iter().enumerate() {
            let (state, action) = policy.table.labels(place % policy.table.pairs.len());
            let step = place / policy.table.pairs.len();
            writer.write_record(
                &[&*text_cell(state), &*text_cell(action), &format!("{probability:?}"), &step.to_string()][..columns],
            )?;
        }
        writer.flush()
    })
    .or_fail(path.display())
}
