mod act;
mod filter;
mod view;

use unstale_consumer::{DeadLetters, LetterId};

use self::filter::{Filter, letter_id};
use crate::settings::Settings;

#[derive(clap::Subcommand)]
pub enum Dlq {
    /// List the open letters, those that last failed longest ago first
    List {
        #[command(flatten)]
        filter: Filter,
        /// The most to list [default: 100, or with --json all]
        #[arg(long, value_name = "NUMBER")]
        limit: Option<usize>,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Count the open letters by group and cause
    Summary {
        #[command(flatten)]
        filter: Filter,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Show one letter in full
    Show {
        /// As `dlq list` shows it
        #[arg(value_parser = letter_id)]
        id: LetterId,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Have the consumers try letters again, and wait until they have
    Replay(act::Replay),
    /// Close letters without deleting their keys
    Discard(act::Discard),
}

impl Dlq {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        match self {
            Self::List { filter, limit, json } => {
                view::list(&filter.read(settings).await?, &filter, limit, json).await
            }
            Self::Summary { filter, json } => {
                view::summary(&filter.read(settings).await?, &filter, json).await
            }
            Self::Show { id, json } => view::show(&read(settings, None).await?, id, json).await,
            Self::Replay(command) => command.run(settings).await,
            Self::Discard(command) => command.run(settings).await,
        }
    }
}

/// The letters that are open now, of one group or of all.
async fn read(settings: &Settings, group: Option<&str>) -> anyhow::Result<DeadLetters> {
    let mut letters = DeadLetters::new(&settings.kafka()?, group);
    let _spinner = crate::output::spinner("reading the dead-letter topic");
    letters.refresh().await?;
    Ok(letters)
}
