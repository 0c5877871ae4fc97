//! Puts flags over variables over the file. The file's values become the flags' defaults, so each setting
//! is declared and parsed once.

use std::error::Error;

use anyhow::{Context, anyhow};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Command, CommandFactory, FromArgMatches};

use super::environment;
use super::file::File;
use crate::Cli;

/// Exits after `--help`, or a command line of the wrong form.
pub fn load() -> anyhow::Result<Cli> {
    let command = Cli::command().mut_args(|setting| environment::attach(setting.global(true)));
    // Without the file first: this says which file, and keeps its secrets out of `--help`.
    let config = parse(command.clone())?.settings.config;
    environment::refuse_unknown(&command)?;
    let file = File::read(config.as_deref())?;
    let path = file.path.display().to_string();
    parse_over(file, command).context(path)
}

fn parse_over(mut file: File, mut command: Command) -> anyhow::Result<Cli> {
    let mut properties = file.take_kafka_properties()?;
    let (rules, sources) =
        (unstale_capture::Rules::new(file.take_tables("rule")?)?, file.take_tables("source")?);
    let known: Vec<_> = command.get_arguments().map(|setting| setting.get_id().to_string()).collect();
    let known = known.iter().map(String::as_str).filter(|name| *name != "config");
    for (name, value) in file.settings() {
        if !known.clone().any(|known| known == name) {
            return Err(unknown(name, known.chain(["rule", "source"])));
        }
        let value = value?;
        if !value.is_empty() {
            command = command.mut_arg(name, |setting| setting.default_value(value));
        }
    }
    let mut cli = parse(command)?;
    properties.extend(environment::kafka_properties());
    cli.settings.kafka_properties.splice(..0, properties);
    (cli.settings.rules, cli.settings.sources) = (rules, sources);
    Ok(cli)
}

fn parse(command: Command) -> anyhow::Result<Cli> {
    command.try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)).map_err(without_values)
}

/// clap quotes what it rejects, and a URL in the wrong place holds a password all the same.
fn without_values(mut error: clap::Error) -> anyhow::Error {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (argument, choices) = (context(ContextKind::InvalidArg), context(ContextKind::ValidValue));
    let flag = argument.split(" <").next().unwrap_or_default();
    match (error.kind(), error.source()) {
        (ErrorKind::ValueValidation, Some(cause)) => return anyhow!("{flag}: {cause}"),
        (ErrorKind::InvalidValue, _) if !choices.is_empty() => {
            return anyhow!("{flag}: it must be one of {choices}");
        }
        (ErrorKind::InvalidValue, _) => return anyhow!("{flag}: it needs a value"),
        _ => {}
    }
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue] {
        if matches!(error.get(kind), Some(ContextValue::String(word)) if word.contains([':', '=', '/', '@']))
        {
            error.insert(kind, ContextValue::String("…".into()));
            error.remove(ContextKind::Suggested);
        }
    }
    error.exit()
}

pub fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let likeness = known.map(|known| (strsim::normalized_damerau_levenshtein(name, known), known));
    match likeness.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((0.6.., nearest)) => anyhow!("`{name}` is not a setting; did you mean `{nearest}`?"),
        _ => anyhow!("`{name}` is not a setting"),
    }
}
