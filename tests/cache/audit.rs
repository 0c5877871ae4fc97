//! The auditor.

use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use unstale_cache::{AuditConfig, CacheConfig};
use unstale_core::{Alert, AlertConfig, AlertHook, AlertKind, Alerts, HookError, Intent, async_trait};
use unstale_harness::eventually;
use unstale_tests::MeteredCache;

use crate::support::{Ending, Row, Site, in_time, patient, with_local_tier};

on_every_topology!(a_write_without_an_intent_is_found_and_repaired, a_write_under_way_is_not_reported);

struct Hook(UnboundedSender<Alert>);

#[async_trait]
impl AlertHook for Hook {
    async fn send(&self, alert: &Alert) -> Result<(), HookError> {
        Ok(self.0.send(alert.clone())?)
    }
}

fn auditing(site: &Site, config: CacheConfig) -> (MeteredCache, Alerts, UnboundedReceiver<Alert>) {
    let (sender, received) = unbounded_channel();
    let alerts = Alerts::start(AlertConfig::default()).with_hook(Hook(sender));
    let audit = AuditConfig { sample: 1.0, grace: Duration::from_millis(100), alerts: alerts.clone() };
    (site.cache_with(CacheConfig { audit: Some(audit), ..config }), alerts, received)
}

async fn a_write_without_an_intent_is_found_and_repaired(site: Site) {
    let (cache, _alerts, mut received) = auditing(&site, with_local_tier());
    let (row, key) = (Row::new(1), site.key("row", &["tag"]));
    for _ in 0..3 {
        row.read(&cache, &key).await;
    }
    assert_eq!(cache.count("audits_total", "equal"), 2);

    row.set(2);
    row.read(&cache, &key).await;
    let alert = in_time(received.recv()).await.unwrap();
    assert_eq!(alert.kind, AlertKind::StaleEntry);
    assert!(alert.message.contains(&site.name("row")), "{}", alert.message);
    assert_eq!((cache.count("audits_total", "stale"), site.bytes("row").await), (1, None));
}

async fn a_write_under_way_is_not_reported(site: Site) {
    let ((cache, alerts, _received), plain) = (auditing(&site, patient()), site.cache());
    let (row, key) = (Row::new(1), site.key("row", &["tag"]));
    let (by_key, by_tag) = (Intent::key(site.name("row")), Intent::tag(site.name("tag")));
    for (round, (intent, is_refilled)) in
        (1..).zip([(&by_key, false), (&by_key, true), (&by_tag, false), (&by_tag, true)])
    {
        row.read(&plain, &key).await;
        row.set(10 + round as u32);
        let audit = row.hold(&cache, &key).await;
        site.invalidate(intent.clone()).await;
        if is_refilled {
            row.read(&plain, &key).await;
        }
        audit.go_on().await;
        eventually("the audit to end", || async { cache.count("audits_total", "overtaken") == round }).await;
    }
    assert!(site.bytes("row").await.is_some());
    assert_eq!((cache.count("audits_total", "stale"), alerts.raised()), (0, vec![]));
}

#[tokio::test]
async fn an_audit_that_fails_is_still_a_hit() {
    let site = Site::standalone().await;
    let ((cache, ..), row, key) = (auditing(&site, patient()), Row::new(1), site.key("row", &[]));
    row.read(&cache, &key).await;
    assert_eq!(row.hold(&cache, &key).await.end(Ending::Fail).await, Some(Ok(Some(1))));
}
