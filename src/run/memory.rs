//! The memory that a container allows.

use std::path::Path;

/// The mebibytes of a replay where memory is not short.
const USUAL_REPLAY: u64 = 1024;
/// The share of a container's memory that the replay gets. Networks, checkpoints and any local actors need the rest.
const REPLAY_SHARE: f64 = 0.4;

/// The least limit in bytes on any control group that `memberships` names under `root`, in the layout of either version.
fn limit(root: &Path, memberships: &str) -> Option<u64> {
    let groups = memberships.lines().filter_map(|line| Some(Path::new(line.splitn(3, ':').nth(2)?.strip_prefix('/')?)));
    let files = groups
        .flat_map(Path::ancestors)
        .flat_map(|group| [root.join(group).join("memory.max"), root.join("memory").join(group).join("memory.limit_in_bytes")]);
    files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

/// The default of `--replay-size`.
pub(crate) fn usual_replay() -> u64 {
    let bytes = limit("/sys/fs/cgroup".as_ref(), &std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default());
    bytes.map_or(USUAL_REPLAY, |bytes| ((REPLAY_SHARE * (bytes >> 20) as f64) as u64).clamp(1, USUAL_REPLAY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_a_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in
            [("job/memory.max", "700\n"), ("job/step/memory.max", "max\n"), ("memory/memory.limit_in_bytes", "900\n")]
        {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, text)).unwrap();
        }
        assert_eq!(limit(root.path(), "0::/job/step\n"), Some(700));
        assert_eq!(limit(root.path(), "4:memory:/docker/abc\n"), Some(900));
        assert_eq!(limit(root.path(), ""), None);
    }
}
