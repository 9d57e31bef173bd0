//! Reads a log's rows, and links them into episodes.

use super::owners::Owners;
use super::roles::Columns;
use super::times::{self, Clock};
use super::track::{Collector, Values};
use super::{Log, Reading, Step};
use crate::tables::rows::Sheet;
use fitgrad_common::columns::Kind;
use fitgrad_common::columns::key;
use fitgrad_common::episodes::DONE;
use fitgrad_common::labels::Labels;
use fitgrad_common::{Result, refuse};

/// The most rows that a log may have.
const MOST_ROWS: usize = 1_000_000_000;
/// The next state of a row that does not give one.
const UNKNOWN: u32 = DONE - 1;

/// A row of the file. Each takes one action, so its action's place is also its own.
#[derive(Clone, Copy)]
struct Row {
    line: u32,
    step: Step,
    terminated: bool,
    truncated: bool,
}

/// All that the rows hold, in the order of the file.
struct Rows {
    rows: Vec<Row>,
    states: Collector,
    actions: Collector,
    signals: Vec<f64>,
    probabilities: Vec<f64>,
    clocks: Vec<Clock>,
    ids: Labels,
    last_id: String,
    owners: Owners,
    /// The episode of each row, as `ids` numbers them.
    episodes: Vec<u32>,
}

impl Rows {
    fn new(sheet: &Sheet, columns: &Columns, reading: Reading) -> Self {
        let fields = reading.schema.into_iter().flat_map(|schema| schema.states.iter().chain(&schema.actions));
        let known: Vec<String> =
            fields.filter(|field| matches!(field.kind, Kind::Labels(_))).map(|field| key(&field.name)).collect();
        let is_labels = |column: usize| match columns.labels.contains(&column) {
            false if columns.numbers.contains(&column) => Some(false),
            is_said => (is_said || known.contains(&sheet.key(column))).then_some(true),
        };
        Self {
            rows: Vec::new(),
            states: Collector::new(sheet, &columns.state, is_labels),
            actions: Collector::new(sheet, &columns.action, is_labels),
            signals: Vec::new(),
            probabilities: Vec::new(),
            clocks: Vec::new(),
            ids: Labels::default(),
            last_id: String::new(),
            owners: match (&columns.episode[..], columns.step, reading.terminated) {
                ([], None, None) => Owners::among(sheet, sheet.other_columns(&columns.used())),
                _ => Owners::default(),
            },
            episodes: Vec::new(),
        }
    }

    fn take(&mut self, sheet: &Sheet, columns: &Columns) -> Result<()> {
        let flag = |column: Option<usize>| column.map_or(Ok(false), |column| sheet.flag(column));
        let truncated = flag(columns.truncated)?;
        // `done` means "terminated or truncated" in the libraries that use it.
        let is_either = truncated && columns.terminated.is_some_and(|column| sheet.key(column).starts_with("done"));
        let terminated = flag(columns.terminated)? && !is_either;
        if let Some(&column) = columns.action.iter().find(|&&column| sheet.is_empty(column)) {
            return Err(sheet.fault(column, "the cell is empty; it needs the action that was taken"));
        }
        let (state, action) = (self.states.take_again(sheet, &columns.state)?, self.actions.take(sheet, &columns.action)?);
        let is_unknown = terminated || columns.next.iter().all(|&column| sheet.is_empty(column));
        let next = if is_unknown { UNKNOWN } else { self.states.take(sheet, &columns.next)? };
        for column in &columns.signals {
            self.signals.push(column.map_or(Ok(0.0), |column| sheet.number(column))?);
        }
        if let Some((column, is_logarithm)) = columns.probability {
            let probability = sheet.number(column).map(|found| if is_logarithm { found.exp() } else { found })?;
            if probability <= 0.0 {
                return Err(sheet.fault(column, format_args!("an action that was taken cannot have probability {probability}")));
            }
            self.probabilities.push(probability);
        }
        if self.rows.is_empty() {
            // A time may be part of the state too.
            let used: Vec<usize> = columns.used().into_iter().filter(|column| !columns.state.contains(column)).collect();
            self.clocks = Clock::all(sheet, columns.step, sheet.other_columns(&used))?;
        }
        self.clocks.iter_mut().try_for_each(|clock| clock.take(sheet))?;
        self.take_id(sheet, &columns.episode)?;
        self.owners.take(sheet, terminated || truncated);
        self.rows.push(Row { line: sheet.row() as u32, step: Step { state, action, next }, terminated, truncated });
        Ok(())
    }

