//! Fills a rule's templates from the old and the new row.

use unstale_core::{Intent, Key, Pattern};

use super::template::{Part, Template, escape};
use super::{Operation, Outcome, Rule, Serializer, Target, java};
use crate::value::text::Text;

/// What a source knows about one column of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cell<'a> {
    /// In the source's own encoding, so that only what a template needs is ever decoded.
    Value(&'a [u8]),
    Null,
    /// Completes the sentence "the column …", and says what to change.
    Unknown(&'a str),
}

impl Rule {
    /// Adds what one change makes stale. A row has a cell for each of the rule's columns, and `text`
    /// decodes one. An insert has no old row, and a delete no new one.
    pub fn apply(
        &self,
        table: &str,
        old: Option<&[Cell]>,
        new: Option<&[Cell]>,
        text: impl Fn(usize, &[u8]) -> Text,
        outcome: &mut Outcome,
    ) {
        let is_same = |column: usize| {
            old.zip(new).is_some_and(|(old, new)| {
                old[column] == new[column] && !matches!(old[column], Cell::Unknown(_))
            })
        };
        let operation = match (old, new) {
            (None, _) => Operation::Insert,
            (_, None) => Operation::Delete,
            _ => Operation::Update,
        };
        let is_update = operation == Operation::Update;
        let is_irrelevant =
            is_update && self.config.columns.is_some() && (0..self.columns.len()).all(is_same);
        if is_irrelevant || !self.applies_on(operation) {
            return;
        }
        for target in &self.targets {
            let has_moved = !is_update || !target.templates().flat_map(Template::columns).all(is_same);
            for row in old.into_iter().chain(new.filter(|_| has_moved)) {
                // A NULL builds no key, so it doesn't matter what else is unknown.
                if target.templates().flat_map(Template::columns).any(|column| row[column] == Cell::Null) {
                    continue;
                }
                if let Err((column, cause)) = self.add(target, row, &text, &mut outcome.intent) {
                    let (key, column) = (&target.key().source, &self.columns[column].name);
                    outcome.report(format_args!(
                        "{key} can't be built for {table}: the column {column} {cause}"
                    ));
                }
            }
        }
    }

    fn add(
        &self,
        target: &Target,
        row: &[Cell],
        text: &impl Fn(usize, &[u8]) -> Text,
        intent: &mut Intent,
    ) -> Result<(), (usize, String)> {
        let key = fill(target.key(), row, text)?;
        match target {
            Target::Key(_) => intent.keys.push(self.serialize(key)),
            Target::Field(_, field) => {
                let field = self.serialize(fill(field, row, text)?);
                intent.fields.entry(self.serialize(key)).or_default().push(field);
            }
            Target::Prefix(_) => self.add_prefix(key, intent),
            Target::Tag(_) => intent.tags.push(key.into()),
        }
        Ok(())
    }

    pub(super) fn serialize(&self, text: String) -> Key {
        match self.config.serializer {
            Serializer::Text => text.into(),
            Serializer::Java => java::serialize(&text).into(),
        }
    }

    pub(super) fn add_prefix(&self, prefix: String, intent: &mut Intent) {
        if self.config.serializer == Serializer::Text {
            return intent.prefixes.push(prefix.into());
        }
        // The key's length comes before its text. A shorter prefix deletes more, never less.
        let prefix = java::modified_utf8(&prefix);
        let rest = format!("..{}.*", escape(&prefix[..prefix.len().min(256)]));
        if intent.patterns.last().is_none_or(|last| last.rest() != rest) {
            intent.patterns.push(Pattern::new(java::HEADER, &rest).expect("a short literal is a pattern"));
        }
    }
}

fn fill(
    template: &Template,
    row: &[Cell],
    text: &impl Fn(usize, &[u8]) -> Text,
) -> Result<String, (usize, String)> {
    let mut filled = String::with_capacity(template.source.len() + 16);
    for part in &template.parts {
        match *part {
            Part::Literal(ref literal) => filled += literal,
            Part::Column(column, style) => {
                let value = match row[column] {
                    Cell::Value(raw) => text(column, raw),
                    Cell::Unknown(cause) => Err(cause.into()),
                    Cell::Null => unreachable!("a row with a NULL is passed over"),
                };
                let styled = value.and_then(|value| match style {
                    Some(style) => style.apply(&value),
                    None => Ok(value),
                });
                filled += &styled.map_err(|cause| (column, cause))?;
            }
        }
    }
    Ok(filled)
}
