//! Column types, and the one text that a value has in a key whichever source it came from.

pub(crate) mod text;

/// What matters about a column's type for writing its values in keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Integer,
    /// `BIGINT UNSIGNED`, whose upper half Debezium sends as negative numbers.
    Unsigned,
    Boolean,
    Bit,
    Decimal {
        scale: Option<u32>,
    },
    Text,
    /// Text that is padded with spaces.
    Char,
    Enum(Vec<String>),
    Set(Vec<String>),
    Uuid,
    /// `width` is what zero bytes pad it to.
    Binary {
        width: usize,
    },
    Date,
    /// `digits` are those of the fraction, by which Debezium picks its unit.
    Time {
        digits: u32,
    },
    /// `zoned` is MySQL's `TIMESTAMP`, which Canal writes in its own time zone.
    DateTime {
        digits: u32,
        zoned: bool,
    },
    /// A type with no one text, such as a float or JSON.
    Unfit(String),
}

impl Type {
    /// Reads a type as MySQL or PostgreSQL spell it.
    pub fn parse(sql: &str) -> Self {
        let (head, rest) = sql.split_once('(').unwrap_or((sql, ""));
        let (arguments, tail) = rest.rsplit_once(')').unwrap_or((rest, ""));
        let words = format!("{head} {tail}").to_lowercase();
        let has = |word| words.split_whitespace().any(|own| own == word);
        let number = |index| arguments.split(',').nth(index).and_then(|text| text.trim().parse::<u32>().ok());
        match words.split_whitespace().next().unwrap_or_default() {
            _ if words.contains("[]") => Self::Unfit("an array".into()),
            "bigint" if has("unsigned") => Self::Unsigned,
            "serial" => Self::Unsigned,
            "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "bigint" | "year" | "int2"
            | "int4" | "int8" | "smallserial" | "bigserial" | "oid" => Self::Integer,
            "bool" | "boolean" => Self::Boolean,
            "bit" if !has("varying") => Self::Bit,
            "decimal" | "numeric" | "dec" | "fixed" => {
                Self::Decimal { scale: number(1).or(number(0).map(|_| 0)) }
            }
            "char" | "character" | "nchar" | "bpchar" if !has("varying") => Self::Char,
            "character" | "varchar" | "nvarchar" | "text" | "tinytext" | "mediumtext" | "longtext"
            | "citext" | "name" | "inet" | "cidr" | "macaddr" => Self::Text,
            "enum" => Self::Enum(labels(arguments)),
            "set" => Self::Set(labels(arguments)),
            "uuid" => Self::Uuid,
            "binary" => Self::Binary { width: number(0).unwrap_or(0).min(255) as usize },
            "varbinary" | "blob" | "tinyblob" | "mediumblob" | "longblob" | "bytea" => {
                Self::Binary { width: 0 }
            }
            "date" => Self::Date,
            "time" if !has("with") => Self::Time { digits: number(0).unwrap_or(6) },
            "datetime" => Self::DateTime { digits: number(0).unwrap_or(0), zoned: false },
            "timestamp" | "timestamptz" => Self::DateTime { digits: number(0).unwrap_or(6), zoned: true },
            _ => Self::Unfit(format!("of type {}", words.split_whitespace().collect::<Vec<_>>().join(" "))),
        }
    }

    /// A regular expression for the text of its values, unless that can be anything.
    pub fn shape(&self) -> Option<&'static str> {
        Some(match self {
            Self::Integer | Self::Unsigned | Self::Boolean | Self::Bit => "-?[0-9]+",
            Self::Decimal { .. } => r"-?[0-9]+(\.[0-9]+)?",
            Self::Uuid => "[0-9a-f-]{36}",
            Self::Binary { .. } => "([0-9a-f]{2})*",
            Self::Date => "[0-9-]{10}",
            Self::Time { .. } => "-?[0-9]+:[0-9]{2}:[0-9.]+",
            Self::DateTime { .. } => "[0-9-]{10} [0-9]{2}:[0-9]{2}:[0-9.]+",
            Self::Text | Self::Char | Self::Enum(_) | Self::Set(_) | Self::Unfit(_) => return None,
        })
    }
}

/// The labels in `'a','it''s','x,y'`.
fn labels(list: &str) -> Vec<String> {
    let mut labels = Vec::new();
    let mut characters = list.chars().peekable();
    while let Some(quote) = characters.find(|character| matches!(character, '\'' | '"')) {
        let mut label = String::new();
        while let Some(character) = characters.next() {
            match character {
                '\\' => label.extend(characters.next()),
                _ if character == quote && characters.next_if_eq(&quote).is_none() => break,
                _ => label.push(character),
            }
        }
        labels.push(label);
    }
    labels
}

#[test]
fn reads_the_types_of_both_databases() {
    let cases = [
        ("BIGINT(16) unsigned zerofill", Type::Unsigned),
        ("numeric(10, 2)", Type::Decimal { scale: Some(2) }),
        ("numeric", Type::Decimal { scale: None }),
        ("character varying(20)", Type::Text),
        ("character(20)", Type::Char),
        ("timestamp(3) with time zone", Type::DateTime { digits: 3, zoned: true }),
        ("enum('a','it''s','x,(y)')", Type::Enum(vec!["a".into(), "it's".into(), "x,(y)".into()])),
        ("integer[]", Type::Unfit("an array".into())),
        ("DOUBLE PRECISION(10,7)", Type::Unfit("of type double precision".into())),
    ];
    for (sql, expected) in cases {
        assert_eq!(Type::parse(sql), expected, "{sql}");
    }
}
