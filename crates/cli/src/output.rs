//! What commands print on standard output.

use std::fmt::Display;
use std::io::{ErrorKind, Write, stdout};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use unstale_core::{Intent, Key};

/// How many of an intent's targets a line of text names.
const MAX_TARGETS: usize = 5;

/// Nobody reads standard output any more, as after `| head`.
#[derive(Debug)]
pub struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for Closed {}

pub fn bytes(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Closed.into()),
        result => result.context("can't write to standard output"),
    }
}

/// `println!`, without its panic.
pub fn line(text: impl Display) -> anyhow::Result<()> {
    bytes(format!("{text}\n").as_bytes())
}

pub fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    line(serde_json::to_string(value)?)
}

/// Aligned columns, under a header unless that is empty.
pub fn table(
    header: &[&str],
    rows: impl IntoIterator<Item: IntoIterator<Item = String>>,
) -> anyhow::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(printable).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    line(table.trim_fmt())
}

/// A bar on standard error that shows only on a terminal, and goes away when dropped.
pub fn progress_bar(doing: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} {eta}");
    let bar = ProgressBar::new(total).with_style(style.expect("the template is valid"));
    bar.with_message(doing).with_finish(ProgressFinish::AndClear)
}

/// The same, for work of unknown length.
pub fn spinner(doing: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(doing).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// Text from elsewhere, as one line that can't steer a terminal.
pub fn printable(text: impl Into<Key>) -> String {
    text.into().to_string()
}

/// The start of a long text.
pub fn clipped(text: impl AsRef<[u8]>, max_chars: usize) -> String {
    let text = text.as_ref();
    let mut clipped = printable(&text[..text.len().min((max_chars + 1) * char::MAX.len_utf8())]);
    if let Some((end, _)) = clipped.char_indices().nth(max_chars) {
        clipped.replace_range(end.., "…");
    }
    clipped
}

/// An intent in a few words.
pub fn targets(intent: &Intent) -> String {
    let name = |key: &Key| clipped(key, 100);
    let fields =
        intent.fields.iter().flat_map(|(hash, fields)| fields.iter().map(move |field| (hash, field)));
    let mut words: Vec<_> = (intent.keys.iter().map(name))
        .chain(fields.map(|(hash, field)| format!("field {} of {}", name(field), name(hash))))
        .chain(intent.prefixes.iter().map(|prefix| format!("prefix {}", name(prefix))))
        .chain(
            intent
                .patterns
                .iter()
                .map(|own| format!("pattern {}{}", name(own.prefix()), clipped(own.rest(), 100))),
        )
        .chain(intent.tags.iter().map(|tag| format!("tag {}", name(tag))))
        .take(MAX_TARGETS)
        .collect();
    if intent.len() > MAX_TARGETS {
        words.push(format!("and {} more", intent.len() - MAX_TARGETS));
    }
    words.join(", ")
}

pub fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

/// A length of time, to the precision that a person cares for.
pub fn span(span: Duration) -> String {
    let whole =
        |unit| humantime::format_duration(Duration::from_secs(span.as_secs() / unit * unit)).to_string();
    match span.as_secs() {
        0 => format!("{:.1}ms", span.as_secs_f64() * 1e3),
        1..60 => format!("{:.1}s", span.as_secs_f64()),
        60..3600 => whole(1),
        3600..86400 => whole(60),
        86400.. => whole(3600),
    }
}

pub fn ago(time: SystemTime) -> String {
    format!("{} ago", span(time.elapsed().unwrap_or_default()))
}

/// `1 row`, `2 rows`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

#[test]
fn clipped_text_stays_text() {
    assert_eq!(clipped("a\x1b[2J", 100), r"a\u{1b}[2J");
    assert_eq!(clipped("𝄞".repeat(3), 3), "𝄞𝄞𝄞");
    assert_eq!(clipped("𝄞".repeat(1000), 3), "𝄞𝄞𝄞…");
}
