//! Which of a log's columns have which role.

use super::Reading;
use crate::tables::rows::Sheet;
use fitgrad_common::columns::key;
use fitgrad_common::error::unknown;
use fitgrad_common::{Error, Result, refuse};

/// Each role's own name, then those that Gymnasium, RLlib and D4RL use.
const ROLES: [&[&str]; 10] = [
    &["episode", "episode_id", "eps_id", "episodes"],
    &["step", "t", "timestep", "time_step"],
    &["state", "obs", "observation", "observations", "states"],
    &["action", "actions"],
    &["reward", "rewards"],
    &["next_state", "new_obs", "next_obs", "next_observation", "next_observations", "next_states"],
    &["terminated", "terminateds", "terminations", "terminal", "terminals", "done", "dones"],
    &["truncated", "truncateds", "truncations", "timeout", "timeouts"],
    &["probability", "action_prob", "probabilities", "propensity"],
    &["log_probability", "action_logp", "action_log_probs"],
];
/// These say how columns of the state or the action are to be understood.
const KINDS: [&str; 2] = ["labels", "numbers"];

/// The names that the user gave to roles, in order.
pub(crate) struct Mapping<'a>(Vec<(String, &'a str)>);

impl<'a> Mapping<'a> {
    pub(crate) fn new(columns: &'a [String]) -> Result<Self> {
        let split = |mapping: &'a String| match mapping.split_once('=') {
            Some((role, names)) => Ok((key(role), names)),
            None => refuse!("--column {mapping}: write ROLE=NAME, as in state=band"),
        };
        columns.iter().map(split).collect::<Result<_>>().map(Self)
    }

    /// Every name that a header may have.
    pub(crate) fn expected_names(&self) -> Vec<&'a str> {
        let own = self.0.iter().flat_map(|(_, names)| names.split(','));
        ROLES.iter().flat_map(|names| names.iter().copied()).chain(own).collect()
    }

    /// The columns that the user gave to `role`.
    pub(crate) fn given(&self, sheet: &Sheet, role: &str) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        for (_, names) in self.0.iter().filter(|(own, _)| *own == key(role)) {
            // A name may have a comma in it.
            let is_one = !sheet.find_vector(names)?.is_empty();
            for name in names.split(|letter| letter == ',' && !is_one) {
                let found = sheet.find_vector(name)?;
                if found.is_empty() {
                    return Err(sheet.missing(name, ""));
                }
                columns.extend(found.into_iter().filter(|column| !columns.contains(column)).collect::<Vec<_>>());
            }
        }
        Ok(columns)
    }

    /// Those, or else the columns that have one of the role's usual names.
    fn find(&self, sheet: &Sheet, role: &str) -> Result<Vec<usize>> {
        let mut found = self.given(sheet, role)?;
        let is_taken = |name: &str| {
            let mut others = self.0.iter().filter(|(role, _)| !KINDS.contains(&role.as_str()));
            others.any(|(_, names)| names.split(',').any(|taken| key(taken) == name))
        };
        for name in ROLES.iter().find(|names| names[0] == role).copied().unwrap_or(&[role]) {
            if found.is_empty() && !is_taken(name) {
                let is_vector = ["state", "action", "next_state"].contains(&role);
                found = if is_vector { sheet.find_vector(name)? } else { sheet.find(name)?.into_iter().collect() };
            }
        }
        Ok(found)
    }

    fn require(&self, sheet: &Sheet, role: &str) -> Result<Vec<usize>> {
        let found = self.find(sheet, role)?;
        if found.is_empty() { Err(missing(sheet, role)) } else { Ok(found) }
    }

    /// The column of a role that has at most one. The last that was given counts.
    fn one(&self, sheet: &Sheet, role: &str) -> Result<Option<usize>> {
        if let Some((_, names)) = self.0.iter().find(|(own, names)| *own == role && names.contains(','))
            && sheet.find(names)?.is_none()
        {
            refuse!("--column {role}={names}: `{role}` is one column");
        }
        self.find(sheet, role).map(|columns| columns.last().copied())
    }
}

fn missing(sheet: &Sheet, role: &str) -> Error {
    sheet.missing(role, &format!(" (if it has another name, pass --column {role}=NAME)"))
}

/// The columns with these `names`, or none unless all are there. The parts of a vector may be in one column of arrays.
pub(super) fn named<'a>(sheet: &Sheet, names: impl Iterator<Item = &'a str>) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for name in names {
        let whole = name.rsplit_once('_').filter(|(_, part)| part.parse::<usize>().is_ok()).map_or(name, |(whole, _)| whole);
        let Some(column) = sheet.find(name)?.or(sheet.find(whole)?) else { return Ok(Vec::new()) };
        columns.extend(Some(column).filter(|column| columns.last() != Some(column)));
    }
    Ok(columns)
}

