//! PostgreSQL and PgBouncer refuse to run as root, so under root they run as `nobody`.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::Scratch;
use crate::process::os;

/// User and group.
static NOBODY: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
    let id = |flag| {
        let output = Command::new("id").args([flag, "nobody"]).output().expect("run id");
        String::from_utf8_lossy(&output.stdout).trim().parse().expect("the user `nobody` exists")
    };
    (os::user_id() == 0).then(|| (id("-u"), id("-g")))
});

/// Makes `path` the server's own.
pub(super) fn hand_over(path: &Path) {
    if let Some((user, group)) = *NOBODY {
        std::os::unix::fs::chown(path, Some(user), Some(group)).expect("give a file to `nobody`");
    }
}

pub(super) fn scratch(label: &str) -> Scratch {
    let folder = Scratch::new(label);
    hand_over(folder.path());
    folder
}

pub(super) fn command(program: PathBuf, folder: &Scratch) -> Command {
    let mut command = Command::new(program);
    // The user's PG* variables and home must not steer it, and macOS's server needs a locale set.
    command.current_dir(folder.path()).env_clear().env("LC_ALL", "C").env("PATH", "/usr/bin:/bin");
    if let Some((user, group)) = *NOBODY {
        command.uid(user).gid(group);
    }
    command
}
