//! The threads that parallel loops run on.
//!
//! Rayon's global pool does not survive a fork: a child that used it would wait for ever. So each process makes a pool of its own.

use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::{Mutex, PoisonError};

/// The pool, and the process that has its threads. A parent's pool cannot be dropped in the child, so none ever is.
static POOL: Mutex<Option<(u32, &'static ThreadPool)>> = Mutex::new(None);

fn pool() -> &'static ThreadPool {
    let mut known = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    known.take_if(|(process, _)| *process != std::process::id());
    let make = || &*Box::leak(Box::new(ThreadPoolBuilder::new().build().expect("threads can be started")));
    known.get_or_insert_with(|| (std::process::id(), make())).1
}

/// Runs `work` in this process's pool, unless it is in a pool already. Every parallel loop must be inside such a call.
pub fn pooled<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if rayon::current_thread_index().is_some() { work() } else { pool().install(work) }
}
