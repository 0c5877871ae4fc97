//! `unstale.toml`.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use toml::{Table, Value};

use super::Property;

const DEFAULT_PATH: &str = "unstale.toml";
const MAX_BYTES: u64 = 16 << 20;

pub struct File {
    pub path: PathBuf,
    /// What has not been taken yet.
    table: Table,
}

impl File {
    /// Only a file that was asked for has to exist.
    pub fn read(asked_for: Option<&Path>) -> anyhow::Result<Self> {
        let path = asked_for.unwrap_or(Path::new(DEFAULT_PATH)).to_owned();
        let table = match std::fs::File::open(&path) {
            Err(error) if asked_for.is_none() && error.kind() == ErrorKind::NotFound => Ok(Table::new()),
            file => file.map_err(anyhow::Error::from).and_then(parse),
        };
        Ok(Self { table: table.with_context(|| path.display().to_string())?, path })
    }

    /// Takes `[kafka_properties]`.
    pub fn take_kafka_properties(&mut self) -> anyhow::Result<Vec<Property>> {
        let mut properties = Vec::new();
        match self.table.remove("kafka_properties") {
            Some(Value::Table(table)) => flatten("", &table, &mut properties)?,
            Some(_) => bail!("`kafka_properties` must be a table"),
            None => {}
        }
        Ok(properties)
    }

    /// Takes each `[[name]]`.
    pub fn take_tables<T: serde::de::DeserializeOwned>(&mut self, name: &str) -> anyhow::Result<Vec<T>> {
        let Value::Array(tables) = self.table.remove(name).unwrap_or(Value::Array(Vec::new())) else {
            bail!("write `{name}` with two pairs of brackets: [[{name}]]");
        };
        let read = |(table, number): (Value, usize)| {
            let one_line = |error: toml::de::Error| error.to_string().trim().replace('\n', " ");
            table.try_into().map_err(|error| anyhow!("[[{name}]] number {number}: {}", one_line(error)))
        };
        tables.into_iter().zip(1..).map(read).collect()
    }

    /// The rest, as their flags would be written.
    pub fn settings(&self) -> impl Iterator<Item = (&str, anyhow::Result<String>)> {
        self.table.iter().map(|(name, value)| (name.as_str(), text(name, value)))
    }
}

fn parse(file: std::fs::File) -> anyhow::Result<Table> {
    let mut text = String::new();
    if crate::input::decoded(file).take(MAX_BYTES).read_to_string(&mut text)? as u64 == MAX_BYTES {
        bail!("it is over {} MiB", MAX_BYTES >> 20);
    }
    // The error's own Display quotes the line, which may hold a password.
    text.parse().map_err(|error: toml::de::Error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start.min(text.len()))];
        anyhow!("line {}: {}", before.split(|&byte| byte == b'\n').count(), error.message())
    })
}

/// TOML reads `sasl.username = "app"` as a table inside a table.
fn flatten(stem: &str, table: &Table, properties: &mut Vec<Property>) -> anyhow::Result<()> {
    for (name, value) in table {
        let name = format!("{stem}{name}");
        match value {
            Value::Table(inner) => flatten(&format!("{name}."), inner, properties)?,
            value => properties.push(Property::new(&name, &text(&name, value)?)),
        }
    }
    Ok(())
}

fn text(name: &str, value: &Value) -> anyhow::Result<String> {
    Ok(match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            items.iter().map(|item| text(name, item)).collect::<Result<Vec<_>, _>>()?.join(",")
        }
        Value::Table(_) => bail!("`{name}` must be a value, not a table"),
        Value::Datetime(time) => time.to_string(),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => value.to_string(),
    })
}
