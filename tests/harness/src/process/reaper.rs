//! A watchdog that cleans up where `Drop` never runs: Ctrl-C, SIGKILL, and servers kept in statics.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use super::os;

struct Reaper {
    folder: PathBuf,
    watchdog: Child,
}

static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    // Under root some servers run as `nobody`, who may not be able to reach root's TMPDIR.
    let parent = if os::user_id() == 0 { "/tmp".into() } else { std::env::temp_dir() };
    let folder =
        tempfile::Builder::new().prefix("unstale-").tempdir_in(parent).expect("create a folder").keep();
    std::fs::set_permissions(&folder, Permissions::from_mode(0o711)).expect("let servers into the folder");
    let watchdog = Command::new("bash")
        .args(["-c", include_str!("reaper.sh"), "unstale-reaper"])
        .arg(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .expect("start the watchdog");
    Reaper { folder, watchdog }
});

/// The folder that holds all of this process's files.
pub(crate) fn folder() -> &'static Path {
    &REAPER.folder
}

pub(super) fn watch(pid: u32, signal: i32) {
    tell(format!("{pid} {signal}\n"));
}

pub(super) fn forget(pid: u32) {
    tell(format!("{pid}\n"));
}

fn tell(line: String) {
    // A short write to a pipe is atomic, so threads need no lock.
    let mut input = REAPER.watchdog.stdin.as_ref().expect("the watchdog's input is piped");
    input.write_all(line.as_bytes()).expect("write to the watchdog");
}
