//! Debezium's encodings: dates as numbers, decimals and bits as base64.

use std::collections::BTreeMap;

use jiff::{SignedDuration, civil, fmt::temporal::Pieces};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::Scalar;
use super::plain_value::{self, base64};
use crate::rules::Column;
use crate::value::Type;
use crate::value::text::{self, Text, mismatch};

/// The most digits that pass through a double unharmed.
const DOUBLE_DIGITS: usize = 15;

/// The schema of a column.
#[derive(Deserialize)]
pub(super) struct Field<'a> {
    pub field: String,
    #[serde(borrow)]
    pub default: Option<&'a RawValue>,
    r#type: String,
    /// The logical type.
    name: Option<String>,
    #[serde(default)]
    parameters: BTreeMap<String, String>,
}

/// The columns in a message's schema.
pub(super) fn fields(schema: &RawValue) -> Result<Vec<Field<'_>>, String> {
    #[derive(Deserialize)]
    struct Struct<'a> {
        field: Option<String>,
        #[serde(borrow)]
        fields: Option<&'a RawValue>,
    }
    fn list<'a, T: Deserialize<'a>>(of: &Struct<'a>) -> serde_json::Result<Vec<T>> {
        of.fields.map_or(Ok(Vec::new()), |raw| serde_json::from_str(raw.get()))
    }
    let read = || {
        let members: Vec<Struct> = list(&serde_json::from_str(schema.get())?)?;
        let row = members.iter().find(|member| matches!(member.field.as_deref(), Some("before" | "after")));
        row.map_or(Ok(Vec::new()), list)
    };
    read().map_err(|error| format!("its `schema` can't be read: {error}"))
}

impl Field<'_> {
    pub fn column_type(&self) -> Type {
        let date_time = |digits| Type::DateTime { digits, zoned: false };
        match self.name.as_deref().map_or(&*self.r#type, |name| name.rsplit('.').next().unwrap_or(name)) {
            "int8" | "int16" | "int32" | "int64" | "Year" => Type::Integer,
            "boolean" => Type::Boolean,
            "string" | "Enum" | "EnumSet" => Type::Text,
            "bytes" => Type::Binary { width: 0 },
            "Bits" => Type::Bit,
            "Uuid" => Type::Uuid,
            "Decimal" | "VariableScaleDecimal" => {
                Type::Decimal { scale: self.parameters.get("scale").and_then(|scale| scale.parse().ok()) }
            }
            "Date" | "IsoDate" => Type::Date,
            "Time" | "IsoTime" => Type::Time { digits: 3 },
            "MicroTime" => Type::Time { digits: 6 },
            "NanoTime" => Type::Time { digits: 9 },
            "Timestamp" | "ZonedTimestamp" | "IsoTimestamp" => date_time(3),
            "MicroTimestamp" => date_time(6),
            "NanoTimestamp" => date_time(9),
            other => Type::Unfit(format!("of type {}", other.to_lowercase())),
        }
    }
}

pub(super) fn text(value: Scalar, column: &Column, field: Option<&Field>, is_postgres: bool) -> Text {
    // A logical type fixes the encoding. A plain one, such as int64, says less than the rule does.
    let column_type = match (field, &column.declared) {
        (Some(field), declared) if field.name.is_some() || declared.is_none() => field.column_type(),
        (_, Some(Type::Time { .. })) if !is_postgres => Type::Time { digits: 6 },
        (_, Some(declared)) => declared.clone(),
        (_, None) => return plain_value::untyped(value, column),
    };
    let count = |raw: &str| raw.parse::<i64>().map_err(|_| mismatch("a date or time"));
    let duration = |raw, digits| {
        count(raw).map(match digits {
            0..=3 => SignedDuration::from_millis,
            4..=6 => SignedDuration::from_micros,
            _ => SignedDuration::from_nanos,
        })
    };
    match (&column_type, &value) {
        (Type::Decimal { .. }, Scalar::Nested(raw)) => {
            #[derive(Deserialize)]
            struct Variable {
                scale: i64,
                value: String,
            }
            let Variable { scale, value } = serde_json::from_str(raw).map_err(|_| mismatch("a decimal"))?;
            text::unscaled_decimal(&base64(&value)?, scale)
        }
        (Type::Decimal { scale }, Scalar::String(raw)) if is_unscaled(raw, *scale, field) => {
            let scale = scale.ok_or("needs its scale in the rule's `types`, as in decimal(10,2)")?;
            text::unscaled_decimal(&base64(raw)?, scale.into())
        }
        (Type::Decimal { .. }, Scalar::Bare(raw))
            if field.is_some_and(|field| field.name.is_none())
                && raw.bytes().filter(u8::is_ascii_digit).count() > DOUBLE_DIGITS =>
        {
            Err("may have lost digits; set the connector's decimal.handling.mode=precise".into())
        }
        (Type::Bit, Scalar::String(raw)) => {
            Ok(num_bigint::BigUint::from_bytes_le(&base64(raw.get(..1000).unwrap_or(raw))?).to_string())
        }
        (Type::Date, Scalar::Bare(raw)) => {
            let since = SignedDuration::from_secs(count(raw)?.saturating_mul(86_400));
            Ok(text::after_epoch(since)?.date().to_string())
        }
        (Type::Time { digits }, Scalar::Bare(raw)) => Ok(text::time(duration(raw, *digits)?)),
        (Type::DateTime { digits, .. }, Scalar::Bare(raw)) => {
            text::after_epoch(duration(raw, *digits)?).map(text::date_time)
        }
        (Type::DateTime { .. }, Scalar::String(raw)) => utc(raw).ok_or_else(|| mismatch("a date and time")),
        (Type::Date | Type::Time { .. }, Scalar::String(raw)) => {
            Ok(text::trim_fraction(raw.trim_end_matches('Z')).into())
        }
        _ => plain_value::typed(value, &column_type),
    }
}

/// Whether a decimal is base64, rather than the text of `decimal.handling.mode=string`.
fn is_unscaled(raw: &str, scale: Option<u32>, field: Option<&Field>) -> bool {
    match field {
        Some(field) => field.r#type == "bytes",
        None => !(raw.contains('.') || scale.unwrap_or(0) == 0 && text::is_integer(raw)),
    }
}

fn utc(iso: &str) -> Option<String> {
    let pieces = Pieces::parse(iso).ok()?;
    let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
    let local = civil::DateTime::from_parts(pieces.date(), pieces.time()?);
    local.checked_sub(SignedDuration::from_secs(offset.into())).ok().map(text::date_time)
}
