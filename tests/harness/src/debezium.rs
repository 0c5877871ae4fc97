use std::process::Command;

use crate::process::deref_to_process;
use crate::{Kafka, Port, Process, Scratch, Tool, unique};

/// Debezium on a standalone Kafka Connect worker, with the methods of a [`Process`]. It publishes the
/// changes of one table as JSON, with schemas unless told otherwise.
pub struct Debezium {
    process: Process,
    topic: String,
    _rest: Port,
    _folder: Scratch,
}

deref_to_process!(Debezium);

/// Sets up a [`Debezium`].
pub struct DebeziumBuilder {
    name: String,
    table: String,
    connector: String,
    worker: String,
    java: Command,
    /// What it logs once it reads the database's log.
    streaming: &'static str,
}

impl Debezium {
    /// For `schema.table` on a PostgreSQL with `wal_level=logical` that trusts `postgres`.
    pub fn postgres(port: u16, database: &str, table: &str) -> DebeziumBuilder {
        let base = include_str!("../../../bench/peer/default/postgres.properties");
        let builder = DebeziumBuilder::new(base, port, table, "Processing messages");
        let name = builder.name.clone();
        builder.connector(&format!("database.dbname={database}\nslot.name={name}\npublication.name={name}"))
    }

    /// For `database.table` on a MySQL whose `root` has no password.
    pub fn mysql(port: u16, table: &str) -> DebeziumBuilder {
        let base = include_str!("../../../bench/peer/default/mysql.properties");
        DebeziumBuilder::new(base, port, table, "Connected to binlog")
            .connector(&format!("database.server.id={}", fastrand::u32(1 << 20..1 << 30)))
    }

    /// The topic of the table's events, which has one partition.
    pub fn topic(&self) -> &str {
        &self.topic
    }
}

impl DebeziumBuilder {
    fn new(base: &str, port: u16, table: &str, streaming: &'static str) -> Self {
        let name = unique("debezium");
        let own =
            format!("name={name}\ntopic.prefix={name}\ndatabase.port={port}\ntable.include.list={table}");
        let worker = include_str!("../../../bench/peer/default/worker.properties").into();
        // Much cheaper to start than the default, and fast enough for a test.
        let mut java = Tool::Java.command();
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m"]);
        Self { name, table: table.into(), connector: base.into(), worker, java, streaming }.connector(&own)
    }

    /// Adds `name=value` lines to the connector's settings. Later ones win.
    pub fn connector(mut self, lines: &str) -> Self {
        self.connector += &format!("{lines}\n");
        self
    }

    /// Adds `name=value` lines to the worker's settings. Later ones win.
    pub fn worker(mut self, lines: &str) -> Self {
        self.worker += &format!("{lines}\n");
        self
    }

    /// Runs on this `java`, with the options that it has been given.
    pub fn java(self, java: Command) -> Self {
        Self { java, ..self }
    }

    /// Creates the topic, and returns once every later commit will be published.
    pub async fn start(self, kafka: &Kafka) -> Debezium {
        let Self { name, table, connector, mut worker, mut java, streaming } = self;
        let (folder, rest, topic) = (Scratch::new("debezium"), Port::reserve(), format!("{name}.{table}"));
        kafka.create_topic(&topic, 1).await;
        worker += &format!(
            "bootstrap.servers={}\nlisteners=http://{}\noffset.storage.file.filename=offsets\n",
            kafka.brokers(),
            rest.address(),
        );
        java.current_dir(folder.path())
            .args(["-Dlog4j2.level=INFO", "-cp"])
            .arg(Tool::Peer.path().join("libs/*"))
            .arg("org.apache.kafka.connect.cli.ConnectStandalone")
            .args([
                folder.write("worker.properties", worker),
                folder.write("connector.properties", connector),
            ]);
        let process = Process::spawn("Debezium", java);
        process.wait_for_log(streaming).await;
        Debezium { process, topic, _rest: rest, _folder: folder }
    }
}
