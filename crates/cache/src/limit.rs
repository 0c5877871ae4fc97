//! Shields the database from the loads that no lease holds back.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

tokio::task_local! {
    static HAS_TURN: ();
}

pub(crate) struct Limit {
    turns: Semaphore,
    /// A load that takes longer goes on without its turn, so that loads that hang can't hold up all others for good.
    longest_turn: Duration,
}

impl Limit {
    pub fn new(loads: usize, longest_turn: Duration) -> Self {
        Self { turns: Semaphore::new(loads.min(Semaphore::MAX_PERMITS)), longest_turn }
    }

    pub async fn run<F: Future>(&self, load: F) -> F::Output {
        // A loader that reads the cache itself would otherwise wait for a turn that its own kind is holding.
        let is_nested = HAS_TURN.try_with(|()| ()).is_ok();
        let mut load = pin!(HAS_TURN.scope((), load));
        if !is_nested {
            let _turn = self.turns.acquire().await;
            if let Ok(loaded) = timeout(self.longest_turn, &mut load).await {
                return loaded;
            }
        }
        load.await
    }
}
