//! A Kafka that answers, but fails one kind of request. Only librdkafka's embedded broker can be told to.

use std::time::Duration;

use unstale_harness::{Keyspace, Process, Redis, Unstale, Webhook};
use unstale_kafka::rdkafka::mocking::MockCluster;
use unstale_kafka::rdkafka::producer::DefaultProducerContext;
use unstale_kafka::rdkafka::types::{RDKafkaApiKey as Request, RDKafkaRespErr as Refusal};

const TOPIC: &str = "unstale.intents";

struct Scene {
    consumer: Process,
    kafka: MockCluster<'static, DefaultProducerContext>,
    redis: Redis,
    webhook: Webhook,
    unstale: Unstale,
}

impl Scene {
    async fn start() -> Self {
        let (kafka, redis, webhook) =
            (unstale_harness::Kafka::embedded(), Redis::start().await, Webhook::start());
        kafka.create_topic(TOPIC, 2, 1).unwrap();
        kafka.create_topic("unstale.intents.dlq", 1, 1).unwrap();
        let unstale = Unstale::new()
            .env("UNSTALE_KAFKA_BROKERS", kafka.bootstrap_servers())
            .env("UNSTALE_REDIS_URL", redis.url())
            .env("UNSTALE_SECOND_DELETE", "off")
            .env("UNSTALE_ALERT_WEBHOOK", webhook.url());
        let consumer = unstale.spawn(["consume", "--kafka-timeout=3s", "--alert-stalled-after=5s"]);
        consumer.wait_for_log("assigned").await;
        Self { consumer, kafka, redis, webhook, unstale }
    }

    async fn invalidate(&self) {
        self.redis.fill(["key"]).await;
        self.unstale.run(["invalidate", "--key=key"]).await.expect_success();
    }

    async fn wait_for_groups_alert(&self, state: &str) {
        let is_wanted = |alert: &serde_json::Value| {
            alert["kind"] == "kafka_unreachable" && alert["subject"] == "unstale" && alert["state"] == state
        };
        self.webhook.wait_for("the group's alert", is_wanted).await;
    }
}

#[tokio::test]
#[ignore = "slow: waits for the lag to be reported"]
async fn a_reader_that_is_replaced_gets_the_time_to_reach_a_distant_broker() {
    let scene = Scene::start().await;
    scene.kafka.request_errors(Request::Fetch, &[Refusal::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION; 5000]);
    scene.kafka.broker_round_trip_time(1, Duration::from_millis(60)).unwrap();
    scene.invalidate().await;
    scene.webhook.wait_for_alert("consumer_lag", "firing").await;

    scene.kafka.clear_request_errors(Request::Fetch);
    scene.redis.wait_gone(["key"]).await;
    assert!(scene.consumer.terminate().await.success());
}

#[tokio::test]
#[ignore = "slow: waits for an alert to fire and resolve"]
async fn partitions_whose_ends_cannot_be_seen_are_reported() {
    let scene = Scene::start().await;
    let refusals = [Refusal::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION; 5000];
    scene.kafka.request_errors(Request::ListOffsets, &refusals);
    scene.wait_for_groups_alert("firing").await;
    scene.kafka.clear_request_errors(Request::ListOffsets);
    scene.wait_for_groups_alert("resolved").await;
}

#[tokio::test]
#[ignore = "slow: joins the group several times"]
async fn a_group_that_fails_after_each_join_is_reported() {
    let scene = Scene::start().await;
    scene
        .kafka
        .request_errors(Request::Fetch, &[Refusal::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; 5000]);
    scene.invalidate().await;
    scene.wait_for_groups_alert("firing").await;

    scene.kafka.clear_request_errors(Request::Fetch);
    scene.redis.wait_gone(["key"]).await;
    scene.wait_for_groups_alert("resolved").await;
}
