//! `./dev races`: forces each race, and prints what the usual recipe and unstale leave in the cache.

use std::process::ExitCode;

use unstale_tests::races;

#[tokio::main]
async fn main() -> ExitCode {
    let results = races::run().await;
    print!("{}", races::table(&results));
    if results.iter().all(|race| race.is_as_expected()) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
