//! Debezium and its consumer, with the settings in `bench/peer`.

use std::process::Command;

use unstale_harness::{Debezium, Process, Scratch, Tool, unique};
use unstale_tests::workload::Sql;

use crate::servers::Servers;
use crate::stack::Stack;

pub struct Peer {
    pub debezium: Debezium,
    stack: Stack,
    folder: Scratch,
}

fn java(stack: Stack, small_heap: &str) -> Command {
    let mut java = Tool::Java.command();
    if stack.has_defaults() {
        java.args(["-Xms256m", "-Xmx2g"]);
        return java;
    }
    java.args(["-XX:+UseSerialGC", "-XX:+UseCompactObjectHeaders"]);
    if stack == Stack::PeerRoomy {
        java.args(["-Xms512m", "-Xmx512m"])
    } else {
        java.arg(small_heap)
    };
    java
}

impl Peer {
    pub async fn start(servers: &Servers, stack: Stack) -> Self {
        let sql = &servers.sql;
        let mut builder = match sql {
            Sql::Postgres(_) => Debezium::postgres(sql.port(), "postgres", sql.users()),
            Sql::MySql(_) => Debezium::mysql(sql.port(), sql.users()),
        };
        if !stack.has_defaults() {
            builder = (builder.connector(include_str!("../peer/tuned/connector.properties")))
                .worker(include_str!("../peer/tuned/worker.properties"));
        }
        // The MySQL connector's SQL parser needs the room.
        let heap = if let Sql::MySql(_) = sql { "-Xmx256m" } else { "-Xmx128m" };
        let debezium = builder.java(java(stack, heap)).start(&servers.kafka).await;
        Self { debezium, stack, folder: Scratch::new("peer") }
    }

    /// Starts a consumer in a new group.
    pub fn consumer(&self, servers: &Servers) -> Process {
        let settings = format!(
            "bootstrap.servers={}\ngroup.id={}\n{}{}",
            servers.kafka.brokers(),
            unique("peer"),
            include_str!("../peer/default/consumer.properties"),
            if self.stack.has_defaults() { "" } else { include_str!("../peer/tuned/consumer.properties") },
        );
        let classes = std::env::join_paths(["classes", "libs/*"].map(|path| Tool::Peer.path().join(path)));
        let mut java = java(self.stack, "-Xmx48m");
        java.arg("-cp").arg(classes.expect("a path with no colon")).arg("Invalidator");
        java.arg(self.folder.write("consumer.properties", settings));
        java.args([self.debezium.topic(), &servers.redis.url()]);
        Process::spawn("the peer's consumer", java)
    }
}
