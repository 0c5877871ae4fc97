//! `list`, `summary` and `show`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::Context;
use serde::Serialize;
use serde_json::json;
use unstale_consumer::{DeadLetters, Letter, LetterId};
use unstale_core::{Intent, Key};

use super::filter::Filter;
use crate::output::{self, ago, clipped, count, time};

const TABLE_ROWS: usize = 100;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Serialize)]
struct Json<'a> {
    id: String,
    group: &'a str,
    cause: &'static str,
    reason: &'a str,
    tries: u64,
    first_failed: String,
    last_failed: String,
    source: String,
    origin: Option<&'a str>,
    created: Option<String>,
    traceparent: Option<&'a str>,
    intent: Option<Intent>,
    payload: Key,
    cut_from: Option<u64>,
}

impl<'a> From<&'a Letter> for Json<'a> {
    fn from(letter: &'a Letter) -> Self {
        Self {
            id: letter.id().to_string(),
            group: &letter.group,
            cause: letter.cause.name(),
            reason: &letter.reason,
            tries: letter.tries,
            first_failed: time(letter.first_failed),
            last_failed: time(letter.last_failed),
            source: format!("{}:{}", letter.source, letter.source_offset),
            origin: letter.origin.as_deref(),
            created: letter.created.map(time),
            traceparent: letter.traceparent.as_deref(),
            intent: letter.intent(),
            payload: Key::from(&letter.payload),
            cut_from: letter.cut_from,
        }
    }
}

pub async fn list(
    letters: &DeadLetters,
    filter: &Filter,
    limit: Option<usize>,
    as_json: bool,
) -> anyhow::Result<()> {
    let limit = limit.unwrap_or(if as_json { usize::MAX } else { TABLE_ROWS });
    let (mut selection, mut listed) = (filter.select(letters, "reading"), 0);
    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    while listed < limit
        && let Some(letter) = selection.next().await?
    {
        listed += 1;
        if as_json {
            serde_json::to_writer(&mut lines, &Json::from(&letter))?;
            lines.push(b'\n');
        } else {
            rows.push(row(&letter));
        }
        if lines.len() >= BUFFER_BYTES {
            selection.bar.suspend(|| output::bytes(&std::mem::take(&mut lines)))?;
        }
    }
    drop(selection);
    if as_json {
        return output::bytes(&lines);
    }
    if listed > 0 {
        output::table(&["ID", "FIRST FAILED", "TRIES", "CAUSE", "MESSAGE", "REASON"], rows)?;
    }
    match letters.len() {
        0 => output::line("no letter is open"),
        open if open > listed => {
            output::line(format_args!("listed {listed} of {}", count(open, "open letter")))
        }
        _ => Ok(()),
    }
}

fn row(letter: &Letter) -> [String; 6] {
    let message = letter
        .intent()
        .map_or_else(|| clipped(&letter.payload, 40), |own| clipped(output::targets(&own), 40));
    let (id, cause) = (letter.id().to_string(), letter.cause.name().into());
    [id, ago(letter.first_failed), letter.tries.to_string(), cause, message, clipped(&letter.reason, 100)]
}

struct Tally {
    letters: u64,
    oldest: SystemTime,
    latest_reason: String,
}

pub async fn summary(letters: &DeadLetters, filter: &Filter, as_json: bool) -> anyhow::Result<()> {
    let (mut selection, mut tallies) = (filter.select(letters, "counting"), BTreeMap::new());
    while let Some(Letter { group, cause, first_failed, reason, .. }) = selection.next().await? {
        let fresh = Tally { letters: 0, oldest: first_failed, latest_reason: String::new() };
        let tally = tallies.entry((group, cause.name())).or_insert(fresh);
        *tally = Tally {
            letters: tally.letters + 1,
            oldest: tally.oldest.min(first_failed),
            latest_reason: reason,
        };
    }
    drop(selection);
    if as_json {
        return tallies.into_iter().try_for_each(|((group, cause), Tally { letters, oldest, latest_reason })| {
            let oldest = time(oldest);
            output::json(&json!({"group": group, "cause": cause, "letters": letters, "oldest": oldest, "latest_reason": latest_reason}))
        });
    }
    if tallies.is_empty() {
        return output::line(if letters.is_empty() { "no letter is open" } else { "no open letter matches" });
    }
    let rows = tallies.into_iter().map(|((group, cause), tally)| {
        [group, cause.into(), tally.letters.to_string(), ago(tally.oldest), clipped(tally.latest_reason, 100)]
    });
    output::table(&["GROUP", "CAUSE", "LETTERS", "OLDEST", "LATEST REASON"], rows)
}

pub async fn show(letters: &DeadLetters, id: LetterId, as_json: bool) -> anyhow::Result<()> {
    let letter = letters.get(id).await?.with_context(|| format!("there is no open letter {id}"))?;
    let view = Json::from(&letter);
    if as_json {
        return output::json(&view);
    }
    let facts = [
        ("id", Some(view.id)),
        ("group", Some(view.group.into())),
        ("cause", Some(view.cause.into())),
        ("reason", Some(view.reason.into())),
        ("tries", Some(view.tries.to_string())),
        ("first failed", Some(view.first_failed)),
        ("last failed", Some(view.last_failed)),
        ("source", Some(view.source)),
        ("origin", view.origin.map(String::from)),
        ("created", view.created),
        ("traceparent", view.traceparent.map(String::from)),
        ("cut from", view.cut_from.map(|bytes| count(bytes, "byte"))),
    ];
    output::table(&[], facts.into_iter().filter_map(|(name, value)| Some([name.into(), value?])))?;
    output::line(format_args!("\n{}", view.payload))
}
