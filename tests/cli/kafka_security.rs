use std::time::Duration;

use futures_util::future::join_all;
use unstale_harness::{Ca, Kafka, Keyspace, PASSWORD, Postgres, Redis, Scratch, Unstale, eventually};

use crate::deploying::operate;
use crate::site::{Service, assert_one_line, repository_file};

const TOPIC: &str = "unstale.intents";

#[tokio::test]
#[ignore = "slow: needs a Kafka of its own"]
async fn kafka_takes_tls_and_every_login() {
    let (ca, folder) = (Ca::new(), Scratch::new("kafka"));
    let (kafka, redis) = tokio::join!(Kafka::builder().secure(&ca).start(), Redis::start());
    let base = Unstale::new().env("UNSTALE_REDIS_URL", redis.url()).env("UNSTALE_SECOND_DELETE", "off");
    let tls = base.clone().env("UNSTALE_KAFKA_BROKERS", kafka.tls_brokers());
    let tls = tls.env("UNSTALE_KAFKA_PROPERTY_SECURITY_PROTOCOL", "ssl");
    assert_one_line(tls.run(["setup"]).await, "certificate");

    // The file has the wrong password, and the wrong mechanism. A variable and a flag put them right.
    let file = format!(
        "[kafka_properties]\nsecurity.protocol = 'sasl_ssl'\n'ssl.ca.location' = '{}'\n\
         sasl = {{ mechanism = 'GSSAPI', username = 'app', password = '{PASSWORD}-typo' }}",
        ca.path().display()
    );
    let sasl = base
        .env("UNSTALE_KAFKA_BROKERS", kafka.sasl_brokers())
        .env("UNSTALE_CONFIG", folder.write("sasl.toml", file));
    for command in ["setup", "consume", "tail"] {
        assert_one_line(sasl.run([command, "-X", "sasl.mechanism=SCRAM-SHA-512"]).await, "uthentication");
    }
    let sasl = sasl
        .env("UNSTALE_KAFKA_PROPERTY_SASL_PASSWORD", PASSWORD)
        .env("UNSTALE_KAFKA_PROPERTY_SASL_MECHANISM", "GSSAPI");
    let token = format!("echo {}", Kafka::token("app", Duration::from_secs(3600)));
    let logins = [
        (tls.env("UNSTALE_KAFKA_PROPERTY_SSL_CA_LOCATION", ca.path()), "client.id=tls"),
        (sasl.clone(), "sasl.mechanism=PLAIN"),
        (sasl.clone(), "sasl.mechanism=SCRAM-SHA-256"),
        (sasl.clone(), "sasl.mechanism=SCRAM-SHA-512"),
        (sasl.env("UNSTALE_KAFKA_TOKEN_COMMAND", token), "sasl.mechanism=OAUTHBEARER"),
    ];
    for (index, (unstale, property)) in logins.into_iter().enumerate() {
        let name = format!("login{index}");
        let unstale = unstale.env("UNSTALE_TOPIC", &name).env("UNSTALE_GROUP", &name);
        unstale.run(["setup", "-X", property]).await.expect_success();
        let consumer = unstale.spawn(["consume", "-X", property]);
        unstale.run(["check", "--timeout=80s", "-X", property]).await.expect_success();
        assert!(!consumer.log().contains(PASSWORD));
    }
}

#[tokio::test]
#[ignore = "slow: needs a Kafka of its own"]
async fn the_acls_suffice_and_tokens_are_renewed() {
    let (ca, folder) = (Ca::new(), Scratch::new("tokens"));
    let kafka = Kafka::builder().secure(&ca).acls().property("connections.max.reauth.ms", "3600000");
    let (kafka, redis, postgres) = tokio::join!(kafka.start(), Redis::start(), Postgres::shared());
    let page = repository_file("docs/deploying.md");
    let rows = page.lines().filter(|row| row.contains("| `--topic") || row.contains("| `--group"));
    let grants = rows.map(async |row| {
        let cells: Vec<Vec<_>> = row
            .split('|')
            .map(|cell| cell.split([' ', '`', ',']).filter(|word| !word.is_empty()).collect())
            .collect();
        let others: Vec<_> =
            cells[1][1..].iter().map(|user| format!("--allow-principal=User:{user}")).collect();
        let arguments: Vec<_> = cells[3].iter().copied().chain(others.iter().map(String::as_str)).collect();
        kafka.allow(cells[1][0], &cells[2], &arguments).await;
    });
    assert_eq!(join_all(grants).await.len(), 6);

    let database = postgres.create_database().await;
    let base = Unstale::new()
        .env("UNSTALE_DATABASE_URL", database.url())
        .env("UNSTALE_REDIS_URL", redis.url())
        .env("UNSTALE_KAFKA_BROKERS", kafka.sasl_brokers())
        .env("UNSTALE_KAFKA_PROPERTY_SSL_CA_LOCATION", ca.path())
        .current_dir(folder.path());
    let issue = |user: &str, seconds| {
        let draft = folder.write("draft", Kafka::token(user, Duration::from_secs(seconds)));
        std::fs::rename(draft, folder.join(user)).unwrap();
    };
    let user = |name: &str| {
        issue(name, 3600);
        base.clone().env("UNSTALE_KAFKA_TOKEN_COMMAND", format!("cat {name} && echo >> {name}.calls"))
    };
    let (relay, consumer, operator) = (user("relay"), user("consumer"), user("operator"));
    let failing =
        base.clone().env("UNSTALE_KAFKA_TOKEN_COMMAND", format!("echo no credentials >&2; false {PASSWORD}"));
    assert_one_line(failing.run(["consume"]).await, "no credentials");
    for (unstale, command) in [(&operator, "setup"), (&consumer, "consume")] {
        assert_one_line(unstale.run([command]).await, "creating the missing topic unstale.intents");
    }
    kafka.create_topic(TOPIC, 2).await;
    kafka.create_topic_with(&format!("{TOPIC}.dlq"), 1, &[("cleanup.policy", "compact")]).await;
    operator.run(["setup"]).await.expect_success();

    // The broker drops a connection whose token has expired, so this consumer lasts only with a new one.
    const LIFE: u64 = 12;
    issue("consumer", LIFE);
    let expiry = tokio::time::sleep(Duration::from_secs(LIFE + 1));
    let calls = || std::fs::read(folder.join("consumer.calls")).unwrap().len();
    let (calls_before, consumer) = (calls(), Service::start(&consumer, ["consume", "--replay-every=1s"]));
    eventually("the first token to be read", || async { calls() > calls_before }).await;
    issue("consumer", 3600);
    let relay = Service::ready(&relay, ["relay"]).await;
    expiry.await;
    operate(&operator).await;

    // A letter that Redis causes takes every way that there is between the two topics.
    redis.fill(["text"]).await;
    operator.run(["invalidate", "--field", "text", "f"]).await.expect_success();
    let letters = async || operator.run(["dlq", "list", "--json"]).await.expect_success().json_lines();
    eventually("a letter", || async { letters().await.len() == 1 }).await;
    operator.run(["dlq", "replay"]).await.expect_failure();
    redis.run(&["DEL", "text"]).await;
    eventually("the letter to close", || async { letters().await.is_empty() }).await;
    kafka.wait_committed("unstale.second", TOPIC).await;
    for service in [relay, consumer] {
        eventually("no condition to be raised", || async {
            service.wait_for("/readyz", 200).await == "ready\n"
        })
        .await;
        assert!(!service.log().contains("refused this client"), "{}", service.log());
    }
}