pub(super) struct Columns {
    /// None, if episodes are told apart by their ends.
    pub episode: Vec<usize>,
    pub step: Option<usize>,
    pub state: Vec<usize>,
    pub action: Vec<usize>,
    pub next: Vec<usize>,
    pub terminated: Option<usize>,
    pub truncated: Option<usize>,
    /// With whether it holds logarithms.
    pub probability: Option<(usize, bool)>,
    /// A reward that is not there counts as zero.
    pub signals: Vec<Option<usize>>,
    /// Those that the user says are labels, and numbers.
    pub labels: Vec<usize>,
    pub numbers: Vec<usize>,
}

impl Columns {
    pub(super) fn find(sheet: &Sheet, reading: Reading) -> Result<Self> {
        let mapping = Mapping::new(reading.columns)?;
        let roles = ROLES.iter().map(|names| names[0]).chain(KINDS).map(String::from);
        let roles: Vec<String> = roles.chain(reading.signals.iter().map(|signal| key(signal))).collect();
        if let Some((role, _)) = mapping.0.iter().find(|(role, _)| !roles.contains(role)) {
            return Err(unknown("column role", role, &roles));
        }
        let one = |role: &str, is_needed: bool| match mapping.one(sheet, role)? {
            None if is_needed => Err(missing(sheet, role)),
            found => Ok(found),
        };
        let mut signals = vec![one("reward", !reading.demonstrations)?];
        for name in reading.signals {
            signals.push(one(name, !reading.optional.contains(name))?);
        }
        // A policy that was trained from a log knows its own columns.
        let remembered = |role: &str, fields: Option<&[fitgrad_common::columns::Field]>, is_needed: bool| -> Result<Vec<usize>> {
            let known = named(sheet, fields.into_iter().flatten().map(|field| field.name.as_str()))?;
            match mapping.given(sheet, role)?.is_empty() && !known.is_empty() {
                true => Ok(known),
                false if is_needed => mapping.require(sheet, role),
                false => mapping.find(sheet, role),
            }
        };
        let state = remembered("state", reading.schema.map(|schema| &schema.states[..]), true)?;
        let probability = match (reading.probabilities, one("probability", false)?, one("log_probability", false)?) {
            (false, ..) => None,
            (_, None, None) => refuse!(
                "{}. Importance sampling needs the logging policy's probabilities; the fitted estimator does not",
                missing(sheet, "probability")
            ),
            (_, plain, logarithms) => plain.or(logarithms).map(|column| (column, plain.is_none())),
        };
        let columns = Self {
            episode: mapping.find(sheet, "episode")?,
            step: one("step", false)?,
            action: remembered("action", reading.schema.map(|schema| &schema.actions[..]), !reading.demonstrations)?,
            next: next_columns(sheet, &mapping, &state)?,
            terminated: one("terminated", false)?,
            truncated: one("truncated", false)?,
            labels: mapping.given(sheet, "labels")?,
            numbers: mapping.given(sheet, "numbers")?,
            state,
            probability,
            signals,
        };
        columns.check(sheet, reading).map(|()| columns)
    }

    fn check(&self, sheet: &Sheet, reading: Reading) -> Result<()> {
        let name = sheet.name();
        if !self.next.is_empty() && self.next.len() != self.state.len() {
            refuse!("{name}: the state has {} columns and the next state {}", self.state.len(), self.next.len());
        }
        let is_idle = |column: &&usize| !self.state.contains(column) && !self.action.contains(column);
        if let Some(&column) = self.labels.iter().chain(&self.numbers).find(is_idle) {
            refuse!(
                "{name}: `labels` and `numbers` are for columns of the state or the action, and `{}` is neither",
                sheet.key(column)
            );
        }
        if self.terminated.is_some() || reading.terminated.is_some() {
            return Ok(());
        }
        if self.episode.is_empty() {
            refuse!(
                "{}. Without one, pass `--episodes-end terminated` if each row is a decision of its own, or `--episodes-end \
                 truncated` if the rows are one long history",
                missing(sheet, "episode")
            );
        }
        refuse!(
            "{name}: no column says whether episodes terminated; if one does, pass --column terminated=NAME. Otherwise pass \
             `--episodes-end terminated` if nothing follows any of their last rows, or `--episodes-end truncated` if they were cut short"
        )
    }

    /// Those that have any role.
    pub(super) fn used(&self) -> Vec<usize> {
        let single = [self.step, self.terminated, self.truncated].into_iter().chain(self.signals.iter().copied()).flatten();
        [&self.episode[..], &self.state, &self.action, &self.next].concat().into_iter().chain(single).collect()
    }
}

/// Those that were given, or `next_NAME` for each column of the state, or those with the usual names.
fn next_columns(sheet: &Sheet, mapping: &Mapping, state: &[usize]) -> Result<Vec<usize>> {
    let twins: Option<Vec<usize>> =
        state.iter().map(|&column| sheet.find(&format!("next_{}", sheet.key(column))).ok()?).collect();
    match twins {
        Some(twins) if mapping.given(sheet, "next_state")?.is_empty() => Ok(twins),
        _ => mapping.find(sheet, "next_state"),
    }
}
