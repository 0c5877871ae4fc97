//! Follows a database's log, and sends what its changes make stale to Kafka.

mod batch;
mod findings;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod run;
mod sink;
mod thread;

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use unstale_core::async_trait;
use unstale_kafka::Kafka;
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use self::sink::Sink;
use crate::{Error, RuleConfig, Rules};

/// PostgreSQL's limit on a name.
const MAX_NAME_BYTES: usize = 63;

/// Which log to follow.
#[derive(Clone)]
#[non_exhaustive]
pub struct CaptureConfig {
    /// A `postgres://` or `mysql://` URL.
    pub url: String,
    /// Names the slot and publication, or the stored binlog position. Copies with one name stand by
    /// for each other. Default: `unstale_` and the database in the URL.
    pub name: Option<String>,
    /// The deadline of each call to the database. A copy that is silent for twice as long is replaced.
    /// Default: 5 seconds.
    pub timeout: Duration,
    /// The consumer groups to raise an alert for when they are dead or late. Default: none.
    pub groups: Vec<String>,
}

impl CaptureConfig {
    /// With the defaults.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), name: None, timeout: Duration::from_secs(5), groups: Vec::new() }
    }
}

/// How far capture has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether a copy is reading the log.
    pub running: bool,
    /// The LSN or GTIDs up to which Kafka has every intent.
    pub position: String,
    /// How much of the log lies beyond that.
    pub behind: u64,
    /// `bytes` or `transactions`.
    pub unit: &'static str,
}

/// Follows the MySQL or MariaDB binlog, or a PostgreSQL logical slot.
#[derive(Clone)]
pub struct Capture {
    context: Arc<Context>,
    log: Arc<dyn Log>,
}

/// What both databases' code is given.
struct Context {
    /// The address and database, without credentials.
    server: String,
    name: String,
    timeout: Duration,
    groups: Vec<String>,
    rules: Rules,
    kafka: Kafka,
    /// Of the topic and the rules. The copy that reads shows its own to the others.
    fingerprint: String,
    /// See [`thread::nap`].
    nap: parking_lot::Mutex<Duration>,
}

#[async_trait]
trait Log: Send + Sync {
    async fn verify_rules(&self) -> Result<(), Error>;
    /// The rules, the server's settings, and what `setup` makes.
    async fn verify(&self) -> Result<(), Error>;
    async fn setup_sql(&self) -> Result<String, Error>;
    async fn setup(&self) -> Result<bool, Error>;
    /// Returns `Ok` at once if another copy is reading, and otherwise only with an error.
    async fn follow(&self, sink: &Sink) -> Result<(), Error>;
    /// Moves to the present, sending `sink.clear_all()` after choosing the place and before storing it.
    async fn resume(&self, sink: &Sink) -> Result<(), Error>;
    async fn status(&self) -> Result<Status, Error>;
    /// Whether a copy is reading that does not show this one's fingerprint.
    async fn has_foreign_reader(&self) -> Result<bool, Error>;
    /// Why the server, if it is a replica, is not getting its source's changes within `patience`.
    async fn replication_fault(&self, _patience: Duration) -> Result<Option<String>, Error> {
        Ok(None)
    }
    /// Returns once the stored position has passed all that is committed now.
    async fn catch_up(&self) -> Result<(), Error>;
}

impl Capture {
    /// Checks the settings. Nothing is sent yet.
    pub fn new(config: CaptureConfig, rules: Rules, kafka: Kafka) -> Result<Self, Error> {
        let invalid = |cause: &str| Error::Misconfigured(cause.into());
        if rules.is_empty() {
            return Err(invalid("capture needs at least one [[rule]]"));
        }
        let url = Url::parse(&config.url)
            .map_err(|error| invalid(&format!("the database URL is wrong: {error}")))?;
        let is_allowed = |character: char| matches!(character, 'a'..='z' | '0'..='9' | '_');
        let name = config.name.unwrap_or_else(|| {
            let name = format!("unstale{}", url.path()).to_lowercase().replace(|own| !is_allowed(own), "_");
            name.trim_end_matches('_').chars().take(MAX_NAME_BYTES).collect()
        });
        if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(is_allowed) {
            return Err(invalid("capture's name must be 1 to 63 lower-case letters, digits and underscores"));
        }
        let server = url[url::Position::BeforeHost..url::Position::AfterPath].into();
        let (timeout, groups, fingerprint) =
            (config.timeout, config.groups, fingerprint(kafka.topic(), &rules));
        let context = Arc::new(Context {
            server,
            name,
            timeout,
            groups,
            rules,
            kafka,
            fingerprint,
            nap: Duration::ZERO.into(),
        });
        let log: Arc<dyn Log> = match url.scheme() {
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => Arc::new(postgres::Wal::new(&url, context.clone())?),
            #[cfg(feature = "mysql")]
            "mysql" | "mariadb" => Arc::new(mysql::Binlog::new(&url, context.clone())?),
            _ => return Err(invalid("the database URL must start with postgres:// or mysql://")),
        };
        Ok(Self { context, log })
    }

