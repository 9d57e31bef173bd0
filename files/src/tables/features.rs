//! Feature files: `state`, then a column for each feature.

use super::rows::Sheet;
use fitgrad_common::error::listed;
use fitgrad_common::spaces::positions;
use fitgrad_common::{Result, refuse};
use std::path::Path;

/// The features of each of `states`. The file may have further states.
pub fn read(path: &Path, states: &[String]) -> Result<Vec<Vec<f64>>> {
    let mut sheet = Sheet::open(path, &["state"])?;
    let [state] = sheet.require_all(["state"])?;
    let (columns, positions) = (sheet.other_columns(&[state]), positions(states));
    if columns.is_empty() {
        refuse!("{}: there is no feature beside `state`", sheet.name());
    }
    let mut rows = vec![Vec::new(); states.len()];
    while sheet.advance()? {
        let values = columns.iter().map(|&column| sheet.number(column)).collect::<Result<_>>()?;
        if let Some(&place) = positions.get(&*sheet.label(state)?)
            && !std::mem::replace(&mut rows[place as usize], values).is_empty()
        {
            return Err(sheet.fault(state, "an earlier row has this state too; keep one of them"));
        }
    }
    let missing = listed(states.iter().zip(&rows).filter(|(_, row)| row.is_empty()).map(|(state, _)| format!("`{state}`")));
    if !missing.is_empty() {
        refuse!("{}: there is no row for these states: {missing}", sheet.name());
    }
    Ok(rows)
}
