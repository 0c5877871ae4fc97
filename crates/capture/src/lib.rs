//! Invalidation with no change to the application: [`Rules`] say which keys a table's rows are cached
//! under, a [`Source`] applies them to a Canal, Debezium or Maxwell topic, and [`Capture`] to the
//! database's own log.
//!
//! ```
//! use unstale_capture::{Format, Rules, Source, SourceConfig};
//!
//! let rules = Rules::new([toml::from_str("table = 'shop.users'\nkeys = ['user:{id}']")?])?;
//! let source = Source::new(SourceConfig::new("maxwell", Format::Maxwell), rules)?;
//! let event = br#"{"database":"shop","table":"users","type":"delete","data":{"id":42}}"#;
//! assert_eq!(source.decode(None, Some(event)).intent.to_json(), r#"{"keys":["user:42"]}"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Some of what the rules and the tails share is used by one database only.
#![cfg_attr(not(all(feature = "postgres", feature = "mysql")), allow(dead_code, unused))]

mod events;
mod rules;
mod statement;
mod tail;
mod value;

pub use events::{Format, Source, SourceConfig, Sources};
pub use rules::{Operation, Outcome, RuleConfig, Rules, Serializer};
pub use tail::{Capture, CaptureConfig, Status};

/// Why capture can't do its work. No message holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rule or a setting is wrong, here or on the server. The message says what to change.
    #[error("{0}")]
    Misconfigured(String),
    /// The database is down or slow. Waiting may help.
    #[error("{0}")]
    Unreachable(String),
    /// Changes that were never read are gone from the log. [`Capture::resume`] is the way on.
    #[error("{0}")]
    LogLost(String),
    /// Kafka failed.
    #[error(transparent)]
    Kafka(#[from] unstale_kafka::Error),
}

impl Error {
    /// Whether the same call may work later with nothing changed on this side.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Kafka(unstale_kafka::Error::Unreachable(_)))
    }
}
