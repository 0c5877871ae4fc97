//! The only module that knows the `backoff` crate.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

/// The pauses between tries, without end: 50 ms, doubling up to 2 s, each up to 30% longer or shorter.
pub(crate) fn pauses() -> impl Iterator<Item = Duration> + Send {
    let mut backoff = None;
    // Built on first use, since nearly every delete succeeds at once.
    std::iter::from_fn(move || {
        let build = || {
            ExponentialBackoffBuilder::new()
                .with_initial_interval(Duration::from_millis(50))
                .with_multiplier(2.0)
                .with_randomization_factor(0.3)
                .with_max_interval(Duration::from_secs(2))
                .with_max_elapsed_time(None)
                .build()
        };
        backoff.get_or_insert_with(build).next_backoff()
    })
}

#[test]
fn pauses_grow_to_a_bound_with_jitter() {
    let pauses: Vec<_> = pauses().take(1000).collect();
    assert_eq!(pauses.len(), 1000);
    assert!(pauses[0] < Duration::from_millis(70));
    assert!(pauses[10..].iter().all(|pause| (1390..2610).contains(&pause.as_millis())));
    assert!(pauses[10..].iter().any(|pause| *pause != pauses[10]));
}
