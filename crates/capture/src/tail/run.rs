//! Keeps following the log whatever fails, and says what does.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use unstale_core::{AlertKind, Alerts};
use unstale_kafka::Role;

use super::{Capture, Sink, thread};
use crate::Error;

const RETRY_AFTER: Duration = Duration::from_millis(500);

impl Capture {
    /// Follows the log on a thread of its own until `shutdown`, or stands by while another copy does. It waits for servers that
    /// are down, and fails only if something is misconfigured when it starts.
    ///
    /// It may be stopped at any moment: the position moves only after Kafka has confirmed.
    pub async fn run(&self, alerts: Alerts, shutdown: CancellationToken) -> Result<(), Error> {
        let (capture, stop) = (self.clone(), shutdown.child_token());
        let _stop_if_dropped = stop.clone().drop_guard();
        thread::run(self.context.clone(), async move { capture.run_until(alerts, stop).await }).await
    }

    async fn run_until(&self, alerts: Alerts, shutdown: CancellationToken) -> Result<(), Error> {
        let (kafka, sink) = (&self.context.kafka, Sink::new(self.context.clone(), Some(alerts.clone())));
        let work = async {
            kafka.wait_ready().await?;
            sink.publisher.warm_up();
            tokio::select! {
                never = kafka.keep_watch(Role::Capture, &sink.publisher, &self.context.groups, &alerts) => never,
                error = self.keep_following(&sink) => Err(error),
            }
        };
        shutdown.run_until_cancelled(work).await.unwrap_or(Ok(()))
    }

    async fn keep_following(&self, sink: &Sink) -> Error {
        loop {
            match self.verify().await {
                Ok(()) | Err(Error::LogLost(_)) => break,
                Err(error @ Error::Misconfigured(_)) => return error,
                Err(error) => sink.enter(Err(error)),
            }
            sleep(RETRY_AFTER).await;
        }
        let follow = async {
            loop {
                let result = self.log.follow(sink).await;
                sink.enter(result.map(|()| false));
                sleep(RETRY_AFTER).await;
            }
        };
        tokio::select! { never = follow => never, never = self.keep_verifying(sink) => never }
    }

    /// A migration can break a rule, or make a table that the log leaves out, with no event to show it.
    async fn keep_verifying(&self, sink: &Sink) -> ! {
        loop {
            sleep(sink.stalled_after()).await;
            match self.verify().await {
                Ok(()) => sink.report(AlertKind::RuleFailed, &self.context.server, None),
                Err(Error::Misconfigured(cause)) => {
                    sink.report(AlertKind::RuleFailed, &self.context.server, Some(cause))
                }
                Err(_) => {}
            }
            if let Ok(hindrance) = self.hindrance(sink.stalled_after()).await {
                sink.report(AlertKind::CaptureStalled, &self.context.server, hindrance);
            }
        }
    }
}
