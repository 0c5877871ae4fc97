use std::time::SystemTime;

use anyhow::bail;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::ProgressBar;
use unstale_consumer::{Cause, DeadLetters, Letter, LetterId, OpenLetters};
use unstale_kafka::Error;

use crate::output;
use crate::settings::{Settings, moment};

/// Which letters a command is about: those that meet every condition.
#[derive(clap::Args)]
pub struct Filter {
    /// Only these letters
    #[arg(value_name = "ID", value_parser = letter_id)]
    ids: Vec<LetterId>,
    /// Only those with this cause
    #[arg(long, value_parser = cause())]
    cause: Option<Cause>,
    /// Only those whose message holds this text, or whose intent covers this key
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// Only those that first failed before this: an age such as 2h, or a time in UTC
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    older_than: Option<SystemTime>,
    /// Only those that first failed after this
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    newer_than: Option<SystemTime>,
    /// Those of every group, not only of --group
    #[arg(long)]
    all_groups: bool,
}

pub fn letter_id(text: &str) -> Result<LetterId, &'static str> {
    text.parse().map_err(|_| "it must be 16 hexadecimal digits, as `unstale dlq list` shows")
}

fn cause() -> impl TypedValueParser<Value = Cause> {
    let named = |name: String| Cause::ALL.into_iter().find(|cause| cause.name() == name);
    PossibleValuesParser::new(Cause::ALL.map(Cause::name)).map(move |name| named(name).expect("it is listed"))
}

impl Filter {
    /// Fails if a letter that is asked for by its id is not open.
    pub async fn read(&self, settings: &Settings) -> anyhow::Result<DeadLetters> {
        let letters = super::read(settings, (!self.all_groups).then_some(&settings.group)).await?;
        if let Some(id) = self.ids.iter().find(|id| !letters.contains(**id)) {
            bail!("there is no open letter {id}{}", if self.all_groups { "" } else { " in this --group" });
        }
        Ok(letters)
    }

    pub fn is_empty(&self) -> bool {
        let Self { ids, cause, key, older_than, newer_than, all_groups: _ } = self;
        ids.is_empty() && cause.is_none() && key.is_none() && older_than.is_none() && newer_than.is_none()
    }

    pub fn select<'a>(&'a self, letters: &'a DeadLetters, doing: &'static str) -> Selection<'a> {
        let mut ids = self.ids.clone();
        ids.sort();
        Selection {
            filter: self,
            ids,
            open: letters.open(),
            bar: output::progress_bar(doing, letters.len() as u64),
        }
    }
}

pub struct Selection<'a> {
    filter: &'a Filter,
    ids: Vec<LetterId>,
    open: OpenLetters<'a>,
    pub bar: ProgressBar,
}

impl Selection<'_> {
    pub async fn next(&mut self) -> Result<Option<Letter>, Error> {
        while let Some(letter) = self.open.next().await? {
            self.bar.inc(1);
            if self.admits(&letter) {
                return Ok(Some(letter));
            }
        }
        Ok(None)
    }

    fn admits(&self, letter: &Letter) -> bool {
        let Filter { cause, key, older_than, newer_than, .. } = self.filter;
        // The intent's own JSON has none of the escapes that its writer may have used.
        let mentions = |text: &String| {
            String::from_utf8_lossy(&letter.payload).contains(text)
                || letter
                    .intent()
                    .is_some_and(|own| own.covers(text.as_bytes()) || own.to_json().contains(text))
        };
        cause.is_none_or(|cause| letter.cause == cause)
            && older_than.is_none_or(|time| letter.first_failed < time)
            && newer_than.is_none_or(|time| letter.first_failed >= time)
            && (self.ids.is_empty() || self.ids.binary_search(&letter.id()).is_ok())
            && key.as_ref().is_none_or(mentions)
    }
}
