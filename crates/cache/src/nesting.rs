//! Lets a read know that it is made by a loader.

use std::collections::HashSet;
use std::sync::Arc;

use crate::entry::Head;

tokio::task_local! {
    /// The leases of the running loader, and of the loaders that it runs within.
    static LEASES: Vec<Arc<HashSet<Head>>>;
}

pub(crate) async fn run<F: Future>(leases: HashSet<Head>, load: F) -> F::Output {
    let mut loaders = LEASES.try_with(Vec::clone).unwrap_or_default();
    loaders.push(Arc::new(leases));
    LEASES.scope(loaders, load).await
}

pub(crate) fn is_in_loader() -> bool {
    LEASES.try_with(|_| ()).is_ok()
}

/// Whether to wait for this lease would be to wait for oneself.
pub(crate) fn holds(lease: Head) -> bool {
    LEASES.try_with(|loaders| loaders.iter().any(|leases| leases.contains(&lease))).unwrap_or(false)
}
