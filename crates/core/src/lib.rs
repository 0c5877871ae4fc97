//! What every part of unstale shares: the [`Intent`], which names what to delete from Redis, and
//! [`Alerts`], which tell people when deletes are not happening. Nothing here does I/O.

mod alert;
mod intent;
mod key;
mod pattern;

pub use alert::{Alert, AlertConfig, AlertHook, AlertKind, AlertState, Alerts, HookError};
/// Lets [`AlertHook`] and the other traits of unstale be implemented with `async fn`.
pub use async_trait::async_trait;
pub use intent::{Intent, InvalidIntent, TAG_PREFIX, tag_key};
pub use key::Key;
pub use pattern::{InvalidPattern, Pattern};

/// Milliseconds since the Unix epoch: the form that times take in Kafka.
pub fn unix_millis(time: std::time::SystemTime) -> i64 {
    time.duration_since(std::time::UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// The time that [`unix_millis`] stands for.
pub fn from_unix_millis(millis: i64) -> std::time::SystemTime {
    // Other producers' times are arbitrary numbers, and formatting a year past 9999 fails.
    const END_OF_YEAR_9999: i64 = 253_402_300_799_999;
    std::time::UNIX_EPOCH + std::time::Duration::from_millis(millis.clamp(0, END_OF_YEAR_9999) as u64)
}
