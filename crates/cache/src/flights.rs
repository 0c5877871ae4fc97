//! Lets the readers of one process wait for a lease together.
//!
//! Invariant: a flight is found by its lease, never by its key. A reader that saw the lease knows that no
//! delete has ended since the load began. One that knows only the key might join a load from before a write.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use metrics::Gauge;
use parking_lot::Mutex;
use tokio::sync::watch;
use unstale_core::Key;
use unstale_redis::redis::Value;

use crate::commands;
use crate::entry::Head;
use crate::store::Store;

const FIRST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(50);

type Payload = Option<Arc<[u8]>>;

#[derive(Clone, Default)]
pub(crate) struct Flights(Arc<Mutex<HashMap<Head, watch::Sender<Payload>>>>);

/// A lease that this process holds or watches. Dropping it wakes those who wait.
pub(crate) struct Flight {
    pub key: Key,
    pub lease: Head,
    flights: Flights,
}

pub(crate) struct Waiter(watch::Receiver<Payload>);

impl Flights {
    /// Waits for a lease. The first to do so also gets the flight, and must see that it ends.
    pub fn join(&self, key: &[u8], lease: Head) -> (Waiter, Option<Flight>) {
        match self.0.lock().entry(lease) {
            Entry::Occupied(sender) => (Waiter(sender.get().subscribe()), None),
            Entry::Vacant(place) => {
                let receiver = place.insert(watch::Sender::new(None)).subscribe();
                (Waiter(receiver), Some(Flight { key: key.into(), lease, flights: self.clone() }))
            }
        }
    }

    /// Hands the loaded value to those who wait.
    pub fn share(&self, lease: Head, payload: &[u8]) {
        let sender = self.0.lock().get(&lease).filter(|sender| !sender.is_closed()).cloned();
        if let Some(sender) = sender {
            sender.send_replace(Some(payload.into()));
        }
    }

    /// Sends those who wait back to Redis.
    pub fn end(&self, lease: Head) {
        self.0.lock().remove(&lease);
    }
}

impl Flight {
    fn has_waiters(&self) -> bool {
        self.flights.0.lock().get(&self.lease).is_some_and(|sender| !sender.is_closed())
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.flights.end(self.lease);
    }
}

impl Waiter {
    /// The value, if this process loaded it. Otherwise it is time to look again.
    pub async fn wait(mut self, waiting: &Gauge) -> Payload {
        struct Counted<'a>(&'a Gauge);
        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.decrement(1);
            }
        }
        waiting.increment(1);
        let _counted = Counted(waiting);
        self.0.wait_for(Option::is_some).await.ok()?.clone()
    }
}

/// Polls leases that are held elsewhere, and ends each flight when its lease has gone.
pub(crate) async fn watch(store: Store, mut flights: Vec<Flight>) {
    let mut pause = FIRST_POLL;
    while !flights.is_empty() {
        tokio::time::sleep(pause).await;
        pause = (pause * 3 / 2).min(SLOWEST_POLL);
        let peeks: Vec<_> = flights.iter().map(|flight| commands::peek(&flight.key)).collect();
        let mut replies = store.run(&peeks).await.into_iter();
        flights.retain(|flight| {
            matches!(replies.next(), Some(Some(Value::BulkString(head))) if head == flight.lease.to_bytes())
                && flight.has_waiters()
        });
    }
}
