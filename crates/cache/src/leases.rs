//! The leases of one load: renewed while it runs, and given back however it ends.

use std::collections::{HashMap, HashSet};

use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};
use unstale_core::Key;

use crate::CacheConfig;
use crate::cache::Shared;
use crate::commands::{self, TagLife};
use crate::entry::Head;
use crate::flights::{Flight, Flights};
use crate::store::{Store, is_done};

pub(crate) struct Leases {
    store: Store,
    flights: Flights,
    held: HashMap<Head, Flight>,
    renewal: Option<AbortHandle>,
}

impl Leases {
    pub fn new(shared: &Shared) -> Self {
        Self {
            store: shared.store.clone(),
            flights: shared.flights.clone(),
            held: HashMap::new(),
            renewal: None,
        }
    }

    /// Call it before the lease is sent, so that a reader who sees the lease finds its flight.
    pub fn add(&mut self, key: &[u8], lease: Head) {
        self.held.extend(self.flights.join(key, lease).1.map(|flight| (lease, flight)));
    }

    pub fn heads(&self) -> HashSet<Head> {
        self.held.keys().copied().collect()
    }

    /// For a lease that is known not to be in its key.
    pub fn forget(&mut self, lease: Head) {
        self.held.remove(&lease);
    }

    /// Renews in a task, since a loader may keep its own task busy.
    pub fn keep_alive(&mut self, config: &CacheConfig, tags: Vec<Key>, tag_life: TagLife) {
        if self.held.is_empty() {
            return;
        }
        let mut held: Vec<_> = self.held.values().map(|flight| (flight.key.clone(), flight.lease)).collect();
        let (store, flights) = (self.store.clone(), self.flights.clone());
        let (life, deadline) = (config.lease, Instant::now() + config.max_load);
        let renew = async move {
            sleep(life / 3).await;
            while !held.is_empty() && Instant::now() < deadline {
                let pause = sleep(life / 3);
                let mut commands: Vec<_> =
                    held.iter().map(|(key, lease)| commands::renew(key, *lease, life)).collect();
                commands.extend(tags.iter().map(|tag| commands::extend_tag(tag, tag_life)));
                let mut replies = store.run(&commands).await.into_iter();
                held.retain(|(_, lease)| {
                    let is_lost = replies.next().flatten().is_some_and(|reply| !is_done(&reply));
                    if is_lost {
                        flights.end(*lease);
                    }
                    !is_lost
                });
                pause.await;
            }
            held.iter().for_each(|(_, lease)| flights.end(*lease));
        };
        self.renewal = Some(tokio::spawn(renew).abort_handle());
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        self.renewal.iter().for_each(AbortHandle::abort);
        // Without a runtime, the leases expire.
        let (false, Ok(runtime)) = (self.held.is_empty(), Handle::try_current()) else { return };
        let (store, held) = (self.store.clone(), std::mem::take(&mut self.held));
        // The flights end after the release, so that their waiters find the keys free.
        runtime.spawn(async move {
            let releases: Vec<_> =
                held.values().map(|flight| commands::remove(&flight.key, flight.lease)).collect();
            store.run(&releases).await;
        });
    }
}
