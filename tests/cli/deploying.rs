//! The manifest and the least privileges, as docs/deploying.md gives them.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use unstale_harness::{Cluster, Keyspace, MySql, PASSWORD, Postgres, Redis, Unstale, eventually, unique};
use unstale_redis::redis;

use crate::site::{Service, Site, example, repository_file};

const PAGE: &str = "docs/deploying.md";

/// Runs each of the operator's commands, and so takes a canary and a letter through the relay and the consumer.
pub async fn operate(operator: &Unstale) {
    let ok = async |args: &[&str]| operator.run(args).await.expect_success().stdout;
    ok(&["check", "--timeout=80s"]).await;
    ok(&["invalidate", "--key=app:1"]).await;
    ok(&["status"]).await;
    assert!(ok(&["why", "app:1"]).await.contains("unstale invalidate"));
    ok(&["dlq", "summary"]).await;
}

/// Gives each role a name of its own on a shared server, and returns the grants with those names.
fn grants(suffix: &str) -> String {
    example(PAGE, "### PostgreSQL and MySQL", "sql").replace(";\n", &format!("{suffix};\n"))
}

async fn run_as_database_users(site: &Site, url_of: impl Fn(&str) -> String) {
    let user = |role| site.with("UNSTALE_DATABASE_URL", url_of(role));
    user("relay").run(["setup"]).await.expect_success();
    let relay = Service::ready(&user("relay"), ["relay"]).await;
    // The primary stands in for a replica that is never behind.
    let consumer = user("consumer").env("UNSTALE_REPLICAS", url_of("consumer"));
    let consumer = Service::ready(&consumer, ["consume", "--second-delete=100ms"]).await;
    operate(&user("operator")).await;
    site.kafka.wait_committed(&format!("{}.second", site.group), &site.topic).await;
    assert!(relay.terminate().await.success() && consumer.terminate().await.success());
    assert_eq!(relay.log().matches("WARN").count(), 0);
}

#[tokio::test]
async fn the_grants_suffice_on_postgres() {
    let (site, suffix) = (Site::new().await, unique(""));
    let roles =
        ["writer", "relay", "consumer", "operator"].map(|role| format!("CREATE ROLE {role}{suffix} LOGIN;"));
    site.database.execute(&(roles.concat() + &grants(&suffix))).await;
    site.database
        .execute(&format!(
            r#"SET ROLE writer{suffix}; INSERT INTO unstale_outbox (intent) VALUES ('{{"keys":["k"]}}')"#
        ))
        .await;
    let (port, name) = (Postgres::shared().await.port(), site.database.name());
    run_as_database_users(&site, |role| format!("postgres://{role}{suffix}@127.0.0.1:{port}/{name}")).await;
}

#[tokio::test]
#[ignore = "slow: starts MySQL"]
async fn the_grants_suffice_on_mysql() {
    let (site, mysql) = tokio::join!(Site::bare(), MySql::start());
    site.with("UNSTALE_DATABASE_URL", mysql.url()).run(["setup"]).await.expect_success();
    let users = ["writer", "relay", "consumer", "operator"]
        .map(|user| format!("CREATE USER {user} IDENTIFIED BY '{PASSWORD}';"));
    mysql.main().execute(&(users.concat() + &grants(""))).await;
    let url_of = |user: &str| {
        let database = if user == "consumer" { "" } else { "/main" };
        format!("mysql://{user}:{PASSWORD}@127.0.0.1:{}{database}", mysql.port())
    };
    run_as_database_users(&site, url_of).await;
}

