//! An open-loop load, and an observer that knows nothing of the stack.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};
use unstale_harness::{DEADLINE, Redis};

use crate::stack::Running;

/// The moments of one write.
pub struct Timing {
    /// When it should have begun, so that a writer that falls behind is charged for it.
    pub due: Instant,
    pub committed: Instant,
    pub gone: Instant,
}

/// Writes these users, whose keys are cached, and waits for the keys to go.
pub async fn run(stack: &Arc<Running>, redis: &Redis, users: Range<u64>, rate: u32) -> Vec<Timing> {
    let observer = observe(redis, users.clone()).await;
    let (stack, runtime, ids) = (stack.clone(), Handle::current(), users.clone());
    // A thread, since tokio's timers tick once a millisecond and would send the writes in bursts.
    let writes = spawn_blocking(move || {
        let (mut dice, mut due) = (fastrand::Rng::with_seed(ids.start), Instant::now());
        let start = |id| {
            // Poisson arrivals, which can't fall into step with a poller.
            due += Duration::from_secs_f64(-(1.0 - dice.f64()).ln() / f64::from(rate));
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let stack = stack.clone();
            runtime.spawn(async move {
                stack.write(id).await;
                (due, Instant::now())
            })
        };
        ids.map(start).collect::<Vec<_>>()
    });
    let writes = join_all(writes.await.expect("start the writes")).await;
    let gone = observer.await.expect("observe the deletes");
    let timing = |(id, write): (u64, Result<_, _>)| {
        let (due, committed) = write.expect("a write");
        Timing { due, committed, gone: gone[&id] }
    };
    users.zip(writes).map(timing).collect()
}

/// Notes when Redis's keyspace event for each user's key arrives.
async fn observe(redis: &Redis, users: Range<u64>) -> JoinHandle<HashMap<u64, Instant>> {
    let (url, (ready, subscribed)) = (redis.url(), tokio::sync::oneshot::channel());
    let observer = spawn_blocking(move || {
        let connection = redis::Client::open(url).and_then(|client| client.get_connection());
        let mut connection = connection.expect("connect to Redis");
        let mut events = connection.as_pubsub();
        events.set_read_timeout(Some(DEADLINE)).expect("set a deadline");
        events.subscribe("__keyevent@0__:del").expect("subscribe");
        let _ = ready.send(());
        let count = users.clone().count();
        let mut gone = HashMap::with_capacity(count);
        while gone.len() < count {
            let event = events.get_message().expect("every written key is deleted");
            let now = Instant::now();
            let id = event.get_payload_bytes().strip_prefix(b"user:").and_then(|id| str::from_utf8(id).ok());
            gone.extend(
                id.and_then(|id| id.parse().ok()).filter(|id| users.contains(id)).map(|id| (id, now)),
            );
        }
        gone
    });
    subscribed.await.expect("the observer starts");
    observer
}
