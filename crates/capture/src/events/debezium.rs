//! Debezium's messages: one row before and after, perhaps with a schema.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Source;
use super::debezium_value::{self, Field};
use super::json::{Object, Scalar};
use crate::rules::{Cell, Column, Outcome, Rule};
use crate::statement;

const ABSENT: &str = "is not in the event; check its name, and the connector's column filters";

/// What stands for a large value that was not logged, as text and as base64.
const PLACEHOLDERS: [&[u8]; 2] =
    [br#""__debezium_unavailable_value""#, br#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#];

#[derive(Deserialize)]
struct Origin<'a> {
    #[serde(default)]
    db: String,
    /// PostgreSQL's.
    schema: Option<String>,
    table: Option<String>,
    #[serde(borrow)]
    snapshot: Option<&'a RawValue>,
}

pub(super) fn decode<'a>(
    source: &Source,
    key: impl Fn() -> Option<Object<'a>>,
    message: Object<'a>,
    outcome: &mut Outcome,
) -> Result<(), String> {
    let (event, schema) = message.open()?;
    let Some(operation) = event.get::<String>("op")? else { return decode_other(source, &event, outcome) };
    let origin: Origin = event.require("source")?;
    if operation == "m" {
        return Ok(());
    }
    let name = origin.table.as_ref().ok_or("its `source` names no table")?;
    let table = format!("{}.{name}", origin.schema.as_ref().unwrap_or(&origin.db));
    if source.rules.of(&table).next().is_none() {
        return Ok(());
    }
    let is_postgres = origin.schema.is_some();
    let fields = schema.map(debezium_value::fields).transpose()?.unwrap_or_default();
    let fix = if is_postgres {
        format!(
            "run ALTER TABLE {table} REPLICA IDENTITY FULL, then set the source's replica_identity_full = true"
        )
    } else {
        "set binlog_row_image = 'FULL'".into()
    };
    let rows = Rows {
        before: event.get("before")?,
        after: event.get("after")?,
        key: key(),
        fields,
        may_invent: is_postgres && !source.config.replica_identity_full,
        unlogged: format!("has no old value in the event; {fix}"),
    };
    for rule in source.rules.of(&table) {
        let fields: Vec<_> = rule.columns[..rule.filled].iter().map(|column| rows.field(column)).collect();
        let text = |index: usize, raw: &[u8]| {
            debezium_value::text(Scalar::read(raw)?, &rule.columns[index], fields[index], is_postgres)
        };
        for (column, field) in rule.columns.iter().zip(&fields) {
            field.inspect(|field| column.learn(&field.column_type()));
        }
        let old = || cells(rule, |column| rows.old(column));
        let new = || cells(rule, |column| rows.fresh(column));
        match &*operation {
            "c" | "r" => rule.apply(&table, None, Some(&new()), text, outcome),
            "u" => rule.apply(&table, Some(&old()), Some(&new()), text, outcome),
            "d" => rule.apply(&table, Some(&old()), None, text, outcome),
            "t" => rule.clear(outcome),
            _ => return Err(format!("its `op` is {operation}")),
        }
    }
    Ok(())
}

fn cells<'a>(rule: &Rule, cell: impl Fn(&Column) -> Cell<'a>) -> Vec<Cell<'a>> {
    rule.columns.iter().map(cell).collect()
}

/// A schema change, a transaction marker or a heartbeat.
fn decode_other(source: &Source, event: &Object, outcome: &mut Outcome) -> Result<(), String> {
    if event.has("ddl") {
        // A snapshot describes each table by dropping and creating it.
        let snapshot = event.get::<Origin>("source")?.and_then(|origin| origin.snapshot);
        if snapshot.is_none_or(|flag| flag.get().contains("false")) {
            let text = |name| event.get::<String>(name).map(Option::unwrap_or_default);
            statement::apply(&source.rules, &text("databaseName")?, &text("ddl")?, outcome);
        }
        return Ok(());
    }
    let is_marker = matches!(event.get::<&str>("status"), Ok(Some("BEGIN" | "END")));
    if is_marker || event.members().all(|(name, _)| name.starts_with("ts_")) {
        return Ok(());
    }
    Err("it has no `op`; a row that ExtractNewRecordState has flattened lacks its table and old values"
        .into())
}

struct Rows<'a> {
    before: Option<Object<'a>>,
    after: Option<Object<'a>>,
    /// The Kafka key, which holds the primary key.
    key: Option<Object<'a>>,
    fields: Vec<Field<'a>>,
    /// Whether `before` may hold stand-ins for what PostgreSQL did not log.
    may_invent: bool,
    unlogged: String,
}

impl Rows<'_> {
    fn field(&self, column: &Column) -> Option<&Field<'_>> {
        column.find(self.fields.iter().map(|field| &*field.field)).map(|index| &self.fields[index])
    }

    fn fresh(&self, column: &Column) -> Cell<'_> {
        match self.after.as_ref().and_then(|after| after.cell(column)) {
            Some(Cell::Value(raw)) if PLACEHOLDERS.contains(&raw) => self.old(column),
            cell => cell.unwrap_or(Cell::Unknown(ABSENT)),
        }
    }

    fn old(&self, column: &Column) -> Cell<'_> {
        let unlogged = Cell::Unknown(&self.unlogged);
        let from_key = self.key.as_ref().and_then(|key| key.cell(column));
        let cell = match &self.before {
            Some(before) => match before.column(column) {
                Some(raw) if from_key.is_none() && self.may_be_invented(before, &column.name, raw) => None,
                _ => Some(before.cell(column).or(from_key).unwrap_or(Cell::Unknown(ABSENT))),
            },
            // The primary key has not changed, or Debezium would have sent a delete and an insert.
            None if self.key.is_none() && column.name == "id" => {
                self.after.as_ref().and_then(|after| after.cell(column))
            }
            None => from_key,
        };
        cell.filter(|cell| !matches!(cell, Cell::Value(raw) if PLACEHOLDERS.contains(raw)))
            .unwrap_or(unlogged)
    }

    /// Nothing marks a stand-in, but a row whose other columns hold real values has none.
    fn may_be_invented(&self, before: &Object, name: &str, raw: &str) -> bool {
        if !self.may_invent || !self.looks_invented(name, raw) {
            return false;
        }
        let is_key = |name| self.key.as_ref().is_some_and(|key| key.has(name));
        let real = before.members().filter(|&(name, raw)| !is_key(name) && !self.looks_invented(name, raw));
        // With no Kafka key, one of them is the primary key. With no schema, any may be a column's default.
        let is_whole = real.count() > usize::from(self.key.is_none());
        !is_whole || (self.fields.is_empty() && raw != "null")
    }

    fn looks_invented(&self, name: &str, raw: &str) -> bool {
        let default = self.fields.iter().find(|field| field.field == name).and_then(|field| field.default);
        let zeros = ["null", "false", "{}", "[]", r#""{}""#, r#""AA==""#];
        let digits = raw.trim_matches('"').trim_start_matches("1970-01-01T");
        default.is_some_and(|default| default.get() == raw)
            || zeros.contains(&raw)
            || digits.bytes().all(|byte| b"0.-:Z".contains(&byte))
    }
}
