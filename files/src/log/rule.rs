//! A user's own function as a policy, by what it answers at a log's states.

use super::Log;
use super::track::{Collector, Track};
use crate::tables::frame::Frame;
use crate::tables::rows::Sheet;
use fitgrad_common::labels::Labels;
use fitgrad_common::labels::finder;
use fitgrad_common::model::SUM_TOLERANCE;
use fitgrad_common::policy::Chosen;
use fitgrad_common::policy::Tabular;
use fitgrad_common::spaces::{Actions, Table, VectorSpaces};
use fitgrad_common::{Result, refuse};
use std::sync::Arc;

/// What messages call the answer.
const NAME: &str = "the policy's answer";

/// What a function gives for the rows of [`Log::states_frame`].
pub enum Answer {
    /// An action for each, in one column or in a column for each of its parts.
    Actions(Frame),
    /// Probabilities, in a column for each action.
    Probabilities(Frame),
}

/// A row, an action, and its probability there.
type Entry = (u32, u32, f64);

fn sheet(mut frame: Frame, rows: usize) -> Result<(Sheet, Vec<usize>)> {
    if frame.rows != rows {
        refuse!("{NAME} has {} rows for {rows} states; give one for each", frame.rows);
    }
    let columns = (0..frame.columns.len()).collect();
    // Empty rows are faults here, and must not be passed over.
    frame.columns.push(("\0".into(), crate::tables::frame::Column::Numbers(vec![0.0; rows])));
    Ok((Sheet::of_frame(NAME, frame)?, columns))
}

fn track(frame: Frame, rows: usize) -> Result<Track> {
    let (mut sheet, columns) = sheet(frame, rows)?;
    let mut collector = Collector::new(&sheet, &columns, |_| None);
    while sheet.advance()? {
        if let Some(&column) = columns.iter().find(|&&column| sheet.is_empty(column)) {
            return Err(sheet.fault(column, "it has no action"));
        }
        collector.take(&sheet, &columns)?;
    }
    collector.finish(NAME)
}

impl Answer {
    /// The labels of its actions, and the entries that are not zero.
    fn entries(self, rows: usize) -> Result<(Vec<String>, Vec<Entry>)> {
        let frame = match self {
            Self::Probabilities(frame) => frame,
            Self::Actions(frame) => {
                let coded = track(frame, rows)?.labels().into_owned();
                return Ok((coded.names, coded.codes.iter().zip(0..).map(|(&action, row)| (row, action, 1.0)).collect()));
            }
        };
        let ((mut sheet, columns), mut entries) = (sheet(frame, rows)?, Vec::new());
        while sheet.advance()? {
            let row = columns.iter().map(|&column| sheet.probability(column)).collect::<Result<Vec<_>>>()?;
            let (total, number) = (row.iter().sum::<f64>(), sheet.row() as u32 - 1);
            if (total - 1.0).abs() > SUM_TOLERANCE {
                refuse!("{NAME}, row {}: the probabilities sum to {total:.6}; make them sum to 1", sheet.row());
            }
            entries.extend(row.iter().zip(0..).filter(|(p, _)| **p > 0.0).map(|(p, action)| (number, action, p / total)));
        }
        Ok((sheet.header()[..columns.len()].to_vec(), entries))
    }

    /// The table that it makes of these `states`.
    pub fn table(self, states: &[String]) -> Result<Tabular> {
        let (names, mut entries) = self.entries(states.len())?;
        let mut labels = Labels::default();
        let codes: Vec<u32> = names.iter().map(|name| labels.add(name)).collect();
        let (actions, rank) = labels.sorted();
        entries.iter_mut().for_each(|entry| entry.1 = rank[codes[entry.1 as usize] as usize]);
        entries.sort_by_key(|entry| (entry.0, entry.1));
        let table = Table::new(states.to_vec(), actions, entries.iter().map(|entry| (entry.0, entry.1)).collect());
        Ok(Tabular { table: Arc::new(table), probabilities: entries.iter().map(|entry| entry.2).collect() })
    }

    /// What it does at each observation of `log`, which has these `spaces`.
    pub fn chosen(self, log: &Log, spaces: &VectorSpaces) -> Result<Chosen> {
        let rows = log.steps.len() + log.lengths.len();
        let labels = match (&spaces.actions, &self) {
            (Actions::Discrete(labels), _) => labels,
            (_, Self::Probabilities(_)) => refuse!("the log's actions are not a list of labels, so {NAME} must be actions"),
            (_, Self::Actions(_)) => {
                let (Self::Actions(frame) | Self::Probabilities(frame)) = self;
                return log.actions_at(spaces, &track(frame, rows)?, &(0..rows as u32).collect::<Vec<_>>()).map(Chosen::Actions);
            }
        };
        let ((names, entries), find) = (self.entries(rows)?, finder(labels));
        let places: Vec<Option<u32>> = names.iter().map(|name| find(name)).collect();
        let mut probabilities = vec![0.0; rows * labels.len()];
        for (row, action, probability) in entries {
            let Some(place) = places[action as usize] else {
                refuse!(
                    "the policy takes `{}`, which {} never does, so the log cannot tell its worth",
                    names[action as usize],
                    log.source
                );
            };
            probabilities[row as usize * labels.len() + place as usize] += probability as f32;
        }
        Ok(Chosen::Probabilities(probabilities))
    }
}
