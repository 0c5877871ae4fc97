//! `./dev demo`. The harness stops the servers however it ends, so Ctrl-C needs no handling.

mod broker;
mod stage;
mod story;

use clap::Parser;

/// Runs the shop example through a crash and an outage, and tells what happens.
#[derive(Parser)]
#[command(name = "./dev demo")]
struct Options {}

#[tokio::main]
async fn main() {
    let Options {} = Options::parse();
    story::tell().await;
}
