//! The writer's side.

use std::sync::Arc;

use sqlx::Transaction;
use sqlx_core::transaction::TransactionManager;
use unstale_core::Intent;

use crate::database::{Cause, NewRow, OUTBOX, ignore, qualify};
use crate::{Database, Error};

type TraceContext = dyn Fn() -> Option<String> + Send + Sync;

/// Records intents in the caller's transactions. Make one for the service and clone it.
///
/// On its own it only inserts rows, for a relay in any process to find.
#[derive(Clone, Default)]
pub struct Outbox {
    schema: Option<Arc<str>>,
    origin: Option<Arc<str>>,
    trace_context: Option<Arc<TraceContext>>,
    #[cfg(feature = "relay")]
    relay: Option<crate::relay::Handover>,
    #[cfg(feature = "inline")]
    redis: Option<unstale_redis::Redis>,
    #[cfg(feature = "inline")]
    inline_deadline: Option<std::time::Duration>,
}

/// How far a committed intent's deletes have got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// Redis has confirmed them all, so the next read misses.
    Confirmed,
    /// They follow through Kafka. Until then, a read may see the old value.
    Queued,
}

impl Outbox {
    /// An outbox with no relay of its own and no inline delete.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hands each intent to this relay in memory as soon as it is committed, while the relay is running and
    /// Kafka is well. Takes over the relay's schema.
    #[cfg(feature = "relay")]
    #[must_use]
    pub fn with_relay(mut self, relay: &crate::Relay) -> Self {
        self.schema = self.schema.or_else(|| relay.schema().map(Arc::from));
        self.relay = Some(relay.handover());
        self
    }

    /// Also deletes keys, fields and tags straight after the commit, so that the writer reads its own write.
    #[cfg(feature = "inline")]
    #[must_use]
    pub fn with_inline_delete(mut self, redis: unstale_redis::Redis) -> Self {
        self.redis = Some(redis);
        self
    }

    /// Sets the longest that a write waits for the inline delete. Default: 100 ms.
    #[cfg(feature = "inline")]
    #[must_use]
    pub fn with_inline_deadline(mut self, deadline: std::time::Duration) -> Self {
        self.inline_deadline = Some(deadline);
        self
    }

    /// Uses the table in this schema (on MySQL, this database). Default: the connection's own.
    #[must_use]
    pub fn with_schema(mut self, schema: &str) -> Self {
        self.schema = Some(schema.into());
        self
    }

    /// Names the writer, for `unstale why` and dead letters.
    #[must_use]
    pub fn with_origin(mut self, origin: &str) -> Self {
        self.origin = Some(origin.into());
        self
    }

    /// Calls `traceparent` in each write for the current W3C trace context, which then travels with the intent.
    #[must_use]
    pub fn with_trace_context(
        mut self,
        traceparent: impl Fn() -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.trace_context = Some(Arc::new(traceparent));
        self
    }

    /// Records the intent, commits, and starts the deletes. It never waits for Kafka or fails because of Redis.
    ///
    /// Whenever the transaction commits, the deletes follow: also if the commit's reply is lost, this future
    /// is dropped or the process dies. If it does not commit, nothing is deleted. An empty intent, as from an
    /// update that matched no rows, just commits.
    ///
    /// # Errors
    /// An invalid intent, a nested transaction or one that has already failed is rolled back.
    pub async fn commit<DB: Database>(
        &self,
        mut tx: Transaction<'_, DB>,
        intent: impl AsRef<Intent>,
    ) -> Result<Deletion, Error> {
        let intent = intent.as_ref();
        if depth(&tx)? > 1 {
            return Err(Error::Nested);
        }
        if intent.is_empty() {
            // PostgreSQL answers the COMMIT of a failed transaction with a rollback, which sqlx takes for success.
            let _ = DB::as_wire(&mut tx).query("SELECT 1".into(), &mut ignore).await?;
            tx.commit().await?;
            return Ok(Deletion::Confirmed);
        }
        intent.validate()?;
        let (json, traceparent) = (intent.to_json(), self.traceparent());
        #[cfg(feature = "relay")]
        if let Some(slot) = self.relay.as_ref().and_then(|relay| relay.reserve(json.len())) {
            let (stamp, created) = (slot.stamp, std::time::SystemTime::now());
            let id = self.insert(&mut tx, &json, traceparent.as_deref(), Some(stamp)).await?;
            tx.commit().await?;
            // Invariant: sent only after the commit. An earlier delete could be refilled with the old value.
            let origin = self.origin.as_deref().map(str::to_owned);
            slot.send(crate::Row { id, intent: json, created, origin, traceparent, stamp });
            return Ok(self.delete_now(intent).await);
        }
        self.insert(&mut tx, &json, traceparent.as_deref(), None).await?;
        tx.commit().await?;
        Ok(self.delete_now(intent).await)
    }

    /// [`enqueue`], with this outbox's schema, origin and trace context.
    pub async fn enqueue<DB: Database>(
        &self,
        tx: &mut Transaction<'_, DB>,
        intent: &Intent,
    ) -> Result<(), Error> {
        depth(tx)?;
        if !intent.is_empty() {
            intent.validate()?;
            self.insert(tx, &intent.to_json(), self.traceparent().as_deref(), None).await?;
        }
        Ok(())
    }

    /// Tries the inline delete, if there is one. Call it after the commit of a transaction in which the intent was
    /// [enqueued](enqueue): by itself it records nothing, so nothing would repeat it.
    pub async fn delete_now(&self, intent: &Intent) -> Deletion {
        #[cfg(feature = "inline")]
        if let Some(redis) = &self.redis {
            let deadline = self.inline_deadline.unwrap_or(crate::inline::DEFAULT_DEADLINE);
            return crate::inline::delete(redis, intent, deadline).await;
        }
        if intent.is_empty() { Deletion::Confirmed } else { Deletion::Queued }
    }

    fn traceparent(&self) -> Option<String> {
        // It may come from a request's header, and must not be able to fail the write.
        let is_sound = |text: &String| text.len() <= 256 && text.bytes().all(|byte| byte.is_ascii_graphic());
        self.trace_context.as_ref().and_then(|current| current()).filter(is_sound)
    }

    async fn insert<DB: Database>(
        &self,
        tx: &mut Transaction<'_, DB>,
        intent: &str,
        traceparent: Option<&str>,
        handed_over: Option<i64>,
    ) -> Result<i64, Error> {
        let table = qualify(DB::DIALECT, self.schema.as_deref(), OUTBOX);
        let row = NewRow { intent, handed_over, origin: self.origin.as_deref(), traceparent };
        DB::insert(tx, &table, row).await.map_err(|error| match error.as_database_error() {
            Some(said) if DB::DIALECT.cause(said) == Cause::NoTable => {
                Error::NoTable(said.message().to_owned())
            }
            _ => Error::Transaction(error),
        })
    }
}

/// Records an intent in a transaction that other code will commit. The deletes follow that commit; a rollback,
/// also to a savepoint, takes the intent with it. It may be called several times in one transaction.
pub async fn enqueue<DB: Database>(tx: &mut Transaction<'_, DB>, intent: &Intent) -> Result<(), Error> {
    Outbox::new().enqueue(tx, intent).await
}

fn depth<DB: Database>(tx: &Transaction<'_, DB>) -> Result<usize, Error> {
    match DB::TransactionManager::get_transaction_depth(tx) {
        0 => Err(Error::RolledBack),
        depth => Ok(depth),
    }
}
