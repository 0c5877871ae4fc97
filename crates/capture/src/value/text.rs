//! Writes values as docs/rules.md says. An error completes the sentence "the column …".

use jiff::SignedDuration;
use jiff::civil::{DateTime, date};

pub(crate) type Text = Result<String, String>;

/// No database's decimal has more digits, and an exponent could otherwise ask for gigabytes.
const MAX_DIGITS: usize = 2000;

pub(crate) fn unfit(what: &str) -> String {
    format!("is {what}, which has no one text and so can't be part of a key")
}

pub(crate) fn mismatch(expected: &str) -> String {
    format!("has a value that is not {expected}; check the rule's `types`")
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(crate) fn is_integer(text: &str) -> bool {
    is_digits(text.strip_prefix('-').unwrap_or(text))
}

pub(crate) fn integer(text: &str) -> Text {
    match text {
        "true" => Ok("1".into()),
        "false" => Ok("0".into()),
        _ => text.parse::<i128>().map(|number| number.to_string()).map_err(|_| mismatch("an integer")),
    }
}

/// Writes out an exponent, and pads the fraction to `scale`.
pub(crate) fn decimal(text: &str, scale: Option<u32>) -> Text {
    let invalid = || mismatch("a decimal");
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (sign, number) = number.strip_prefix('-').map_or(("", number), |number| ("-", number));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits = [whole, fraction].concat();
    let own_scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().map_err(|_| invalid())?);
    let scale = own_scale.max(scale.unwrap_or(0).into());
    if !is_digits(&digits) || scale.max(-own_scale) > MAX_DIGITS as i64 {
        return Err(invalid());
    }
    digits.extend((own_scale..scale).map(|_| '0'));
    let digits = format!("{:0>1$}", digits.trim_start_matches('0'), scale as usize + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
    Ok([sign, whole, if fraction.is_empty() { "" } else { "." }, fraction].concat())
}

/// A decimal from its digits as a big-endian, two's-complement integer.
pub(crate) fn unscaled_decimal(bytes: &[u8], scale: i64) -> Text {
    if bytes.len() > MAX_DIGITS / 2 {
        return Err(mismatch("a decimal"));
    }
    decimal(&format!("{}e{}", num_bigint::BigInt::from_signed_bytes_be(bytes), scale.saturating_neg()), None)
}

pub(crate) fn binary(bytes: &[u8], width: usize) -> String {
    let mut text = hex::encode(bytes);
    text.extend((bytes.len()..width).map(|_| "00"));
    text
}

/// From 32 hexadecimal digits, with or without hyphens.
pub(crate) fn uuid(text: &str) -> Text {
    let hex = text.replace('-', "").to_ascii_lowercase();
    if hex.len() != 32 || !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(mismatch("a UUID"));
    }
    Ok([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

/// The label of an `ENUM` by its number. Zero is MySQL's invalid value.
pub(crate) fn label(labels: &[String], number: u64) -> Text {
    let Some(index) = number.checked_sub(1) else { return Ok(String::new()) };
    labels.get(index as usize).cloned().ok_or_else(unlisted)
}

/// The labels of a `SET` by their bits.
pub(crate) fn labels(labels: &[String], bits: u64) -> Text {
    let chosen = (0..64).filter(|bit| bits >> bit & 1 == 1).map(|bit| labels.get(bit).map(String::as_str));
    Ok(chosen.collect::<Option<Vec<_>>>().ok_or_else(unlisted)?.join(","))
}

fn unlisted() -> String {
    "has a label that its type does not list; give the labels in the rule's `types`, as enum('a','b')".into()
}

/// A time, or a date and time, without the zeros that end its fraction.
pub(crate) fn trim_fraction(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}

/// A time of day, or MySQL's `TIME`, which can be negative and pass 24 hours.
pub(crate) fn time(since_midnight: SignedDuration) -> String {
    let sign = if since_midnight.is_negative() { "-" } else { "" };
    let (seconds, nanos) = (since_midnight.as_secs().unsigned_abs(), since_midnight.subsec_nanos().abs());
    let text = format!("{sign}{:02}:{:02}:{:02}.{nanos:09}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    trim_fraction(&text).into()
}

pub(crate) fn after_epoch(since: SignedDuration) -> Result<DateTime, String> {
    date(1970, 1, 1).at(0, 0, 0, 0).checked_add(since).map_err(|_| mismatch("a date"))
}

pub(crate) fn date_time(value: DateTime) -> String {
    format!("{} {}", value.date(), value.time())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_keep_their_scale_and_lose_their_exponent() {
        let cases = [("12.50", None, "12.50"), ("0E-8", None, "0.00000000"), ("-1.5E-3", None, "-0.0015")];
        for (text, scale, expected) in
            cases.into_iter().chain([("1.2E3", Some(2), "1200.00"), ("007", None, "7")])
        {
            assert_eq!(decimal(text, scale).unwrap(), expected);
        }
        assert_eq!(unscaled_decimal(&[0x04, 0xe2], 2).unwrap(), "12.50");
        assert_eq!(unscaled_decimal(&[0xfb], 2).unwrap(), "-0.05");
        assert!(decimal("1e999999999", None).is_err() && decimal("NaN", None).is_err());
    }

    #[test]
    fn times_lose_only_the_zeros_of_their_fraction() {
        assert_eq!(time(SignedDuration::from_millis(-90_000_500)), "-25:00:00.5");
        assert_eq!(time(SignedDuration::from_secs(36_000)), "10:00:00");
        assert_eq!(
            date_time(after_epoch(SignedDuration::from_millis(-880)).unwrap()),
            "1969-12-31 23:59:59.12"
        );
    }
}
