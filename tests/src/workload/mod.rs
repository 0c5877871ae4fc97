//! A table of users, their cache keys and a writer, on either database: the load of the crash test, the
//! soak and the benchmarks.

mod schedule;
mod sql;
mod writer;

pub use self::schedule::Schedule;
pub use self::sql::Sql;
pub use self::writer::{Write, Writer};

/// A user's cache key.
pub fn key(id: u64) -> String {
    format!("user:{id}")
}
