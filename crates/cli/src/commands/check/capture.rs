//! No canary can be written to a team's own tables, so capture has to show that it reaches the log's end.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use unstale_capture::{Capture, Error};

use super::report::{Fault, Hop, Report};
use crate::output;
use crate::settings::Settings;

/// Capture counts as the relay: it is what brings a write from the database to Kafka.
pub async fn check(settings: &Settings, patience: Duration, report: &mut Report) -> anyhow::Result<()> {
    let result = match settings.capture_in_use().await? {
        Some(capture) => follow(&capture, patience, settings.alert_stalled_after, report).await,
        None if settings.may_be_a_source() => settings.capture()?.verify_rules().await.map_err(Fault::from),
        None => Ok(()),
    };
    for fault in [result.err(), topics(settings).await?.err()].into_iter().flatten() {
        report.fail(fault);
    }
    Ok(())
}

async fn follow(
    capture: &Capture,
    patience: Duration,
    stalled_after: Duration,
    report: &mut Report,
) -> Result<(), Fault> {
    let began = Instant::now();
    capture.verify().await?;
    report.pass_if_skipped(
        Hop::Database,
        began.elapsed(),
        format_args!("{}, fits the rules", capture.server()),
    );
    let (began, name) = (Instant::now(), capture.name());
    let caught_up = timeout(patience, async {
        capture.catch_up().await?;
        // One that is just starting has nothing to catch up with.
        while !capture.status().await?.running {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        Ok::<_, Error>(())
    });
    if let Ok(result) = caught_up.await {
        result?;
        if let Some(hindrance) = capture.hindrance(stalled_after).await? {
            return Err(Hop::Relay.fault(hindrance, "Do what the line for the relay says."));
        }
        report.pass_if_skipped(
            Hop::Relay,
            began.elapsed(),
            format_args!("capture {name} is at the log's end"),
        );
        return Ok(());
    }
    let status = capture.status().await?;
    Err(match status.running {
        false => Hop::Relay.fault(
            format_args!("no capture named {name} is reading the log"),
            "Start `unstale capture` with these settings. If one runs, read its log.",
        ),
        true => Hop::Relay.fault(
            format_args!(
                "capture {name} is {} {} behind after {}",
                status.behind,
                status.unit,
                output::span(patience)
            ),
            "Read its log: it has a backlog, or waits for Kafka or for a commit to become visible.",
        ),
    })
}

async fn topics(settings: &Settings) -> anyhow::Result<Result<(), Fault>> {
    const FIX: &str = "Correct the [[source]], or start the program that writes its topic.";
    let inspector = settings.kafka()?.inspector();
    for topic in settings.sources.iter().map(|source| &source.topic) {
        match inspector.partitions(topic).await {
            Ok(partitions) if !partitions.is_empty() => {}
            Ok(_) | Err(unstale_kafka::Error::NoTopic(_)) => {
                return Ok(Err(
                    Hop::Kafka.fault(format_args!("the source {topic} names no topic that exists"), FIX)
                ));
            }
            Err(error) => return Ok(Err(error.into())),
        }
    }
    Ok(Ok(()))
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Kafka(error) => error.into(),
            Error::Unreachable(_) => {
                Hop::Database.fault(error, "Bring the database back, or correct --database-url.")
            }
            Error::LogLost(_) => Hop::Database.fault(error, "Run `unstale capture resume`."),
            _ => Hop::Database.fault(error, "Do what the line for the database says."),
        }
    }
}
