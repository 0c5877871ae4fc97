//! Every setting. `some_name` here is `--some-name`, `UNSTALE_SOME_NAME`, and `some_name` in the file.

mod environment;
mod file;
mod load;
mod values;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

pub use self::load::load;
pub use self::values::{Delays, Property, Secret, duration, moment, start_from};
use crate::alerts::Format;
use crate::logging::LogFormat;

const DATABASE: &str = "Database";
const KAFKA: &str = "Kafka";
const REDIS: &str = "Redis";
const CONSUMER: &str = "Consumer";
const ALERTS: &str = "Alerts";
const PROCESS: &str = "Process";

#[derive(clap::Args)]
pub struct Settings {
    /// The database with the outbox, or whose log is captured: postgres://… or mysql://…
    #[arg(long, value_name = "URL", help_heading = DATABASE)]
    pub database_url: Option<Secret>,
    /// The outbox's schema, where that is not the connection's own
    #[arg(long, value_name = "NAME", help_heading = DATABASE, hide_short_help = true)]
    pub schema: Option<String>,
    /// The deadline of each query
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    #[arg(help_heading = DATABASE, hide_short_help = true)]
    pub database_timeout: Duration,
    /// Names capture's slot or stored position [default: unstale_<database>]
    #[arg(long, value_name = "NAME", help_heading = DATABASE, hide_short_help = true)]
    pub capture_name: Option<String>,
    /// Each `[[rule]]` in the file.
    #[arg(skip)]
    pub rules: unstale_capture::Rules,
    /// Each `[[source]]` in the file.
    #[arg(skip)]
    pub sources: Vec<unstale_capture::SourceConfig>,

    /// Brokers to start from, separated by commas
    #[arg(long, value_name = "HOST:PORT", default_value = "localhost:9092", help_heading = KAFKA)]
    pub kafka_brokers: String,
    /// The topic of intents; dead letters go to <topic>.dlq
    #[arg(long, value_name = "NAME", default_value = "unstale.intents", help_heading = KAFKA)]
    pub topic: String,
    /// How many partitions the topic gets if it has to be created
    #[arg(long, value_name = "NUMBER", default_value = "6", help_heading = KAFKA, hide_short_help = true)]
    pub partitions: i32,
    /// A librdkafka property, such as security.protocol=sasl_ssl; may be repeated
    #[arg(long = "kafka-property", short = 'X', value_name = "NAME=VALUE")]
    #[arg(help_heading = KAFKA, hide_short_help = true)]
    pub kafka_properties: Vec<Property>,
    /// A shell command that prints a token for OAUTHBEARER
    #[arg(long, value_name = "COMMAND", help_heading = KAFKA, hide_short_help = true)]
    pub kafka_token_command: Option<Secret>,
    /// The deadline of each request and delivery
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    #[arg(help_heading = KAFKA, hide_short_help = true)]
    pub kafka_timeout: Duration,

    /// A server, any node of a Cluster, or a Sentinel with ?master=NAME; rediss:// for TLS
    #[arg(long, value_name = "URL", default_value = "redis://localhost:6379", help_heading = REDIS)]
    pub redis_url: Secret,
    /// The certificates to trust, in place of the system's (PEM)
    #[arg(long, value_name = "FILE", help_heading = REDIS, hide_short_help = true)]
    pub redis_ca_file: Option<PathBuf>,
    /// The client's certificate chain (PEM)
    #[arg(long, value_name = "FILE", help_heading = REDIS, hide_short_help = true)]
    pub redis_cert_file: Option<PathBuf>,
    /// That certificate's private key (PEM)
    #[arg(long, value_name = "FILE", help_heading = REDIS, hide_short_help = true)]
    pub redis_key_file: Option<PathBuf>,
    /// The deadline of each connection and reply
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    #[arg(help_heading = REDIS, hide_short_help = true)]
    pub redis_timeout: Duration,

    /// The consumer group: one for each Redis deployment
    #[arg(long, value_name = "NAME", default_value = "unstale", help_heading = CONSUMER)]
    pub group: String,
    /// When to delete each key again: a delay, a list such as 1s,30s, or off
    #[arg(long, value_name = "DELAYS", default_value = "1s", help_heading = CONSUMER)]
    pub second_delete: Delays,
    /// Database replicas that must replay a write before its second delete, separated by commas
    #[arg(long, value_name = "URLS", help_heading = CONSUMER, hide_short_help = true)]
    pub replicas: Option<Secret>,
    /// Where a new group begins: earliest, now, a time in UTC, or an age such as 2h
    #[arg(long, value_name = "WHEN", default_value = "earliest", value_parser = start_from)]
    #[arg(help_heading = CONSUMER)]
    pub start_from: unstale_consumer::StartFrom,
    /// The most that each process deletes, so that misses can't flood the database
    #[arg(long, value_name = "NUMBER", help_heading = CONSUMER)]
    pub max_keys_per_second: Option<NonZeroU32>,
    /// How often a delete is tried before it becomes a dead letter
    #[arg(long, value_name = "NUMBER", default_value = "8", help_heading = CONSUMER, hide_short_help = true)]
    pub tries: NonZeroU32,
    /// How often the letters that Redis caused are replayed
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    #[arg(help_heading = CONSUMER, hide_short_help = true)]
    pub replay_every: Duration,
    /// How far back deletes are repeated when Redis has rolled back and can't tell how far
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    #[arg(help_heading = CONSUMER, hide_short_help = true)]
    pub heal_window: Duration,

    /// Where to post alerts, which are always logged too
    #[arg(long, value_name = "URL", help_heading = ALERTS)]
    pub alert_webhook: Option<Secret>,
    /// The form that the webhook takes, where its URL doesn't tell
    #[arg(long, value_name = "FORMAT", help_heading = ALERTS, hide_short_help = true)]
    pub alert_format: Option<Format>,
    /// Signs the posts: for json, dingtalk and feishu
    #[arg(long, value_name = "SECRET", help_heading = ALERTS, hide_short_help = true)]
    pub alert_secret: Option<Secret>,
    /// A shell command that gets each alert as JSON on standard input
    #[arg(long, value_name = "COMMAND", help_heading = ALERTS, hide_short_help = true)]
    pub alert_command: Option<Secret>,
    /// How long a server may fail before it is reported
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    #[arg(help_heading = ALERTS, hide_short_help = true)]
    pub alert_unreachable_after: Duration,
    /// How late an intent may be, and how long relays or consumers may be silent
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    #[arg(help_heading = ALERTS, hide_short_help = true)]
    pub alert_stalled_after: Duration,
    /// The consumer groups that a relay watches, separated by commas, in place of --group
    #[arg(long, value_name = "NAMES", help_heading = ALERTS, hide_short_help = true)]
    pub watch_groups: Option<String>,

    /// The settings file [default: unstale.toml, if there is one]
    #[arg(long, value_name = "FILE", help_heading = PROCESS)]
    pub config: Option<PathBuf>,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "HOST:PORT", help_heading = PROCESS)]
    pub listen: Option<String>,
    /// The form of the logs, which go to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", help_heading = PROCESS, hide_short_help = true)]
    pub log_format: LogFormat,
    /// error, warn, info or debug; also by module, as in info,librdkafka=debug
    #[arg(long, value_name = "LEVEL", default_value = "info", help_heading = PROCESS, hide_short_help = true)]
    pub log_level: String,
}
