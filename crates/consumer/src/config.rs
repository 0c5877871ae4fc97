use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use crate::Error;

/// How a [`Consumer`](crate::Consumer) behaves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumerConfig {
    /// The Kafka group: one for each Redis deployment, shared by its replicas. Default: `unstale`.
    pub group: String,
    /// Where a group that has never committed begins. It has no effect on any other.
    pub start_from: StartFrom,
    /// Each key is deleted again after each of these delays. Default: one second.
    pub second_deletes: Vec<Duration>,
    /// The most that this replica deletes, second deletes, replays and healing included. Default: no limit.
    pub max_keys_per_second: Option<NonZeroU32>,
    /// How often a delete is tried before it becomes a dead letter. Default: 8, which takes about 5 seconds.
    pub tries: u32,
    /// How often the letters that Redis caused are replayed. Default: 30 seconds.
    pub replay_every: Duration,
    /// How far back deletes are repeated when Redis has rolled back and can't tell how far. Default: one hour.
    pub heal_window: Duration,
}

/// Where a new group begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StartFrom {
    /// With the oldest message that Kafka has.
    #[default]
    Earliest,
    /// With the next message.
    Now,
    /// With the first message sent at this time or later.
    Time(SystemTime),
}

impl Default for ConsumerConfig {
    fn default() -> Self {
        Self::new("unstale")
    }
}

impl ConsumerConfig {
    /// The defaults, for this group.
    pub fn new(group: impl Into<String>) -> Self {
        Self {
            group: group.into(),
            start_from: StartFrom::default(),
            second_deletes: vec![Duration::from_secs(1)],
            max_keys_per_second: None,
            tries: 8,
            replay_every: Duration::from_secs(30),
            heal_window: Duration::from_secs(3600),
        }
    }

    /// The group of each second delete, with its delay: `<group>.second`, `<group>.second-2` and so on.
    pub fn second_groups(&self) -> Vec<(String, Duration)> {
        let name = |index| if index == 0 { "second".into() } else { format!("second-{}", index + 1) };
        (self.second_deletes.iter().enumerate())
            .map(|(index, delay)| (format!("{}.{}", self.group, name(index)), *delay))
            .collect()
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let wrong = |cause: &str| Err(Error(cause.into()));
        if !(1..=200).contains(&self.group.len()) || self.group.contains(char::is_control) {
            return wrong("a group's name has 1 to 200 printable characters");
        }
        if self.tries == 0 {
            return wrong("a delete needs at least one try");
        }
        if self.second_deletes.len() > 8 || self.second_deletes.iter().any(|delay| delay.as_secs() > 86_400) {
            return wrong("there can be at most 8 second deletes, each within a day");
        }
        Ok(())
    }
}
