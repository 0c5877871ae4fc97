//! Logs go to standard error, so that they never mix with a command's output.

use std::io::{IsTerminal, Write, stderr};
use std::sync::OnceLock;

use anyhow::Context;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::output::printable;
use crate::settings::Settings;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn start(settings: &Settings) -> anyhow::Result<()> {
    // The filter would take a misspelt level for the name of a module, and log nothing.
    for directive in settings.log_level.split(',').filter(|directive| !directive.contains('=')) {
        directive.parse::<LevelFilter>().context("--log-level")?;
    }
    let filter = EnvFilter::try_new(&settings.log_level).context("--log-level")?;
    let logs =
        tracing_subscriber::fmt().with_writer(stderr).with_env_filter(filter).log_internal_errors(false);
    match FORMAT.get_or_init(|| settings.log_format) {
        LogFormat::Text => {
            let wants_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            logs.with_target(false).with_ansi(stderr().is_terminal() && wants_colour).init()
        }
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    Ok(())
}

/// Says in one line why the command failed, whatever the log level.
pub fn last_words(error: &anyhow::Error) {
    let message = causes(error.as_ref());
    // Capture lists every fault in the rules, with statements and rules to paste.
    let message = match error.is::<unstale_capture::Error>() {
        true => message.lines().map(printable).collect::<Vec<_>>().join("\n"),
        false => printable(message),
    };
    let line = match FORMAT.get() {
        Some(LogFormat::Json) => {
            let timestamp = crate::output::time(std::time::SystemTime::now());
            serde_json::json!({"timestamp": timestamp, "level": "ERROR", "message": message}).to_string()
        }
        Some(LogFormat::Text) | None => format!("error: {message}"),
    };
    let _ = writeln!(stderr(), "{line}");
}

/// An error with its sources, less those that it quotes already.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
