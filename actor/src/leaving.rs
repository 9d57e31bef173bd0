//! Asks an actor to close its environment and go, even in the middle of an episode.

use crate::environments::{Description, Environment, Host, Seat};
use fitgrad_common::{Error, Result};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::ThreadId;

type Waker = Box<dyn Fn() + Send>;

/// A flag that its clones share.
#[derive(Clone, Default)]
pub struct Leaving {
    flag: Arc<AtomicBool>,
    wakers: Arc<Mutex<HashMap<ThreadId, Waker>>>,
}

impl Leaving {
    /// Asks.
    pub fn set(&self) {
        self.flag.store(true, Ordering::SeqCst);
        self.wakers.lock().unwrap_or_else(PoisonError::into_inner).values().for_each(|wake| wake());
    }

    /// Whether anyone has asked.
    pub fn is_set(&self) -> bool {
        self.flag.load(Ordering::SeqCst)
    }

    /// Calls `wake` when anyone asks, in place of whatever this thread gave before.
    pub(crate) fn wake_by(&self, wake: impl Fn() + Send + 'static) {
        self.wakers.lock().unwrap_or_else(PoisonError::into_inner).insert(std::thread::current().id(), Box::new(wake));
    }

    /// `host`, with environments that take no step once it is set.
    pub(crate) fn guard(&self, host: Host) -> Host {
        let leaving = self.clone();
        Arc::new(move |hosted| Ok(Box::new(Guarded(host(hosted)?, leaving.clone()))))
    }
}

struct Guarded(Box<dyn Environment>, Leaving);

impl Environment for Guarded {
    fn describe(&self) -> Description {
        self.0.describe()
    }

    fn seats(&self) -> usize {
        self.0.seats()
    }

    fn reset(&mut self, seat: &mut Seat, seed: u32) -> Result<()> {
        self.0.reset(seat, seed)
    }

    fn step(&mut self, seats: &mut [Seat]) -> Result<()> {
        if self.1.is_set() { Err(Error::Interrupted) } else { self.0.step(seats) }
    }

    fn close(&mut self) -> Result<()> {
        self.0.close()
    }
}
