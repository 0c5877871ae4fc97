//! `./dev soak`: random faults under load, on Sentinel and on Cluster at once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use clap::Parser;
use fastrand::Rng;
use unstale_harness::{Postgres, Unstale};
use unstale_tests::chaos::{Fault, Part, Plan, Source, System, Topology, seed};
use unstale_tests::workload::Sql;

/// How much more memory a process may hold at the end than it ever did in the first half.
const MEMORY_SLACK: u64 = 8 << 20;

/// Injects random faults into a loaded system, and checks after each that the cache comes right.
/// Set SEED to repeat a run's faults.
#[derive(Parser)]
#[command(name = "./dev soak")]
struct Options {
    /// For how long new faults are begun.
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Writes a second, on each topology.
    #[arg(long, default_value_t = 200)]
    rate: u64,
    /// The Redis deployments, each with a system of its own.
    #[arg(long, value_delimiter = ',', default_value = "sentinel,cluster")]
    topology: Vec<Topology>,
}

#[derive(Default)]
struct Record {
    recoveries: BTreeMap<Fault, Vec<Duration>>,
    /// The relay's and the consumer's, at the start and after each round.
    memory: Vec<[u64; 2]>,
    writes: usize,
}

#[tokio::main]
async fn main() {
    let (options, seed) = (&Options::parse(), seed());
    let runtime = &tokio::runtime::Handle::current();
    // A thread each, since killing a server blocks.
    let records: Vec<Record> = std::thread::scope(|scope| {
        let start = |&topology| scope.spawn(move || runtime.block_on(soak(options, topology, seed)));
        let runs: Vec<_> = options.topology.iter().map(start).collect();
        runs.into_iter().map(|run| run.join().unwrap_or_else(|_| std::process::exit(1))).collect()
    });
    print_faults(&options.topology, &records);
    for (topology, record) in options.topology.iter().zip(&records) {
        println!("\n{topology:?}: {} writes, 0 stale keys, 0 open dead letters.", record.writes);
        check_memory(&record.memory);
    }
}

/// The second relay and the second consumer are never killed, so that a leak would add up in them.
fn faults(topology: Topology) -> Vec<Fault> {
    use Part::*;
    let mut faults = vec![Fault::Rollback];
    faults.extend([Service, OneSource, OneConsumer, Database, Kafka, Redis].map(Fault::Kill));
    faults
        .extend([Service, AllSources, OneConsumer, AllConsumers, Database, Kafka, Redis].map(Fault::Freeze));
    faults.extend([Database, Kafka].into_iter().flat_map(|part| [Fault::Cut(part), Fault::Stall(part)]));
    let failovers = [Fault::Failover, Fault::LossyFailover].into_iter();
    match topology {
        Topology::Standalone => {}
        Topology::Sentinel => {
            faults.extend(failovers.chain([Fault::Kill(Sentinel), Fault::Freeze(Sentinel)]))
        }
        Topology::Cluster => faults.extend(failovers.chain([Fault::Reshard])),
    }
    faults
}

async fn soak(options: &Options, topology: Topology, seed: u64) -> Record {
    let mut system = System::start(Plan {
        sql: Sql::Postgres(Postgres::start().await),
        source: Source::Outbox,
        topology,
        rate: options.rate,
        longest: options.duration + Duration::from_secs(180),
        unstale: Unstale::new(),
    })
    .await;
    let mut record = Record { memory: vec![system.memory()], ..Record::default() };
    let (mut dice, mut deck, start) = (Rng::with_seed(seed + topology as u64), Vec::new(), Instant::now());
    while start.elapsed() < options.duration {
        // Dealt from a deck, so that every fault comes once before any comes twice.
        if deck.is_empty() {
            deck = faults(topology);
            dice.shuffle(&mut deck);
        }
        let first = deck.pop().expect("the deck is not empty");
        let second = deck.pop_if(|second| second.part() != first.part() && dice.bool());
        let round = [first].into_iter().chain(second);
        let round: Vec<_> = round.map(|fault| (fault, Duration::from_secs(dice.u64(1..=15)))).collect();
        let recovery = system.survive(&round, &mut dice).await;

        let names: Vec<_> = round.iter().map(|(fault, length)| format!("{fault} ({length:?})")).collect();
        let (now, names) = (start.elapsed().as_secs(), names.join(" and "));
        eprintln!("{now:>4}s {topology:?}: {names}; right again after {recovery:.1?}");
        for (fault, _) in round {
            record.recoveries.entry(fault).or_default().push(recovery);
        }
        record.memory.push(system.memory());
    }
    record.writes = system.finish().await;
    record
}

fn print_faults(topologies: &[Topology], records: &[Record]) {
    let columns: String = topologies.iter().map(|topology| format!(" times on {topology:?} |")).collect();
    println!("| fault survived |{columns} slowest recovery |\n|---|{}---|", "---|".repeat(records.len()));
    let mut slowest = BTreeMap::new();
    for (fault, recoveries) in records.iter().flat_map(|record| &record.recoveries) {
        let known = slowest.entry(fault).or_insert(Duration::ZERO);
        *known = recoveries.iter().copied().fold(*known, Duration::max);
    }
    for (fault, slowest) in slowest {
        let times = |record: &Record| format!(" {} |", record.recoveries.get(fault).map_or(0, Vec::len));
        println!(
            "| {fault} |{} {:.1} s |",
            records.iter().map(times).collect::<String>(),
            slowest.as_secs_f64()
        );
    }
}

fn check_memory(samples: &[[u64; 2]]) {
    for (index, name) in ["relay", "consumer"].into_iter().enumerate() {
        let first_half = samples[..=samples.len() / 2].iter().map(|sample| sample[index]);
        let (early, last) = (first_half.max().unwrap_or(0), samples[samples.len() - 1][index]);
        println!("  {name}: at most {} MiB in the first half, {} MiB at the end", early >> 20, last >> 20);
        assert!(last <= early + MEMORY_SLACK, "the {name}'s memory grows");
    }
}
