//! `docker-compose.yml`, as far as it can be checked with no Docker engine.

use serde_json::Value;
use unstale_harness::{Kafka, Keyspace, Output, Port, Postgres, Redis, Tool, Unstale, eventually, unique};

async fn services() -> serde_json::Map<String, Value> {
    let mut compose = Tool::Compose.command();
    compose.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).args(["config", "--format", "json"]);
    Output::of(compose).await.expect_success().json()["services"].as_object().expect("services").clone()
}

fn words(list: &Value) -> Vec<&str> {
    list.as_array().expect("a list").iter().map(|word| word.as_str().expect("a word")).collect()
}

#[tokio::test]
async fn ports_are_on_loopback_and_every_lasting_service_has_a_health_check() {
    let services = services().await;
    let ports: Vec<_> =
        services.values().filter_map(|service| service["ports"].as_array()).flatten().collect();
    assert_eq!(ports.len(), 3);
    assert!(ports.iter().all(|port| port["host_ip"] == "127.0.0.1"), "{ports:?}");
    for (name, service) in &services {
        assert_eq!(service["healthcheck"]["test"].is_array(), name != "setup", "{name}");
    }
    assert_eq!(services["consumer"]["deploy"]["replicas"], 2);
}

#[tokio::test]
async fn its_commands_and_health_checks_work_outside_containers() {
    let services = services().await;
    let (postgres, kafka, redis) = tokio::join!(Postgres::start(), Kafka::shared(), Redis::start());
    let shared = Unstale::new().env("UNSTALE_TOPIC", unique("topic")).env("UNSTALE_GROUP", unique("group"));
    // A service's environment, with loopback in place of the containers' addresses.
    let container = |name: &str, own: &Port| {
        let environment = services[name]["environment"].as_object().expect("an environment");
        environment.iter().fold(shared.clone(), |unstale, (name, value)| {
            let value = (value.as_str().expect("text"))
                .replace("postgres:5432", &format!("127.0.0.1:{}", postgres.port()))
                .replace("kafka:19092", &kafka.brokers())
                .replace("redis:6379", &redis.address())
                .replace("0.0.0.0:9090", &own.address());
            unstale.env(name, value)
        })
    };

    container("setup", &Port::reserve()).run(words(&services["setup"]["command"])).await.expect_success();
    let mut running = Vec::new();
    for name in ["relay", "consumer", "consumer"] {
        let port = Port::reserve();
        let (unstale, check) = (container(name, &port), words(&services[name]["healthcheck"]["test"]));
        assert_eq!(check[..2], ["CMD", "unstale"]);
        unstale.run(&check[2..]).await.expect_failure();
        running.push((unstale.spawn(words(&services[name]["command"])), port));
        eventually("a health check to pass", || async { unstale.run(&check[2..]).await.status.success() })
            .await;
    }
    redis.fill(["user:42"]).await;
    postgres.main().execute(r#"insert into unstale_outbox (intent) values ('{"keys":["user:42"]}')"#).await;
    redis.wait_gone(["user:42"]).await;
}
