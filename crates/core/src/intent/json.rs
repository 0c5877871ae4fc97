//! The JSON of an intent, as it stands in outbox rows, messages and dead letters.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Intent, InvalidIntent};
use crate::Key;

/// Errors quote the input, which can be as large as a message.
const MAX_ERROR_CHARS: usize = 300;

impl Intent {
    /// Reads and [validates](Self::validate) an intent.
    pub fn from_json(bytes: &[u8]) -> Result<Self, InvalidIntent> {
        let text = str::from_utf8(bytes).map_err(|error| InvalidIntent::NotUtf8(error.valid_up_to()))?;
        let text = text.trim_start_matches('\u{feff}');
        if text.trim_start().is_empty() {
            return Err(InvalidIntent::Empty);
        }
        let intent: Self = serde_json::from_str(text).map_err(|error| {
            let cause = Key::from(error.to_string()).to_string().chars().take(MAX_ERROR_CHARS).collect();
            if error.is_data() { InvalidIntent::WrongShape(cause) } else { InvalidIntent::NotJson(cause) }
        })?;
        intent.validate()?;
        Ok(intent)
    }

    /// The intent as compact JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("an intent has only text for member names")
    }
}

/// A hash in the listed form of `fields`, which a key that is not text needs: JSON member names are text.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed<K, F> {
    key: K,
    fields: F,
}

impl Serialize for Intent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if !self.keys.is_empty() {
            map.serialize_entry("keys", &self.keys)?;
        }
        if self.fields.keys().any(|key| key.as_text().is_none()) {
            let listed: Vec<_> = self.fields.iter().map(|(key, fields)| Listed { key, fields }).collect();
            map.serialize_entry("fields", &listed)?;
        } else if !self.fields.is_empty() {
            map.serialize_entry("fields", &self.fields)?;
        }
        if !self.prefixes.is_empty() {
            map.serialize_entry("prefixes", &self.prefixes)?;
        }
        if !self.patterns.is_empty() {
            map.serialize_entry("patterns", &self.patterns)?;
        }
        if !self.tags.is_empty() {
            map.serialize_entry("tags", &self.tags)?;
        }
        map.end()
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Member {
    Keys,
    Fields,
    Prefixes,
    Patterns,
    Tags,
}

impl<'de> Deserialize<'de> for Intent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(IntentVisitor)
    }
}

struct IntentVisitor;

impl<'de> Visitor<'de> for IntentVisitor {
    type Value = Intent;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"an object such as {"keys":["user:42"]}"#)
    }

    /// A repeated member adds to the earlier one, and `null`, which serializers write for an unset
    /// list and SQL for an aggregate of no rows, adds nothing.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Intent, A::Error> {
        let mut intent = Intent::default();
        while let Some(member) = map.next_key()? {
            let list = match member {
                Member::Keys => &mut intent.keys,
                Member::Prefixes => &mut intent.prefixes,
                Member::Tags => &mut intent.tags,
                Member::Patterns => {
                    intent.patterns.extend(map.next_value::<Option<Vec<_>>>()?.unwrap_or_default());
                    continue;
                }
                Member::Fields => {
                    map.next_value_seed(FieldsVisitor(&mut intent.fields))?;
                    continue;
                }
            };
            let mut more = map.next_value::<Option<Vec<Key>>>()?.unwrap_or_default();
            if list.is_empty() { *list = more } else { list.append(&mut more) }
        }
        Ok(intent)
    }
}

struct FieldsVisitor<'a>(&'a mut BTreeMap<Key, Vec<Key>>);

impl FieldsVisitor<'_> {
    fn add(&mut self, key: Key, fields: Vec<Key>) {
        if !fields.is_empty() {
            self.0.entry(key).or_default().extend(fields);
        }
    }
}

impl<'de> de::DeserializeSeed<'de> for FieldsVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for FieldsVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"an object such as {"cart:7":["sku-1"]}"#)
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, fields)) = map.next_entry::<String, _>()? {
            self.add(key.into(), fields);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut seq: A) -> Result<(), A::Error> {
        while let Some(Listed { key, fields }) = seq.next_element()? {
            self.add(key, fields);
        }
        Ok(())
    }
}
