//! Turns rows into messages. A message costs far more than its bytes, so a backlog's rows share them.

use std::collections::HashMap;

use unstale_core::Intent;
use unstale_kafka::Meta;

use crate::Row;
use crate::database::RowKey;

/// Fewer rows than this are ordinary traffic, in which each keeps its own message and time.
const BACKLOG_ROWS: usize = 100;
const PACK_BYTES: usize = 16 * 1024;

/// A message, and the rows that it stands for.
pub(super) struct Parcel {
    pub payload: String,
    pub meta: Meta,
    pub rows: Vec<RowKey>,
}

#[derive(Default)]
struct Pack {
    intent: Intent,
    bytes: usize,
    meta: Meta,
    rows: Vec<RowKey>,
}

impl From<Pack> for Parcel {
    fn from(Pack { intent, meta, rows, .. }: Pack) -> Self {
        Self { payload: intent.to_json(), meta, rows }
    }
}

pub(super) fn pack(rows: Vec<Row>) -> Vec<Parcel> {
    let is_backlog = rows.len() >= BACKLOG_ROWS;
    let (mut parcels, mut packs) = (Vec::new(), HashMap::<_, Pack>::new());
    for row in rows {
        let key = RowKey { id: row.id, stamp: row.stamp };
        let Some(intent) = is_backlog.then(|| packable(&row)).flatten() else {
            let Row { intent, origin, created, traceparent, .. } = row;
            let meta = Meta { origin, created: Some(created), traceparent, ..Meta::default() };
            parcels.push(Parcel { payload: intent, meta, rows: vec![key] });
            continue;
        };
        let pack = packs.entry(row.origin.clone()).or_default();
        pack.intent.merge(intent);
        pack.bytes += row.intent.len();
        pack.meta.origin = row.origin;
        pack.meta.created = Some(pack.meta.created.map_or(row.created, |oldest| oldest.min(row.created)));
        pack.rows.push(key);
        if pack.bytes >= PACK_BYTES {
            parcels.push(std::mem::take(pack).into());
        }
    }
    parcels.extend(packs.into_values().filter(|pack| !pack.rows.is_empty()).map(Parcel::from));
    parcels
}

/// A row stays apart if it has a trace to continue, or could hold up or spoil its neighbours' message: a scan is
/// slow, Redis refuses the fields of a key that is no hash, and an unreadable row becomes a dead letter.
fn packable(row: &Row) -> Option<Intent> {
    if row.traceparent.is_some() || row.intent.len() > PACK_BYTES {
        return None;
    }
    Intent::from_json(row.intent.as_bytes())
        .ok()
        .filter(|intent| !intent.needs_scan() && intent.fields.is_empty())
}

#[test]
fn a_pack_carries_its_oldest_time() {
    let at = |second| std::time::UNIX_EPOCH + std::time::Duration::from_secs(second);
    let row = |id: i64| {
        let (intent, created) = (Intent::key(id.to_string()).to_json(), at(1000 + id.abs_diff(40)));
        Row { id, intent, created, origin: None, traceparent: None, stamp: 0 }
    };
    assert_eq!(pack((0..99).map(row).collect()).len(), 99);
    let parcels = pack((0..100).map(row).collect());
    assert_eq!((parcels.len(), parcels[0].rows.len(), parcels[0].meta.created), (1, 100, Some(at(1000))));
}
