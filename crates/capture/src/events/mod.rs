//! Decodes the change topics that Canal, Debezium and Maxwell write.

mod canal;
mod debezium;
mod debezium_value;
mod json;
mod maxwell;
mod plain_value;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use jiff::tz::Offset;
use regex::Regex;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use unstale_consumer::{Decoded, Decoder};

use self::json::Object;
use crate::Error;
use crate::rules::{Outcome, Rules};

/// The program that wrote a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Canal's flat JSON, or TiCDC's `canal-json`.
    Canal,
    /// Debezium's JSON, with or without schemas.
    Debezium,
    /// Maxwell's JSON.
    Maxwell,
}

/// A change topic that already exists: a `[[source]]` in `unstale.toml`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SourceConfig {
    /// Its name, or a regular expression that starts with `^`.
    pub topic: String,
    /// Who writes it.
    pub format: Format,
    /// The offset of Canal's time zone, such as `+08:00`. Needed for a `TIMESTAMP` in a key.
    pub utc_offset: Option<String>,
    /// Says that the PostgreSQL tables have `REPLICA IDENTITY FULL`, which Debezium's events don't.
    #[serde(default)]
    pub replica_identity_full: bool,
}

/// Turns one source's events into intents.
#[derive(Clone, Debug)]
pub struct Source {
    config: SourceConfig,
    pattern: Option<Regex>,
    utc_offset: Option<Offset>,
    rules: Rules,
}

/// Several sources, as the consumer's [`Decoder`]. A topic belongs to the first that names it.
#[derive(Clone, Debug)]
pub struct Sources(Vec<Source>);

impl Sources {
    /// Checks the settings.
    pub fn new(sources: impl IntoIterator<Item = SourceConfig>, rules: &Rules) -> Result<Self, Error> {
        sources
            .into_iter()
            .map(|config| Source::new(config, rules.clone()))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl Decoder for Sources {
    fn topics(&self) -> Vec<String> {
        self.0.iter().map(|source| source.config.topic.clone()).collect()
    }

    fn decode(&self, topic: &str, key: Option<&[u8]>, payload: Option<&[u8]>) -> Decoded {
        let Outcome { intent, problem } = match self.0.iter().find(|source| source.reads(topic)) {
            Some(source) => source.decode(key, payload),
            None => Outcome {
                problem: Some(format!("no [[source]] names the topic {topic}")),
                ..Outcome::default()
            },
        };
        Decoded { intent, problem }
    }
}

impl SourceConfig {
    /// With no options.
    pub fn new(topic: impl Into<String>, format: Format) -> Self {
        Self { topic: topic.into(), format, utc_offset: None, replica_identity_full: false }
    }
}

impl Source {
    /// Checks the settings.
    pub fn new(config: SourceConfig, rules: Rules) -> Result<Self, Error> {
        let invalid = |cause: String| Error::Misconfigured(format!("the source {}: {cause}", config.topic));
        if rules.is_empty() {
            return Err(invalid("there is no [[rule]], so its events would delete nothing".into()));
        }
        let pattern = config.topic.starts_with('^').then(|| Regex::new(&config.topic));
        let pattern = pattern.transpose().map_err(|error| invalid(error.to_string()))?;
        let offset = |text| {
            let offset = jiff::fmt::strtime::parse("%:z", text).ok().and_then(|time| time.offset());
            offset.ok_or_else(|| invalid("write `utc_offset` like \"+08:00\"".into()))
        };
        let utc_offset = config.utc_offset.as_ref().map(offset).transpose()?;
        Ok(Self { config, pattern, utc_offset, rules })
    }

    fn reads(&self, topic: &str) -> bool {
        self.pattern.as_ref().map_or(self.config.topic == topic, |pattern| pattern.is_match(topic))
    }

    /// What one Kafka message makes stale. A message that is no row change of a rule's table gives nothing.
    pub fn decode(&self, key: Option<&[u8]>, payload: Option<&[u8]>) -> Outcome {
        let mut outcome = Outcome::default();
        let format = self.config.format;
        let result = parse(payload).and_then(|event| {
            let Some(event) = event else { return Ok(()) };
            let key = || parse(key).ok().flatten().and_then(|key| key.open().ok()).map(|(key, _)| key);
            match format {
                Format::Canal => canal::decode(self, &event, &mut outcome),
                Format::Debezium => debezium::decode(self, key, event, &mut outcome),
                Format::Maxwell => maxwell::decode(self, key, &event, &mut outcome),
            }
        });
        if let Err(cause) = result {
            outcome.report(format_args!("this is no {format} event: {cause}"));
        }
        outcome
    }
}

/// Nothing for a tombstone.
fn parse(bytes: Option<&[u8]>) -> Result<Option<Object<'_>>, String> {
    const ADVICE: &str = "Avro and protobuf can't be read (Canal needs canal.mq.flatMessage=true)";
    let bytes = bytes.unwrap_or_default();
    match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii() {
        [] | b"null" => Ok(None),
        json @ [b'{', ..] => serde_json::from_slice(json).map_err(|error| format!("it is not JSON: {error}")),
        _ => Err(format!("it is not a JSON object; {ADVICE}")),
    }
}

impl FromStr for Format {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(name.into_deserializer())
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
