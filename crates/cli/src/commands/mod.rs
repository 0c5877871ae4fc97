//! A command is its own flags, and a `run` that takes the settings.

mod check;
mod completions;
mod consume;
mod dlq;
mod health;
mod invalidate;
mod relay;
mod setup;
pub mod status;
mod tail;
mod why;

use crate::capture::{CaptureCommand, RulesCommand};
use crate::settings::Settings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the outbox table, the topics and what capture needs; safe to repeat
    Setup(setup::Setup),
    /// Send the outbox to Kafka, for writers that don't embed a relay
    Relay,
    /// Delete from Redis what the intents name; run as many as you like
    Consume(consume::Consume),
    /// Follow the binlog or WAL, and send what the rules make of it to Kafka
    Capture(CaptureCommand),
    /// Try the rules on a file of events, or delete a table's keys
    #[command(subcommand)]
    Rules(RulesCommand),
    /// Send intents by hand
    Invalidate(invalidate::Invalidate),
    /// Look at open dead letters, and replay or discard them
    #[command(subcommand)]
    Dlq(dlq::Dlq),
    /// Send a canary from the database to Redis, and name the hop that is broken
    Check(check::Check),
    /// Show the outbox's backlog, the consumers' lag and the open dead letters
    Status(status::Status),
    /// Tell what happened to a key
    Why(why::Why),
    /// Watch intents go by
    Tail(tail::Tail),
    /// Ask the process at --listen whether it is ready, as a container's health check
    Health(health::Health),
    /// Print a shell's completion script
    Completions(completions::Completions),
}

impl Command {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        match self {
            Self::Setup(command) => command.run(settings).await,
            Self::Relay => relay::run(settings).await,
            Self::Consume(command) => command.run(settings).await,
            Self::Capture(command) => command.run(settings).await,
            Self::Rules(command) => command.run(settings).await,
            Self::Invalidate(command) => command.run(settings).await,
            Self::Dlq(command) => command.run(settings).await,
            Self::Check(command) => command.run(settings).await,
            Self::Status(command) => command.run(settings).await,
            Self::Why(command) => command.run(settings).await,
            Self::Tail(command) => command.run(settings).await,
            Self::Health(command) => command.run(settings).await,
            Self::Completions(command) => command.run(),
        }
    }
}
