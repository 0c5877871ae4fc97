//! Holds the figures against what unstale aims for.

use crate::figures::{Figures, number};
use crate::stack::Stack::{self, Capture, Commit, Floor, Insert, KafkaFloor, PeerRoomy, PeerTuned};
use crate::{Options, commit_rate, cpu, drain, latency};

enum Bound {
    AtMost(f64),
    AtLeast(f64),
}
use Bound::{AtLeast, AtMost};

/// Leaves out the targets whose figures were not measured.
pub fn print(options: &Options, latency: &Figures, drain: &Figures, commit_rate: &Figures) {
    println!(
        "\n### Targets\n\nRatios are to the better of the two tuned Debeziums unless they say otherwise.\n"
    );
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
                    ratio(of(stack), best_peer(of, f64::min)),
                    AtMost(bound),
                );
            }
        }
        let cpu = |stack| latency.median(latency::row(stack, 1000), cpu::TOTAL);
        let above_floor = |stack| Some(cpu(stack)? - cpu(Floor)?);
        let name = format!("{}, CPU above the floor's", latency::row(stack, 1000));
        row(&name, ratio(above_floor(stack), best_peer(above_floor, f64::min)), AtMost(0.5));
    }
    for (stack, speed) in [(Insert, 5.0), (Capture, 2.0)] {
        print_drain(drain, stack, speed);
    }
    let alone = |row: &str| drain.median(row, drain::CONSUMER_RATE);
    let peer = best_peer(|peer| alone(&peer.to_string()), f64::max);
    for name in [&Insert.to_string(), drain::ONE_KEY_MESSAGES] {
        row(&format!("{name}, consumer alone"), ratio(alone(name), peer), AtLeast(1.0));
        let to_bare = ratio(alone(name), alone(drain::BARE_UNLINKS));
        row(&format!("{name}, consumer alone, to bare UNLINKs"), to_bare, AtLeast(0.9));
    }
    let rate = |row| commit_rate.median(row, commit_rate::RATE);
    let kept = ratio(rate(commit_rate::OUTBOX), rate(commit_rate::BARE));
    row("commit rate with the outbox, to that without", kept, AtLeast(0.85));
}

fn print_drain(figures: &Figures, stack: Stack, speed: f64) {
    let to_peer = |column, better| {
        ratio(figures.median(stack, column), best_peer(|peer| figures.median(peer, column), better))
    };
    for (name, value, bound) in [
        ("draining", to_peer(drain::RATE, f64::max as fn(f64, f64) -> f64), AtLeast(speed)),
        ("CPU for each key", to_peer(cpu::TOTAL, f64::min), AtMost(0.25)),
        ("peak memory", to_peer(drain::MEMORY, f64::min), AtMost(0.1)),
        ("peak MB of the larger process", figures.median(stack, drain::LARGER_MEMORY), AtMost(50.0)),
    ] {
        row(&format!("{stack}, {name}"), value, bound);
    }
}

fn best_peer(figure: impl Fn(Stack) -> Option<f64>, better: fn(f64, f64) -> f64) -> Option<f64> {
    [PeerTuned, PeerRoomy].into_iter().filter_map(figure).reduce(better)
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
