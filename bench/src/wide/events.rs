//! The consumer on change topics that others have filled.

use std::time::Instant;

use unstale_harness::{Kafka, Record, Scratch, unique};

use super::Bench;
use crate::keys::{Counter, populate};

const TABLE: &str = "drop schema if exists shop cascade;
                     create schema shop;
                     create table shop.users (id bigint primary key, name text)";

/// An update of user `ID` in each format.
const EVENTS: [(&str, &str); 3] = [
    (
        "canal",
        r#"{"data":[{"id":"ID","name":"new"}],"database":"shop","es":1700000000000,"id":1,"isDdl":false,"mysqlType":{"id":"bigint","name":"varchar(80)"},"old":[{"name":"old"}],"pkNames":["id"],"sql":"","sqlType":{"id":-5,"name":12},"table":"users","ts":1700000000000,"type":"UPDATE"}"#,
    ),
    (
        "debezium",
        r#"{"before":{"id":ID,"name":"old"},"after":{"id":ID,"name":"new"},"source":{"version":"3.7.1.Final","connector":"mysql","name":"shop","ts_ms":1700000000000,"db":"shop","table":"users","server_id":1,"file":"binlog.000001","pos":4,"row":0},"op":"u","ts_ms":1700000000000}"#,
    ),
    (
        "maxwell",
        r#"{"database":"shop","table":"users","type":"update","ts":1700000000,"xid":1,"commit":true,"data":{"id":ID,"name":"new"},"old":{"name":"old"}}"#,
    ),
];

pub(super) async fn produce(kafka: &Kafka, topic: &str, count: u64, template: &str) {
    let record = |id: u64| Record::new(template.replace("ID", &id.to_string()));
    kafka.produce_all(topic, &(0..count).map(record).collect::<Vec<_>>()).await;
}

impl Bench<'_> {
    pub(super) async fn change_events(&mut self) {
        let count = self.options.backlog;
        for (format, template) in EVENTS {
            let name = format!("{format} events ({count})");
            if !self.wants(&name) {
                continue;
            }
            let ((unstale, _), topic, folder) =
                (self.fresh().await, unique(format), Scratch::new("settings"));
            let settings = format!(
                "[[rule]]\ntable = 'shop.users'\nkeys = ['user:{{id}}']\n[[source]]\ntopic = '{topic}'\nformat = '{format}'\n"
            );
            // The consumer holds its rules against the database.
            self.servers.sql.execute(TABLE).await;
            self.servers.kafka.create_topic(&topic, 1).await;
            produce(&self.servers.kafka, &topic, count, template).await;
            populate(&self.servers.redis, "user", count).await;

            let (mut counter, start) = (Counter::of([&self.servers.redis]).await, Instant::now());
            let consumer =
                unstale.env("UNSTALE_CONFIG", folder.write("unstale.toml", settings)).spawn(["consume"]);
            counter.fall_to(0).await;
            self.add(&name, count, start.elapsed(), [&consumer]);
        }
    }
}
