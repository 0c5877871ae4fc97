//! `./dev bench`: measures unstale beside Debezium, on the same servers in one run.
//!
//! Tables go to standard output as Markdown, and each single measurement to standard error.

mod cache;
mod commit_rate;
mod cpu;
mod drain;
mod figures;
mod hop;
mod keys;
mod latency;
mod load;
mod peer;
mod plot;
mod servers;
mod stack;
mod targets;
mod wide;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use humantime::parse_duration;

use crate::figures::Figures;
use crate::servers::{Database, Servers};
use crate::stack::Stack;

/// Measures unstale beside Debezium. Run it on a machine that is doing nothing else.
#[derive(Parser)]
#[command(name = "./dev bench", max_term_width = 110)]
struct Options {
    /// What to measure
    #[arg(default_values = ["latency", "drain", "commit-rate"])]
    parts: Vec<Part>,
    /// The database of every part but `wide`
    #[arg(long, default_value = "postgres")]
    database: Database,
    /// The stacks to compare [default: all]
    #[arg(long, value_delimiter = ',')]
    stacks: Vec<Stack>,
    /// Rounds, in each of which the stacks take turns. Those on default settings run only in the first
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// Writes a second
    #[arg(long, value_delimiter = ',', default_value = "100,1000,3000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rates: Vec<u32>,
    /// How long each rate, and idling, is measured
    #[arg(long, default_value = "10s", value_parser = parse_duration)]
    duration: Duration,
    /// How long a new JVM runs at the highest rate before it is measured
    #[arg(long, default_value = "20s", value_parser = parse_duration)]
    warm_up: Duration,
    /// Keys in a backlog
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1000..))]
    backlog: u64,
    /// Runs only the wide cases whose names contain one of these
    #[arg(long, value_delimiter = ',')]
    cases: Vec<String>,
    /// Where to write the plot of latency against write rate, as SVG
    #[arg(long)]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// From a commit until its key is gone, under an open-loop load
    Latency,
    /// Working off a backlog: rate, CPU and memory
    Drain,
    /// What the outbox costs a writer
    CommitRate,
    /// Each feature of unstale alone, small and large
    Wide,
    /// The cache's reads beside bare ones
    Cache,
}

impl Options {
    /// The trials in order. Each round starts with another stack, so that none always follows the same one.
    fn turns(&self, stacks: &[Stack]) -> Vec<Stack> {
        let round = |round: usize| {
            let chosen = stacks.iter().filter(|stack| self.stacks.is_empty() || self.stacks.contains(stack));
            let mut turns: Vec<_> =
                chosen.filter(|stack| round == 0 || !stack.has_defaults()).copied().collect();
            let first = round % turns.len().max(1);
            turns.rotate_left(first);
            turns
        };
        (0..self.repeats.into()).flat_map(round).collect()
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    println!("{}", servers::describe_machine());
    if options.parts.iter().any(|part| !matches!(part, Part::Wide | Part::Cache)) {
        compare(&options).await?;
    }
    if options.parts.contains(&Part::Wide) {
        wide::measure(&options).await.print("Wide cases");
    }
    if options.parts.contains(&Part::Cache) {
        cache::measure(options.duration).await;
    }
    Ok(())
}

async fn compare(options: &Options) -> anyhow::Result<()> {
    let servers = Servers::start(options.database).await;
    let [mut latency, mut drain, mut commit_rate] = [(); 3].map(|()| Figures::default());
    if options.parts.contains(&Part::Latency) {
        latency = latency::measure(&servers, options).await;
        latency.print("Commit to key gone");
        if let Some(path) = &options.plot {
            plot::draw(&latency, &options.rates, path)?;
        }
    }
    if options.parts.contains(&Part::Drain) {
        drain = drain::measure(&servers, options).await;
        drain.print(&format!("A backlog of {} transactions", options.backlog));
    }
    if options.parts.contains(&Part::CommitRate) {
        commit_rate = commit_rate::measure(&servers, options).await;
        commit_rate.print("One-row updates, with no relay running");
    }
    targets::print(options, &latency, &drain, &commit_rate);
    Ok(())
}
