//! Capture's own thread. PostgreSQL sends each change by itself, and spends about as long on waking a reader that
//! waits for the socket as on all the rest. So in a flood this thread naps, and lets the changes gather.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;

use super::Context;

const NAP: Duration = Duration::from_millis(1);

/// Runs `work` to its end, also if this future is dropped.
pub(super) async fn run<T: Send + 'static>(
    context: Arc<Context>,
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    let nap = move || {
        if context.is_flooded.load(Relaxed) {
            std::thread::sleep(NAP);
        }
    };
    let (done, result) = oneshot::channel();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().on_thread_park(nap).build();
        let runtime = runtime.expect("the system has room for a runtime");
        let _ = done.send(runtime.block_on(work));
    });
    result.await.expect("capture's thread does not panic")
}
