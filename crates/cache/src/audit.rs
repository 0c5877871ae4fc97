//! Compares a sample of hits with what the loader returns.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use unstale_core::{AlertKind, Key};

use crate::entry::Head;
use crate::key::{Name, Named};
use crate::store::{Store, is_done};
use crate::{AuditConfig, Tagged, codec, commands};

/// How many keys are loaded or waited for at once. Further samples are passed over.
const MAX_OPEN: usize = 1000;

pub(crate) struct Auditor {
    config: AuditConfig,
    cache: String,
    store: Store,
    open: Mutex<HashSet<Key>>,
}

/// The audit of one entry.
pub(crate) struct Audit {
    auditor: Arc<Auditor>,
    name: Tagged,
    head: Head,
}

impl Auditor {
    pub fn new(config: AuditConfig, cache: String, store: Store) -> Arc<Self> {
        Arc::new(Self { config, cache, store, open: Mutex::default() })
    }

    pub fn samples(&self) -> bool {
        fastrand::f64() < self.config.sample
    }

    /// `None` while this key, or too many others, are being audited.
    pub fn begin(self: &Arc<Self>, name: Name, head: Head) -> Option<Audit> {
        let mut open = self.open.lock();
        (open.len() < MAX_OPEN && open.insert(name.key.into())).then(|| Audit {
            auditor: self.clone(),
            name: name.to_tagged(),
            head,
        })
    }
}

impl Audit {
    pub fn compare(self, cached: &[u8], loaded: &[u8]) {
        if codec::differ(cached, loaded) {
            tokio::spawn(self.follow_up());
        } else {
            self.auditor.store.stats.audits_equal.increment(1);
        }
    }

    /// A write that has committed may not have deleted the entry yet. Only an entry that outlives that is stale.
    async fn follow_up(self) {
        let (Auditor { config, cache, store, .. }, name) = (&*self.auditor, self.name.cache_name());
        tokio::time::sleep(config.grace).await;
        let Some(sight) = store.look(name).await else { return };
        let is_stale = sight.current().is_some()
            && store.run(&[commands::remove(name.key, self.head)]).await[0].as_ref().is_some_and(is_done);
        if !is_stale {
            return store.stats.audits_overtaken.increment(1);
        }
        store.stats.audits_stale.increment(1);
        let message = format!(
            "{:?} differed from what its loader returns, and nothing had deleted it {:?} later; it is deleted now",
            Key::from(name.key),
            config.grace,
        );
        // The alert names one key at a time; the log has them all.
        tracing::warn!(cache, "{message}");
        config.alerts.event(AlertKind::StaleEntry, cache, message);
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.auditor.open.lock().remove(&Key::from(self.name.cache_name().key));
    }
}
