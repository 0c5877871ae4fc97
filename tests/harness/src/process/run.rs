use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use super::{os, reaper};

/// One run of a program, which ends when this is dropped.
pub(crate) struct Run {
    child: Child,
    /// Once this is known the pid may be another program's, and must get no signal.
    status: Option<ExitStatus>,
    frozen: Vec<u32>,
    /// Ends the program when it is no longer wanted.
    farewell: i32,
}

impl Run {
    pub(crate) fn start(command: &mut Command, farewell: i32) -> Self {
        // A group of its own keeps Ctrl-C from it, so that the owner decides how it ends.
        let child = command.process_group(0).spawn();
        let child =
            child.unwrap_or_else(|error| panic!("could not start {:?}: {error}", command.get_program()));
        reaper::watch(child.id(), farewell);
        Self { child, status: None, frozen: Vec::new(), farewell }
    }

    pub(super) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn status(&mut self) -> Option<ExitStatus> {
        if self.status.is_none() {
            self.status = Some(self.child.try_wait().expect("wait for a child")?);
            reaper::forget(self.pid());
        }
        self.status
    }

    pub(super) fn signal(&mut self, signal: i32) {
        if self.status().is_none() {
            os::signal(self.pid(), signal);
        }
    }

    pub(super) fn is_frozen(&self) -> bool {
        !self.frozen.is_empty()
    }

    pub(super) fn freeze(&mut self) {
        if self.status().is_none() {
            self.frozen = os::stop_tree(self.pid());
        }
    }

    pub(super) fn thaw(&mut self) {
        self.frozen.drain(..).for_each(|pid| os::signal(pid, libc::SIGCONT));
    }

    pub(super) fn kill(&mut self) {
        self.freeze();
        let tree = std::mem::take(&mut self.frozen);
        tree.iter().for_each(|&pid| os::signal(pid, libc::SIGKILL));
        // PostgreSQL does not restart while an old backend still holds its shared memory.
        block_until(crate::DEADLINE, || {
            self.status().is_some() && !tree.iter().any(|&pid| os::is_alive(pid))
        });
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.farewell != libc::SIGKILL {
            self.signal(self.farewell);
            self.thaw();
            block_until(Duration::from_secs(10), || self.status().is_some());
        }
        self.kill();
    }
}

fn block_until(limit: Duration, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < limit {
        std::thread::sleep(Duration::from_millis(2));
    }
}
