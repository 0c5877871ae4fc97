//! Canal's flat messages: many rows of one table, with every value a string.

use jiff::SignedDuration;
use jiff::civil::DateTime;

use super::json::{Object, Scalar};
use super::{Source, plain_value};
use crate::rules::{Cell, Column, Outcome};
use crate::statement;
use crate::value::Type;
use crate::value::text::{self, Text, mismatch};

const ABSENT: Cell = Cell::Unknown(
    "is not in the event; check its name and Canal's filters, and set binlog_row_image = 'FULL'",
);
const NO_OLD: Cell = Cell::Unknown("has no old value in the event; set binlog_row_image = 'FULL'");

pub(super) fn decode(source: &Source, event: &Object, outcome: &mut Outcome) -> Result<(), String> {
    let kind: String = event.require("type")?;
    if kind.bytes().any(|byte| byte.is_ascii_lowercase()) {
        return Err("its `type` is in lower case, like Maxwell's".into());
    }
    let text = |name| event.get::<String>(name).map(Option::unwrap_or_default);
    let (database, sql) = (text("database")?, text("sql")?);
    let table = format!("{database}.{}", text("table")?);
    let is_row = matches!(&*kind, "INSERT" | "INIT" | "UPDATE" | "DELETE");
    let Some(rows) = event.get::<Vec<Object>>("data")?.filter(|rows| is_row && !rows.is_empty()) else {
        if is_row && sql.is_empty() && source.rules.of(&table).next().is_some() {
            return Err("it has no `data`".into());
        }
        // A QUERY that is no DDL only repeats the statement behind the rows that follow.
        if kind != "QUERY" || event.get("isDdl")? == Some(true) {
            statement::apply(&source.rules, &database, &sql, outcome);
        }
        if matches!(&*kind, "TRUNCATE" | "ERASE") && outcome.intent.is_empty() {
            outcome.merge(source.rules.clear(&table));
        }
        return Ok(());
    };
    event.require::<String>("table")?;
    for rule in source.rules.of(&table) {
        let types: Object = event.get("mysqlType")?.unwrap_or_default();
        let types: Vec<_> =
            rule.columns[..rule.filled].iter().map(|column| type_of(column, &types)).collect();
        let text = |index: usize, raw: &[u8]| match &types[index] {
            Some(column_type) => value(source, Scalar::read(raw)?, column_type),
            None => plain_value::untyped(Scalar::read(raw)?, &rule.columns[index]),
        };
        let olds: Vec<Option<Object>> = event.get("old")?.unwrap_or_default();
        let primary_key: Vec<String> = event.get("pkNames")?.unwrap_or_default();
        for (index, row) in rows.iter().enumerate() {
            let cells: Vec<_> =
                rule.columns.iter().map(|column| row.cell(column).unwrap_or(ABSENT)).collect();
            // An update changes something, so one that lists nothing has a minimal image.
            let changed =
                olds.get(index).and_then(Option::as_ref).filter(|old| old.members().next().is_some());
            let old = rule.columns.iter().zip(&cells).map(|(column, &cell)| match changed {
                Some(changed) => changed.cell(column).unwrap_or(cell),
                None if column.find(primary_key.iter().map(String::as_str)).is_some() => cell,
                None => NO_OLD,
            });
            match &*kind {
                "UPDATE" => rule.apply(&table, Some(&old.collect::<Vec<_>>()), Some(&cells), text, outcome),
                "DELETE" => rule.apply(&table, Some(&cells), None, text, outcome),
                _ => rule.apply(&table, None, Some(&cells), text, outcome),
            }
        }
    }
    Ok(())
}

/// The rule's word counts for more, since TiCDC leaves out widths and labels.
fn type_of(column: &Column, types: &Object) -> Option<Type> {
    let told = types.column(column).and_then(|raw| serde_json::from_str::<String>(raw).ok());
    let told = told.map(|sql| Type::parse(&sql)).inspect(|told| column.learn(told));
    match (&column.declared, told) {
        (None, told) | (_, told @ Some(Type::Unfit(_))) => told,
        (Some(Type::Enum(labels) | Type::Set(labels)), told @ Some(_)) if labels.is_empty() => told,
        (Some(Type::Binary { width: 0 }), told @ Some(Type::Binary { .. })) => told,
        (declared, _) => declared.clone(),
    }
}

fn value(source: &Source, value: Scalar, column_type: &Type) -> Text {
    let raw = value.as_str();
    let number = || raw.parse::<i128>().map(|number| number as u64).map_err(|_| mismatch("a label's number"));
    match column_type {
        Type::Enum(labels) if text::is_integer(raw) => text::label(labels, number()?),
        Type::Set(labels) if text::is_integer(raw) => text::labels(labels, number()?),
        Type::Binary { width } => {
            let bytes: Result<Vec<u8>, _> = raw.chars().map(u8::try_from).collect();
            Ok(text::binary(&bytes.map_err(|_| mismatch("binary"))?, *width))
        }
        Type::DateTime { zoned: true, .. } if !raw.starts_with("0000") => {
            let advice = "is a TIMESTAMP in Canal's own time zone; give that as the source's `utc_offset`";
            let offset = SignedDuration::from_secs(source.utc_offset.ok_or(advice)?.seconds().into());
            let utc = raw.parse::<DateTime>().and_then(|local| local.checked_sub(offset));
            utc.map(text::date_time).map_err(|_| mismatch("a date and time"))
        }
        _ => plain_value::typed(value, column_type),
    }
}
