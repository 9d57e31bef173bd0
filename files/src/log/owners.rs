//! Notices a log whose rows belong to several histories, though no column was named for them.

use crate::tables::rows::Sheet;
use fitgrad_common::labels::Labels;
use fitgrad_common::{Result, refuse};

/// This many first rows are looked at.
const ROWS: usize = 20_000;

/// An unused column that is called an id.
struct Suspect {
    column: usize,
    ids: Labels,
    distinct: u32,
    last: u32,
    /// Whether it changed within what would be taken for one episode.
    has_changed: bool,
}

#[derive(Default)]
pub(super) struct Owners {
    suspects: Vec<Suspect>,
    rows: usize,
    goes_on: bool,
}

impl Owners {
    pub(super) fn among(sheet: &Sheet, unused: Vec<usize>) -> Self {
        let is_id = |&column: &usize| sheet.key(column).rsplit('_').next() == Some("id");
        let suspect = |column| Suspect { column, ids: Labels::default(), distinct: 0, last: 0, has_changed: false };
        Self { suspects: unused.into_iter().filter(is_id).map(suspect).collect(), ..Self::default() }
    }

    /// Takes the current row, which may be flagged as the last of its episode.
    pub(super) fn take(&mut self, sheet: &Sheet, is_last: bool) {
        if self.rows == ROWS {
            return;
        }
        for suspect in &mut self.suspects {
            let id = suspect.ids.add(&sheet.label(suspect.column).unwrap_or_default());
            suspect.has_changed |= self.goes_on && id != suspect.last;
            suspect.distinct = suspect.distinct.max(id + 1);
            suspect.last = id;
        }
        self.rows += 1;
        self.goes_on = !is_last;
    }

    /// Refuses ids that recur, and that the end flags would run together.
    pub(super) fn check(&self, sheet: &Sheet) -> Result<()> {
        if let Some(found) = self.suspects.iter().find(|own| own.has_changed && 3 * own.distinct as usize <= 2 * self.rows) {
            let name = &sheet.header()[found.column];
            refuse!(
                "{}: `{name}` changes between rows that no end flag parts; if each has a history of its own, pass --column \
                 \"episode={name}\", and if the rows do follow one another, `--episodes-end truncated`",
                sheet.name()
            );
        }
        Ok(())
    }
}