async fn run_as_redis_users(site: &Site, keyspace: &impl Keyspace, path: &str) {
    let nodes: Vec<&Redis> = keyspace.primaries().await;
    for line in example(PAGE, "### Redis", "text").lines() {
        for node in &nodes {
            node.run(&format!("{line} on >{PASSWORD}").split(' ').collect::<Vec<_>>()).await;
        }
    }
    let user = |name| {
        site.with("UNSTALE_REDIS_URL", format!("redis://{name}:{PASSWORD}@{}{path}", nodes[0].address()))
    };
    let (_relay, consumer) = (site.relay().await, Service::ready(&user("consumer"), ["consume"]).await);
    site.ok(["invalidate", "--prefix=app:list:", "--field", "app:cart", "sku", "--tag=t"]).await;
    operate(&user("operator")).await;
    site.kafka.wait_committed(&site.group, &site.topic).await;
    // Looks like a failover, and so makes the consumer read its markers.
    nodes[0].run(&["DEBUG", "CHANGE-REPL-ID"]).await;
    let calls = async || nodes[0].query::<String>(&["INFO", "commandstats"]).await;
    eventually("the markers to be read", || async { calls().await.contains("hgetall") }).await;
    assert!(consumer.terminate().await.success());
    site.letters(0).await;
    for node in nodes {
        // Redis logs each refusal, also of a command whose failure the consumer would put up with.
        let log: Vec<HashMap<String, redis::Value>> = node.query(&["ACL", "LOG"]).await;
        let refused = log.iter().map(|entry| format!("{:?}", entry["object"]));
        // The client library gives its name to any server that will take it.
        assert_eq!(Vec::from_iter(refused.filter(|command| !command.contains("client|setinfo"))), [""; 0]);
    }
}

#[tokio::test]
async fn the_acl_suffices_on_redis() {
    let site = Site::new().await;
    run_as_redis_users(&site, &site.redis, "/2").await;
}

#[tokio::test]
async fn the_acl_suffices_on_a_cluster() {
    let (site, cluster) = tokio::join!(Site::new(), Cluster::start());
    run_as_redis_users(&site, &cluster, "").await;
}

#[tokio::test]
async fn the_manifest_runs_the_main_job() {
    let (site, manifest) = (Site::bare().await, repository_file("deploy/kubernetes.yml"));
    let documents = serde_yaml_ng::Deserializer::from_str(&manifest)
        .map(|document| Value::deserialize(document).unwrap());
    let (documents, mut running): (Vec<_>, _) = (documents.collect(), Vec::new());
    let (config, workloads) = documents.split_first().unwrap();
    let variables = config["data"].as_object().unwrap().iter();
    let shared =
        variables.fold(Unstale::new(), |unstale, (name, value)| unstale.env(name, value.as_str().unwrap()));
    let shared = shared.env("UNSTALE_KAFKA_BROKERS", site.kafka.brokers()).env("UNSTALE_TOPIC", &site.topic);
    let shared = shared.env("UNSTALE_GROUP", &site.group);

    for workload in workloads {
        let container = &workload["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["envFrom"][0]["configMapRef"]["name"], config["metadata"]["name"]);
        let secret = format!("| `{}` |", container["envFrom"][1]["secretRef"]["name"].as_str().unwrap());
        let page = repository_file(PAGE);
        let held = page.lines().find(|row| row.starts_with(&secret)).unwrap();
        let secrets =
            [("UNSTALE_DATABASE_URL", site.database.url()), ("UNSTALE_REDIS_URL", site.redis.url())];
        let secrets = secrets.into_iter().filter(|(name, _)| held.contains(name));
        let unstale = secrets.fold(shared.clone(), |unstale, (name, url)| unstale.env(name, url));
        let args = container["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        if workload["kind"] == "Job" {
            unstale.run(args).await.expect_success();
            continue;
        }
        assert_eq!(config["data"]["UNSTALE_LISTEN"], format!(":{}", container["ports"][0]["containerPort"]));
        let service = Service::start(&unstale, args);
        for probe in ["livenessProbe", "readinessProbe"] {
            service.wait_for(container[probe]["httpGet"]["path"].as_str().unwrap(), 200).await;
        }
        running.push(service);
    }
    site.round_trip("k").await;
}
