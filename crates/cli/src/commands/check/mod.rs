//! Finds the broken hop: first by asking each server, then by following a canary through them all.

mod canary;
mod capture;
mod report;

use std::time::Duration;

use anyhow::bail;

use self::canary::Canary;
use self::report::Report;
use crate::alerts;
use crate::settings::{Settings, duration};

#[derive(clap::Args)]
pub struct Check {
    /// Also send a test alert to the webhook and the alert command
    #[arg(long)]
    alert: bool,
    /// How long to wait for the relay or capture, and again for the consumer
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = duration)]
    timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Check {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let (canary, mut report) = (Canary::new(settings, self.timeout).await?, Report::default());
        let alert = async { if self.alert { Some(alerts::test(settings).await) } else { None } };
        let ((), alert) = tokio::join!(canary.follow(&mut report), alert);
        capture::check(settings, self.timeout, &mut report).await?;
        report.alert = alert.map(|result| result.map_err(|error| format!("{error:#}")));
        report.print(self.json)?;
        match (report.broken(), &report.alert) {
            (Some((hop, fault)), _) => bail!("broken at the {} hop: {}", hop.name(), fault.cause),
            (None, Some(Err(cause))) => bail!("the test alert failed: {cause}"),
            (None, _) => Ok(()),
        }
    }
}
