//! One server's address, and the connection to it that is kept alive.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::ConnectionInfo;
use tokio::time::Instant;

use crate::Failure;
use crate::attempt::{Attempt, attempt};
use crate::config::Address;
use crate::link::Link;

/// The least time between two attempts to connect.
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Node {
    pub address: Address,
    pub info: ConnectionInfo,
    timeout: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    link: Option<Arc<Link>>,
    attempt: Option<Attempt<Arc<Link>>>,
    /// How and when the last attempt to connect failed.
    refusal: Option<(Failure, Instant)>,
    /// Whether the last probe failed, though a connection may be open: the server is loading, say.
    is_sick: bool,
}

impl Node {
    pub fn new(address: Address, info: ConnectionInfo, timeout: Duration) -> Self {
        Self { address, info, timeout, state: Mutex::default() }
    }

    /// The connection, if one is open.
    pub fn current(&self) -> Option<Arc<Link>> {
        self.state.lock().link.clone().filter(|link| !link.is_retired())
    }

    pub fn is_down(&self) -> bool {
        let state = self.state.lock();
        state.refusal.is_some() || state.is_sick
    }

    pub fn set_sick(&self, is_sick: bool) {
        self.state.lock().is_sick = is_sick;
    }

    /// The connection, opened if need be. While the server is known to be down, only one caller
    /// at a time waits for an attempt, and the others fail at once.
    pub async fn link(self: &Arc<Self>) -> Result<Arc<Link>, Failure> {
        let attempt = {
            let mut state = self.state.lock();
            match (&state.link, &state.refusal) {
                (Some(link), _) if !link.is_retired() => return Ok(link.clone()),
                (_, Some((failure, at))) if state.attempt.is_some() || at.elapsed() < RECONNECT_PAUSE => {
                    return Err(failure.clone());
                }
                _ => state.attempt.get_or_insert_with(|| attempt(self.clone().connect())).clone(),
            }
        };
        attempt.await
    }

    /// As [`link`](Self::link), for deleting: a delete on a replica, even a writable one, achieves nothing.
    pub async fn primary_link(self: &Arc<Self>) -> Result<Arc<Link>, Failure> {
        let link = self.link().await?;
        if !link.is_replica {
            return Ok(link);
        }
        link.retire();
        let failure = link.unavailable("it is a read-only replica, not the primary");
        self.state.lock().refusal = Some((failure.clone(), Instant::now()));
        Err(failure)
    }

    async fn connect(self: Arc<Self>) -> Result<Arc<Link>, Failure> {
        let result = Link::open(self.address.clone(), self.info.clone(), self.timeout).await.map(Arc::new);
        let mut state = self.state.lock();
        state.link = result.clone().ok();
        state.refusal = result.clone().err().map(|failure| (failure, Instant::now()));
        state.attempt = None;
        result
    }
}
