//! The product as a whole: under crashes, as the compose file runs it, and as `./dev` shows it.

mod compose;
mod crash;
mod dev;

use tokio::sync::{Semaphore, SemaphorePermit};

/// Waits for room to run this many whole systems. With more than two on two cores, a broker can take
/// longer to restart than a test waits.
async fn room_for(systems: u32) -> SemaphorePermit<'static> {
    static ROOM: Semaphore = Semaphore::const_new(2);
    ROOM.acquire_many(systems).await.expect("it is never closed")
}
