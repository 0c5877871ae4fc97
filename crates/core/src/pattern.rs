use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::Key;

/// Keeps a message from taking more than this for each pattern in it.
const MAX_COMPILED_BYTES: usize = 100_000;

/// The keys that start with a literal prefix, and whose whole rest matches a regular expression.
///
/// ```
/// let pattern = unstale_core::Pattern::new("user:", "[0-9]+")?;
/// assert!(pattern.matches(b"user:42") && !pattern.matches(b"user:session:9"));
/// # Ok::<(), unstale_core::InvalidPattern>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Source", into = "Source")]
pub struct Pattern {
    source: Source,
    regex: Regex,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    prefix: Key,
    rest: String,
}

/// Why something is not a pattern.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad pattern: {0}")]
pub struct InvalidPattern(String);

impl Pattern {
    /// `rest` is in the syntax of the `regex` crate and matches bytes: `.` is any one byte.
    pub fn new(prefix: impl Into<Key>, rest: &str) -> Result<Self, InvalidPattern> {
        let compile = |text: &str| {
            let mut builder = RegexBuilder::new(text);
            builder.unicode(false).dot_matches_new_line(true).size_limit(MAX_COMPILED_BYTES);
            builder.build().map_err(|error| InvalidPattern(error.to_string()))
        };
        // Alone first, since `a)|(b` would slip out of the anchors.
        compile(rest)?;
        let regex = compile(&format!("^(?:{rest})$"))?;
        let pattern = Self { source: Source { prefix: prefix.into(), rest: rest.into() }, regex };
        if pattern.matches(b"") || pattern.matches(b"\0") {
            return Err(InvalidPattern("with no prefix, it could delete every key".into()));
        }
        Ok(pattern)
    }

    /// What every matching key starts with.
    pub fn prefix(&self) -> &Key {
        &self.source.prefix
    }

    /// The regular expression for what follows the prefix.
    pub fn rest(&self) -> &str {
        &self.source.rest
    }

    /// Whether `key` is one of its keys.
    pub fn matches(&self, key: &[u8]) -> bool {
        key.strip_prefix(&**self.prefix()).is_some_and(|rest| self.regex.is_match(rest))
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Pattern {}

impl TryFrom<Source> for Pattern {
    type Error = InvalidPattern;

    fn try_from(source: Source) -> Result<Self, InvalidPattern> {
        Self::new(source.prefix, &source.rest)
    }
}

impl From<Pattern> for Source {
    fn from(pattern: Pattern) -> Self {
        pattern.source
    }
}

#[test]
fn a_pattern_can_neither_match_everything_nor_leave_its_anchors() {
    for (prefix, rest) in [("", ".*"), ("", ".+"), ("a", "x)|(y"), ("a", "(x{999}){999}")] {
        assert!(Pattern::new(prefix, rest).is_err(), "{rest}");
    }
    let pattern = Pattern::new("", "[0-9]+:a|b").unwrap();
    assert!(pattern.matches(b"1:a") && !pattern.matches(b"1:ab") && !pattern.matches(b"1:a\n"));
}
