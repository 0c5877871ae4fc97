//! How the binlog stores each type.

use jiff::SignedDuration;
use mysql_async::consts::ColumnType::{self, *};
use mysql_common::binlog::decimal::Decimal;

use super::catalog::Charset;
use crate::value::Type;
use crate::value::text::{self, Text, mismatch};

pub(super) struct Column {
    /// Empty unless the binlog has full metadata.
    pub name: String,
    pub wire: ColumnType,
    pub column_type: Type,
    size: Size,
    metadata: [usize; 2],
    is_unsigned: bool,
    charset: Charset,
}

enum Size {
    Fixed(usize),
    /// The value starts with its length, in this many bytes.
    Counted(usize),
}

impl Column {
    pub fn new(
        name: String,
        wire: ColumnType,
        metadata: &[u8],
        is_unsigned: bool,
        charset: Charset,
        labels: Vec<Vec<u8>>,
    ) -> Option<Self> {
        let metadata @ [first, second] =
            [0, 1].map(|index| metadata.get(index).copied().unwrap_or_default().into());
        let fraction = usize::div_ceil(first, 2);
        let date_time = Type::DateTime { digits: 6, zoned: false };
        let string = |text, width| if charset == Charset::Binary { Type::Binary { width } } else { text };
        let labelled = |make: fn(Vec<String>) -> Type| {
            let labels: Result<_, _> = labels.iter().map(|label| charset.decode(label)).collect();
            labels.map_or_else(|_| Type::Unfit("in a character set that is not known".into()), make)
        };
        let unfit = |what: &str| Type::Unfit(what.into());
        let (size, column_type) = match wire {
            MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR => (Size::Fixed(1), Type::Integer),
            MYSQL_TYPE_SHORT => (Size::Fixed(2), Type::Integer),
            MYSQL_TYPE_INT24 => (Size::Fixed(3), Type::Integer),
            MYSQL_TYPE_LONG => (Size::Fixed(4), Type::Integer),
            MYSQL_TYPE_LONGLONG => (Size::Fixed(8), Type::Integer),
            MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => (Size::Fixed(first), unfit("a float")),
            MYSQL_TYPE_NEWDECIMAL => {
                // Nine digits take four bytes, on each side of the point.
                let bytes = |digits: usize| digits / 9 * 4 + (digits % 9).div_ceil(2);
                (
                    Size::Fixed(bytes(first.checked_sub(second)?) + bytes(second)),
                    Type::Decimal { scale: Some(second as u32) },
                )
            }
            MYSQL_TYPE_BIT => (Size::Fixed(second + first.div_ceil(8)), Type::Bit),
            MYSQL_TYPE_NEWDATE => (Size::Fixed(3), Type::Date),
            MYSQL_TYPE_TIME2 => (Size::Fixed(3 + fraction), Type::Time { digits: 6 }),
            MYSQL_TYPE_DATETIME2 => (Size::Fixed(5 + fraction), date_time),
            MYSQL_TYPE_TIMESTAMP2 => (Size::Fixed(4 + fraction), date_time),
            MYSQL_TYPE_ENUM => (Size::Fixed(second), labelled(Type::Enum)),
            MYSQL_TYPE_SET => (Size::Fixed(second), labelled(Type::Set)),
            MYSQL_TYPE_VARCHAR => (Size::Counted(if second > 0 { 2 } else { 1 }), string(Type::Text, 0)),
            // Two bits of the first byte, inverted, are the top of the width.
            MYSQL_TYPE_STRING => {
                (Size::Counted(if first & 0x30 == 0x30 { 1 } else { 2 }), string(Type::Char, second))
            }
            MYSQL_TYPE_BLOB => (Size::Counted(first), string(Type::Text, 0)),
            MYSQL_TYPE_JSON => (Size::Counted(first), unfit("JSON")),
            MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_VECTOR => (Size::Counted(first), unfit("a geometry or vector")),
            _ => return None,
        };
        Some(Self { name, wire, column_type, size, metadata, is_unsigned, charset })
    }

    /// Takes this column's value off the front of a row.
    pub fn cut<'a>(&self, input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = match self.size {
            Size::Fixed(length) => length,
            Size::Counted(bytes) => little_endian(input.split_off(..bytes)?) as usize,
        };
        input.split_off(..length)
    }

    pub fn text(&self, raw: &[u8]) -> Text {
        let number = || little_endian(raw);
        Ok(match (&self.column_type, self.wire) {
            (Type::Unfit(what), _) => return Err(text::unfit(what)),
            (_, MYSQL_TYPE_YEAR) => (if number() == 0 { 0 } else { 1900 + number() }).to_string(),
            (Type::Integer, _) if self.is_unsigned => number().to_string(),
            (Type::Integer, _) => {
                let spare = 64 - 8 * raw.len();
                ((number() << spare).cast_signed() >> spare).to_string()
            }
            (Type::Decimal { scale }, _) => {
                let decimal = Decimal::read_bin(raw, self.metadata[0], self.metadata[1], false);
                text::decimal(&decimal.map_err(|_| mismatch("a decimal"))?.to_string(), *scale)?
            }
            (Type::Bit, _) => big_endian(raw).to_string(),
            (Type::Enum(labels), _) => text::label(labels, number())?,
            (Type::Set(labels), _) => text::labels(labels, number())?,
            (Type::Binary { width }, _) => text::binary(raw, *width),
            (Type::Uuid, _) => text::uuid(&text::binary(raw, 16))?,
            (Type::Date, _) => format!("{:04}-{:02}-{:02}", number() >> 9, number() >> 5 & 15, number() & 31),
            (Type::Time { .. }, _) => {
                let signed = big_endian(raw).cast_signed() - (1 << (8 * raw.len() - 1));
                let time = clock(signed.unsigned_abs(), raw.len() - 3, 10);
                text::time(if signed < 0 { -time } else { time })
            }
            (_, MYSQL_TYPE_DATETIME2) => {
                let day = big_endian(&raw[..5]) >> 17 & 0x3f_ffff;
                let (year, month, time) =
                    ((day >> 5) / 13, (day >> 5) % 13, clock(big_endian(raw), raw.len() - 5, 5));
                format!("{year:04}-{month:02}-{:02} {}", day & 31, text::time(time))
            }
            (_, MYSQL_TYPE_TIMESTAMP2) if big_endian(raw) == 0 => "0000-00-00 00:00:00".into(),
            (_, MYSQL_TYPE_TIMESTAMP2) => {
                let seconds = SignedDuration::from_secs(big_endian(&raw[..4]).cast_signed());
                text::date_time(text::after_epoch(seconds + fraction(big_endian(raw), raw.len() - 4))?)
            }
            (Type::Char, _) => self.charset.decode(raw)?.trim_end_matches(' ').into(),
            _ => self.charset.decode(raw)?,
        })
    }
}

/// Reads hours, six bits each of minutes and seconds, and a fraction, from the low end of `packed`.
fn clock(packed: u64, fraction_bytes: usize, hour_bits: u32) -> SignedDuration {
    let whole = packed >> (8 * fraction_bytes);
    let seconds = (whole >> 12 & ((1 << hour_bits) - 1)) * 3600 + (whole >> 6 & 63) * 60 + (whole & 63);
    SignedDuration::from_secs(seconds.cast_signed()) + fraction(packed, fraction_bytes)
}

/// Each byte of a fraction adds two digits.
fn fraction(packed: u64, bytes: usize) -> SignedDuration {
    let digits = packed & ((1 << (8 * bytes)) - 1);
    SignedDuration::from_micros((digits * 1_000_000 / 100u64.pow(bytes as u32)).cast_signed())
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}
