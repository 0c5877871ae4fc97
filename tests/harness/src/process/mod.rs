pub(crate) mod os;
pub(crate) mod reaper;
mod run;

use std::fs::{self, File};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::run::Run;
use crate::{Outcome, Scratch, eventually};

/// A program in the background, with its output in a log. It is killed when dropped.
pub struct Process {
    name: String,
    state: Mutex<State>,
    farewell: i32,
    show_log_on_panic: bool,
    folder: Scratch,
}

struct State {
    command: Command,
    run: Run,
    /// Where the current run's output begins in the log.
    log_start: usize,
}

impl Process {
    /// Starts `command`. If a panic drops the process, the end of its log is printed under `name`.
    pub fn spawn(name: &str, command: Command) -> Self {
        let mut process = Self::server(name, command, libc::SIGKILL);
        process.show_log_on_panic = true;
        process
    }

    /// Starts a server, which gets `farewell` when it is no longer wanted.
    pub(crate) fn server(name: &str, mut command: Command, farewell: i32) -> Self {
        let folder = Scratch::new("log");
        let log = File::options().create(true).append(true).open(folder.join("log")).expect("create a log");
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("share a log")).stderr(log);
        let run = Run::start(&mut command, farewell);
        let state = Mutex::new(State { command, run, log_start: 0 });
        Self { name: name.into(), state, farewell, show_log_on_panic: false, folder }
    }

    /// The id of the current run.
    pub fn pid(&self) -> u32 {
        self.state.lock().run.pid()
    }

    /// Whether it has not exited yet.
    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// Whether it is neither dead nor frozen.
    pub fn is_responsive(&self) -> bool {
        self.is_running() && !self.state.lock().run.is_frozen()
    }

    /// How it exited, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        self.state.lock().run.status()
    }

    /// Sends SIGKILL to it and its descendants, and returns when they are dead.
    pub fn kill(&self) {
        self.state.lock().run.kill();
    }

    /// Sends SIGSTOP to it and its descendants. Their connections stay open.
    pub fn freeze(&self) {
        self.state.lock().run.freeze();
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.state.lock().run.thaw();
    }

    /// Sends SIGTERM and waits for it to exit.
    pub async fn terminate(&self) -> ExitStatus {
        self.end_with(libc::SIGTERM).await
    }

    /// Sends SIGINT, as Ctrl-C does, and waits for it to exit.
    pub async fn interrupt(&self) -> ExitStatus {
        self.end_with(libc::SIGINT).await
    }

    async fn end_with(&self, signal: i32) -> ExitStatus {
        self.state.lock().run.signal(signal);
        self.thaw();
        self.wait().await
    }

    /// Waits for it to exit.
    pub async fn wait(&self) -> ExitStatus {
        eventually(&format!("{} to exit", self.name), || async { self.status() }).await
    }

    /// Kills it if it is still running, and runs the same command again.
    pub fn restart(&self) {
        let mut state = self.state.lock();
        state.run.kill();
        state.log_start = self.log().len();
        state.run = Run::start(&mut state.command, self.farewell);
    }

    /// Standard output and error, of all its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join("log")).expect("read a log")).into_owned()
    }

    /// Waits until the current run has printed `text`. Panics at once if it exits without doing so.
    pub async fn wait_for_log(&self, text: &str) {
        let start = self.state.lock().log_start;
        self.wait_until(&format!("log {text:?}"), || async { self.log()[start..].contains(text) }).await;
    }

    /// [`eventually`], but gives up as soon as the process has exited.
    pub(crate) async fn wait_until<O: Outcome, F: Future<Output = O>>(
        &self,
        what: &str,
        check: impl Fn() -> F,
    ) -> O::Value {
        let what = format!("{} to {what}", self.name);
        let _log = LogOnPanic(self);
        eventually(&what, || async {
            // Read first: a process may meet the condition and then exit.
            let status = self.status();
            let result = check().await.ready();
            if let (Err(_), Some(status)) = (&result, status) {
                panic!("expected {what}, but it ended ({status})");
            }
            result
        })
        .await
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }

    /// Resident memory in bytes, without its children's.
    pub fn rss(&self) -> u64 {
        self.inspect(sysinfo::Process::memory)
    }

    /// The most that [`rss`](Self::rss) has been in this run. Off Linux, what it is now.
    pub fn peak_rss(&self) -> u64 {
        os::peak_rss(self.pid()).unwrap_or_else(|| self.rss())
    }

    /// User and system time of this run, with its children's.
    pub fn cpu_time(&self) -> Duration {
        os::tree_cpu_time(self.pid())
    }

    /// User and system time of the calling program, without its children's.
    pub fn own_cpu_time() -> Duration {
        let time = os::inspect(std::process::id(), sysinfo::Process::accumulated_cpu_time);
        Duration::from_millis(time.expect("this process exists"))
    }

    fn inspect(&self, read: fn(&sysinfo::Process) -> u64) -> u64 {
        let value = os::inspect(self.pid(), read).filter(|_| self.is_running());
        value.unwrap_or_else(|| panic!("{} is not running", self.name))
    }
}

/// Prints the end of the log if a panic drops it.
struct LogOnPanic<'a>(&'a Process);

impl Drop for LogOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- end of the log of {} ----\n{}", self.0.name, self.0.log_tail());
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.show_log_on_panic.then(|| LogOnPanic(self)));
    }
}

/// Gives a server every method of its `process` field.
macro_rules! deref_to_process {
    ($server:ty) => {
        impl std::ops::Deref for $server {
            type Target = $crate::Process;
            fn deref(&self) -> &Self::Target {
                &self.process
            }
        }
    };
}
pub(crate) use deref_to_process;
