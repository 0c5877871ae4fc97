//! Relays that run beside a test.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinHandle;
use unstale_core::{Alert, AlertConfig, AlertHook, AlertKind, Alerts, HookError, async_trait};
use unstale_harness::{eventually, unique};
use unstale_producer::{CancellationToken, Error, Outbox, Readiness, Relay, Store};

use crate::topic::Topic;

#[derive(Clone, Default)]
struct Fired(Arc<Mutex<Vec<Alert>>>);

#[async_trait]
impl AlertHook for Fired {
    async fn send(&self, alert: &Alert) -> Result<(), HookError> {
        self.0.lock().unwrap().push(alert.clone());
        Ok(())
    }
}

pub struct Running {
    pub name: String,
    pub alerts: Alerts,
    /// Hands over to this relay.
    pub outbox: Outbox,
    fired: Fired,
    readiness: Readiness,
    store: Store,
    shutdown: CancellationToken,
    task: JoinHandle<Result<(), Error>>,
}

impl Running {
    pub fn start(store: &Store, topic: &Topic) -> Self {
        let (stalled_after, fired) = (Duration::from_secs(3), Fired::default());
        let alerts =
            Alerts::start(AlertConfig { stalled_after, ..AlertConfig::default() }).with_hook(fired.clone());
        let (name, shutdown) = (unique("relay"), CancellationToken::new());
        let relay = Relay::new(store.clone(), topic.client()).with_alerts(alerts.clone()).with_name(&name);
        let outbox = Outbox::new().with_relay(&relay);
        let (readiness, task) = (relay.readiness(), tokio::spawn(relay.run(shutdown.clone())));
        Self { name, alerts, outbox, fired, readiness, store: store.clone(), shutdown, task }
    }

    /// Returns once it holds the lease.
    pub async fn leading(store: &Store, topic: &Topic) -> Self {
        let relay = Self::start(store, topic);
        relay.wait_leading().await;
        relay
    }

    pub async fn wait_leading(&self) {
        eventually("the relay to hold the lease", || async {
            let holder = self.store.lease_holder().await;
            if matches!(&holder, Ok(Some(holder)) if holder.starts_with(&self.name)) {
                Ok(())
            } else {
                Err(holder)
            }
        })
        .await;
    }

    pub fn is_ready(&self) -> bool {
        self.readiness.is_ready()
    }

    pub async fn wait_ready(&self) {
        eventually("the relay to be ready", || async { self.is_ready() }).await;
    }

    /// Waits for the condition, and returns its message.
    pub async fn wait_raised(&self, kind: AlertKind) -> String {
        let find = || async { self.alerts.raised().into_iter().find(|alert| alert.kind == kind) };
        eventually(kind.name(), find).await.message
    }

    /// Waits for the alert to reach the hook, and returns its message.
    pub async fn wait_fired(&self, kind: AlertKind) -> String {
        let find = || async { self.fired.0.lock().unwrap().iter().find(|alert| alert.kind == kind).cloned() };
        eventually(kind.name(), find).await.message
    }

    pub async fn wait_cleared(&self, kind: AlertKind) {
        eventually(&format!("{kind} to end"), || async { !self.alerts.is_raised(kind) }).await;
    }

    pub async fn stop(self) {
        self.shutdown.cancel();
        self.ended().await.unwrap();
    }

    pub async fn ended(mut self) -> Result<(), Error> {
        eventually("the relay to end", || async { self.task.is_finished() }).await;
        (&mut self.task).await.unwrap()
    }
}

/// Stops it dead, with no flush and no goodbye.
impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub async fn wait_empty(store: &Store) {
    eventually("an empty outbox", || async {
        let backlog = store.backlog().await;
        if matches!(backlog, Ok(backlog) if backlog.rows == 0) { Ok(()) } else { Err(backlog) }
    })
    .await;
}
