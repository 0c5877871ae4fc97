//! Applies the rules to a table's rows, as the binlog describes the table at that point.

use std::sync::Arc;

use mysql_async::binlog::events::{
    OptionalMetaExtractor, OptionalMetadataField, RowsEventData, TableMapEvent,
};
use mysql_async::consts::ColumnType;

use super::catalog::{Charset, Charsets};
use super::column::Column;
use crate::rules::{Cell, Outcome, Rule, Rules};
use crate::value::Type;

const ABSENT: Cell = Cell::Unknown("is not in the binlog; it has been dropped or renamed");
const NAMELESS: Cell = Cell::Unknown("has no name in the binlog; set binlog_row_metadata = 'FULL'");
const UNLOGGED: Cell =
    Cell::Unknown("was not logged; set binlog_row_image = 'FULL', and reconnect the writers");

pub(super) struct Table {
    name: String,
    /// `None` if one is of a type whose length is not known.
    columns: Option<Vec<Column>>,
    /// Each rule that applies, with the places of its columns.
    rules: Vec<(Arc<Rule>, Vec<Option<usize>>)>,
}

impl Table {
    /// `None` if it has no rule.
    pub fn new(map: &TableMapEvent, rules: &Rules, charsets: &Charsets) -> Option<Self> {
        let name = format!("{}.{}", map.database_name(), map.table_name());
        rules.of(&name).next()?;
        let mut columns = describe(map, charsets);
        let mut places = |rule: &Rule| {
            let places = rule.columns.iter().map(|wanted| {
                let columns = columns.as_mut()?;
                let place = wanted.find(columns.iter().map(|column| column.name.as_str()))?;
                // MariaDB logs its UUID as BINARY(16), so only the catalogue knows.
                let was_uuid = *wanted.seen.lock() == Some(Type::Uuid);
                let column_type = &mut columns[place].column_type;
                if was_uuid && *column_type == (Type::Binary { width: 16 }) {
                    *column_type = Type::Uuid;
                }
                wanted.learn(column_type);
                Some(place)
            });
            places.collect()
        };
        let rules = rules.of(&name).map(|rule| (rule.clone(), places(rule))).collect();
        Some(Self { name, columns, rules })
    }

    /// Returns how many rows there were.
    pub fn change(&self, event: &RowsEventData, outcome: &mut Outcome) -> u64 {
        self.try_change(event, outcome).unwrap_or_else(|| {
            outcome.report(format_args!("rows of {} can't be read, so all its keys were deleted", self.name));
            self.clear(outcome)
        })
    }

    pub fn clear(&self, outcome: &mut Outcome) -> u64 {
        self.rules.iter().for_each(|(rule, _)| rule.clear(outcome));
        1
    }

    fn try_change(&self, event: &RowsEventData, outcome: &mut Outcome) -> Option<u64> {
        let columns = self.columns.as_deref()?;
        let logged = [event.columns_before_image(), event.columns_after_image()];
        let [before, after] =
            logged.map(|bits| bits.map(|bits| bits.iter().by_vals().take(columns.len()).collect::<Vec<_>>()));
        let missing = if columns.iter().all(|column| column.name.is_empty()) { NAMELESS } else { ABSENT };
        let (mut input, mut count) = (event.rows_data(), 0);
        while !input.is_empty() {
            let left = input.len();
            let old = match &before {
                Some(logged) => Some(row(&mut input, columns, logged)?),
                None => None,
            };
            // Options, and with the one that exists a bit for each JSON column.
            if matches!(event, RowsEventData::PartialUpdateRowsEvent(_)) && *input.split_off_first()? & 1 == 1
            {
                input.split_off(
                    ..columns
                        .iter()
                        .filter(|column| column.wire == ColumnType::MYSQL_TYPE_JSON)
                        .count()
                        .div_ceil(8),
                )?;
            }
            let new = match &after {
                Some(logged) => Some(row(&mut input, columns, logged)?),
                None => None,
            };
            for (rule, places) in &self.rules {
                let old_cell = |place: usize| old.as_ref().map_or(UNLOGGED, |old| old[place]);
                let pick = |cell: &dyn Fn(usize) -> _| {
                    places.iter().map(|place| place.map_or(missing, cell)).collect::<Vec<_>>()
                };
                // What an update leaves out of the new row, it did not change.
                let new = new.as_ref().map(|new| {
                    pick(&|place| if new[place] == UNLOGGED { old_cell(place) } else { new[place] })
                });
                let old = old.is_some().then(|| pick(&old_cell));
                let text =
                    |index: usize, raw: &[u8]| columns[places[index].expect("it has a value")].text(raw);
                rule.apply(&self.name, old.as_deref(), new.as_deref(), text, outcome);
            }
            count += (input.len() < left).then_some(1)?;
        }
        Some(count)
    }
}

