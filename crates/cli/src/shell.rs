//! Runs a command line from the settings. Errors never quote it, since it may hold a secret.

use std::process::Stdio;

use anyhow::{Context, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::output::clipped;
use crate::settings::Secret;

/// Returns its standard output. Dropping the future kills it, with all that it has started.
pub async fn run(command_line: &Secret, input: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", command_line.expose()]).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("can't start /bin/sh")?;
    let group = child.id().map(ProcessGroup);
    let mut stdin = child.stdin.take().expect("it is piped");
    // A command is free to ignore its input.
    let feed = async move { drop(stdin.write_all(input).await) };
    let output = tokio::join!(feed, child.wait_with_output()).1?;
    std::mem::forget(group);
    let complaint = output.stderr.trim_ascii().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let colon = if complaint.is_empty() { "" } else { ": " };
    ensure!(output.status.success(), "it ended with {}{colon}{}", output.status, clipped(complaint, 200));
    Ok(output.stdout)
}

struct ProcessGroup(u32);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        #[allow(unsafe_code, reason = "killpg touches no memory, and std can only kill the shell itself")]
        unsafe {
            libc::killpg(self.0 as libc::pid_t, libc::SIGKILL)
        };
    }
}
