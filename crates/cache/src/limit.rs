//! Shields the database from the loads that no lease holds back.

use tokio::sync::Semaphore;

tokio::task_local! {
    static HAS_TURN: ();
}

pub(crate) struct Limit(Semaphore);

impl Limit {
    pub fn new(loads: usize) -> Self {
        Self(Semaphore::new(loads.min(Semaphore::MAX_PERMITS)))
    }

    pub async fn run<F: Future>(&self, load: F) -> F::Output {
        // A loader that reads the cache itself would otherwise wait for a turn that its own kind is holding.
        let is_nested = HAS_TURN.try_with(|()| ()).is_ok();
        let _turn = if is_nested { None } else { self.0.acquire().await.ok() };
        HAS_TURN.scope((), load).await
    }
}
