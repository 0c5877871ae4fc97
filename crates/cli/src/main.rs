//! The `unstale` command: reads the settings, and wires the libraries to signals, logs, metrics and alerts.

mod alerts;
mod capture;
mod commands;
mod endpoint;
mod input;
mod logging;
mod output;
mod servers;
mod service;
mod settings;
mod shell;
mod signals;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::settings::Settings;

/// What a shell reports for a program that wrote to a closed pipe.
const EXIT_CLOSED_PIPE: u8 = 141;

/// Keeps Redis from serving what the database no longer says.
#[derive(Parser)]
#[command(name = "unstale", version, max_term_width = 110)]
#[command(after_help = "A setting comes from its flag, or else its variable, or else unstale.toml.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: Settings,
}

fn main() -> ExitCode {
    // Several libraries use rustls, and each would panic without a provider.
    #[allow(deprecated, reason = "sqlx builds ring already")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::Closed>() => ExitCode::from(EXIT_CLOSED_PIPE),
        Err(error) => {
            logging::last_words(&error);
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    let Cli { command, settings } = settings::load()?;
    logging::start(&settings)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command.run(&settings));
    // A blocking call to a dead broker, or a read of standard input, must not hold up the exit.
    runtime.shutdown_background();
    result
}
