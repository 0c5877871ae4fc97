use std::io::{Write, stderr, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use unstale_capture::{Format, Outcome, Source, SourceConfig};
use unstale_kafka::{Meta, Outgoing};

use crate::input::{self, Line};
use crate::output::{self, count};
use crate::settings::Settings;

#[derive(clap::Subcommand)]
pub enum RulesCommand {
    /// Print the intents for a file of change events; needs no server
    Test {
        /// One JSON event a line, after its Kafka key and a tab if you have that; - for standard input
        file: PathBuf,
        /// canal, debezium or maxwell [default: that of the first [[source]]]
        #[arg(long, value_name = "FORMAT")]
        format: Option<Format>,
    },
    /// Delete every key of a table's rules, as a TRUNCATE would
    Clear {
        /// database.table, or schema.table
        table: String,
    },
}

impl RulesCommand {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        ensure!(!settings.rules.is_empty(), "there is no [[rule]] in the settings file");
        match self {
            Self::Test { file, format } => test(settings, &file, format).await,
            Self::Clear { table } => clear(settings, &table).await,
        }
    }
}

async fn test(settings: &Settings, path: &Path, format: Option<Format>) -> anyhow::Result<()> {
    let configured =
        settings.sources.iter().find(|source| format.is_none_or(|format| format == source.format));
    let config = configured.cloned().or_else(|| Some(SourceConfig::new("", format?)));
    let source = Source::new(
        config.context("say what wrote the events: --format canal, debezium or maxwell")?,
        settings.rules.clone(),
    )?;
    let name = || path.display().to_string();
    let mut lines = match path.to_str() {
        Some("-") => input::lines(stdin()),
        _ => input::lines(std::fs::File::open(path).with_context(name)?),
    };
    let (mut events, mut intents, mut problems) = (0, 0, 0);
    while let Some(line) = lines.recv().await {
        let Line { number, bytes } = line.with_context(name)?;
        ensure!(
            bytes.trim_ascii() != b"{",
            "line {number}: each event must be on one line, as `jq -c .` prints it"
        );
        let (key, event) = split_key(&bytes);
        let Outcome { intent, problem } = source.decode(key, Some(event));
        events += 1;
        if !intent.is_empty() {
            intents += 1;
            output::line(intent.to_json())?;
        }
        if let Some(problem) = problem {
            problems += 1;
            let _ = writeln!(stderr(), "line {number}: {problem}");
        }
    }
    ensure!(problems == 0, "{problems} of {} would become dead letters", count(events, "event"));
    if intents == 0 {
        let _ = writeln!(stderr(), "none of {} changes a rule's table", count(events, "event"));
    }
    Ok(())
}

/// As Kafka's console consumer prints a message with its key.
fn split_key(line: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let is_json = |bytes| serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok();
    match line.iter().position(|&byte| byte == b'\t').map(|tab| line.split_at(tab)) {
        Some((key, event)) if is_json(key) => (Some(key), event),
        _ => (None, line),
    }
}

async fn clear(settings: &Settings, table: &str) -> anyhow::Result<()> {
    if settings.database_url.is_some() {
        settings.capture()?.learn_types().await?;
    }
    let Outcome { intent, problem } = settings.rules.clear(table);
    ensure!(!intent.is_empty() || problem.is_some(), "no rule names the table {}", output::printable(table));
    if !intent.is_empty() {
        let (json, meta) = (intent.to_json(), Meta::from_origin("unstale rules clear"));
        settings.kafka()?.publisher().deliver(&Outgoing::intent(json.as_bytes(), &meta)).await?;
        output::line(format_args!("sent {}", output::targets(&intent)))?;
    }
    if let Some(problem) = problem {
        bail!(problem);
    }
    Ok(())
}
