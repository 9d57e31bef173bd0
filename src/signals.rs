//! The signals that ask this process to stop.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Whether the parent has had hang-ups ignored, as `nohup` does.
fn ignores_hang_ups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_none_or(|mask| mask & 1 << (SIGHUP - 1) != 0)
}

pub(crate) fn stopping() -> Vec<c_int> {
    [SIGINT, SIGTERM].into_iter().chain((!ignores_hang_ups()).then_some(SIGHUP)).collect()
}

/// A flag that the first of them sets. A second Ctrl-C ends the program at once, and so does any other unless it `has_work_to_save`:
/// a scheduler may send several.
pub(crate) fn flag(has_work_to_save: bool) -> Arc<AtomicBool> {
    let asked = Arc::new(AtomicBool::new(false));
    for signal in stopping() {
        if signal == SIGINT || !has_work_to_save {
            _ = signal_hook::flag::register_conditional_default(signal, asked.clone());
        }
        _ = signal_hook::flag::register(signal, asked.clone());
    }
    asked
}
