//! A rule as its author writes it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::template::Template;
use super::{Column, Rule, Target};
use crate::value::{Type, text};

/// Says which keys a table's rows are cached under: a `[[rule]]` in `unstale.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RuleConfig {
    /// `database.table` or `schema.table`. `*` stands for any text, and `^` starts a regular expression.
    pub table: String,
    /// Templates of keys.
    #[serde(default)]
    pub keys: Vec<String>,
    /// Templates of hash fields, by the template of their key.
    #[serde(default)]
    pub fields: BTreeMap<String, Vec<String>>,
    /// Templates of prefixes.
    #[serde(default)]
    pub prefixes: Vec<String>,
    /// Templates of tags.
    #[serde(default)]
    pub tags: Vec<String>,
    /// An update counts only if it changes one of these, or a template's column. Default: every update.
    pub columns: Option<Vec<String>>,
    /// The changes that count. Default: all.
    pub on: Option<Vec<Operation>>,
    /// How the application turns keys and fields into bytes.
    #[serde(default)]
    pub serializer: Serializer,
    /// The SQL types of columns, for events that carry none.
    #[serde(default)]
    pub types: BTreeMap<String, String>,
    /// Accepts a foreign key that changes the table with no trace in the binlog.
    #[serde(default)]
    pub ignore_cascades: bool,
}

/// What happened to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// It was added.
    Insert,
    /// It was changed.
    Update,
    /// It was removed.
    Delete,
}

/// How an application turns the text of a key into bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Serializer {
    /// UTF-8, as nearly every client does.
    #[default]
    Text,
    /// Java's serialization of a `String`: the default of Spring's `RedisTemplate`.
    Java,
}

impl Rule {
    pub(super) fn new(config: RuleConfig) -> Result<Self, String> {
        let mut columns = Vec::new();
        let mut parse = |source: &String| Template::parse(source, |name| index_of(&mut columns, name));
        let mut targets = Vec::new();
        for source in &config.keys {
            targets.push(Target::Key(parse(source)?));
        }
        for (key, fields) in &config.fields {
            if fields.is_empty() {
                return Err(format!(
                    "the hash {key:?} lists no field; to delete all of it, put it in `keys`"
                ));
            }
            for field in fields {
                targets.push(Target::Field(parse(key)?, parse(field)?));
            }
        }
        for source in &config.prefixes {
            let template = parse(source)?;
            if template.literals().next().is_none() {
                return Err(format!(
                    "the prefix {source:?} needs some fixed text, or it could match every key"
                ));
            }
            targets.push(Target::Prefix(template));
        }
        for source in &config.tags {
            targets.push(Target::Tag(parse(source)?));
        }
        if targets.is_empty() {
            return Err("it names no keys, fields, prefixes or tags".into());
        }
        if config.on.as_ref().is_some_and(Vec::is_empty) {
            return Err("`on` is empty, so the rule would never apply".into());
        }
        let filled = columns.len();
        for name in config.columns.iter().flatten() {
            index_of(&mut columns, name);
        }
        for (name, sql) in &config.types {
            match (columns.iter().position(|column| column.name == *name), Type::parse(sql)) {
                (None, _) => {
                    return Err(format!("`types` names the column {name}, which the rule does not use"));
                }
                (Some(index), _) if index >= filled => {}
                (_, Type::Unfit(what)) => return Err(format!("the column {name} {}", text::unfit(&what))),
                (Some(index), declared) => columns[index].declared = Some(declared),
            }
        }
        Ok(Self { table: table_regex(&config.table)?, columns, filled, targets, config })
    }
}

fn index_of(columns: &mut Vec<Column>, name: &str) -> usize {
    columns.iter().position(|column| column.name == name).unwrap_or_else(|| {
        columns.push(Column { name: name.into(), declared: None, seen: Mutex::default() });
        columns.len() - 1
    })
}

fn table_regex(table: &str) -> Result<Regex, String> {
    let regex = match table.strip_prefix('^') {
        Some(regex) => regex.into(),
        None if table.contains('.') => regex::escape(table).replace(r"\*", "[^.]*"),
        None => {
            return Err(format!("write the table with its database or schema, such as \"public.{table}\""));
        }
    };
    // Anchored, so that the copies that online migrations make, such as _users_gho, stay out.
    Regex::new(&format!("^(?:{regex})$"))
        .map_err(|error| format!("the table is no regular expression: {error}"))
}
