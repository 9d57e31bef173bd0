//! The error that every fitgrad library returns.

use std::fmt::Display;

/// Why something could not be done. The text names the cause and, where there is one, the remedy.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// The user's options or files are at fault: exit code 2.
    #[error("{0}")]
    Input(String),
    /// Anything else: exit code 1.
    #[error("{0}")]
    Failure(String),
    /// The user asked to stop.
    #[error("interrupted")]
    Interrupted,
}

/// A result with fitgrad's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns an [`Error::Input`] with a formatted message.
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::Error::Input(format!($($message)*))) };
}

/// Returns an [`Error::Failure`] with a formatted message.
#[macro_export]
macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::Error::Failure(format!($($message)*))) };
}

/// Turns another library's error into fitgrad's, saying what it concerned.
pub trait Context<T> {
    /// Blames the user's input.
    fn or_refuse(self, subject: impl Display) -> Result<T>;
    /// Blames the machine or the network.
    fn or_fail(self, subject: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn or_refuse(self, subject: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Input(format!("{subject}: {cause}")))
    }

    fn or_fail(self, subject: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Failure(format!("{subject}: {cause}")))
    }
}

/// Refuses `name`, which is no known `kind`, and suggests the nearest of `choices`.
pub fn unknown<S: AsRef<str>>(kind: &str, name: &str, choices: &[S]) -> Error {
    let likeness = |choice: &str| strsim::normalized_damerau_levenshtein(&choice.to_lowercase(), &name.to_lowercase());
    let nearest = choices.iter().map(AsRef::as_ref).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    Error::Input(match nearest {
        Some(nearest) if likeness(nearest) >= 0.5 => format!("unknown {kind} `{name}`; did you mean `{nearest}`?"),
        _ => format!("unknown {kind} `{name}`; there are: {}", listed(choices.iter().map(AsRef::as_ref))),
    })
}

/// The first few of `items`, and how many more there are.
pub fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(12).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
