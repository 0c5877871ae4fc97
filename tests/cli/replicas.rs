use unstale_harness::{Keyspace, Postgres, Webhook, eventually};

use crate::site::{Site, assert_one_line};

#[tokio::test]
async fn the_second_delete_waits_for_a_standby_across_a_restart() {
    let (mut site, primary, webhook) = (Site::bare().await, Postgres::start().await, Webhook::start());
    site.database = primary.main();
    site.unstale = site.with("UNSTALE_DATABASE_URL", primary.url());
    site.ok(["setup", "--partitions=2"]).await;
    let standby = primary.standby().await;
    let unstale = site.with("UNSTALE_REPLICAS", standby.url()).env("UNSTALE_ALERT_WEBHOOK", webhook.url());
    let args =
        ["consume", "--second-delete=200ms", "--alert-stalled-after=3s", "-X", "session.timeout.ms=3000"];
    assert_one_line(unstale.clone().env("UNSTALE_DATABASE_URL", "").run(args).await, "--replicas");
    assert_one_line(unstale.run(["consume"]).await, "--second-delete");
    let (_relay, consumer) = (site.relay().await, unstale.spawn(args));

    standby.pause_replay().await;
    site.round_trip("user:1").await;
    // A reader caches the old row that the standby still has.
    site.redis.fill(["user:1"]).await;
    site.kafka.wait_committed(&site.group, &site.topic).await;
    webhook.wait_for_alert("replica_behind", "firing").await;
    consumer.restart();
    let firings = || webhook.bodies().iter().filter(|body| body["kind"] == "replica_behind").count();
    eventually("the new process to find the standby 3 s behind", || async { firings() == 2 }).await;
    assert!(site.redis.exists("user:1").await, "the second delete did not wait");

    standby.resume_replay().await;
    site.redis.wait_gone(["user:1"]).await;
    webhook.wait_for_alert("replica_behind", "resolved").await;
}
