//! The races that leave a cache stale, each forced step by step: against the usual recipe, then against unstale.

mod local_tier;
mod readers;
mod stage;
mod writers;

use std::fmt;

use self::stage::Stage;

/// One race, and how each side came out of it.
#[derive(Debug)]
pub struct Race {
    /// What happens.
    pub name: &'static str,
    /// The usual recipe.
    pub recipe: &'static str,
    /// What that leaves.
    pub naive: State,
    /// What unstale leaves.
    pub unstale: State,
    /// What of unstale's decides it.
    pub remedy: &'static str,
}

impl Race {
    /// Whether the race caught the recipe, and not unstale.
    pub fn is_as_expected(&self) -> bool {
        self.naive.is_stale() && !self.unstale.is_stale()
    }
}

/// A row's version, once everything has run.
#[derive(Clone, Copy, Debug)]
pub struct State {
    /// As a new read gets it.
    pub read: i32,
    /// As the database has it.
    pub database: i32,
}

impl State {
    /// Whether the two differ.
    pub fn is_stale(self) -> bool {
        self.read != self.database
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_stale() {
            true => write!(f, "**stale**: v{}, not v{}", self.read, self.database),
            false => write!(f, "right: v{}", self.read),
        }
    }
}

/// Runs them all, on servers of their own.
pub async fn run() -> Vec<Race> {
    let stage = Stage::start().await;
    let mut races = vec![
        writers::out_of_order(&stage).await,
        writers::failed_commit(&stage).await,
        writers::refill_before_commit(&stage).await,
        writers::crash_before_delete(&stage).await,
        readers::slow(&stage).await,
        readers::slower_than_the_delay(&stage).await,
        local_tier::missed_message(&stage).await,
    ];
    // Last, since it lets the standby go on, and with it the second deletes.
    races.push(readers::on_a_paused_replica(&stage).await);
    races
}

/// The results in Markdown, as docs/consistency.md shows them.
pub fn table(races: &[Race]) -> String {
    let header = ["race", "usual recipe", "it reads", "unstale", "it reads"].map(String::from);
    let cells = |race: &Race| {
        [
            race.name.into(),
            race.recipe.into(),
            race.naive.to_string(),
            race.remedy.into(),
            race.unstale.to_string(),
        ]
    };
    let mut rows: Vec<[String; 5]> = [header].into_iter().chain(races.iter().map(cells)).collect();
    let widths: [usize; 5] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).fold(0, usize::max));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    let line = |row: &[String; 5]| {
        row.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} ")).collect::<String>() + "|\n"
    };
    rows.iter().map(line).collect()
}
