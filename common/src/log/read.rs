//! Finds a log's columns, and puts its rows in order.

use super::{Log, Reading, Step, Track};
use crate::episodes::DONE;
use crate::error::unknown;
use crate::files::rows::{Labels, Sheet, key, warn_of_twins};
use crate::{Error, Result, refuse};

/// The most rows that a log may have.
const MOST_ROWS: usize = 1_000_000_000;

/// Each role's own name, then those that Gymnasium, RLlib and D4RL use.
const ROLES: [&[&str]; 9] = [
    &["episode", "episode_id", "eps_id", "episodes"],
    &["step", "t", "timestep", "time_step"],
    &["state", "obs", "observation", "observations", "states"],
    &["action", "actions"],
    &["reward", "rewards"],
    &["next_state", "new_obs", "next_obs", "next_observation", "next_observations", "next_states"],
    &["terminated", "terminateds", "terminations", "terminal", "terminals", "done", "dones"],
    &["truncated", "truncateds", "truncations", "timeout", "timeouts"],
    &["probability", "action_prob", "probabilities", "propensity"],
];

pub(super) fn expected_names<'a>(reading: Reading<'a>) -> Vec<&'a str> {
    let renamed = reading.columns.iter().filter_map(|mapping| Some(mapping.split_once('=')?.1));
    ROLES.iter().flat_map(|names| names.iter().copied()).chain(renamed).collect()
}

struct Columns {
    episode: usize,
    step: Option<usize>,
    state: Vec<usize>,
    action: Vec<usize>,
    next: Vec<usize>,
    terminated: Option<usize>,
    truncated: Option<usize>,
    probability: Option<usize>,
    /// A reward that is not there counts as zero.
    signals: Vec<Option<usize>>,
}

impl Columns {
    fn find(sheet: &Sheet, reading: Reading) -> Result<Self> {
        let roles: Vec<String> =
            ROLES.iter().map(|names| names[0].to_owned()).chain(reading.signals.iter().map(|s| key(s))).collect();
        let mut renamed = Vec::new();
        for mapping in reading.columns {
            let Some((role, name)) = mapping.split_once('=') else {
                refuse!("--column {mapping}: write ROLE=NAME, as in state=band")
            };
            if !roles.contains(&key(role)) {
                return Err(unknown("column role", role, &roles));
            }
            renamed.push((key(role), name));
        }
        let find = |role: &str, required: bool| -> Result<Vec<usize>> {
            if let Some((_, names)) = renamed.iter().rfind(|(renamed, _)| *renamed == key(role)) {
                let whole = sheet.find_vector(names)?;
                let part = |name| sheet.find(name)?.ok_or_else(|| sheet.missing(name, ""));
                return if whole.is_empty() { names.split(',').map(part).collect() } else { Ok(whole) };
            }
            for name in ROLES.iter().find(|names| names[0] == role).copied().unwrap_or(&[role]) {
                let vector = ["state", "action", "next_state"].contains(&role);
                let found = if vector { sheet.find_vector(name)? } else { sheet.find(name)?.into_iter().collect() };
                if !found.is_empty() && !renamed.iter().any(|(_, taken)| key(taken) == *name) {
                    return Ok(found);
                }
            }
            if required {
                Err(sheet.missing(role, &format!(" (if it has another name, pass --column {role}=NAME)")))
            } else {
                Ok(Vec::new())
            }
        };
        let one = |role: &str, required| find(role, required).map(|columns| columns.first().copied());
        let mut signals = vec![one("reward", !reading.demonstrations)?];
        for name in reading.signals {
            signals.push(one(name, !reading.optional.contains(name))?);
        }
        let columns = Self {
            episode: find("episode", true)?[0],
            step: one("step", false)?,
            state: find("state", true)?,
            action: find("action", !reading.demonstrations)?,
            next: find("next_state", false)?,
            terminated: one("terminated", false)?,
            truncated: one("truncated", false)?,
            probability: if reading.probabilities {
                one("probability", true).map_err(|error| {
                    Error::Input(format!(
                        "{error}. Importance sampling needs the logging policy's probabilities; the fitted estimator does not"
                    ))
                })?
            } else {
                None
            },
            signals,
        };
        if !columns.next.is_empty() && columns.next.len() != columns.state.len() {
            refuse!("{}: the state has {} columns and the next state {}", sheet.name(), columns.state.len(), columns.next.len());
        }
        if columns.terminated.is_none() && reading.terminated.is_none() {
            refuse!(
                "{}: no column says whether episodes terminated; pass `--episodes-end terminated` if nothing follows their \
                 last rows, or `--episodes-end truncated` if they were cut short",
                sheet.name()
            );
        }
        Ok(columns)
    }
}

