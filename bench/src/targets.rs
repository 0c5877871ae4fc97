//! Holds the figures against what unstale aims for.

use crate::figures::{Figures, number};
use crate::stack::Stack::{self, Capture, Commit, Floor, Insert, KafkaFloor, PeerTuned};
use crate::{Options, commit_rate, cpu, drain, latency};

enum Bound {
    AtMost(f64),
    AtLeast(f64),
}
use Bound::{AtLeast, AtMost};

/// Leaves out the targets whose figures were not measured.
pub fn print(options: &Options, latency: &Figures, drain: &Figures, commit_rate: &Figures) {
    println!("\n### Targets\n\nRatios are to tuned Debezium unless they say otherwise.\n");
    println!("| | measured | target | met |\n|---|--:|--:|---|");
    // A target that the floor through Kafka misses is out of reach on this machine.
    for (stack, p50, p99) in
        [(KafkaFloor, 0.2, 1.0 / 3.0), (Commit, 0.2, 1.0 / 3.0), (Insert, 0.5, 0.5), (Capture, 0.5, 0.5)]
    {
        for &rate in &options.rates {
            for (column, name, bound) in [(latency::P50, "p50", p50), (latency::P99, "p99", p99)] {
                let of = |stack| latency.median(latency::row(stack, rate), column);
                row(
                    &format!("{}, {name}", latency::row(stack, rate)),
                    ratio(of(stack), of(PeerTuned)),
                    AtMost(bound),
                );
            }
        }
        let cpu = |stack| latency.median(latency::row(stack, 1000), cpu::TOTAL);
        let above_floor = |stack| Some(cpu(stack)? - cpu(Floor)?);
        let name = format!("{}, CPU above the floor's", latency::row(stack, 1000));
        row(&name, ratio(above_floor(stack), above_floor(PeerTuned)), AtMost(0.5));
    }
    for (stack, speed) in [(Insert, 5.0), (Capture, 2.0)] {
        print_drain(drain, stack, speed);
    }
    let rate = |row| commit_rate.median(row, commit_rate::RATE);
    let kept = ratio(rate(commit_rate::OUTBOX), rate(commit_rate::BARE));
    row("commit rate with the outbox, to that without", kept, AtLeast(0.85));
}

fn print_drain(figures: &Figures, stack: Stack, speed: f64) {
    let to_peer = |column| ratio(figures.median(stack, column), figures.median(PeerTuned, column));
    let alone = figures.median(stack, drain::CONSUMER_RATE);
    let to_bare = ratio(alone, figures.median(drain::BARE_UNLINKS, drain::CONSUMER_RATE));
    for (name, value, bound) in [
        ("draining", to_peer(drain::RATE), AtLeast(speed)),
        ("consumer alone", to_peer(drain::CONSUMER_RATE), AtLeast(1.0)),
        ("consumer alone, to bare UNLINKs", to_bare, AtLeast(0.9)),
        ("CPU for each key", to_peer(cpu::TOTAL), AtMost(0.25)),
        ("peak memory", to_peer(drain::MEMORY), AtMost(0.1)),
        ("peak MB of the larger process", figures.median(stack, drain::LARGER_MEMORY), AtMost(50.0)),
    ] {
        row(&format!("{stack}, {name}"), value, bound);
    }
}

fn ratio(ours: Option<f64>, other: Option<f64>) -> Option<f64> {
    Some(ours? / other?)
}

fn row(name: &str, value: Option<f64>, bound: Bound) {
    let Some(value) = value.filter(|value| value.is_finite()) else { return };
    let (sign, bound, met) = match bound {
        AtMost(bound) => ("≤", bound, value <= bound),
        AtLeast(bound) => ("≥", bound, value >= bound),
    };
    println!(
        "| {name} | {} | {sign} {} | {} |",
        number(value),
        number(bound),
        if met { "yes" } else { "no" }
    );
}