    /// The database's address and name, without credentials.
    pub fn server(&self) -> &str {
        &self.context.server
    }

    /// The name of its slot or stored position.
    pub fn name(&self) -> &str {
        &self.context.name
    }

    /// Checks that the rules' tables and columns exist, and that the database logs what they need.
    pub async fn verify_rules(&self) -> Result<(), Error> {
        self.log.verify_rules().await
    }

    /// Checks all that [`run`](Self::run) does before it starts.
    pub async fn verify(&self) -> Result<(), Error> {
        self.log.verify().await
    }

    /// The statements that would make the database ready, for an administrator or a migration tool.
    pub async fn setup_sql(&self) -> Result<String, Error> {
        self.log.setup_sql().await
    }

    /// Notes where in the log to start, and returns whether anything was missing. It can be repeated, and
    /// changes neither the server's settings nor the rules' tables. Where it adds a table to PostgreSQL's
    /// publication, it deletes that table's keys, since its changes so far are in no log.
    pub async fn setup(&self) -> Result<bool, Error> {
        self.log.setup().await
    }

    /// Gets past a [lost log](Error::LogLost): deletes every key of every rule, and moves to the present.
    /// Returns what it had to leave, if anything.
    pub async fn resume(&self) -> Result<Option<String>, Error> {
        self.log.verify_rules().await?;
        self.log.resume(&Sink::new(self.context.clone(), None)).await?;
        Ok(self.context.rules.clear_all().problem)
    }

    /// Teaches the rules their columns' types, so that [`Rules::clear`] can tell their keys from others.
    pub async fn learn_types(&self) -> Result<(), Error> {
        match self.log.verify_rules().await {
            Err(Error::Misconfigured(_)) => Ok(()),
            result => result,
        }
    }

    /// How far it has come.
    pub async fn status(&self) -> Result<Status, Error> {
        self.log.status().await
    }

    /// Why these rules' keys would stay although the log is being read: the reader has other settings, or the
    /// server is a replica that is over `patience` behind.
    pub async fn hindrance(&self, patience: Duration) -> Result<Option<String>, Error> {
        if self.log.has_foreign_reader().await? {
            return Ok(Some(format!(
                "the capture named {} that is reading the log has other rules or another topic; restart it with \
                 these settings, or give these another capture_name",
                self.context.name
            )));
        }
        self.log.replication_fault(patience).await
    }

    /// Returns once Kafka has the intents of all that is committed now. That takes a running copy.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.log.catch_up().await
    }
}

fn fingerprint(topic: &str, rules: &Rules) -> String {
    let describe = |(rule, _): (&RuleConfig, _)| {
        let RuleConfig { table, keys, fields, prefixes, tags, columns, on, serializer, .. } = rule;
        serde_json::json!([topic, table, keys, fields, prefixes, tags, columns, on, serializer]).to_string()
    };
    // A sum, since the order of the rules means nothing.
    let hashes = rules.each().map(|rule| xxh3_64(describe(rule).as_bytes()));
    format!("{:x}", hashes.fold(0, u64::wrapping_add))
}

impl Context {
    fn says(&self, cause: impl std::fmt::Display) -> String {
        format!("the database at {}: {cause}", self.server)
    }

    /// How long a link or another copy may be silent.
    fn patience(&self) -> Duration {
        (2 * self.timeout).max(Duration::from_secs(3))
    }

    async fn within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let late = |_| Error::Unreachable(self.says(format_args!("no answer within {limit:?}")));
        tokio::time::timeout(limit, call).await.map_err(late)?
    }

    fn still_running(&self) -> Error {
        Error::Misconfigured(format!(
            "a capture named {} is reading the log, so none of it is lost",
            self.name
        ))
    }
}
