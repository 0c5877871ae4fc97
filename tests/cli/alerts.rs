use std::process::Command;

use unstale_harness::{Answer, Keyspace, Output, PASSWORD, Scratch, Unstale, Webhook, eventually};

use crate::site::{Service, Site, nowhere};

async fn watched_site() -> (Site, Webhook) {
    let (mut site, webhook) = (Site::new().await, Webhook::start());
    site.unstale = site.with("UNSTALE_ALERT_WEBHOOK", format!("{}/{PASSWORD}", webhook.url()));
    (site, webhook)
}

/// Fails for want of Redis and Kafka, but sends its alert all the same.
async fn send_test_alert(unstale: Unstale) -> Output {
    let unstale = unstale.env("UNSTALE_KAFKA_BROKERS", nowhere());
    unstale
        .env("UNSTALE_REDIS_URL", format!("redis://{}", nowhere()))
        .run(["check", "--alert", "--kafka-timeout=1s"])
        .await
}

#[tokio::test]
async fn the_consumer_reports_that_the_only_relay_died() {
    let (site, webhook) = watched_site().await;
    let relay = Service::ready(&site.unstale, ["relay", "--alert-stalled-after=4s"]).await;
    let _consumer = site.unstale.spawn(["consume", "--alert-stalled-after=4s"]);
    site.round_trip("before").await;
    relay.kill();
    site.redis.fill(["meanwhile"]).await;
    site.write("meanwhile").await;
    let alert = webhook.wait_for_alert("no_relay", "firing").await;
    assert!(alert["action"].as_str().unwrap().contains("unstale relay"));
    relay.restart();
    webhook.wait_for_alert("no_relay", "resolved").await;
    site.redis.wait_gone(["meanwhile"]).await;
}

#[tokio::test]
async fn the_relay_reports_that_every_consumer_died() {
    let (site, webhook) = watched_site().await;
    let args = ["consume", "--alert-stalled-after=4s", "-X", "session.timeout.ms=3000"];
    let consumers = [site.unstale.spawn(args), site.unstale.spawn(args)];
    site.redis.fill(["before"]).await;
    site.ok(["invalidate", "--key=before"]).await;
    site.redis.wait_gone(["before"]).await;
    let relay = Service::ready(&site.unstale, ["relay", "--alert-stalled-after=4s"]).await;
    consumers.iter().for_each(|consumer| consumer.kill());
    assert_eq!(webhook.wait_for_alert("no_consumer", "firing").await["subject"], site.group);
    // The relay can still do its own work.
    assert!(relay.wait_for("/readyz", 200).await.contains("no_consumer"));
    consumers[0].restart();
    webhook.wait_for_alert("no_consumer", "resolved").await;
}

