mod json;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::{Key, Pattern};

/// What the Redis key of every tag starts with.
pub const TAG_PREFIX: &str = "unstale:tag:";

/// The Redis key that stands for a tag.
pub fn tag_key(tag: &[u8]) -> Key {
    [TAG_PREFIX.as_bytes(), tag].concat().into()
}

/// What a write makes stale: keys, hash fields, prefixes and tags.
///
/// ```
/// use unstale_core::Intent;
///
/// let intent = Intent::key("user:42").and(Intent::field("cart:7", "sku-1"));
/// assert_eq!(intent.to_json(), r#"{"keys":["user:42"],"fields":{"cart:7":["sku-1"]}}"#);
/// assert_eq!(Intent::from_json(intent.to_json().as_bytes())?, intent);
/// # Ok::<(), unstale_core::InvalidIntent>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Intent {
    /// Keys to delete.
    pub keys: Vec<Key>,
    /// Fields to delete, by the key of their hash.
    pub fields: BTreeMap<Key, Vec<Key>>,
    /// Every key that starts with one of these is deleted. They are literal text, never globs.
    pub prefixes: Vec<Key>,
    /// Every key that matches one of these is deleted. Capture sends them for a truncated table.
    pub patterns: Vec<Pattern>,
    /// Tags whose keys (see [`tag_key`]) are deleted.
    pub tags: Vec<Key>,
}

/// Why something is not an intent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidIntent {
    /// There were no bytes at all.
    #[error(r#"it is empty; an intent is JSON such as {{"keys":["user:42"]}}"#)]
    Empty,
    /// The bytes are not text.
    #[error(r#"it is not UTF-8 (at byte {0}); write a binary key as {{"base64":"…"}}"#)]
    NotUtf8(usize),
    /// The text is not JSON.
    #[error("it is not JSON: {0}")]
    NotJson(String),
    /// The JSON has another shape.
    #[error("{0}")]
    WrongShape(String),
    /// There is nothing to delete.
    #[error("it names no key, field, prefix or tag")]
    NoTarget,
    /// A prefix is empty.
    #[error("it has an empty prefix, which would delete every key")]
    EmptyPrefix,
}

impl Intent {
    /// Deletes one key.
    pub fn key(key: impl Into<Key>) -> Self {
        Self::keys([key])
    }

    /// Deletes several keys.
    pub fn keys(keys: impl IntoIterator<Item = impl Into<Key>>) -> Self {
        Self { keys: keys.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Deletes one field of a hash.
    pub fn field(key: impl Into<Key>, field: impl Into<Key>) -> Self {
        Self { fields: [(key.into(), vec![field.into()])].into(), ..Self::default() }
    }

    /// Deletes every key that starts with `prefix`, which takes a scan of the whole of Redis.
    pub fn prefix(prefix: impl Into<Key>) -> Self {
        Self { prefixes: vec![prefix.into()], ..Self::default() }
    }

    /// Deletes every key that matches `pattern`, which takes a scan of the whole of Redis.
    pub fn pattern(pattern: Pattern) -> Self {
        Self { patterns: vec![pattern], ..Self::default() }
    }

    /// Deletes a tag's key, and so invalidates every cache entry that carries the tag.
    pub fn tag(tag: impl Into<Key>) -> Self {
        Self { tags: vec![tag.into()], ..Self::default() }
    }

    /// Deletes what either intent does.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.merge(other);
        self
    }

    /// Adds the targets of `other`.
    pub fn merge(&mut self, other: Self) {
        self.keys.extend(other.keys);
        for (key, fields) in other.fields {
            self.fields.entry(key).or_default().extend(fields);
        }
        self.prefixes.extend(other.prefixes);
        self.patterns.extend(other.patterns);
        self.tags.extend(other.tags);
    }

    /// How many keys, fields, prefixes, patterns and tags it names.
    pub fn len(&self) -> usize {
        let fields: usize = self.fields.values().map(Vec::len).sum();
        self.keys.len() + fields + self.prefixes.len() + self.patterns.len() + self.tags.len()
    }

    /// Whether it has prefixes or patterns, whose keys only a scan can find.
    pub fn needs_scan(&self) -> bool {
        !self.prefixes.is_empty() || !self.patterns.is_empty()
    }

    /// Whether it names nothing, and so is not [valid](Self::validate).
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Checks that it has a target and no empty prefix.
    pub fn validate(&self) -> Result<(), InvalidIntent> {
        if self.is_empty() {
            return Err(InvalidIntent::NoTarget);
        }
        if self.prefixes.iter().any(|prefix| prefix.is_empty()) {
            return Err(InvalidIntent::EmptyPrefix);
        }
        Ok(())
    }

    /// Whether it deletes this Redis key, or fields of it.
    pub fn covers(&self, key: &[u8]) -> bool {
        let tag = key.strip_prefix(TAG_PREFIX.as_bytes());
        self.keys.iter().chain(self.fields.keys()).any(|own| **own == *key)
            || self.prefixes.iter().any(|prefix| key.starts_with(prefix))
            || self.patterns.iter().any(|pattern| pattern.matches(key))
            || self.tags.iter().any(|own| Some(&**own) == tag)
    }

    /// Splits it into intents whose JSON takes at most `max_bytes`. A single target that is larger
    /// gets an intent of its own.
    pub fn split(self, max_bytes: usize) -> Vec<Self> {
        let fields = self
            .fields
            .into_iter()
            .flat_map(|(key, fields)| fields.into_iter().map(move |field| Self::field(key.clone(), field)));
        let singles = (self.keys.into_iter().map(Self::key))
            .chain(fields)
            .chain(self.prefixes.into_iter().map(Self::prefix))
            .chain(self.patterns.into_iter().map(Self::pattern))
            .chain(self.tags.into_iter().map(Self::tag));
        let mut parts: Vec<Self> = Vec::new();
        let mut room = 0;
        for single in singles {
            let size = single.merged_size();
            match parts.last_mut() {
                Some(part) if size <= room => part.merge(single),
                _ => {
                    parts.push(single);
                    room = max_bytes;
                }
            }
            room = room.saturating_sub(size);
        }
        parts
    }

    /// At least what a one-target intent adds to the JSON of any other.
    fn merged_size(&self) -> usize {
        // One binary hash key turns all of `fields` into its longer, listed form.
        let listed_form = if self.fields.is_empty() { 0 } else { r#"{"key":,"fields":}"#.len() };
        self.to_json().len() + listed_form
    }
}

impl FromIterator<Intent> for Intent {
    fn from_iter<I: IntoIterator<Item = Intent>>(intents: I) -> Self {
        intents.into_iter().fold(Self::default(), Self::and)
    }
}

impl AsRef<Intent> for Intent {
    fn as_ref(&self) -> &Intent {
        self
    }
}
