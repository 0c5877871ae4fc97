//! Capture's own thread. PostgreSQL sends each change by itself, and spends about as long on waking a reader that
//! waits for the socket as on all the rest. So in a flood this thread naps, and lets the changes gather.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::Context;

/// This many messages a second are 10,000 one-row transactions.
const FLOOD: f64 = 30_000.0;

/// How long the thread naps whenever it has nothing to do. A longer nap lets the server pack more changes into a
/// packet, and matters little to changes that are late already.
pub(super) fn nap(messages_a_second: f64, lag: Duration) -> Duration {
    if messages_a_second < FLOOD {
        return Duration::ZERO;
    }
    (lag / 32).clamp(Duration::from_millis(1), Duration::from_millis(30))
}

/// Runs `work` to its end, also if this future is dropped.
pub(super) async fn run<T: Send + 'static>(
    context: Arc<Context>,
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    let doze = move || {
        let length = *context.nap.lock();
        std::thread::sleep(length);
    };
    let (done, result) = oneshot::channel();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().on_thread_park(doze).build();
        let runtime = runtime.expect("the system has room for a runtime");
        let _ = done.send(runtime.block_on(work));
    });
    result.await.expect("capture's thread does not panic")
}

#[test]
fn only_a_flood_naps_and_only_a_late_one_for_long() {
    let (hour, millis) = (Duration::from_secs(3600), Duration::from_millis);
    assert_eq!(nap(9000.0, hour), Duration::ZERO);
    assert_eq!(nap(90_000.0, millis(5)), millis(1));
    assert_eq!(nap(90_000.0, hour), millis(30));
}
