//! Reading tables from users' files.

pub(crate) mod dates;
mod delimited;
pub mod features;
mod folder;
pub mod frame;
pub(crate) mod hdf5;
mod json;
mod numerals;
mod open;
pub(crate) mod pictures;
pub mod rows;
mod workbook;

use std::borrow::Cow;
use std::path::Path;

/// The extension of `path`, in lower case.
pub fn extension(path: &Path) -> String {
    path.extension().map_or(String::new(), |extension| extension.to_string_lossy().to_lowercase())
}

/// What a spreadsheet takes for the start of a formula.
const FORMULA: [char; 4] = ['=', '+', '-', '@'];

/// A label as a CSV cell that a spreadsheet shows as text. The readers take the added apostrophe off again.
pub fn text_cell(label: &str) -> Cow<'_, str> {
    if label.trim_start_matches('\'').starts_with(FORMULA) && label.parse::<f64>().is_err() {
        format!("'{label}").into()
    } else {
        label.into()
    }
}

fn without_apostrophe(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| rest.trim_start_matches('\'').starts_with(FORMULA)).unwrap_or(cell)
}
