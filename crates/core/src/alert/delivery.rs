//! Gets alerts to one hook, in order, however badly it behaves.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Alert, AlertHook, AlertState, HookError};

const CAPACITY: usize = 256;
const CALL_DEADLINE: Duration = Duration::from_secs(10);
/// Seconds between tries: about ten minutes in all, so that an alert outlasts the outage that it is about.
const PAUSES: [u64; 14] = [1, 2, 4, 8, 15, 30, 60, 60, 60, 60, 60, 60, 60, 60];

enum Mail {
    Alert(Alert),
    Drained(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(super) struct Mailbox(mpsc::Sender<Mail>);

impl Mailbox {
    pub fn open(hook: impl AlertHook) -> Self {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        tokio::spawn(serve(Arc::new(hook), receiver));
        Self(sender)
    }

    pub fn post(&self, alert: Alert) {
        if self.0.try_send(Mail::Alert(alert)).is_err() {
            note_failure("too many alerts are waiting for it, so one was dropped");
        }
    }

    pub async fn drained(&self) {
        let (sender, receiver) = oneshot::channel();
        let _ = self.0.send(Mail::Drained(sender)).await;
        let _ = receiver.await;
    }
}

async fn serve(hook: Arc<dyn AlertHook>, mut mail: mpsc::Receiver<Mail>) {
    let mut firing: Vec<Alert> = Vec::new();
    let mut repeated = Instant::now();
    loop {
        let next = match hook.repeat_every() {
            Some(every) => timeout_at(repeated + every, mail.recv()).await,
            None => Ok(mail.recv().await),
        };
        match next {
            Ok(Some(Mail::Alert(alert))) => {
                deliver(&hook, &alert, &PAUSES).await;
                firing.retain(|other| (other.kind, &other.subject) != (alert.kind, &alert.subject));
                firing.extend((alert.state == AlertState::Firing).then_some(alert));
            }
            Ok(Some(Mail::Drained(done))) => drop(done.send(())),
            Ok(None) => return,
            Err(_time_to_repeat) => {
                for alert in &firing {
                    deliver(&hook, alert, &[]).await;
                }
                repeated = Instant::now();
            }
        }
    }
}

async fn deliver(hook: &Arc<dyn AlertHook>, alert: &Alert, pauses: &[u64]) {
    let mut pauses = pauses.iter();
    while let Err(error) = call(hook.clone(), alert.clone()).await {
        note_failure(error);
        let Some(&seconds) = pauses.next() else { return };
        sleep(Duration::from_secs(seconds)).await;
    }
}

/// Runs the hook in a task of its own, so that its panic is one failure and not the end of alerting.
async fn call(hook: Arc<dyn AlertHook>, alert: Alert) -> Result<(), HookError> {
    let call = tokio::spawn(async move { timeout(CALL_DEADLINE, hook.send(&alert)).await });
    call.await?.map_err(|_| format!("no answer within {CALL_DEADLINE:?}"))?
}

fn note_failure(cause: impl std::fmt::Display) {
    metrics::counter!("unstale_alert_failures_total").increment(1);
    tracing::warn!("the alert hook failed: {cause}");
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::{AlertKind, async_trait};

    /// Hangs, fails and panics before it works.
    struct Moody(Arc<Mutex<Vec<AlertState>>>);

    #[async_trait]
    impl AlertHook for Moody {
        async fn send(&self, alert: &Alert) -> Result<(), HookError> {
            self.0.lock().push(alert.state);
            let calls = self.0.lock().len();
            match calls {
                1 => std::future::pending().await,
                2 => Err("500".into()),
                3 => panic!("a bug in the hook"),
                _ => Ok(()),
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn alerts_arrive_in_order_through_a_failing_hook() {
        let calls = Arc::default();
        let mailbox = Mailbox::open(Moody(Arc::clone(&calls)));
        mailbox.post(Alert::new(AlertKind::Test, AlertState::Firing, "s", "m"));
        mailbox.post(Alert::new(AlertKind::Test, AlertState::Resolved, "s", "m"));
        mailbox.drained().await;
        assert_eq!(*calls.lock(), [[AlertState::Firing; 4].as_slice(), &[AlertState::Resolved]].concat());
    }
}
