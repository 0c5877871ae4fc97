use std::sync::Arc;

/// Why Redis did not do what it was asked. Unless it was refused, the command may still have run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// No shard is known to work.
    #[error("{0}")]
    Unreachable(Arc<str>),
    /// One shard of several failed, perhaps only for a moment.
    #[error("{0}")]
    Interrupted(Arc<str>),
    /// One shard of several is known to be down.
    #[error("{0}")]
    ShardDown(Arc<str>),
    /// The credentials, certificates or another setting don't fit the server.
    #[error("{0}")]
    Misconfigured(Arc<str>),
    /// Redis works, and will refuse this command again: an ACL forbids it, or the key has another type.
    #[error("{0}")]
    Refused(Arc<str>),
}

/// Whether an error reply describes the server's state of the moment, rather than the command.
pub(crate) fn is_passing(error: &redis::ServerError) -> bool {
    const PASSING: [&str; 11] = [
        "ASK",
        "BUSY",
        "CLUSTERDOWN",
        "LOADING",
        "MASTERDOWN",
        "MISCONF",
        "MOVED",
        "NOAUTH",
        "NOREPLICAS",
        "OOM",
        "READONLY",
    ];
    PASSING.contains(&error.code())
        || error.details().is_some_and(|text| text.starts_with("max number of clients"))
}

pub(crate) fn describe(error: &redis::ServerError) -> String {
    // Replies can quote a key, which is the user's text.
    unstale_core::Key::from(format!("{} {}", error.code(), error.details().unwrap_or_default())).to_string()
}