/// Collects one column of labels, or several of numbers.
#[derive(Default)]
struct Collector {
    labels: Labels,
    codes: Vec<u32>,
    values: Vec<f32>,
}

impl Collector {
    /// Takes the current row's value, and returns its place in the track.
    fn take(&mut self, sheet: &Sheet, columns: &[usize]) -> Result<u32> {
        if columns.len() <= 1 {
            let label = columns.first().map(|&column| sheet.label(column)).transpose()?;
            self.codes.push(self.labels.add(&label.unwrap_or_default()));
            return Ok(self.codes.len() as u32 - 1);
        }
        for &column in columns {
            self.values.push(sheet.number(column)? as f32);
        }
        Ok((self.values.len() / columns.len()) as u32 - 1)
    }

    fn finish(mut self, source: &str, width: usize) -> Track {
        if width > 1 {
            return Track::Numbers { width, values: self.values };
        }
        let (names, rank) = self.labels.sorted();
        warn_of_twins(source, &names);
        self.codes.iter_mut().for_each(|code| *code = rank[*code as usize]);
        Track::Labels { names, codes: self.codes }
    }
}

impl Track {
    fn same(&self, a: u32, b: u32) -> bool {
        match self {
            Self::Labels { codes, .. } => codes[a as usize] == codes[b as usize],
            Self::Numbers { width, values } => {
                let row = |place: u32| &values[place as usize * width..][..*width];
                row(a).iter().zip(row(b)).all(|(a, b)| (a - b).abs() <= 1e-4 * (1.0 + a.abs()))
            }
        }
    }
}

/// The next state of a row that does not give one.
const UNKNOWN: u32 = DONE - 1;

struct Row {
    time: f64,
    episode: u32,
    line: u32,
    step: Step,
    terminated: bool,
    truncated: bool,
}

pub(super) fn read(mut sheet: Sheet, reading: Reading) -> Result<Log> {
    let columns = Columns::find(&sheet, reading)?;
    let (mut ids, mut states, mut actions) = (Labels::default(), Collector::default(), Collector::default());
    let (mut rows, mut signals, mut probabilities) = (Vec::new(), Vec::new(), Vec::new());
    // `done` means "terminated or truncated" in the libraries that use it.
    let ends_either_way = columns.terminated.is_some_and(|column| sheet.key(column).starts_with("done"));
    let mut last_id = (String::new(), 0);
    while sheet.advance()? {
        let flag = |column: Option<usize>| column.map_or(Ok(false), |column| sheet.flag(column));
        let truncated = flag(columns.truncated)?;
        let terminated = flag(columns.terminated)? && !(ends_either_way && truncated);
        let (state, action) = (states.take(&sheet, &columns.state)?, actions.take(&sheet, &columns.action)?);
        let unknown = terminated || columns.next.iter().all(|&column| sheet.is_empty(column));
        let next = if unknown { UNKNOWN } else { states.take(&sheet, &columns.next)? };
        for column in &columns.signals {
            signals.push(column.map_or(Ok(0.0), |column| sheet.number(column))?);
        }
        if let Some(column) = columns.probability {
            match sheet.number(column)? {
                probability if probability > 0.0 => probabilities.push(probability),
                other => {
                    return Err(sheet.fault(column, format_args!("an action that was taken cannot have probability {other}")));
                }
            }
        }
        let id = sheet.label(columns.episode)?;
        if last_id.0 != id {
            last_id.1 = ids.add(&id);
            id.as_ref().clone_into(&mut last_id.0);
        }
        let time = columns.step.map_or(Ok(0.0), |column| sheet.number(column))?;
        rows.push(Row {
            time,
            episode: last_id.1,
            line: sheet.row() as u32,
            step: Step { state, action, next },
            terminated,
            truncated,
        });
        if rows.len() % (1 << 16) == 0 {
            reading.progress.map_or(Ok(()), |progress| progress(rows.len() as u64))?;
            if rows.len() > MOST_ROWS {
                refuse!("{} has more than {MOST_ROWS} rows; use a sample of its episodes", sheet.name());
            }
        }
    }
    let (source, (ids, rank)) = (sheet.name().to_owned(), ids.sorted());
    rows.iter_mut().for_each(|row| row.episode = rank[row.episode as usize]);
    // Each row took one action, so its action's place is also its own place in the file.
    rows.sort_unstable_by(|a, b| {
        a.episode.cmp(&b.episode).then(a.time.total_cmp(&b.time)).then(a.step.action.cmp(&b.step.action))
    });
    let mut log = Log {
        names: std::iter::once("reward".to_owned()).chain(reading.signals.iter().cloned()).collect(),
        states: states.finish(&source, columns.state.len()),
        actions: actions.finish(&source, columns.action.len()),
        source,
        probabilities: Vec::new(),
        has_actions: !columns.action.is_empty(),
        declared: None,
        lengths: Vec::new(),
        steps: Vec::with_capacity(rows.len()),
        signals: Vec::new(),
    };
    link(&mut log, &rows, &ids, columns.step.map(|column| sheet.key(column)), columns.terminated.is_none(), reading)?;
    drop(rows);
    let width = log.names.len();
    log.signals = log.steps.iter().flat_map(|step| &signals[step.action as usize * width..][..width]).copied().collect();
    log.probabilities = log.steps.iter().filter_map(|step| probabilities.get(step.action as usize)).copied().collect();
    Ok(log)
}

