//! Times two ways of doing one job in short, alternating turns, so that the machine's drift hits both alike.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

const TURNS: u32 = 40;

pub struct Contest {
    turn: Duration,
    /// Numbers the calls, so that each takes the next key.
    calls: Cell<usize>,
}

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub name: &'a str,
    /// What the cache is compared with.
    pub floor: &'a str,
    pub callers: usize,
    pub keys_per_call: usize,
    /// The least share of the floor's rate that the cache should reach.
    pub target: Option<f64>,
}

impl Contest {
    pub fn new(duration: Duration) -> Self {
        println!("\n## The cache\n");
        println!("| read | callers | keys/s | compared with | its keys/s | share (quartiles) | target |");
        println!("|---|--:|--:|---|--:|--:|---|");
        Self { turn: duration / TURNS, calls: Cell::new(0) }
    }

    /// Prints the medians of the turns.
    pub async fn run(&self, case: Case<'_>, ours: impl AsyncFn(usize), floor: impl AsyncFn(usize)) {
        self.rate(case, &ours).await;
        self.rate(case, &floor).await;
        let mut pairs = Vec::new();
        for _ in 0..TURNS / 2 {
            pairs.push((self.rate(case, &ours).await, self.rate(case, &floor).await));
            let floor_first = self.rate(case, &floor).await;
            pairs.push((self.rate(case, &ours).await, floor_first));
        }
        let quartiles = |figure: fn(&(f64, f64)) -> f64| {
            let mut figures: Vec<_> = pairs.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            [1, 2, 3].map(|quarter| figures[figures.len() * quarter / 4])
        };
        let (ours, theirs) = (quartiles(|pair| pair.0)[1], quartiles(|pair| pair.1)[1]);
        let [low, share, high] = quartiles(|(ours, floor)| 100.0 * ours / floor);
        let verdict = |target| format!("{target}%: {}", if share >= target { "met" } else { "missed" });
        let (Case { name, floor, callers, .. }, target) =
            (case, case.target.map(verdict).unwrap_or_default());
        println!(
            "| {name} | {callers} | {ours:.0} | {floor} | {theirs:.0} | {share:.0}% ({low:.0}-{high:.0}) | {target} |"
        );
    }

    async fn rate(&self, case: Case<'_>, call: &impl AsyncFn(usize)) -> f64 {
        let (start, first) = (Instant::now(), self.calls.get());
        let caller = async || {
            // The clock is read seldom, since a local hit takes little longer than that does.
            while start.elapsed() < self.turn {
                for _ in 0..16 {
                    call(self.calls.replace(self.calls.get() + 1)).await;
                }
            }
        };
        join_all((0..case.callers).map(|_| caller())).await;
        ((self.calls.get() - first) * case.keys_per_call) as f64 / start.elapsed().as_secs_f64()
    }
}
