//! What the operating system knows about processes.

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
    let mut system = System::new();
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

/// In bytes. Only Linux keeps it.
pub(super) fn peak_rss(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
