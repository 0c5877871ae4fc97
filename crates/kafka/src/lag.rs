//! Lag in seconds, without reading a message or comparing two machines' clocks.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::{Offsets, Partition};

const MAX_SIGHTINGS: usize = 600;

/// Remembers when each end offset was first seen.
#[derive(Default)]
pub struct LagClock(BTreeMap<Partition, VecDeque<(i64, Instant)>>);

impl LagClock {
    /// Notes the partitions' ends, and returns how long the oldest message that is not `done` has been known.
    pub fn lag(&mut self, ends: &Offsets, done: impl Fn(&Partition) -> i64, now: Instant) -> Duration {
        self.0.retain(|partition, _| ends.contains_key(partition));
        let lag_of = |(partition, &end): (&Partition, &i64)| {
            let (sightings, done) = (self.0.entry(partition.clone()).or_default(), done(partition));
            sightings.retain(|&(seen, _)| done < seen && seen <= end);
            let is_full = sightings.len() == MAX_SIGHTINGS;
            match sightings.back_mut() {
                Some((seen, _)) if *seen == end || is_full => *seen = end,
                _ if done < end => sightings.push_back((end, now)),
                _ => {}
            }
            sightings.front().map_or(Duration::ZERO, |(_, at)| now - *at)
        };
        ends.iter().map(lag_of).max().unwrap_or_default()
    }
}

#[test]
fn lag_is_the_age_of_the_oldest_unfinished_message() {
    let (mut clock, start) = (LagClock::default(), Instant::now());
    let mut lag = |second, end, done| {
        let ends = Offsets::from([(Partition::new("t", 0), end)]);
        clock.lag(&ends, |_| done, start + Duration::from_secs(second)).as_secs()
    };
    assert_eq!([lag(0, 5, 5), lag(10, 6, 5), lag(20, 9, 5), lag(30, 9, 6), lag(40, 9, 9)], [0, 0, 10, 10, 0]);
    assert_eq!([lag(50, 20, 9), lag(60, 2, 0)], [0, 0], "a topic that was replaced starts afresh");
}