/// Cuts a row into its values without decoding any, which the client would do for every column.
fn row<'a>(input: &mut &'a [u8], columns: &[Column], logged: &[bool]) -> Option<Vec<Cell<'a>>> {
    let nulls = input.split_off(..logged.iter().filter(|&&is_logged| is_logged).count().div_ceil(8))?;
    let mut is_null = nulls.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1));
    let mut cells = Vec::with_capacity(columns.len());
    for (index, column) in columns.iter().enumerate() {
        cells.push(match logged.get(index)? {
            false => UNLOGGED,
            true if is_null.next()? => Cell::Null,
            true => Cell::Value(column.cut(input)?),
        });
    }
    Some(cells)
}

fn describe(map: &TableMapEvent, charsets: &Charsets) -> Option<Vec<Column>> {
    let (mut enums, mut sets) = (Vec::<Vec<Vec<u8>>>::new(), Vec::<Vec<Vec<u8>>>::new());
    for field in map.iter_optional_meta() {
        match field.ok()? {
            OptionalMetadataField::EnumStrValue(all) => {
                for labels in all.iter_values() {
                    enums.push(labels.ok()?.values().iter().map(|label| label.value_raw().into()).collect());
                }
            }
            OptionalMetadataField::SetStrValue(all) => {
                for labels in all.iter_values() {
                    sets.push(labels.ok()?.values().iter().map(|label| label.value_raw().into()).collect());
                }
            }
            _ => {}
        }
    }
    let (mut enums, mut sets) = (enums.into_iter(), sets.into_iter());
    let metadata = OptionalMetaExtractor::new(map.iter_optional_meta()).ok()?;
    let (mut names, mut signs) = (metadata.iter_column_name(), metadata.iter_signedness());
    let (mut collations, mut label_collations) =
        (metadata.iter_charset(), metadata.iter_enum_and_set_charset());
    let columns = (0..map.columns_count() as usize).map(|index| {
        let wire = map.get_column_type(index).ok()??;
        let name = names.next().transpose().ok()?.map(|name| name.name().into_owned()).unwrap_or_default();
        let is_unsigned = wire.is_numeric_type() && signs.next().unwrap_or_default();
        let (collation, labels) = match wire {
            ColumnType::MYSQL_TYPE_ENUM => (label_collations.next(), enums.next()),
            ColumnType::MYSQL_TYPE_SET => (label_collations.next(), sets.next()),
            ColumnType::MYSQL_TYPE_GEOMETRY if charsets.is_mariadb => (collations.next(), None),
            ColumnType::MYSQL_TYPE_VECTOR => (collations.next(), None),
            _ if wire.is_character_type() => (collations.next(), None),
            _ => (None, None),
        };
        let charset = collation
            .and_then(|id| charsets.by_collation.get(&id.ok()?).copied())
            .unwrap_or(Charset::Unknown);
        Column::new(
            name,
            wire,
            map.get_column_metadata(index)?,
            is_unsigned,
            charset,
            labels.unwrap_or_default(),
        )
    });
    columns.collect()
}
