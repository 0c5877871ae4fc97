use unstale_core::InvalidIntent;

/// Why the outbox or the relay could not do its work. No message holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The intent can't be applied.
    #[error("the intent is invalid: {0}")]
    Intent(#[from] InvalidIntent),
    /// [`Outbox::commit`](crate::Outbox::commit) was given a savepoint.
    #[error("this is a nested transaction, whose commit only releases a savepoint; use `enqueue` in it")]
    Nested,
    /// The transaction is no longer open, as after a nested `begin` that failed or was cancelled.
    #[error("the transaction has already been rolled back")]
    RolledBack,
    /// The caller's own transaction failed. If it was the `COMMIT` that failed, it may still have happened,
    /// and then so do the deletes.
    #[error(transparent)]
    Transaction(#[from] sqlx::Error),
    /// The tables have not been created.
    #[error("{0}; run `unstale setup`, or name the schema that holds the outbox")]
    NoTable(String),
    /// The database is down, slow or read-only. Waiting may help.
    #[error("{0}")]
    Unreachable(String),
    /// A password, privilege, certificate or other setting is wrong. Waiting won't help.
    #[error("{0}")]
    Misconfigured(String),
}

impl Error {
    /// Whether the same call may work later with nothing changed on this side.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(_))
    }
}
