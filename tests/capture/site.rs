//! One team's servers, rules and processes.

use std::ffi::OsStr;

use serde_json::Value;
use tokio::sync::OnceCell;
use unstale_harness::{
    Database, Kafka, Keyspace, MySql, MySqlDatabase, Output, Postgres, PostgresBuilder, Process, Redis,
    Scratch, Unstale, Webhook, eventually, unique,
};

/// `@` stands for the database or schema.
pub const USERS: &str = "[[rule]]\ntable = '@.users'\nkeys = ['user:{id}', 'email:{email}']\n";

#[derive(Clone)]
pub enum Db {
    Postgres(Database),
    MySql(MySqlDatabase),
}

pub fn logical() -> PostgresBuilder {
    Postgres::builder()
        .setting("wal_level", "logical")
        .setting("max_replication_slots", "60")
        .setting("max_wal_senders", "60")
}

pub async fn shared_postgres() -> &'static Postgres {
    static SHARED: OnceCell<Postgres> = OnceCell::const_new();
    SHARED.get_or_init(|| logical().start()).await
}

impl Db {
    pub async fn postgres() -> Self {
        Self::Postgres(shared_postgres().await.create_database().await)
    }

    pub async fn mysql() -> Self {
        Self::MySql(MySql::shared().await.create_database().await)
    }

    pub async fn mariadb() -> Self {
        Self::MySql(MySql::shared_mariadb().await.create_database().await)
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    pub fn url(&self) -> String {
        match self {
            Self::Postgres(database) => database.url(),
            Self::MySql(database) => database.url(),
        }
    }

    pub fn port(&self) -> u16 {
        self.url().rsplit_once(':').unwrap().1.split('/').next().unwrap().parse().unwrap()
    }

    pub fn schema(&self) -> &str {
        match self {
            Self::Postgres(_) => "public",
            Self::MySql(database) => database.name(),
        }
    }

    pub async fn execute(&self, sql: &str) {
        match self {
            Self::Postgres(database) => database.execute(sql).await,
            Self::MySql(database) => database.execute(sql).await,
        }
    }

    pub async fn with_users(self) -> Self {
        self.execute("create table users (id int primary key, email varchar(99), name text)").await;
        if self.is_postgres() {
            self.execute("alter table users replica identity full").await;
        }
        self
    }
}

pub struct Site {
    pub kafka: &'static Kafka,
    pub redis: Redis,
    pub webhook: Webhook,
    pub topic: String,
    pub group: String,
    pub unstale: Unstale,
    _folder: Scratch,
}

impl Site {
    /// With this `unstale.toml`, and no database.
    pub async fn new(settings: &str) -> Self {
        let (kafka, redis) = tokio::join!(Kafka::shared(), Redis::start());
        let (topic, group, webhook, folder) =
            (unique("intents"), unique("group"), Webhook::start(), Scratch::new("site"));
        folder.write("unstale.toml", settings);
        let unstale = Unstale::new()
            .current_dir(folder.path())
            .env("UNSTALE_KAFKA_BROKERS", kafka.brokers())
            .env("UNSTALE_REDIS_URL", redis.url())
            .env("UNSTALE_TOPIC", &topic)
            .env("UNSTALE_PARTITIONS", "1")
            .env("UNSTALE_GROUP", &group)
            .env("UNSTALE_ALERT_WEBHOOK", webhook.url())
            .env("UNSTALE_SECOND_DELETE", "off");
        Self { kafka, redis, webhook, topic, group, unstale, _folder: folder }
    }

    /// Before `unstale setup`.
    pub async fn on(db: &Db, rules: &str) -> Self {
        Self::new(&rules.replace('@', db.schema())).await.with("UNSTALE_DATABASE_URL", db.url())
    }

    pub fn with(mut self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        self.unstale = self.unstale.env(variable, value);
        self
    }

    pub async fn ok(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Output {
        self.unstale.run(args).await.expect_success()
    }

    /// What a command that must fail says.
    pub async fn refusal(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
        self.unstale.run(args).await.expect_failure().stderr
    }

    /// Sets up, and returns capture and a consumer.
    pub async fn start(&self) -> (Process, Process) {
        self.ok(["setup", "--no-outbox"]).await;
        let consumer = self.unstale.spawn(["consume"]);
        (self.capture().await, consumer)
    }

    pub async fn capture(&self) -> Process {
        let capture = self.unstale.spawn(["capture"]);
        capture.wait_for_log("capturing").await;
        capture
    }

    /// Caches the keys, runs the statement, and waits for them to go.
    pub async fn clears(&self, db: &Db, sql: &str, keys: &[&str]) {
        self.redis.fill(keys).await;
        db.execute(sql).await;
        self.redis.wait_gone(keys).await;
    }

    /// Every key that has been sent, but for `check`'s canaries, sorted.
    pub async fn sent_keys(&self) -> Vec<String> {
        let intents = self.kafka.read(&self.topic).await.into_iter();
        let intents =
            intents.map(|record| unstale_core::Intent::from_json(&record.payload.unwrap()).unwrap());
        let mut keys: Vec<_> = intents.flat_map(|intent| intent.keys).map(|key| key.to_string()).collect();
        keys.retain(|key| !key.starts_with("unstale:check:"));
        keys.sort();
        keys
    }

    /// The message of an alert, once it fires.
    pub async fn alert(&self, kind: &str) -> String {
        self.webhook.wait_for_alert(kind, "firing").await["message"].as_str().unwrap().into()
    }

    pub async fn alert_saying(&self, part: &str) {
        let says = |alert: &Value| alert["message"].as_str().is_some_and(|text| text.contains(part));
        self.webhook.wait_for(part, says).await;
    }

    pub async fn letters(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} open letters"), || async {
            let letters = self.ok(["dlq", "list", "--json"]).await.json_lines();
            if letters.len() == count { Ok(letters) } else { Err(letters) }
        })
        .await
    }

    /// Waits until capture has stored a position at the log's end. Only for a server that is otherwise idle.
    pub async fn wait_caught_up(&self) {
        eventually("capture to catch up", || async {
            self.ok(["status", "--json"]).await.json()["capture"]["behind"] == 0
        })
        .await;
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "wanted `{part}` in:\n{text}");
}
