//! `replay` and `discard`.

use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, sleep};
use unstale_consumer::{DeadLetters, Fate, Letter, Receipt};
use unstale_kafka::SendError;

use super::filter::{Filter, Selection};
use crate::output::{self, count};
use crate::settings::{Settings, duration};

/// How many letters are held in memory at a time.
const PORTION_LETTERS: usize = 10_000;
const PORTION_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Replay {
    #[command(flatten)]
    filter: Filter,
    /// Every open letter, which is also what no filter means
    #[arg(long)]
    all: bool,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
    /// Stop waiting once no letter has been tried for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    timeout: Duration,
}

#[derive(clap::Args)]
pub struct Discard {
    #[command(flatten)]
    filter: Filter,
    /// Every open letter; needed where there is no filter
    #[arg(long)]
    all: bool,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
}

impl Replay {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let mut letters = self.filter.read(settings).await?;
        let mut selection = self.filter.select(&letters, "replaying");
        if self.dry_run {
            return rehearse("replay", selection).await;
        }
        let (mut sent, mut too_large) = (Vec::new(), 0);
        while let Some(portion) = next_portion(&mut selection).await? {
            for (letter, result) in portion.iter().zip(letters.replay(&portion).await) {
                match result {
                    Ok(()) => sent.push(letter.receipt()),
                    Err(SendError::TooLarge) => too_large += 1,
                    Err(error) => return Err(error.into()),
                }
            }
        }
        drop(selection);
        self.wait(&mut letters, &sent).await?;
        let number = |fate| sent.iter().filter(|receipt| letters.fate(**receipt) == fate).count();
        output::line(format_args!(
            "replayed {}: {} closed",
            count(sent.len(), "letter"),
            number(Fate::Closed)
        ))?;
        let troubles = [
            (number(Fate::FailedAgain), "failed again (see `unstale dlq list`)"),
            (number(Fate::Waiting), "not tried yet (is a consumer running?)"),
            (too_large, "too large to replay"),
        ];
        let troubles = troubles.iter().filter(|(number, _)| *number > 0);
        let troubles: Vec<_> = troubles.map(|(number, trouble)| format!("{number} {trouble}")).collect();
        ensure!(troubles.is_empty(), "some letters are still open: {}", troubles.join(", "));
        Ok(())
    }

    async fn wait(&self, letters: &mut DeadLetters, sent: &[Receipt]) -> anyhow::Result<()> {
        let bar = output::progress_bar("waiting for the consumers", sent.len() as u64);
        let (mut waiting, mut last_progress) = (sent.to_vec(), Instant::now());
        while !waiting.is_empty() && last_progress.elapsed() < self.timeout {
            sleep(Duration::from_millis(100)).await;
            letters.refresh().await?;
            let before = waiting.len();
            waiting.retain(|receipt| letters.fate(*receipt) == Fate::Waiting);
            if waiting.len() < before {
                bar.inc((before - waiting.len()) as u64);
                last_progress = Instant::now();
            }
        }
        Ok(())
    }
}

impl Discard {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let is_meant = self.all || self.dry_run || !self.filter.is_empty();
        ensure!(
            is_meant,
            "a discarded letter's keys stay stale: name the letters, give a filter, or add --all"
        );
        let letters = self.filter.read(settings).await?;
        let (mut selection, mut discarded) = (self.filter.select(&letters, "discarding"), 0);
        if self.dry_run {
            return rehearse("discard", selection).await;
        }
        while let Some(portion) = next_portion(&mut selection).await? {
            letters.discard(&portion).await.into_iter().collect::<Result<(), _>>()?;
            discarded += portion.len();
        }
        drop(selection);
        output::line(format_args!("discarded {}", count(discarded, "letter")))
    }
}

async fn rehearse(verb: &str, mut selection: Selection<'_>) -> anyhow::Result<()> {
    let mut selected = 0;
    while selection.next().await?.is_some() {
        selected += 1;
    }
    drop(selection);
    output::line(format_args!("would {verb} {}", count(selected, "letter")))
}

async fn next_portion(selection: &mut Selection<'_>) -> anyhow::Result<Option<Vec<Letter>>> {
    let (mut portion, mut bytes) = (Vec::new(), 0);
    while portion.len() < PORTION_LETTERS
        && bytes < PORTION_BYTES
        && let Some(letter) = selection.next().await?
    {
        bytes += letter.payload.len();
        portion.push(letter);
    }
    Ok((!portion.is_empty()).then_some(portion))
}
