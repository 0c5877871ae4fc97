//! Maxwell's messages: one row, with no types.

use super::json::{Object, Scalar};
use super::{Source, plain_value};
use crate::rules::{Cell, Outcome};
use crate::statement;

const ABSENT: Cell = Cell::Unknown(
    "is not in the event; check its name, and set binlog_row_image = 'FULL' and Maxwell's output_nulls=true",
);
const NO_OLD: Cell = Cell::Unknown("has no old value in the event; set binlog_row_image = 'FULL'");

pub(super) fn decode<'a>(
    source: &Source,
    key: impl Fn() -> Option<Object<'a>>,
    event: &Object,
    outcome: &mut Outcome,
) -> Result<(), String> {
    let (kind, database): (String, String) = (event.require("type")?, event.require("database")?);
    let table = format!("{database}.{}", event.get::<String>("table")?.unwrap_or_default());
    match &*kind {
        "insert" | "bootstrap-insert" | "update" | "delete" => event.require::<String>("table")?,
        "bootstrap-start" | "bootstrap-complete" | "heartbeat" => return Ok(()),
        _ if kind.starts_with("table-") || kind.starts_with("database-") => {
            statement::apply(
                &source.rules,
                &database,
                &event.get::<String>("sql")?.unwrap_or_default(),
                outcome,
            );
            return Ok(());
        }
        _ => return Err(format!("its `type` is {kind}")),
    };
    for rule in source.rules.of(&table) {
        let row: Object = event.require("data")?;
        let cells: Vec<_> = rule.columns.iter().map(|column| row.cell(column).unwrap_or(ABSENT)).collect();
        let text = |index: usize, raw: &[u8]| {
            let (value, column) = (Scalar::read(raw)?, &rule.columns[index]);
            match &column.declared {
                Some(declared) => plain_value::typed(value, declared),
                None => plain_value::untyped(value, column),
            }
        };
        match &*kind {
            "update" => {
                let changed = event.get::<Object>("old")?.filter(|old| old.members().next().is_some());
                // Even a minimal image has the primary key, so that would be in `old` had it changed.
                let primary_key = if changed.is_none() { primary_key(key(), event)? } else { Vec::new() };
                let old = rule.columns.iter().zip(&cells).map(|(column, &cell)| match &changed {
                    Some(changed) => changed.cell(column).unwrap_or(cell),
                    None if column.find(primary_key.iter().map(String::as_str)).is_some() => cell,
                    None => NO_OLD,
                });
                rule.apply(&table, Some(&old.collect::<Vec<_>>()), Some(&cells), text, outcome);
            }
            "delete" => rule.apply(&table, Some(&cells), None, text, outcome),
            _ => rule.apply(&table, None, Some(&cells), text, outcome),
        }
    }
    Ok(())
}

fn primary_key(key: Option<Object>, event: &Object) -> Result<Vec<String>, String> {
    let names =
        |key: Object| key.members().filter_map(|(name, _)| Some(name.strip_prefix("pk.")?.into())).collect();
    Ok(event.get("primary_key_columns")?.or_else(|| key.map(names)).unwrap_or_else(|| vec!["id".into()]))
}
