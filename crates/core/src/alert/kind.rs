use std::fmt;

use serde::{Serialize, Serializer};

/// How long a condition must last before its alert fires.
pub(super) enum Patience {
    None,
    /// Long enough to sit out a reconnect or a leader election.
    Blip,
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal, $patience:ident, $action:literal;)*) => {
        /// What an alert is about.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum AlertKind {
            $($(#[$doc])* $kind,)*
        }

        impl AlertKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            /// Its name in JSON, logs and metrics.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            /// What the person who gets the alert should do.
            pub fn action(self) -> &'static str {
                match self {
                    $(Self::$kind => $action,)*
                }
            }

            pub(super) fn patience(self) -> Patience {
                match self {
                    $(Self::$kind => Patience::$patience,)*
                }
            }
        }
    };
}

kinds! {
    /// Dead letters are open.
    DeadLetters = "dead_letters", None,
        "Run `unstale dlq list`. Letters caused by Redis replay by themselves; repair or discard the others.";
    /// A dead letter can't be written, so its message can't be acknowledged.
    DeadLetterBlocked = "dead_letter_blocked", None,
        "Create the dead-letter topic with `unstale setup`, and let the consumer write to it.";
    /// Redis, or one of its shards, takes no deletes.
    RedisUnreachable = "redis_unreachable", Blip,
        "Bring Redis back, and the deletes follow by themselves.";
    /// Kafka doesn't answer, or takes no messages.
    KafkaUnreachable = "kafka_unreachable", Blip,
        "Bring Kafka back. Intents wait in the outbox until then.";
    /// The database doesn't answer, or takes no writes.
    DatabaseUnreachable = "database_unreachable", Blip,
        "Bring the database back, or point the database URL at its primary.";
    /// A row has waited in the outbox for too long.
    OutboxOld = "outbox_old", Blip,
        "Run `unstale check` to find the hop that is broken.";
    /// A row is too large for Kafka and can't be split.
    OutboxRowStuck = "outbox_row_stuck", None,
        "Correct or delete the row in unstale_outbox, or raise the topic's max.message.bytes.";
    /// Deletes are running late.
    ConsumerLag = "consumer_lag", Blip,
        "Run `unstale status`. If Redis is well, add consumer replicas or raise --max-keys-per-second.";
    /// No consumer has shown a sign of life.
    NoConsumer = "no_consumer", None,
        "Start `unstale consume`. Intents wait in Kafka until then.";
    /// Replicas of one group delete from different Redis deployments.
    GroupShared = "group_shared", Blip,
        "Give each Redis its own --group, and clear what both have missed with `unstale invalidate --prefix`.";
    /// No relay has shown a sign of life.
    NoRelay = "no_relay", None,
        "Start `unstale relay`, or a service that embeds it. Intents wait in the outbox until then.";
    /// Kafka's retention removed intents that were never applied.
    IntentsLost = "intents_lost", None,
        "Clear the affected caches with `unstale invalidate --prefix`, and raise the topic's retention.";
    /// Redis restarted or failed over, and the deletes that it may have forgotten are being repeated.
    RollbackHealed = "rollback_healed", None,
        "Nothing is needed for the cache. Find out why Redis restarted or failed over.";
    /// A database replica is holding up the second delete.
    ReplicaBehind = "replica_behind", None,
        "Repair the replica, or take it out of `replicas` and stop reading from it.";
    /// The auditor found a cached value that the database contradicts.
    StaleEntry = "stale_entry", None,
        "Find the write path that changes this value without an intent for its key.";
    /// Capture is running, but late or not reading.
    CaptureStalled = "capture_stalled", Blip,
        "Run `unstale check`, which says what capture is waiting for.";
    /// Part of the database's log is gone, or can't be read.
    LogLost = "log_lost", None,
        "Run `unstale capture resume`, which deletes the rules' keys and goes on from the present.";
    /// A rule could not name all the keys that a change made stale.
    RuleFailed = "rule_failed", None,
        "Change what the message says, then delete what was missed with `unstale rules clear TABLE`.";
    /// Someone is testing that alerts arrive.
    Test = "test", None,
        "Nothing: this is a test.";
}

impl fmt::Display for AlertKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for AlertKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
