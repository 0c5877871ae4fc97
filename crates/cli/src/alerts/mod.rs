//! Gets alerts to people: by webhook, by command, or both.

mod format;
mod webhook;

use anyhow::{Context, ensure};
use unstale_core::{Alert, AlertConfig, AlertHook, AlertKind, AlertState, Alerts, HookError, async_trait};

pub use self::format::Format;
use self::webhook::Webhook;
use crate::settings::{Secret, Settings};

/// Starts announcing alerts, in the log and to the hooks of the settings.
pub fn start(settings: &Settings) -> anyhow::Result<Alerts> {
    let mut alerts = Alerts::start(AlertConfig {
        unreachable_after: settings.alert_unreachable_after,
        stalled_after: settings.alert_stalled_after,
    });
    if let Some(webhook) = Webhook::new(settings)? {
        alerts = alerts.with_hook(webhook);
    }
    if let Some(command_line) = settings.alert_command.clone() {
        alerts = alerts.with_hook(Command(command_line));
    }
    Ok(alerts)
}

/// Fires and resolves a test alert on each hook, with no retries.
pub async fn test(settings: &Settings) -> anyhow::Result<()> {
    let (webhook, command) = (Webhook::new(settings)?, settings.alert_command.clone().map(Command));
    ensure!(webhook.is_some() || command.is_some(), "neither --alert-webhook nor --alert-command is set");
    let hooks = [webhook.as_ref().map(|hook| hook as &dyn AlertHook), command.as_ref().map(|hook| hook as _)];
    for hook in hooks.into_iter().flatten() {
        for state in [AlertState::Firing, AlertState::Resolved] {
            let alert =
                Alert::new(AlertKind::Test, state, &settings.group, "`unstale check --alert` was run");
            let sent = tokio::time::timeout(webhook::TIMEOUT * 2, hook.send(&alert)).await;
            sent.context("the alert command did not end")?.map_err(anyhow::Error::from_boxed)?;
        }
    }
    Ok(())
}

struct Command(Secret);

#[async_trait]
impl AlertHook for Command {
    async fn send(&self, alert: &Alert) -> Result<(), HookError> {
        let line = serde_json::to_string(alert)? + "\n";
        let result = crate::shell::run(&self.0, line.as_bytes()).await;
        result.map(drop).map_err(|error| format!("the alert command: {error:#}").into())
    }
}
