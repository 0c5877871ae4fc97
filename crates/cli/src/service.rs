//! What the commands that run until they are stopped have in common.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use unstale_core::Alerts;

use crate::endpoint::{self, Readiness};
use crate::settings::Settings;
use crate::{alerts, signals};

/// How long the last alerts may hold up the exit.
const FLUSH: Duration = Duration::from_secs(2);

pub struct Service {
    pub alerts: Alerts,
    pub shutdown: CancellationToken,
    readiness: Readiness,
}

impl Service {
    /// Starts the signals, the alerts and the endpoint. Make clients only after this, or their metrics are lost.
    pub async fn start(role: &'static str, settings: &Settings) -> anyhow::Result<Self> {
        let (shutdown, alerts) = (signals::shutdown()?, alerts::start(settings)?);
        let readiness = Readiness::new(alerts.clone());
        if let Some(listen) = &settings.listen {
            endpoint::serve(listen, role, readiness.clone()).await?;
        }
        Ok(Self { alerts, shutdown, readiness })
    }

    /// Waits for the servers, and then does the work, which must end when `shutdown` is cancelled.
    pub async fn run<E: Into<anyhow::Error>>(
        &self,
        servers: impl Future<Output = anyhow::Result<()>>,
        work: impl Future<Output = Result<(), E>>,
    ) -> anyhow::Result<()> {
        let result = match self.shutdown.run_until_cancelled(servers).await {
            Some(Ok(())) => {
                self.readiness.started();
                work.await.map_err(Into::into)
            }
            Some(Err(error)) => Err(error),
            None => Ok(()),
        };
        self.alerts.flush(FLUSH).await;
        result
    }
}