/// Checks that each episode's rows follow one another, and gives each step its next state.
fn link(log: &mut Log, rows: &[Row], ids: &[String], step: Option<String>, unflagged: bool, reading: Reading) -> Result<()> {
    let source = &log.source;
    let counts_by_one = rows.windows(2).any(|pair| pair[0].episode == pair[1].episode && pair[1].time - pair[0].time == 1.0);
    for episode in rows.chunk_by(|a, b| a.episode == b.episode) {
        let (id, first) = (&ids[episode[0].episode as usize], log.steps.len());
        for (row, after) in episode.iter().zip(&episode[1..]) {
            let (line, later) = (row.line, after.line);
            if let Some(step) = step.as_ref().filter(|_| row.time == after.time) {
                refuse!(
                    "{source}, row {later}, column `{step}`: episode `{id}` has step {} on row {line} too; keep one of them",
                    row.time
                );
            }
            if row.terminated || row.truncated {
                refuse!("{source}, row {later}: episode `{id}` already ended on row {line}; give each episode its own id");
            }
            let gap = counts_by_one && after.time - row.time > 1.0;
            let follows = row.step.next == UNKNOWN || log.states.same(row.step.next, after.step.state);
            if gap && (row.step.next == UNKNOWN || !follows && matches!(log.states, Track::Numbers { .. })) {
                refuse!(
                    "{source}, row {later}: episode `{id}` jumps from step {} to {}; add the missing rows, or split the episode there",
                    row.time,
                    after.time
                );
            }
            if !gap && !follows {
                refuse!(
                    "{source}, row {line}: the next state is not the state of the episode's next row, {later}; \
                     if the rows are not in order, add a `step` column"
                );
            }
            log.steps.push(Step { next: if follows { after.step.state } else { row.step.next }, ..row.step });
        }
        let last = &episode[episode.len() - 1];
        if last.terminated || unflagged && !last.truncated && reading.terminated == Some(true) {
            log.steps.push(Step { next: DONE, ..last.step });
        } else if last.step.next != UNKNOWN {
            log.steps.push(last.step);
        } else if reading.demonstrations {
            log.steps.push(Step { next: last.step.state, ..last.step });
        }
        // Otherwise nothing says where the last step led, and its row only completes the step before.
        if log.steps.len() > first {
            log.lengths.push((log.steps.len() - first) as u32);
        }
    }
    if log.steps.is_empty() {
        refuse!("{source} has no complete step: none that terminated or has a next state");
    }
    Ok(())
}
