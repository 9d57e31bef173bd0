//! Model files.

use crate::tables::rows::Sheet;
use fitgrad_common::Result;
use fitgrad_common::model::{Builder, Model};
use std::path::Path;

/// Reads a model file.
pub fn read(path: &Path) -> Result<Model> {
    let mut sheet = Sheet::open(path, &["state", "action", "next_state"])?;
    let roles = ["state", "action", "next_state", "probability", "terminated", "reward"];
    let [state, action, next, probability, terminated, reward] = sheet.require_all(roles)?;
    let mut signals = vec![reward];
    signals.extend(sheet.other_columns(&[state, action, next, probability, terminated, reward]));
    let mut builder = Builder::new(path.display().to_string(), signals.iter().map(|&column| sheet.key(column)).collect());
    // A further column that holds no number at all is a column of notes.
    let (mut values, mut faults) = (vec![0.0; signals.len()], vec![None; signals.len()]);
    let mut numeric = vec![false; signals.len()];
    while sheet.advance()? {
        let chance = sheet.probability(probability)?;
        if sheet.is_empty(state) && sheet.is_empty(action) {
            builder.start(&sheet.label(next)?, chance, sheet.row());
            continue;
        }
        for (j, &column) in signals.iter().enumerate() {
            match sheet.number(column) {
                Ok(value) => (values[j], numeric[j]) = (value, true),
                Err(fault) if j == 0 => return Err(fault),
                Err(fault) => _ = faults[j].get_or_insert(fault),
            }
        }
        let next = if sheet.flag(terminated)? { None } else { Some(sheet.label(next)?) };
        builder.transition(&sheet.label(state)?, &sheet.label(action)?, next.as_deref(), chance, &values, sheet.row());
    }
    if let Some(fault) = faults.into_iter().zip(&numeric).find_map(|(fault, &numeric)| fault.filter(|_| numeric)) {
        return Err(fault);
    }
    for name in builder.keep_signals(&numeric) {
        tracing::warn!("{}: column `{name}` holds no plain number, so it is not a signal", path.display());
    }
    builder.finish()
}
