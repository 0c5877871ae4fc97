//! From the return of `COMMIT` until Redis reports the key deleted.

use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;

use crate::cpu::Usage;
use crate::figures::Figures;
use crate::load::{self, Timing};
use crate::servers::Servers;
use crate::stack::Stack;
use crate::{Options, keys};

pub const P50: &str = "p50, ms";
pub const P99: &str = "p99, ms";

/// Enough for a program that needs no compiling to open its connections.
const BRIEF_WARM_UP: Duration = Duration::from_secs(1);

pub fn row(stack: Stack, rate: u32) -> String {
    format!("{stack} at {rate}/s")
}

pub async fn measure(servers: &Servers, options: &Options) -> Figures {
    let mut figures = Figures::default();
    servers.redis.run(&["CONFIG", "SET", "notify-keyspace-events", "Eg"]).await;
    // The broker is a JVM too.
    trial(servers, options, Stack::KafkaFloor, 3 * options.warm_up, &[], &mut figures).await;
    for stack in options.turns(Stack::value_variants()) {
        let warm_up = if stack.is_peer() { options.warm_up } else { BRIEF_WARM_UP };
        trial(servers, options, stack, warm_up, &options.rates, &mut figures).await;
    }
    servers.redis.run(&["CONFIG", "SET", "notify-keyspace-events", ""]).await;
    figures
}

async fn trial(
    servers: &Servers,
    options: &Options,
    stack: Stack,
    warm_up: Duration,
    rates: &[u32],
    figures: &mut Figures,
) {
    // No user is written twice, so a late or second delete can't be taken for a quick one.
    let mut users = 1;
    let mut take = |rate: u32, duration: Duration| {
        let first = users;
        users += (f64::from(rate) * duration.as_secs_f64()).ceil() as u64;
        (first..users, rate)
    };
    let warm_up = take(*options.rates.iter().max().expect("a rate"), warm_up);
    let windows: Vec<_> = rates.iter().map(|&rate| take(rate, options.duration)).collect();
    servers.reset(users).await;
    keys::populate(&servers.redis, "user", users).await;

    let running = Arc::new(stack.start(servers).await);
    load::run(&running, &servers.redis, warm_up.0, warm_up.1).await;
    for (users, rate) in windows {
        let before = Usage::now(servers, &running);
        let timings = load::run(&running, &servers.redis, users, rate).await;
        let cpu = Usage::now(servers, &running).columns(before, timings.len() as u64);
        let [p50, p99] = percentiles(&timings, |write| write.gone.saturating_duration_since(write.committed));
        let [whole_p50, whole_p99] = percentiles(&timings, |write| write.gone - write.due);
        let whole = [("with the write, p50", whole_p50), ("with the write, p99", whole_p99)];
        figures.add(row(stack, rate), [(P50, p50), (P99, p99)].into_iter().chain(whole).chain(cpu));
    }
}

/// The 50th and the 99th, in milliseconds.
fn percentiles(timings: &[Timing], span: fn(&Timing) -> Duration) -> [f64; 2] {
    let mut spans: Vec<_> = timings.iter().map(span).collect();
    spans.sort();
    [50, 99].map(|percent| spans[(spans.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3)
}
