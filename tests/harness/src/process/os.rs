//! What the operating system knows about processes.

use std::iter::successors;
use std::time::Duration;

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

#[expect(unsafe_code, reason = "std has no geteuid")]
pub(crate) fn user_id() -> u32 {
    // SAFETY: takes no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

#[expect(unsafe_code, reason = "std sends only SIGKILL")]
pub(super) fn signal(pid: u32, signal: i32) {
    // SAFETY: touches no memory. It fails only for a process that is gone already.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

fn snapshot(which: ProcessesToUpdate, details: ProcessRefreshKind) -> System {
    let mut system = System::new().expect("a system whose processes can be listed");
    system.refresh_processes_specifics(which, true, details.without_tasks());
    system
}

/// Stops `root` and its descendants, and lists them. Each is stopped before its children are listed, so
/// none can fork unseen. A process group would not do: PostgreSQL's backends each start their own.
pub(super) fn stop_tree(root: u32) -> Vec<u32> {
    let mut tree = Vec::new();
    let mut found = vec![root];
    while !found.is_empty() {
        found.iter().for_each(|&pid| signal(pid, libc::SIGSTOP));
        tree.append(&mut found);
        for (pid, process) in snapshot(ProcessesToUpdate::All, ProcessRefreshKind::nothing()).processes() {
            let is_child = process.parent().is_some_and(|parent| tree.contains(&parent.as_u32()));
            if is_child && !tree.contains(&pid.as_u32()) {
                found.push(pid.as_u32());
            }
        }
    }
    tree
}

pub(super) fn inspect<T>(pid: u32, read: impl FnOnce(&sysinfo::Process) -> T) -> Option<T> {
    let pid = Pid::from_u32(pid);
    let details = ProcessRefreshKind::nothing().with_memory().with_cpu();
    snapshot(ProcessesToUpdate::Some(&[pid]), details).process(pid).map(read)
}

pub(super) fn is_alive(pid: u32) -> bool {
    inspect(pid, |process| !matches!(process.status(), ProcessStatus::Zombie | ProcessStatus::Dead))
        == Some(true)
}

/// User and system time of `root` and its descendants. Off Linux, without those that have ended.
pub(super) fn tree_cpu_time(root: u32) -> Duration {
    let system = snapshot(ProcessesToUpdate::All, ProcessRefreshKind::nothing().with_cpu());
    let parent = |pid: &Pid| system.process(*pid)?.parent();
    let tree = (system.processes().iter())
        .filter(|(pid, _)| successors(Some(**pid), parent).any(|ancestor| ancestor.as_u32() == root));
    let milliseconds = tree.map(|(pid, own)| own.accumulated_cpu_time() + reaped_cpu_time(*pid).unwrap_or(0));
    Duration::from_millis(milliseconds.sum())
}

/// In milliseconds: `cutime` and `cstime`, which count hundredths of a second.
fn reaped_cpu_time(pid: Pid) -> Option<u64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.skip(13).take(2).map(|ticks| Some(ticks.parse::<u64>().ok()? * 10)).sum()
}

/// In bytes. Only Linux keeps it.
pub(super) fn peak_rss(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
