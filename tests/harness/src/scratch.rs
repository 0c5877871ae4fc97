use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::process::reaper;

/// `PREFIX_N`, different on each call: a name for a topic, group or database on a shared server.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    format!("{prefix}_{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A folder that is removed when dropped, or when this process ends in any other way.
pub struct Scratch(PathBuf);

impl Scratch {
    /// An empty folder with `label` in its name.
    pub fn new(label: &str) -> Self {
        let path = reaper::folder().join(unique(label));
        fs::create_dir(&path).expect("create a scratch folder");
        fs::set_permissions(&path, Permissions::from_mode(0o755)).expect("open up a scratch folder");
        Self(path)
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The path of `name` inside it.
    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Writes a file and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::write(&path, contents).expect("write a scratch file");
        path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Copies what is in `from` into `to`, keeping owners and modes.
pub(crate) fn copy_folder(from: &Path, to: &Path) {
    let status = std::process::Command::new("cp").arg("-Rp").arg(from.join(".")).arg(to).status();
    assert!(status.expect("run cp").success(), "could not copy {}", from.display());
}
