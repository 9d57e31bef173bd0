//! Notices a simulator that leaks.

/// A process has leaked once it has doubled since its first order, and grown by this many kibibytes.
const LEAK: u64 = 512 << 10;

/// The size of this process after its first order.
#[derive(Default)]
pub(crate) struct Memory(Option<u64>);

/// In kibibytes. Only Linux tells.
fn resident() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim().trim_end_matches(" kB").parse().ok()
}

impl Memory {
    /// Looks after an order. Returns the mebibytes that have leaked, once they are too many.
    pub(crate) fn leaked(&mut self) -> Option<u64> {
        let now = resident()?;
        let first = *self.0.get_or_insert(now);
        (now > first + first.max(LEAK)).then(|| (now - first) >> 10)
    }
}
