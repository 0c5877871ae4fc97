//! Text with columns in braces: `user:{id}`.

use std::fmt::Write;

use crate::value::text::{self, Text};

#[derive(Debug)]
pub(crate) struct Template {
    pub source: String,
    pub parts: Vec<Part>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Part {
    Literal(String),
    /// An index into the rule's columns.
    Column(usize, Option<Style>),
}

/// Another spelling of a value: `{id:uuid}`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Style {
    Lower,
    Upper,
    Bool,
    Uuid,
}

impl Style {
    const ALL: [(&str, Self); 4] =
        [("lower", Self::Lower), ("upper", Self::Upper), ("bool", Self::Bool), ("uuid", Self::Uuid)];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    pub fn apply(self, text: &str) -> Text {
        match self {
            Self::Lower => Ok(text.to_lowercase()),
            Self::Upper => Ok(text.to_uppercase()),
            Self::Bool => Ok((text != "0").to_string()),
            Self::Uuid => text::uuid(text),
        }
    }

    /// What the regular expression for a column's values becomes.
    pub fn shape(self, plain: Option<&str>) -> Option<String> {
        match self {
            Self::Lower | Self::Upper => plain.map(|plain| format!("(?i:{plain})")),
            Self::Bool => Some("(true|false)".into()),
            Self::Uuid => crate::value::Type::Uuid.shape().map(Into::into),
        }
    }
}

impl Template {
    /// `index_of` numbers the columns that it names.
    pub fn parse(source: &str, mut index_of: impl FnMut(&str) -> usize) -> Result<Self, String> {
        let invalid = |cause: &str| format!("the template {source:?} {cause}");
        let unpaired =
            || invalid("has a brace with no partner; write a literal brace twice, as in {{user:{id}}}");
        let (mut parts, mut literal, mut rest) = (Vec::new(), String::new(), source);
        while let Some(at) = rest.find(['{', '}']) {
            literal += &rest[..at];
            rest = &rest[at..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                literal += &rest[..1];
                rest = &rest[2..];
                continue;
            }
            let (inside, after) =
                rest.strip_prefix('{').and_then(|rest| rest.split_once('}')).ok_or_else(unpaired)?;
            if inside.contains('{') {
                return Err(unpaired());
            }
            let (name, style) = match inside.split_once(':') {
                None => (inside, None),
                Some((name, style)) => {
                    let known = Style::ALL.iter().find(|(own, _)| *own == style);
                    let unknown =
                        || invalid("has an unknown style; there are :lower, :upper, :bool and :uuid");
                    (name, Some(known.ok_or_else(unknown)?.1))
                }
            };
            if name.trim().is_empty() {
                return Err(invalid("has braces with no column in them"));
            }
            parts.extend((!literal.is_empty()).then(|| Part::Literal(std::mem::take(&mut literal))));
            parts.push(Part::Column(index_of(name.trim()), style));
            rest = after;
        }
        literal += rest;
        parts.extend((!literal.is_empty()).then_some(Part::Literal(literal)));
        if parts.is_empty() {
            return Err(invalid("is empty"));
        }
        Ok(Self { source: source.into(), parts })
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Column(index, _) = part { Some(*index) } else { None })
    }

    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Part::Literal(text) = part { Some(&**text) } else { None })
    }
}

/// A regular expression that matches just these bytes.
pub(crate) fn escape(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut regex, &byte| {
        if byte.is_ascii_alphanumeric() || b":_/".contains(&byte) {
            regex.push(byte.into());
        } else {
            let _ = write!(regex, r"\x{byte:02x}");
        }
        regex
    })
}