    fn take_id(&mut self, sheet: &Sheet, columns: &[usize]) -> Result<()> {
        let id = sheet.joint_label(columns)?;
        match self.episodes.last() {
            Some(&last) if self.last_id == id => self.episodes.push(last),
            _ => {
                self.episodes.push(self.ids.add(&id));
                id.as_ref().clone_into(&mut self.last_id);
            }
        }
        Ok(())
    }
}

/// The rows in order, each with its episode.
struct Ordered {
    order: Vec<u32>,
    episodes: Vec<u32>,
    /// The id of each episode. Empty if the log has none.
    ids: Vec<String>,
}

impl Ordered {
    fn by_ids(source: &str, clocks: &[Clock], ids: Labels, mut episodes: Vec<u32>) -> Result<Self> {
        let (ids, rank) = ids.sorted();
        episodes.iter_mut().for_each(|episode| *episode = rank[*episode as usize]);
        Ok(Self { order: times::order(source, clocks, &episodes)?, episodes, ids })
    }

    /// An episode ends at a flag, or where the count of steps starts again. Where all rows end one, their order is of no account.
    fn by_ends(source: &str, clocks: &[Clock], rows: &[Row]) -> Result<Self> {
        let (mut episodes, counts) = (vec![0; rows.len()], clocks.first().and_then(Clock::counts));
        let has_ended = |row: u32| rows[row as usize].terminated || rows[row as usize].truncated;
        let is_timed = counts.is_none() && !(0..rows.len() as u32).all(has_ended);
        let order = times::order(source, if is_timed { clocks } else { &[] }, &episodes)?;
        for pair in order.windows(2) {
            let [before, row] = [pair[0] as usize, pair[1] as usize];
            let starts_again = counts.is_some_and(|counts| counts[row] <= counts[before]);
            episodes[row] = episodes[before] + u32::from(has_ended(pair[0]) || starts_again);
        }
        Ok(Self { order, episodes, ids: Vec::new() })
    }
}

pub(super) fn read(mut sheet: Sheet, reading: Reading) -> Result<Log> {
    let columns = Columns::find(&sheet, reading)?;
    let mut all = Rows::new(&sheet, &columns, reading);
    while sheet.advance()? {
        all.take(&sheet, &columns)?;
        if all.rows.len().is_multiple_of(1 << 16) {
            reading.progress.map_or(Ok(()), |progress| progress(all.rows.len() as u64))?;
            if all.rows.len() > MOST_ROWS {
                refuse!("{} has more than {MOST_ROWS} rows; use a sample of its episodes", sheet.name());
            }
        }
    }
    all.owners.check(&sheet)?;
    let Rows { mut rows, states, actions, signals, probabilities, clocks, ids, episodes, .. } = all;
    let source = sheet.name().to_owned();
    drop(sheet);
    let ends_at_last_row = columns.terminated.is_none() && reading.terminated == Some(true);
    if ends_at_last_row && columns.episode.is_empty() && columns.truncated.is_none() && columns.step.is_none() {
        rows.iter_mut().for_each(|row| row.terminated = true);
    }
    let ordered = match columns.episode[..] {
        [] => Ordered::by_ends(&source, &clocks, &rows)?,
        _ => Ordered::by_ids(&source, &clocks, ids, episodes)?,
    };
    let mut log = Log {
        names: std::iter::once("reward".to_owned()).chain(reading.signals.iter().cloned()).collect(),
        states: states.finish(&source)?,
        actions: actions.finish(&source)?,
        source,
        probabilities: Vec::new(),
        has_actions: !columns.action.is_empty(),
        declared: None,
        schema: reading.schema.cloned(),
        lengths: Vec::new(),
        steps: Vec::with_capacity(rows.len()),
        signals: Vec::new(),
    };
    let counts = clocks.first().and_then(|clock| Some((clock.name.as_str(), clock.counts()?)));
    Linker { rows: &rows, ordered: &ordered, counts, ends_at_last_row, keeps_last_row: reading.demonstrations }.link(&mut log)?;
    let width = log.names.len();
    log.signals = log.steps.iter().flat_map(|step| &signals[step.action as usize * width..][..width]).copied().collect();
    log.probabilities = log.steps.iter().filter_map(|step| probabilities.get(step.action as usize)).copied().collect();
    Ok(log)
}

