//! Keeps an OAUTHBEARER token at hand, so that no client waits for one on its own thread.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use unstale_core::{HookError, async_trait};

/// The least time between two calls to the source.
const MIN_PAUSE: Duration = Duration::from_secs(1);

/// A SASL OAUTHBEARER token.
#[derive(Clone)]
pub struct Token {
    /// The token itself.
    pub value: String,
    /// When it stops being valid. A new one is fetched halfway there.
    pub expires: SystemTime,
}

/// Issues SASL OAUTHBEARER tokens, as MSK's IAM authentication needs.
#[async_trait]
pub trait TokenSource: Send + Sync + 'static {
    /// A fresh token. An error is logged, so it must hold no credential.
    async fn token(&self) -> Result<Token, HookError>;
}

/// The latest answer: `None` until the source has given one.
pub(crate) struct Tokens(watch::Receiver<Option<Result<Token, String>>>);

impl Tokens {
    pub fn start(source: Arc<dyn TokenSource>, deadline: Duration) -> Self {
        let (sender, receiver) = watch::channel(None::<Result<Token, String>>);
        tokio::spawn(async move {
            loop {
                let answer = timeout(deadline, source.token()).await.unwrap_or_else(|late| Err(late.into()));
                let answer = answer.map_err(|error| format!("the token source failed: {error}"));
                let pause = answer.as_ref().map_or(Duration::ZERO, |token| token.life() / 2);
                sender.send_modify(|latest| match (&latest, answer) {
                    (Some(Ok(old)), Err(cause)) if !old.life().is_zero() => tracing::warn!("{cause}"),
                    (_, answer) => *latest = Some(answer),
                });
                tokio::select! {
                    () = sleep(pause.max(MIN_PAUSE)) => {}
                    () = sender.closed() => return,
                }
            }
        });
        Self(receiver)
    }

    pub async fn first(&self) -> Result<(), String> {
        let _ = self.0.clone().wait_for(Option::is_some).await;
        self.current().map(drop)
    }

    pub fn current(&self) -> Result<Token, String> {
        self.0.borrow().clone().unwrap_or_else(|| Err("the token source has not answered yet".into()))
    }
}

impl Token {
    fn life(&self) -> Duration {
        self.expires.duration_since(SystemTime::now()).unwrap_or_default()
    }
}
