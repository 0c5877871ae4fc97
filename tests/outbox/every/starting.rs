//! What a relay does about a set-up that is wrong, or not up yet.

use std::time::Duration;

use unstale_core::AlertKind;
use unstale_harness::{Ca, PASSWORD, Proxy, unique};
use unstale_producer::{Error, Store};

use super::{Shop, backend};
use crate::relays::Running;
use crate::topic::Topic;

async fn refusal(url: &str, topic: &Topic) -> String {
    let error = Running::start(&Store::open(url).unwrap(), topic).ended().await.unwrap_err();
    assert!(matches!(error, Error::Misconfigured(_) | Error::NoTable(_)), "{error:?}");
    assert!(!format!("{error:?}").contains(PASSWORD) && !error.to_string().contains('\n'), "{error}");
    error.to_string()
}

#[tokio::test]
async fn a_wrong_user_database_or_table_ends_it_with_the_fix() {
    let (database, topic) = (backend::shared().await.create_database().await, Topic::new().await);
    let url = database.url();
    let (scheme, place) = (url.split_once("://").unwrap().0, url.split_once('@').unwrap().1);
    for (url, fix) in [
        (format!("{scheme}://nobody:{PASSWORD}@{place}"), "check the user, password"),
        (url.replace(database.name(), &unique("absent")), "create it"),
        (url.clone(), "run `unstale setup`"),
    ] {
        let message = refusal(&url, &topic).await;
        assert!(message.contains(fix), "{message}");
    }
}

#[tokio::test]
async fn it_waits_for_the_database_and_creates_the_topic() {
    let (shop, topic) = (Shop::new().await, Topic::new().await);
    let proxy = Proxy::to(backend::shared().await.port());
    proxy.cut();
    topic.broker.delete_topic(&topic.name).await;
    let store =
        Store::open(&proxy.reroute(&shop.database.url())).unwrap().with_timeout(Duration::from_secs(2));
    let relay = Running::start(&store, &topic);
    shop.commit(&relay.outbox, "early").await;
    relay.wait_raised(AlertKind::DatabaseUnreachable).await;
    assert!(!relay.is_ready());
    proxy.resume();
    relay.wait_cleared(AlertKind::DatabaseUnreachable).await;
    topic.wait_for(["early"]).await;
    relay.wait_ready().await;
}

#[tokio::test]
#[ignore = "slow: starts a database server"]
async fn it_works_over_tls_and_refuses_another_authority() {
    let (ca, other, topic) = (Ca::new(), Ca::new(), Topic::new().await);
    let server = backend::builder().tls(&ca).start().await;
    let shop = Shop::on(&server).await;
    let relay = Running::leading(&Store::open(&shop.database.url()).unwrap(), &topic).await;
    shop.insert("k").await;
    topic.wait_for(["k"]).await;
    relay.stop().await;

    let url = shop.database.url();
    let url = format!("{}={}", url.rsplit_once('=').unwrap().0, other.path().display());
    let message = refusal(&url, &topic).await;
    assert!(message.contains("certificate"), "{message}");
}
