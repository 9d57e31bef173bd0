//! The policies that `estimate` is asked about, and how they meet the log.

use crate::context::Rule;
use fitgrad_common::columns::Schema;
use fitgrad_common::error::listed;
use fitgrad_common::policy::Chosen;
use fitgrad_common::policy::{Policy, Tabular};
use fitgrad_common::spaces::{Spaces, Table};
use fitgrad_common::{Result, refuse};
use fitgrad_files::Stored;
use fitgrad_files::log::Log;
use std::path::Path;

/// A policy as the user gave it.
pub(super) enum Given {
    Logged,
    Stored(Box<Stored>),
    Rule(Rule),
}

/// The same, in the spaces of a log.
pub(super) enum Subject {
    Logged,
    Policy(Box<Policy>),
    Chosen(Chosen),
}

impl Subject {
    fn table(&self) -> Option<&Tabular> {
        let Self::Policy(policy) = self else { return None };
        if let Policy::Tabular(table) = &**policy { Some(table) } else { None }
    }
}

impl Given {
    /// The policy that Python holds, or else the one at `path`. With neither, or with the word `logged`, it is the log's own.
    pub(super) fn new(path: Option<&Path>, (stored, rule): (Option<Stored>, Option<Rule>), columns: &[String]) -> Result<Self> {
        Ok(match (stored, rule, path.filter(|path| *path != Path::new("logged"))) {
            (Some(stored), ..) => Self::Stored(Box::new(stored)),
            (_, Some(rule), _) => Self::Rule(rule),
            (.., Some(path)) => Self::Stored(Box::new(Stored::open_beside(path, columns)?)),
            _ => Self::Logged,
        })
    }

    pub(super) fn stored(&self) -> Option<&Stored> {
        if let Self::Stored(stored) = self { Some(stored) } else { None }
    }
}

/// The columns that the policies were trained on.
pub(super) fn schema_of(all: &[Given]) -> Result<Option<&Schema>> {
    let stored: Vec<&Stored> = all.iter().filter_map(Given::stored).collect();
    if let [first, second] = stored[..]
        && let (Policy::Network(_), Some(own), Some(other)) = (&first.policy, &first.schema, &second.schema)
        && !own.shows_states_as(other)
    {
        refuse!(
            "the two policies were trained on different columns or labels; estimate each alone, or give one as a Python function"
        );
    }
    Ok(stored.iter().find_map(|stored| stored.schema.as_ref()))
}

/// The table of `log` and of these `policies`, each of which must say what to do wherever the log acts.
pub(crate) fn joint_table(log: &Log, policies: &[&Tabular]) -> Result<Spaces> {
    for policy in policies {
        let missing = listed(log.states_beyond(&policy.table).iter().map(|state| format!("`{state}`")));
        if !missing.is_empty() {
            let hint = if log.state_names().len() > 1 { ". A rule on only some columns can be a Python function" } else { "" };
            refuse!("the policy has no rows for these states of {}: {missing}{hint}", log.source);
        }
        if let Some((own, logged)) = log.misspelled_action(&policy.table) {
            refuse!("the policy takes `{own}`, which {} never does; did you mean `{logged}`?", log.source);
        }
    }
    Ok(Spaces::Table(log.table(&policies.iter().map(|policy| &*policy.table).collect::<Vec<&Table>>())))
}

/// The spaces in which `all` meet `log`, unless they are those of tables, which must still be joined with it.
pub(super) fn first_spaces(all: &[Given], log: &mut Log) -> Result<Spaces> {
    if let Some(stored) = all.iter().find_map(Given::stored) {
        return Ok(stored.policy.spaces());
    }
    let spaces = log.understand(false)?;
    log.understanding().into_iter().for_each(|line| tracing::info!("{line}"));
    Ok(spaces)
}

/// Each of `all` in the spaces that they and `log` have between them, and those spaces.
pub(super) fn meet(all: &[Given], log: &Log, mut spaces: Spaces) -> Result<(Vec<Subject>, Spaces)> {
    let mut subjects = Vec::new();
    for given in all {
        subjects.push(match given {
            Given::Logged => Subject::Logged,
            Given::Stored(stored) => Subject::Policy(Box::new(stored.policy.clone())),
            Given::Rule(rule) => {
                let (frame, states) = log.states_frame(&spaces);
                match &spaces {
                    Spaces::Table(_) => Subject::Policy(Box::new(Policy::Tabular(rule(frame)?.table(&states)?))),
                    Spaces::Vector(spaces) => Subject::Chosen(rule(frame)?.chosen(log, spaces)?),
                }
            }
        });
    }
    if let Spaces::Table(_) = spaces {
        spaces = joint_table(log, &subjects.iter().filter_map(Subject::table).collect::<Vec<_>>())?;
    }
    for subject in &mut subjects {
        if let Subject::Policy(policy) = subject {
            **policy = policy.clone().adapt(&spaces)?;
        }
    }
    Ok((subjects, spaces))
}
