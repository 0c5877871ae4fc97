//! One team's servers and settings.

use std::ffi::OsStr;
use std::ops::Deref;

use serde_json::Value;
use unstale_harness::{
    Database, Kafka, Keyspace, Output, PASSWORD, Port, Postgres, Process, Redis, Unstale, eventually,
    http_get, unique,
};

pub struct Site {
    pub database: Database,
    pub kafka: &'static Kafka,
    pub redis: Redis,
    pub topic: String,
    pub group: String,
    pub unstale: Unstale,
}

impl Site {
    /// Before `unstale setup`.
    pub async fn bare() -> Self {
        let (postgres, kafka, redis) = tokio::join!(Postgres::shared(), Kafka::shared(), Redis::start());
        let (database, topic, group) = (postgres.create_database().await, unique("intents"), unique("group"));
        let unstale = Unstale::new()
            .env("UNSTALE_DATABASE_URL", database.url())
            .env("UNSTALE_KAFKA_BROKERS", kafka.brokers())
            .env("UNSTALE_REDIS_URL", redis.url())
            .env("UNSTALE_TOPIC", &topic)
            .env("UNSTALE_GROUP", &group)
            .env("UNSTALE_SECOND_DELETE", "off");
        Self { database, kafka, redis, topic, group, unstale }
    }

    pub async fn new() -> Self {
        let site = Self::bare().await;
        site.ok(["setup", "--partitions=2"]).await;
        site
    }

    /// The same settings, but for one.
    pub fn with(&self, variable: &str, value: impl AsRef<OsStr>) -> Unstale {
        self.unstale.clone().env(variable, value)
    }

    pub async fn ok(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Output {
        self.unstale.run(args).await.expect_success()
    }

    pub async fn relay(&self) -> Service {
        Service::ready(&self.unstale, ["relay"]).await
    }

    pub async fn consumer(&self) -> Service {
        Service::ready(&self.unstale, ["consume"]).await
    }

    /// Commits an intent by plain SQL.
    pub async fn write(&self, key: &str) {
        let sql =
            format!(r#"INSERT INTO unstale_outbox (intent, origin) VALUES ('{{"keys":["{key}"]}}', 'shop')"#);
        self.database.execute(&sql).await;
    }

    /// Caches a key, commits its intent, and waits for it to go.
    pub async fn round_trip(&self, key: &str) {
        self.redis.fill([key]).await;
        self.write(key).await;
        self.redis.wait_gone([key]).await;
    }

    /// Waits until this many letters are open.
    pub async fn letters(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} open letters"), || async {
            let letters = self.ok(["dlq", "list", "--json"]).await.json_lines();
            if letters.len() == count { Ok(letters) } else { Err(letters) }
        })
        .await
    }

    /// The URL of a new Redis user, who has these ACL rules.
    pub async fn redis_user(&self, name: &str, rules: &str) -> String {
        let command = format!("ACL SETUSER {name} on >{PASSWORD} {rules}");
        self.redis.run(&command.split_whitespace().collect::<Vec<_>>()).await;
        format!("redis://{name}:{PASSWORD}@{}", self.redis.address())
    }
}

/// A long-running command, with its endpoint.
pub struct Service {
    process: Process,
    pub port: Port,
}

impl Service {
    pub fn start(unstale: &Unstale, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let port = Port::reserve();
        Self { process: unstale.clone().env("UNSTALE_LISTEN", port.address()).spawn(args), port }
    }

    pub async fn ready(unstale: &Unstale, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let service = Self::start(unstale, args);
        service.wait_for("/readyz", 200).await;
        service
    }

    /// Waits for this status, and returns the body.
    pub async fn wait_for(&self, path: &str, status: u16) -> String {
        eventually(&format!("{path} to answer {status}"), || async {
            assert!(self.is_running(), "it has exited");
            match http_get(&format!("http://{}{path}", self.port.address())).await {
                Some((answered, body)) if answered == status => Ok(body),
                other => Err(other),
            }
        })
        .await
    }

    pub async fn metrics(&self) -> String {
        self.wait_for("/metrics", 200).await
    }

    /// The sum of the series that start with `series`.
    pub async fn metric(&self, series: &str) -> f64 {
        let metrics = self.metrics().await;
        let lines = metrics.lines().filter(|line| line.starts_with(series));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

impl Deref for Service {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// Asserts that a command failed with one line, which names the cause and holds no password.
#[track_caller]
pub fn assert_one_line(output: Output, cause: &str) {
    let Output { stderr, .. } = output.expect_failure();
    assert!(
        stderr.lines().count() == 1 && stderr.contains(cause),
        "wanted one line with `{cause}`:\n{stderr}"
    );
    assert!(!stderr.contains(PASSWORD), "{stderr}");
}

/// The ways in which editors and shells save a text.
pub fn as_people_save(text: &str) -> Vec<Vec<u8>> {
    let untidy = format!("\u{feff}\r\n{}  ", text.replace('\n', " \t\r\n\r\n"));
    let utf16 = untidy.encode_utf16().flat_map(u16::to_le_bytes).collect();
    vec![text.trim_end().into(), format!("\u{feff}{text}").into(), untidy.into(), utf16]
}

/// A file of the repository.
pub fn repository_file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).expect(path)
}

/// The first fenced block in this language that follows `heading`.
pub fn example(page: &str, heading: &str, language: &str) -> String {
    let page = repository_file(page);
    let section = page.split_once(heading).expect(heading).1;
    let block = section.split_once(&format!("```{language}\n")).expect(language).1;
    block.split_once("```").unwrap().0.into()
}

/// An address of this process's own at which nothing listens.
pub fn nowhere() -> String {
    static PORT: std::sync::LazyLock<Port> = std::sync::LazyLock::new(Port::reserve);
    PORT.address()
}
