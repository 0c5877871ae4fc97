use anyhow::{Context, bail};
use unstale_capture::Error;

use super::when_up;
use crate::servers::wait;
use crate::service::Service;
use crate::settings::Settings;
use crate::{output, signals};

#[derive(clap::Args)]
pub struct CaptureCommand {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// After part of the log was lost: delete every rule's keys, and go on from the present
    Resume,
}

impl CaptureCommand {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        match self.action {
            None => follow(settings).await,
            Some(Action::Resume) => {
                signals::shutdown()?.run_until_cancelled(resume(settings)).await.context("interrupted")?
            }
        }
    }
}

async fn follow(settings: &Settings) -> anyhow::Result<()> {
    let (capture, kafka) = (settings.capture()?, settings.kafka()?);
    let service = Service::start("capture", settings).await?;
    let servers = async {
        wait::for_topic(&kafka, &service.alerts).await?;
        match when_up(&capture, &service.alerts, async || capture.verify().await).await {
            // It stays up to raise the alert, and to go on once someone has resumed.
            Ok(()) | Err(Error::LogLost(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    };
    service.run(servers, capture.run(service.alerts.clone(), service.shutdown.clone())).await
}

async fn resume(settings: &Settings) -> anyhow::Result<()> {
    let capture = settings.capture()?;
    settings.kafka()?.ensure_topics().await?;
    let left = capture.resume().await?;
    output::line(format_args!(
        "sent the delete of the rules' keys; {} goes on from the present",
        capture.name()
    ))?;
    if let Some(problem) = left {
        bail!(problem);
    }
    Ok(())
}
