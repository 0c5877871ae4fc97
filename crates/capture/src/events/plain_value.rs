//! Values that an event writes much as MySQL would, and those whose type nobody gave.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::json::Scalar;
use crate::rules::Column;
use crate::value::Type;
use crate::value::text::{self, Text, mismatch};

/// Binary values are base64, and `ENUM` and `SET` are labels.
pub(super) fn typed(value: Scalar, column_type: &Type) -> Text {
    let raw = value.as_str();
    match (column_type, &value) {
        (Type::Unfit(what), _) => Err(text::unfit(what)),
        (Type::Set(_), Scalar::Nested(list)) => serde_json::from_str::<Vec<String>>(list)
            .map(|labels| labels.join(","))
            .map_err(|_| mismatch("a set")),
        (_, Scalar::Nested(_)) => Err(text::unfit("JSON")),
        (Type::Unsigned, _) if raw.starts_with('-') => raw
            .parse()
            .map(|number: i64| number.cast_unsigned().to_string())
            .map_err(|_| mismatch("an integer")),
        (Type::Integer | Type::Unsigned | Type::Boolean | Type::Bit, _) => text::integer(raw),
        (Type::Decimal { scale }, _) => text::decimal(raw, *scale),
        (Type::Text | Type::Enum(_) | Type::Set(_), _) => Ok(raw.into()),
        (Type::Char, _) => Ok(raw.trim_end_matches(' ').into()),
        (Type::Uuid, _) => text::uuid(raw),
        (Type::Binary { width }, _) => Ok(text::binary(&base64(raw)?, *width)),
        (_, Scalar::Bare(_)) => Err(mismatch("a date or time")),
        (Type::Date | Type::Time { .. } | Type::DateTime { .. }, _) => Ok(text::trim_fraction(raw).into()),
    }
}

/// Text is taken as text and a whole number as an integer.
pub(super) fn untyped(value: Scalar, column: &Column) -> Text {
    match value {
        Scalar::String(text) => {
            column.learn(&Type::Text);
            Ok(text)
        }
        Scalar::Bare(raw) => {
            let doubt =
                "has a fraction: a float can't be part of a key, and a decimal must be in the rule's `types`";
            text::integer(raw).inspect(|_| column.learn(&Type::Integer)).map_err(|_| doubt.into())
        }
        Scalar::Nested(_) => {
            Err("is JSON, which can't be part of a key, or of a type that must be in the rule's `types`"
                .into())
        }
    }
}

pub(super) fn base64(text: &str) -> Result<Vec<u8>, String> {
    STANDARD.decode(text).map_err(|_| mismatch("base64"))
}
