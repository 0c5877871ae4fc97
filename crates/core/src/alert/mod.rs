mod board;
mod delivery;
mod kind;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use self::board::Board;
use self::delivery::Mailbox;
pub use self::kind::AlertKind;

/// How often conditions are turned into alerts.
const TICK: Duration = Duration::from_millis(250);

/// A problem that has begun or ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Alert {
    /// What sort of problem it is.
    pub kind: AlertKind,
    /// Whether it has begun or ended.
    pub state: AlertState,
    /// The server, topic or group concerned. With `kind`, it identifies the alert.
    pub subject: String,
    /// What happened.
    pub message: String,
    /// What to do about it.
    pub action: &'static str,
}

impl Alert {
    /// An alert with its kind's advice.
    pub fn new(kind: AlertKind, state: AlertState, subject: impl Display, message: impl Display) -> Self {
        Self {
            kind,
            state,
            subject: subject.to_string(),
            message: message.to_string(),
            action: kind.action(),
        }
    }
}

/// Whether a problem has begun or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertState {
    /// It has begun.
    Firing,
    /// It has ended.
    Resolved,
}

/// Why a hook could not deliver an alert. It is logged, so it must hold no credential.
pub type HookError = Box<dyn std::error::Error + Send + Sync>;

/// Delivers alerts to people. Each hook runs in a task of its own, so a slow one delays no delete;
/// a call that fails or takes more than ten seconds is tried again.
///
/// ```
/// use unstale_core::{Alert, AlertConfig, AlertHook, Alerts, HookError, async_trait};
///
/// struct Pager;
///
/// #[async_trait]
/// impl AlertHook for Pager {
///     async fn send(&self, alert: &Alert) -> Result<(), HookError> {
///         println!("{} is {:?}: {}", alert.kind, alert.state, alert.message);
///         Ok(())
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let alerts = Alerts::start(AlertConfig::default()).with_hook(Pager);
/// # }
/// ```
#[async_trait]
pub trait AlertHook: Send + Sync + 'static {
    /// Delivers one alert.
    async fn send(&self, alert: &Alert) -> Result<(), HookError>;

    /// How often to send a firing alert again, for a receiver that forgets them. By default, never.
    fn repeat_every(&self) -> Option<Duration> {
        None
    }
}

/// How soon problems become alerts.
#[derive(Clone, Copy, Debug)]
pub struct AlertConfig {
    /// How long a server may fail before it is reported. Default: 5 seconds.
    pub unreachable_after: Duration,
    /// How late an intent may be, and how long relays or consumers may be silent. Default: 30 seconds.
    pub stalled_after: Duration,
}

impl Default for AlertConfig {
    fn default() -> Self {
        Self { unreachable_after: Duration::from_secs(5), stalled_after: Duration::from_secs(30) }
    }
}

/// Turns reports of trouble, however frequent, into alerts that fire once and resolve. They are
/// always logged, and go to every hook. Clones share their state.
#[derive(Clone)]
pub struct Alerts(Arc<Shared>);

struct Shared {
    config: AlertConfig,
    board: Mutex<Board>,
    mailboxes: Mutex<Vec<Mailbox>>,
}

impl Alerts {
    /// Starts the task that announces alerts, which ends with the last clone. Needs a Tokio runtime.
    pub fn start(config: AlertConfig) -> Self {
        let board = Mutex::new(Board::new(config.unreachable_after));
        let shared = Arc::new(Shared { config, board, mailboxes: Mutex::default() });
        let weak = Arc::downgrade(&shared);
        tokio::spawn(async move {
            while let Some(()) = weak.upgrade().map(|shared| Self(shared).announce()) {
                tokio::time::sleep(TICK).await;
            }
        });
        Self(shared)
    }

    /// Also sends alerts to `hook`.
    #[must_use]
    pub fn with_hook(self, hook: impl AlertHook) -> Self {
        self.0.mailboxes.lock().push(Mailbox::open(hook));
        self
    }

    /// The thresholds that these alerts were started with.
    pub fn config(&self) -> AlertConfig {
        self.0.config
    }

    /// Reports that a condition holds, until it is [cleared](Self::clear).
    pub fn raise(&self, kind: AlertKind, subject: &str, message: impl Display) {
        self.0.board.lock().raise(kind, subject, message.to_string(), Instant::now());
    }

    /// Reports that a condition does not hold.
    pub fn clear(&self, kind: AlertKind, subject: &str) {
        self.0.board.lock().clear(kind, subject, Instant::now());
    }

    /// Raises the condition if there is a problem, and clears it otherwise.
    pub fn report(&self, kind: AlertKind, subject: &str, problem: Option<impl Display>) {
        match problem {
            Some(message) => self.raise(kind, subject, message),
            None => self.clear(kind, subject),
        }
    }

    /// Reports something that happened once. Its alert resolves when it has stopped happening.
    pub fn event(&self, kind: AlertKind, subject: &str, message: impl Display) {
        self.0.board.lock().event(kind, subject, message.to_string(), Instant::now());
    }

    /// The conditions that hold now, including those too young to have fired.
    pub fn raised(&self) -> Vec<Alert> {
        self.0.board.lock().raised()
    }

    /// Whether any condition of this kind holds now.
    pub fn is_raised(&self, kind: AlertKind) -> bool {
        self.raised().iter().any(|alert| alert.kind == kind)
    }

    /// Waits, for at most `deadline`, until the hooks have been given all that is due. Call it before exiting.
    pub async fn flush(&self, deadline: Duration) {
        self.announce();
        let mailboxes = self.0.mailboxes.lock().clone();
        let drain = async {
            for mailbox in mailboxes {
                mailbox.drained().await;
            }
        };
        let _ = tokio::time::timeout(deadline, drain).await;
    }

    fn announce(&self) {
        // Held to the end, so that two callers can't post a firing and its resolution out of order.
        let mut board = self.0.board.lock();
        for alert in board.due(Instant::now()) {
            let Alert { kind, subject, message, action, .. } = &alert;
            match alert.state {
                AlertState::Firing => {
                    tracing::error!(alert = %kind, state = "firing", subject, "{message}. {action}")
                }
                AlertState::Resolved => {
                    tracing::info!(alert = %kind, state = "resolved", subject, "resolved: {message}")
                }
            }
            metrics::gauge!("unstale_alerts_firing", "kind" => kind.name()).set(board.firing(*kind) as f64);
            for mailbox in &*self.0.mailboxes.lock() {
                mailbox.post(alert.clone());
            }
        }
    }
}