#[tokio::test]
async fn an_outage_fires_once_shows_in_readiness_and_resolves() {
    let (site, webhook) = watched_site().await;
    let consumer = Service::ready(&site.unstale, ["consume", "--alert-unreachable-after=500ms"]).await;
    site.redis.freeze();
    webhook.wait_for_alert("redis_unreachable", "firing").await;
    assert!(consumer.wait_for("/readyz", 503).await.contains("redis_unreachable"));
    assert_eq!(consumer.metric(r#"unstale_alerts_firing{kind="redis_unreachable"}"#).await, 1.0);
    consumer.wait_for("/healthz", 200).await;
    site.redis.thaw();
    webhook.wait_for_alert("redis_unreachable", "resolved").await;
    consumer.wait_for("/readyz", 200).await;
    assert_eq!(webhook.bodies().iter().filter(|body| body["kind"] == "redis_unreachable").count(), 2);
}

async fn a_failing_webhook_is_retried_and_delays_no_delete(answer: Answer, logged: &str) {
    let (site, webhook) = watched_site().await;
    webhook.answer(answer);
    let (_relay, consumer) = (site.relay().await, site.consumer().await);
    site.kafka.produce(&site.topic, "not JSON").await;
    webhook.wait_for_alert("dead_letters", "firing").await;
    site.round_trip("k").await;
    eventually("a failure to be counted", || async {
        consumer.metric("unstale_alert_failures_total").await > 0.0
    })
    .await;
    let tries = || webhook.bodies().iter().filter(|body| body["kind"] == "dead_letters").count();
    eventually("another try", || async { tries() > 1 }).await;
    let log = consumer.log();
    assert!(log.contains(logged) && !log.contains(PASSWORD), "{log}");
}

#[tokio::test]
async fn a_webhook_that_hangs() {
    a_failing_webhook_is_retried_and_delays_no_delete(Answer::Hang, "timed out").await;
}

#[tokio::test]
async fn a_webhook_that_answers_500() {
    a_failing_webhook_is_retried_and_delays_no_delete(Answer::Status(500), "answered 500").await;
}

#[tokio::test]
async fn a_webhook_that_answers_200_with_an_error() {
    let body = format!(r#"{{"errcode":300001,"errmsg":"no such token: {PASSWORD}"}}"#);
    a_failing_webhook_is_retried_and_delays_no_delete(Answer::Body(body), "refused the alert").await;
}

#[tokio::test]
async fn each_receiver_gets_its_own_form() {
    let send = async |format: &str, secret: &str| {
        let webhook = Webhook::start();
        let unstale = Unstale::new().env("UNSTALE_ALERT_WEBHOOK", webhook.url() + "?access_token=t");
        send_test_alert(unstale.env("UNSTALE_ALERT_FORMAT", format).env("UNSTALE_ALERT_SECRET", secret))
            .await;
        <[_; 2]>::try_from(webhook.requests()).unwrap()
    };
    let ([json, _], [slack, _], [firing, resolved], [dingtalk, _], [feishu, _]) = tokio::join!(
        send("json", "s"),
        send("slack", ""),
        send("alertmanager", ""),
        send("dingtalk", "s"),
        send("feishu", "s")
    );
    let folder = Scratch::new("signature");
    let mut openssl = Command::new("openssl");
    openssl.args(["dgst", "-sha256", "-hmac", "s", "-r"]).arg(folder.write("body", json.body.to_string()));
    let digest = Output::of(openssl).await.expect_success().stdout;
    assert_eq!(json.headers["x-unstale-signature"], format!("sha256={}", &digest[..64]));

    assert!(slack.body["text"].as_str().unwrap().contains("FIRING test"));
    assert_eq!((&*firing.path, &firing.body[0]["labels"]), ("/api/v2/alerts", &resolved.body[0]["labels"]));
    assert!(firing.body[0]["endsAt"].is_null() && resolved.body[0]["endsAt"].is_string());
    assert!(dingtalk.body["text"]["content"].is_string());
    assert!(["access_token", "timestamp", "sign"].iter().all(|name| dingtalk.query.contains_key(*name)));
    assert!(feishu.body["content"]["text"].is_string() && feishu.body["sign"].is_string());
}

#[tokio::test]
async fn a_command_gets_the_alert_on_standard_input() {
    let (site, folder) = (Site::new().await, Scratch::new("alerts"));
    let unstale = site.with("UNSTALE_ALERT_COMMAND", "cat >> alerts").current_dir(folder.path());
    let _consumer = unstale.spawn(["consume"]);
    site.kafka.produce(&site.topic, "not JSON").await;
    eventually("the alert to be written", || async {
        let text = std::fs::read_to_string(folder.join("alerts")).unwrap_or_default();
        text.starts_with(r#"{"kind":"dead_letters","state":"firing""#) && text.ends_with('\n')
    })
    .await;

    let failing =
        Unstale::new().env("UNSTALE_ALERT_COMMAND", format!("echo no pager >&2; exit 3 # {PASSWORD}"));
    let output = format!("{:?}", send_test_alert(failing).await);
    assert!(output.contains("exit status: 3: no pager") && !output.contains(PASSWORD), "{output}");
}
