//! A column of every common type gives the same key through every source.

use unstale_harness::{Debezium, Kafka, Process, eventually};

use crate::site::{Db, Site};

/// The key's text, then the type and the value in PostgreSQL and in MySQL.
const COLUMNS: &[(&str, [&str; 2], [&str; 2])] = &[
    ("-128", ["smallint", "-128"], ["tinyint", "-128"]),
    ("-1", ["integer", "-1"], ["mediumint", "-1"]),
    ("4294967295", ["bigint", "4294967295"], ["int unsigned", "4294967295"]),
    ("-9223372036854775808", ["bigint", "-9223372036854775808"], ["bigint", "-9223372036854775808"]),
    (
        "18446744073709551615",
        ["numeric(20,0)", "18446744073709551615"],
        ["bigint unsigned", "18446744073709551615"],
    ),
    ("12.50", ["numeric(10,2)", "12.5"], ["decimal(10,2)", "12.5"]),
    ("-0.000000000100", ["numeric(30,12)", "-1e-10"], ["decimal(30,12)", "-0.0000000001"]),
    ("1000000000.5", ["numeric", "1000000000.5"], ["decimal(11,1)", "1000000000.5"]),
    ("1", ["boolean", "true"], ["boolean", "true"]),
    ("513", ["bit(10)", "b'1000000001'"], ["bit(10)", "b'1000000001'"]),
    ("2024", ["smallint", "2024"], ["year", "2024"]),
    ("Zoë 😀", ["varchar(300)", "'Zoë 😀'"], ["varchar(300)", "'Zoë 😀'"]),
    ("café €", ["text", "'café €'"], ["text character set latin1", "'café €'"]),
    ("缓存", ["text", "'缓存'"], ["varchar(9) character set gbk", "'缓存'"]),
    ("ab", ["char(100)", "'ab'"], ["char(100)", "'ab'"]),
    ("b,c", ["mood", "'b,c'"], ["enum('a','b,c')", "'b,c'"]),
    ("a,c", ["text", "'a,c'"], ["set('a','b','c')", "'c,a'"]),
    ("ff0100", ["bytea", r"'\xff0100'"], ["binary(3)", "x'ff01'"]),
    ("00ff", ["bytea", r"'\x00ff'"], ["blob", "x'00ff'"]),
    (
        UUID,
        ["uuid", "'0189ABCD-EF01-4345-A789-ABCDEF012300'"],
        ["binary(16)", "x'0189abcdef014345a789abcdef012300'"],
    ),
    ("1969-12-31", ["date", "'1969-12-31'"], ["date", "'1969-12-31'"]),
    ("10:13:23.5", ["time(3)", "'10:13:23.5'"], ["time(3)", "'10:13:23.5'"]),
    ("23:00:00", ["time", "'23:00'"], ["time", "'23:00'"]),
    (
        "2023-03-23 14:30:05.12",
        ["timestamp(2)", "'2023-03-23 14:30:05.12'"],
        ["datetime(2)", "'2023-03-23 14:30:05.12'"],
    ),
    (
        "9999-12-31 23:59:59.999999",
        ["timestamp", "'9999-12-31 23:59:59.999999'"],
        ["datetime(6)", "'9999-12-31 23:59:59.999999'"],
    ),
    (
        "2023-03-23 22:00:10.1234",
        ["timestamptz", "'2023-03-24 06:00:10.1234+08'"],
        ["timestamp(6) null", "'2023-03-24 06:00:10.1234'"],
    ),
];
const UUID: &str = "0189abcd-ef01-4345-a789-abcdef012300";

struct Table {
    db: Db,
    /// The name, type and value of each column that makes a key.
    columns: Vec<(String, &'static str, &'static str)>,
}

impl Table {
    async fn create(db: Db) -> Self {
        let own = COLUMNS.iter().map(|(_, postgres, mysql)| if db.is_postgres() { postgres } else { mysql });
        let columns: Vec<_> =
            own.enumerate().map(|(index, [kind, value])| (format!("c{index}"), *kind, *value)).collect();
        let list: String = columns.iter().map(|(name, kind, _)| format!(", {name} {kind}")).collect();
        // Columns that no key can use come first, so that the others are found behind them.
        db.execute(&match db.is_postgres() {
            true => format!(
                "create type mood as enum ('a', 'b,c'); create table every (id int primary key, f float, j json{list});
                 alter table every replica identity full; insert into every (id, f, j) values (1, 1.5, '{{}}')"
            ),
            false => format!(
                "create table every (id int primary key, f float, j json, g geometry{list});
                 insert into every (id, f, j, g) values (1, 1.5, '{{}}', point(1, 2))"
            ),
        })
        .await;
        Self { db, columns }
    }

