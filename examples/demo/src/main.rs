//! `./dev demo`. The harness stops the servers however it ends, so Ctrl-C needs no handling.

mod broker;
mod mysql;
mod stage;
mod story;

use clap::Parser;

/// Runs the shop example through a crash and an outage, and tells what happens.
#[derive(Parser)]
#[command(name = "./dev demo")]
struct Options {
    /// Show capture instead: a plain UPDATE in the mysql client clears a key
    #[arg(long)]
    mysql: bool,
}

#[tokio::main]
async fn main() {
    if Options::parse().mysql { mysql::tell().await } else { story::tell().await }
}
