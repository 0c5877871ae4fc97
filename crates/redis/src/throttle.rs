use std::num::NonZeroU32;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A second's allowance is spent in this many steps.
const STEPS_PER_SECOND: u32 = 20;

/// Spreads deletes over time, so that the misses they cause don't flood the database.
pub struct Throttle {
    keys_per_second: Option<NonZeroU32>,
    /// When the keys that have been let through are paid for.
    free_at: Mutex<Instant>,
}

impl Throttle {
    /// Lets this many keys and fields through each second, or any number.
    pub fn new(keys_per_second: Option<NonZeroU32>) -> Self {
        Self { keys_per_second, free_at: Mutex::new(Instant::now()) }
    }

    /// Never waits.
    pub fn unlimited() -> Self {
        Self::new(None)
    }

    /// How many keys go at a time.
    pub fn step(&self) -> usize {
        self.keys_per_second.map_or(usize::MAX, |rate| rate.get().div_ceil(STEPS_PER_SECOND) as usize)
    }

    /// How long a new caller would wait for its turn.
    pub fn backlog(&self) -> Duration {
        self.free_at.lock().saturating_duration_since(Instant::now())
    }

    pub(crate) async fn admit(&self, keys: usize) {
        let Some(rate) = self.keys_per_second else { return };
        let now = Instant::now();
        let turn = {
            let mut free_at = self.free_at.lock();
            let turn = now.max(*free_at);
            *free_at = turn + Duration::from_secs(keys as u64) / rate.get();
            turn
        };
        if turn > now {
            tokio::time::sleep_until(turn).await;
        }
    }
}