    /// With `types` for the columns whose SQL type is picked.
    fn rule(&self, is_declared: impl Fn(&str) -> bool) -> String {
        let style = |index: usize| if COLUMNS[index].0 == UUID { ":uuid" } else { "" };
        let keys = self
            .columns
            .iter()
            .enumerate()
            .map(|(index, (name, ..))| format!("{name}={{{name}{}}}", style(index)));
        let declared = self.columns.iter().filter(|(_, kind, _)| *kind != "mood" && is_declared(kind));
        let types: String = declared.map(|(name, kind, _)| format!("types.{name} = \"{kind}\"\n")).collect();
        format!(
            "[[rule]]\ntable = '{}.every'\nkeys = {:?}\n{types}",
            self.db.schema(),
            keys.collect::<Vec<_>>()
        )
    }

    async fn change(&self) {
        let values: Vec<_> =
            self.columns.iter().map(|(name, _, value)| format!("{name} = {value}")).collect();
        let zone = if self.db.is_postgres() { "" } else { "set time_zone = '+08:00';" };
        self.db.execute(&format!("{zone} update every set {}", values.join(", "))).await;
    }
}

fn expected() -> Vec<String> {
    let mut keys: Vec<_> =
        COLUMNS.iter().enumerate().map(|(index, (text, ..))| format!("c{index}={text}")).collect();
    keys.sort();
    keys
}

async fn capture(db: &Db, rule: &str) -> (Site, Process) {
    let site = Site::on(db, rule).await;
    site.ok(["setup", "--no-outbox"]).await;
    let capture = site.capture().await;
    (site, capture)
}

async fn first_keys(site: &Site) -> Vec<String> {
    eventually("an intent", || async { Some(site.sent_keys().await).filter(|keys| !keys.is_empty()) }).await
}

#[tokio::test]
async fn through_the_wal_and_both_binlogs() {
    for db in [Db::postgres().await, Db::mysql().await, Db::mariadb().await] {
        let table = Table::create(db).await;
        let (site, _capture) = capture(&table.db, &table.rule(|_| false)).await;
        table.change().await;
        assert_eq!(first_keys(&site).await, expected(), "{}", table.db.url());
    }
}

#[tokio::test]
async fn the_binlogs_own_oddities() {
    let columns = "a time(2), b time(6), c date, d timestamp null, e year, f decimal(9,9), g decimal(18,0)";
    let values = "'-838:59:58.01', '-00:00:00.000001', '0000-00-00', '0000-00-00', 0, 0, -1000000000";
    let texts = "-838:59:58.01 -00:00:00.000001 0000-00-00 0000-00-00 00:00:00 0 0.000000000 -1000000000";
    for (db, uuid) in [(Db::mysql().await, "char(36)"), (Db::mariadb().await, "uuid")] {
        db.execute(&format!("create table odd ({columns}, h {uuid})")).await;
        let (site, _capture) =
            capture(&db, "[[rule]]\ntable = '@.odd'\nkeys = ['{a} {b} {c} {d} {e} {f} {g} {h}']").await;
        db.execute(&format!("set sql_mode = ''; insert into odd values ({values}, '{UUID}')")).await;
        assert_eq!(first_keys(&site).await, [format!("{texts} {UUID}")]);
    }
}

#[tokio::test]
#[ignore = "slow: runs Debezium"]
async fn through_debezium_with_and_without_its_schemas() {
    let kafka = Kafka::shared().await;
    for db in [Db::postgres().await, Db::mysql().await] {
        let table = Table::create(db).await;
        let builder = match &table.db {
            Db::Postgres(database) => Debezium::postgres(table.db.port(), database.name(), "public.every"),
            Db::MySql(database) => Debezium::mysql(table.db.port(), &format!("{}.every", database.name())),
        };
        let debezium = builder.start(kafka).await;
        table.change().await;
        let event =
            eventually("the event", || async { kafka.read(debezium.topic()).await.pop() }).await.text();
        let bare = serde_json::from_str::<serde_json::Value>(&event).unwrap()["payload"].to_string();

        // A schema tells neither of these from its plain sibling.
        let needs_type = |kind: &str| kind == "bigint unsigned" || kind == "char(100)";
        for (event, rule) in [(event, table.rule(needs_type)), (bare, table.rule(|_| true))] {
            let site = Site::new(&rule).await;
            let output =
                site.unstale.run_with_input(["rules", "test", "-", "--format=debezium"], &event).await;
            let mut keys: Vec<String> =
                serde_json::from_value(output.expect_success().json()["keys"].take()).unwrap();
            keys.sort();
            assert_eq!(keys, expected(), "{event}");
        }
    }
}
