//! Applies the rules to a table's changes, as the log describes the table at that point.

use std::sync::Arc;

use super::catalog;
use super::pgoutput::{Datum, Old, Relation};
use super::server::Session;
use crate::Error;
use crate::rules::{Cell, Outcome, Rule};
use crate::tail::Context;
use crate::value::Type;
use crate::value::text::{self, Text, mismatch};

const ABSENT: Cell =
    Cell::Unknown("is not in the log; it has been dropped or renamed, or the publication leaves it out");

pub(super) struct Table {
    name: String,
    /// Each rule that applies, with the places of its columns.
    rules: Vec<(Arc<Rule>, Vec<Option<Place>>)>,
    /// It may have been a partition of a rule's table, but has been dropped or detached since.
    is_orphan: bool,
    unlogged: String,
}

struct Place {
    index: usize,
    is_identity: bool,
    column_type: Type,
}

impl Table {
    pub async fn new(relation: Relation, context: &Context, session: &mut Session) -> Result<Self, Error> {
        let Relation { id, name, columns } = relation;
        let lineage = catalog::lineage(session, id).await?;
        let types = catalog::types(session, columns.iter().map(|column| column.type_id).collect()).await?;
        let places = |rule: &Rule| {
            let places = rule.columns.iter().map(|wanted| {
                let index = wanted.find(columns.iter().map(|column| column.name.as_str()))?;
                let column_type = types[&columns[index].type_id].clone();
                wanted.learn(&column_type);
                Some(Place { index, is_identity: columns[index].is_identity, column_type })
            });
            places.collect()
        };
        let applying =
            context.rules.all().filter(|rule| lineage.iter().chain([&name]).any(|name| rule.matches(name)));
        let rules: Vec<_> = applying.map(|rule| (rule.clone(), places(rule))).collect();
        let unlogged = format!("has no old value in the log; run ALTER TABLE {name} REPLICA IDENTITY FULL");
        let is_orphan = rules.is_empty() && !catalog::is_published(session, id, &context.name).await?;
        Ok(Self { is_orphan, name, rules, unlogged })
    }

    pub fn change(&self, old: &Old, new: Option<&[Datum]>, outcome: &mut Outcome) {
        self.report_orphan(outcome);
        for (rule, places) in &self.rules {
            let before = |place: &Place| match old {
                Old::Whole(old) => self.cell(old, place),
                Old::Identity(old) if place.is_identity => self.cell(old, place),
                Old::SameIdentity if place.is_identity => self.cell(new.unwrap_or_default(), place),
                _ => Cell::Unknown(&self.unlogged),
            };
            let after = |new, place: &Place| match <[Datum]>::get(new, place.index) {
                Some(Datum::Unchanged) => before(place),
                _ => self.cell(new, place),
            };
            let old = (*old != Old::None).then(|| row(places, before));
            let new = new.map(|new| row(places, |place| after(new, place)));
            let text = |index: usize, raw: &[u8]| {
                text(
                    raw,
                    &places[index].as_ref().expect("only a column that is there has a value").column_type,
                )
            };
            rule.apply(&self.name, old.as_deref(), new.as_deref(), text, outcome);
        }
    }

    pub fn truncate(&self, outcome: &mut Outcome) {
        self.report_orphan(outcome);
        self.rules.iter().for_each(|(rule, _)| rule.clear(outcome));
    }

    fn cell<'a>(&'a self, tuple: &[Datum<'a>], place: &Place) -> Cell<'a> {
        match tuple.get(place.index) {
            Some(Datum::Text(text)) => Cell::Value(text),
            Some(Datum::Null) => Cell::Null,
            Some(Datum::Unchanged) | None => Cell::Unknown(&self.unlogged),
        }
    }

    fn report_orphan(&self, outcome: &mut Outcome) {
        if self.is_orphan {
            let name = &self.name;
            outcome.report(format_args!(
                "{name} was dropped or detached before its changes were read, so its rule is not known"
            ));
        }
    }
}

fn row<'a>(places: &[Option<Place>], cell: impl Fn(&Place) -> Cell<'a>) -> Vec<Cell<'a>> {
    places.iter().map(|place| place.as_ref().map_or(ABSENT, &cell)).collect()
}

/// The connection's settings make nearly all of PostgreSQL's own text the right one.
fn text(raw: &[u8], column_type: &Type) -> Text {
    let raw = str::from_utf8(raw).map_err(|_| mismatch("UTF-8"))?;
    Ok(match column_type {
        Type::Unfit(what) => return Err(text::unfit(what)),
        Type::Boolean => u8::from(raw == "t").to_string(),
        Type::Bit => {
            num_bigint::BigUint::parse_bytes(raw.as_bytes(), 2).ok_or_else(|| mismatch("bits"))?.to_string()
        }
        Type::Char => raw.trim_end_matches(' ').into(),
        Type::Binary { .. } => raw.trim_start_matches("\\x").into(),
        Type::DateTime { .. } => raw.trim_end_matches("+00").into(),
        _ => raw.into(),
    })
}
