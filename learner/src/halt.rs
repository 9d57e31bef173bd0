//! Breaks off an update that the user no longer wants to wait for.
//!
//! The inner loops return no errors, so a halt unwinds through them to [`Halt::run`]. That is no panic, and prints nothing.

use fitgrad_common::{Error, Result};
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A request to stop, which its clones share.
#[derive(Clone, Default)]
pub struct Halt(Arc<AtomicBool>);

struct Halted;

thread_local! {
    /// The one that this thread's work answers to.
    static CURRENT: RefCell<Halt> = RefCell::default();
}

impl Halt {
    /// Asks.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// The result of `work` on this thread, or [`Error::Interrupted`] if this request breaks it off.
    pub fn run<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.over(|| Self::catch(work))
    }

    /// Runs `work` on this thread, where it answers to this request.
    pub(crate) fn over<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(self);
        let result = catch_unwind(AssertUnwindSafe(work));
        CURRENT.set(outer);
        result.unwrap_or_else(|cause| resume_unwind(cause))
    }

    /// The one that this thread answers to, for work that moves to another.
    pub(crate) fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    /// Leaves the work here, if that has been asked for.
    pub(crate) fn point() {
        if CURRENT.with_borrow(|halt| halt.0.load(Ordering::Relaxed)) {
            resume_unwind(Box::new(Halted));
        }
    }

    /// The result of `work`, or [`Error::Interrupted`] if it was left. Whatever it was changing must then be dropped.
    pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(result) => result,
            Err(cause) if cause.is::<Halted>() => Err(Error::Interrupted),
            Err(cause) => resume_unwind(cause),
        }
    }
}
