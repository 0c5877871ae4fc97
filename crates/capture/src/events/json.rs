//! Reads JSON one level at a time, so that a number keeps its digits and what no rule needs is not decoded.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::rules::{Cell, Column};
use crate::value::text::mismatch;

#[derive(Default, Deserialize)]
pub(super) struct Object<'a>(#[serde(borrow)] BTreeMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    /// A member, unless it is absent or null.
    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Result<Option<T>, String> {
        let Some(raw) = self.0.get(name) else { return Ok(None) };
        serde_json::from_str(raw.get()).map_err(|_| format!("its `{name}` is of the wrong JSON type"))
    }

    pub fn require<T: Deserialize<'a>>(&self, name: &str) -> Result<T, String> {
        self.get(name)?.ok_or_else(|| format!("it has no `{name}`"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn members(&self) -> impl Iterator<Item = (&str, &'a str)> + Clone {
        self.0.iter().map(|(name, raw)| (&**name, raw.get()))
    }

    /// The JSON of a column.
    pub fn column(&self, column: &Column) -> Option<&'a str> {
        self.members().nth(column.find(self.members().map(|(name, _)| name))?).map(|(_, raw)| raw)
    }

    pub fn cell(&self, column: &Column) -> Option<Cell<'a>> {
        self.column(column).map(|raw| if raw == "null" { Cell::Null } else { Cell::Value(raw.as_bytes()) })
    }

    /// What is inside Kafka Connect's envelope, and the schema beside it.
    pub fn open(self) -> Result<(Self, Option<&'a RawValue>), String> {
        if !(self.has("payload") && self.has("schema")) {
            return Ok((self, None));
        }
        Ok((self.get("payload")?.unwrap_or_default(), self.get("schema")?))
    }
}

/// The value of a cell.
pub(super) enum Scalar<'a> {
    String(String),
    /// A number or a boolean, as written.
    Bare(&'a str),
    /// An object or an array.
    Nested(&'a str),
}

impl<'a> Scalar<'a> {
    pub fn read(raw: &'a [u8]) -> Result<Self, String> {
        let raw = str::from_utf8(raw).map_err(|_| mismatch("text"))?;
        Ok(match raw.as_bytes()[0] {
            b'"' => Self::String(serde_json::from_str(raw).map_err(|_| mismatch("valid Unicode"))?),
            b'{' | b'[' => Self::Nested(raw),
            _ => Self::Bare(raw),
        })
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::String(text) => text,
            Self::Bare(text) | Self::Nested(text) => text,
        }
    }
}
