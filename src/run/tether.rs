//! The socket between an actor's process and the one that started it.
//!
//! It is the actor's standard input, and closes however the parent ends. The actor writes its last words to it.

use fitgrad_actor::client::{Departure, Supervisor};
use fitgrad_common::error::Context;
use fitgrad_common::{Error, Result};
use rustix::process::{Signal, getpgrp, getpid, kill_current_process_group};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Once;

const JOINED: &str = "+";
const FINISHED: &str = ".";
const REFUSED: &str = "?";
const FAILED: &str = "!";
/// An error is cut to this many characters, so that writing it cannot block.
const LONGEST_ERROR: usize = 4000;

/// The actor's end.
pub(crate) struct Tether {
    socket: File,
    joined: Once,
}

/// What an actor that has ended had said.
pub(super) struct LastWords {
    pub has_joined: bool,
    /// It has left, unless it said otherwise.
    pub departure: Result<Departure>,
}

impl LastWords {
    pub(super) fn read(mut socket: &UnixStream) -> Self {
        let mut bytes = Vec::new();
        _ = socket.set_nonblocking(true).and_then(|()| socket.read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let departure = match text.trim_start_matches(JOINED).split_at_checked(1) {
            Some((FINISHED, _)) => Ok(Departure::Finished),
            Some((REFUSED, cause)) => Err(Error::Input(cause.into())),
            Some((FAILED, cause)) => Err(Error::Failure(cause.into())),
            _ => Ok(Departure::Left),
        };
        Self { has_joined: text.starts_with(JOINED), departure }
    }
}

impl Tether {
    /// Takes standard input, so that a simulator that reads it finds it empty.
    pub(crate) fn take() -> Result<Self> {
        let socket = File::from(std::io::stdin().as_fd().try_clone_to_owned().or_fail("standard input")?);
        rustix::stdio::dup2_stdin(File::open("/dev/null").or_fail("/dev/null")?).or_fail("standard input")?;
        Ok(Self { socket, joined: Once::new() })
    }

    /// Returns once the parent has let go.
    pub(crate) fn wait(&self) {
        _ = std::io::copy(&mut &self.socket, &mut std::io::sink());
    }

    /// Ends this process at once, with whatever its simulator started.
    pub(crate) fn end(&self, departure: Result<Departure>) -> ! {
        let words = match departure {
            Ok(Departure::Left) => String::new(),
            Ok(Departure::Finished) => FINISHED.into(),
            Err(Error::Input(cause)) => format!("{REFUSED}{cause:.LONGEST_ERROR$}"),
            Err(cause) => format!("{FAILED}{:.LONGEST_ERROR$}", cause.to_string()),
        };
        _ = (&self.socket).write_all(words.as_bytes());
        if getpgrp() == getpid() {
            _ = kill_current_process_group(Signal::KILL);
        }
        signal_hook::low_level::exit(0)
    }
}

impl Supervisor for Tether {
    fn joined(&self) {
        self.joined.call_once(|| _ = (&self.socket).write_all(JOINED.as_bytes()));
    }

    fn abandon(&self) {
        self.end(Ok(Departure::Left))
    }
}
