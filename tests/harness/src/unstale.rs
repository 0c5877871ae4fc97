use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use parking_lot::Mutex;
use serde_json::Value;

use crate::process::Run;
use crate::{Process, Scratch, eventually};

/// The path of a binary of this workspace, built with the same profile as the running one.
pub fn workspace_binary(name: &str) -> PathBuf {
    let running = std::env::current_exe().expect("find the running executable");
    // Tests are deeper, somewhere under the profile's `build`.
    let profile = running.ancestors().find(|folder| folder.join("build").is_dir());
    let found = profile.map(|folder| folder.join(name)).filter(|path| path.is_file());
    found.unwrap_or_else(|| panic!("`{name}` is not built: run `cargo build --workspace`"))
}

/// Runs the `unstale` binary, any number of times, with one environment.
///
/// The user's own settings never reach it: it inherits no `UNSTALE_*`, `DATABASE_URL` or `REDIS_URL`.
#[derive(Clone, Default)]
pub struct Unstale {
    program: Option<PathBuf>,
    environment: Vec<(String, OsString)>,
    folder: Option<PathBuf>,
}

impl Unstale {
    /// With no settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a variable; the last value wins.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().into()));
        self
    }

    /// Runs in this folder, rather than one without an `unstale.toml`.
    pub fn current_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Runs another program: an installed copy, or a service that takes the same variables.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = Some(path.into());
        self
    }

    /// The command that the other methods run.
    pub fn command(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = Command::new(self.program.clone().unwrap_or_else(|| workspace_binary("unstale")));
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"UNSTALE_")
                || name == "DATABASE_URL"
                || name == "REDIS_URL"
            {
                command.env_remove(name);
            }
        }
        command.args(args).envs(self.environment.iter().cloned());
        command.current_dir(self.folder.as_deref().unwrap_or_else(|| crate::process::reaper::folder()));
        command
    }

    /// Starts it in the background.
    pub fn spawn(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Process {
        let command = self.command(args);
        Process::spawn(&describe(&command), command)
    }

    /// Runs it to its end.
    pub fn run<A: IntoIterator<Item: AsRef<OsStr>>>(&self, args: A) -> impl Future<Output = Output> + use<A> {
        Output::of(self.command(args))
    }

    /// Runs it to its end, with `input` on standard input.
    pub async fn run_with_input(
        &self,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
        input: impl AsRef<[u8]>,
    ) -> Output {
        Output::with_input(self.command(args), input.as_ref()).await
    }
}

fn describe(command: &Command) -> String {
    let program = std::path::Path::new(command.get_program()).file_name();
    let words: Vec<_> = program.into_iter().chain(command.get_args()).map(OsStr::to_string_lossy).collect();
    format!("`{}`", words.join(" "))
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    /// How it exited.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Runs any command to its end, under the usual deadline.
    pub async fn of(command: Command) -> Self {
        Self::with_input(command, b"").await
    }

    async fn with_input(mut command: Command, input: &[u8]) -> Self {
        let folder = Scratch::new("output");
        let create = |name| File::create(folder.join(name)).expect("create a file for output");
        let read =
            |name| String::from_utf8_lossy(&fs::read(folder.join(name)).expect("read output")).into_owned();
        let input = File::open(folder.write("stdin", input)).expect("open the input");
        command.stdin(input).stdout(create("stdout")).stderr(create("stderr"));
        let run = Mutex::new(Run::start(&mut command, libc::SIGKILL));
        let what = format!("{} to exit", describe(&command));
        let status = eventually(&what, || async { run.lock().status().ok_or_else(|| read("stderr")) }).await;
        Self { status, stdout: read("stdout"), stderr: read("stderr") }
    }

    /// Panics, showing the output, unless it exited with 0.
    #[track_caller]
    pub fn expect_success(self) -> Self {
        assert!(
            self.status.success(),
            "the command failed ({}):\n{}{}",
            self.status,
            self.stdout,
            self.stderr
        );
        self
    }

    /// Panics, showing the output, if it exited with 0.
    #[track_caller]
    pub fn expect_failure(self) -> Self {
        assert!(!self.status.success(), "the command should have failed:\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Standard output as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        parse(&self.stdout)
    }

    /// Standard output as one JSON value a line.
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(parse).collect()
    }
}

#[track_caller]
fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("not JSON ({error}): {text}"))
}
