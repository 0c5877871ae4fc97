use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Gives each user a moment to be written at. A restarted service goes on by the clock, and so never
/// writes a user twice.
#[derive(Clone, Copy, clap::Args)]
pub struct Schedule {
    /// When the first user is due, in milliseconds since 1970.
    #[arg(long, value_parser = |text: &str| text.parse().map(|ms| UNIX_EPOCH + Duration::from_millis(ms)))]
    pub start: SystemTime,
    /// Users a second.
    #[arg(long)]
    pub rate: u64,
    /// How many there are.
    #[arg(long)]
    pub users: u64,
}

impl Schedule {
    /// The first user whose moment has not passed.
    pub fn due(&self) -> u64 {
        self.start.elapsed().unwrap_or_default().as_millis() as u64 * self.rate / 1000 + 1
    }

    /// The flags that stand for it.
    pub fn arguments(&self) -> Vec<String> {
        let start = self.start.duration_since(UNIX_EPOCH).expect("it is after 1970").as_millis();
        vec![format!("--start={start}"), format!("--rate={}", self.rate), format!("--users={}", self.users)]
    }
}