/// Checks that each episode's rows follow one another, and gives each step its next state.
struct Linker<'a> {
    rows: &'a [Row],
    ordered: &'a Ordered,
    /// The name of a column that counts steps, and its numbers.
    counts: Option<(&'a str, &'a [f64])>,
    ends_at_last_row: bool,
    keeps_last_row: bool,
}

impl Linker<'_> {
    fn link(&self, log: &mut Log) -> Result<()> {
        let Ordered { order, episodes, .. } = self.ordered;
        let is_one_episode = |a: &u32, b: &u32| episodes[*a as usize] == episodes[*b as usize];
        let counts_by_one = order.windows(2).any(|pair| is_one_episode(&pair[0], &pair[1]) && self.jump(pair) == Some(1.0));
        for episode in order.chunk_by(is_one_episode) {
            let first = log.steps.len();
            for pair in episode.windows(2) {
                let step = self.step(log, pair, counts_by_one)?;
                log.steps.push(step);
            }
            let last = self.rows[episode[episode.len() - 1] as usize];
            if last.terminated || self.ends_at_last_row && !last.truncated {
                log.steps.push(Step { next: DONE, ..last.step });
            } else if last.step.next != UNKNOWN {
                log.steps.push(last.step);
            } else if self.keeps_last_row {
                log.steps.push(Step { next: last.step.state, ..last.step });
            }
            // Otherwise nothing says where the last step led, and its row only completes the step before.
            if log.steps.len() > first {
                log.lengths.push((log.steps.len() - first) as u32);
            }
        }
        if log.steps.is_empty() {
            refuse!("{} has no complete step: none that terminated or has a next state", log.source);
        }
        Ok(())
    }

    /// By how much the count of steps rises from one row of a `pair` to the other.
    fn jump(&self, pair: &[u32]) -> Option<f64> {
        self.counts.map(|(_, counts)| counts[pair[1] as usize] - counts[pair[0] as usize])
    }

    /// The step of the first row of a `pair`, which the second follows.
    fn step(&self, log: &Log, pair: &[u32], counts_by_one: bool) -> Result<Step> {
        let [row, after] = [0, 1].map(|i| self.rows[pair[i] as usize]);
        let (source, line, later) = (&log.source, row.line, after.line);
        let id = self.ordered.ids.get(self.ordered.episodes[pair[0] as usize] as usize);
        let episode = || id.map_or("its episode".into(), |id| format!("episode `{id}`"));
        let (name, [from, to]) = self.counts.map_or(("", [0.0; 2]), |(name, all)| (name, [0, 1].map(|i| all[pair[i] as usize])));
        if self.jump(pair) == Some(0.0) {
            refuse!("{source}, row {later}, column `{name}`: {} has step {from} on row {line} too; keep one of them", episode());
        }
        if row.terminated || row.truncated {
            refuse!("{source}, row {later}: {} already ended on row {line}; give each episode its own id", episode());
        }
        let has_gap = counts_by_one && to - from > 1.0;
        let follows = row.step.next == UNKNOWN || log.states.same(row.step.next, after.step.state);
        let is_vector = || log.states.columns.iter().any(|column| matches!(column.values, Values::Numbers(_)));
        if has_gap && (row.step.next == UNKNOWN || !follows && is_vector()) {
            refuse!(
                "{source}, row {later}: {} jumps from step {from} to {to}; add the missing rows, or split the episode there",
                episode()
            );
        }
        if !has_gap && !follows {
            refuse!(
                "{source}, row {line}: the next state is not the state of the episode's next row, {later}; \
                 if the rows are not in order, add a `step` column"
            );
        }
        Ok(Step { next: if follows { after.step.state } else { row.step.next }, ..row.step })
    }
}
