use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const USERS: &str = "keys = ['user:{id}', 'email:{email}']";

fn source(format: Format, rule: &str) -> Source {
    let rules = Rules::new([toml::from_str(&format!("table = 'shop.users'\n{rule}")).unwrap()]).unwrap();
    Source::new(SourceConfig { utc_offset: Some("+08:00".into()), ..SourceConfig::new("t", format) }, rules)
        .unwrap()
}

/// The keys, joined by spaces, and the problem.
fn decode(source: &Source, key: Option<Value>, event: impl ToString) -> (String, String) {
    let key = key.map(|key| key.to_string().into_bytes());
    let outcome = source.decode(key.as_deref(), Some(event.to_string().as_bytes()));
    let keys: Vec<_> = outcome.intent.keys.iter().map(ToString::to_string).collect();
    (keys.join(" "), outcome.problem.unwrap_or_default())
}

#[track_caller]
fn expect((keys, problem): (String, String), expected_keys: &str, cause: &str) {
    assert_eq!(keys, expected_keys, "{problem}");
    assert!(problem.contains(cause) && problem.is_empty() == cause.is_empty(), "{problem:?}");
}

fn canal(kind: &str, data: Value, old: Value) -> Value {
    json!({"database": "shop", "table": "users", "type": kind, "isDdl": false, "data": data, "old": old})
}

fn debezium(op: &str, before: Value, after: Value) -> Value {
    json!({"op": op, "before": before, "after": after, "source": {"db": "main", "schema": "shop", "table": "users"}})
}

fn maxwell(kind: &str, data: Value, old: Value) -> Value {
    json!({"database": "shop", "table": "users", "type": kind, "data": data, "old": old})
}

fn with_schema(event: Value, fields: Value) -> Value {
    json!({"schema": {"type": "struct", "fields": [{"field": "before", "fields": fields}]}, "payload": event})
}

#[test]
fn canal_overlays_each_row_with_its_old_values() {
    let data = json!([{"id": "1", "email": "b"}, {"id": "2", "email": "c"}, {"id": "3", "email": "d"}]);
    let update = canal("UPDATE", data, json!([{"email": "a"}, {"name": "x"}, {"email": null}]));
    let keys = "user:1 email:a email:b user:2 email:c user:3 email:d";
    expect(decode(&source(Format::Canal, USERS), None, update), keys, "");
}

#[test]
fn a_minimal_image_is_not_taken_for_an_unchanged_value() {
    let update = canal("UPDATE", json!([{"email": "b"}]), json!([{}]));
    expect(decode(&source(Format::Canal, USERS), None, update), "email:b", "binlog_row_image");
    let update = maxwell("update", json!({"id": 1, "email": "b"}), Value::Null);
    expect(
        decode(&source(Format::Maxwell, USERS), Some(json!({"pk.id": 1})), update),
        "user:1 email:b",
        "binlog_row_image",
    );
}

#[test]
fn debezium_makes_no_key_from_a_stand_in() {
    let (users, key) = (source(Format::Debezium, USERS), || Some(json!({"id": 1})));
    let fix = "ALTER TABLE shop.users REPLICA IDENTITY FULL";
    let new = json!({"id": 1, "email": "b"});
    for key in [key(), None] {
        expect(decode(&users, key.clone(), debezium("u", Value::Null, new.clone())), "user:1 email:b", fix);
        for email in [json!(""), Value::Null, json!("__debezium_unavailable_value")] {
            let delete = debezium("d", json!({"id": 1, "email": email, "age": 0}), Value::Null);
            expect(decode(&users, key.clone(), delete), "user:1", fix);
        }
    }
    expect(decode(&users, key(), debezium("d", Value::Null, Value::Null)), "user:1", fix);
    let fields = json!([{"field": "email", "type": "string", "default": "none"}]);
    let delete = with_schema(debezium("d", json!({"id": 1, "email": "none"}), Value::Null), fields);
    expect(decode(&users, key(), delete), "user:1", fix);
    let toasted = debezium("u", Value::Null, json!({"id": 1, "email": "__debezium_unavailable_value"}));
    expect(decode(&users, key(), toasted), "user:1", fix);
}

#[test]
fn debezium_trusts_a_row_that_is_whole() {
    let (mut users, key) = (source(Format::Debezium, USERS), || Some(json!({"id": 1})));
    let delete = debezium("d", json!({"id": 1, "email": null, "name": "Ann"}), Value::Null);
    expect(decode(&users, key(), delete), "user:1", "");
    let toasted = json!({"id": 1, "email": "__debezium_unavailable_value"});
    expect(
        decode(&users, key(), debezium("u", json!({"id": 1, "email": "a"}), toasted)),
        "user:1 email:a",
        "",
    );
    users.config.replica_identity_full = true;
    expect(
        decode(&users, key(), debezium("d", json!({"id": 1, "email": ""}), Value::Null)),
        "user:1 email:",
        "",
    );
}

#[test]
fn a_value_has_one_text_in_every_format() {
    // The type, the text, and the JSON of Canal, Maxwell and Debezium.
    let cases = [
        (
            "bigint unsigned",
            "18446744073709551615",
            [r#""18446744073709551615""#, "18446744073709551615", "-1"],
        ),
        ("decimal(10,2)", "12.50", [r#""12.50""#, "12.50", r#""BOI=""#]),
        ("decimal(20,8)", "0.00000000", [r#""0.00000000""#, "0E-8", r#""0.00000000""#]),
        ("boolean", "1", [r#""1""#, "1", "true"]),
        ("bit(10)", "513", [r#""513""#, "513", r#""AQI=""#]),
        ("binary(3)", "ff0100", [r#""ÿ\u0001""#, r#""/wE=""#, r#""/wEA""#]),
        ("enum('a','b,c')", "b,c", [r#""2""#, r#""b,c""#, r#""b,c""#]),
        ("set('a','b','c')", "a,c", [r#""5""#, r#"["a","c"]"#, r#""a,c""#]),
        ("date", "1969-12-31", [r#""1969-12-31""#, r#""1969-12-31""#, "-1"]),
        ("time(2)", "-25:00:00.5", [r#""-25:00:00.50""#, r#""-25:00:00.50""#, "-90000500000"]),
        (
            "datetime(3)",
            "2023-03-23 14:30:05.12",
            [r#""2023-03-23 14:30:05.120""#, r#""2023-03-23 14:30:05.120""#, "1679581805120"],
        ),
        (
            "timestamp",
            "2023-03-23 22:00:10",
            [r#""2023-03-24 06:00:10""#, r#""2023-03-23 22:00:10""#, r#""2023-03-23T22:00:10Z""#],
        ),
    ];
    for (sql, text, [of_canal, of_maxwell, of_debezium]) in cases {
        let (plain, typed) = ("keys = ['{v}']", format!("keys = ['{{v}}']\ntypes.v = \"{sql}\""));
        let table = r#""database":"shop","table":"users""#;
        let event =
            format!(r#"{{{table},"type":"INSERT","mysqlType":{{"v":"{sql}"}},"data":[{{"v":{of_canal}}}]}}"#);
        expect(decode(&source(Format::Canal, plain), None, event), text, "");
        let event = format!(r#"{{{table},"type":"insert","data":{{"v":{of_maxwell}}}}}"#);
        expect(decode(&source(Format::Maxwell, &typed), None, event), text, "");
        let event =
            format!(r#"{{"op":"c","source":{{"db":"shop","table":"users"}},"after":{{"v":{of_debezium}}}}}"#);
        expect(decode(&source(Format::Debezium, &typed), None, event), text, "");
    }
}

#[test]
fn floats_and_json_are_refused_and_the_other_keys_deleted() {
    for email in [json!(1.5), json!({"a": 1})] {
        let insert = maxwell("insert", json!({"id": 1, "email": email}), Value::Null);
        expect(decode(&source(Format::Maxwell, USERS), None, insert), "user:1", "part of a key");
    }
    let fields = json!([{"field": "email", "type": "string", "name": "io.debezium.data.Json"}]);
    let insert = with_schema(debezium("c", Value::Null, json!({"id": 1, "email": "{}"})), fields);
    expect(decode(&source(Format::Debezium, USERS), None, insert), "user:1", "part of a key");
}

#[test]
fn what_changes_no_row_is_passed_over() {
    let ddl = |sql| json!({"database": "shop", "table": "users", "type": "ALTER", "isDdl": true, "sql": sql});
    let events = [
        (Format::Canal, ddl("alter table users add column age int")),
        (
            Format::Canal,
            json!({"type": "QUERY", "isDdl": false, "database": "shop", "sql": "delete from users"}),
        ),
        (Format::Canal, json!({"type": "TIDB_WATERMARK", "database": "", "table": "", "data": null})),
        (
            Format::Canal,
            json!({"type": "INSERT", "database": "shop", "table": "other", "data": [{"a": "1"}]}),
        ),
        (Format::Debezium, json!({"schema": null, "payload": null})),
        (Format::Debezium, json!({"ts_ms": 1})),
        (Format::Debezium, json!({"status": "END", "id": "7"})),
        (Format::Debezium, json!({"op": "m", "source": {"db": "main", "table": ""}})),
        (
            Format::Debezium,
            json!({"ddl": "DROP TABLE users", "databaseName": "shop", "source": {"snapshot": "true"}}),
        ),
        (Format::Maxwell, maxwell("bootstrap-start", json!({}), Value::Null)),
        (
            Format::Maxwell,
            json!({"type": "table-create", "database": "shop", "sql": "create table users (a int)"}),
        ),
    ];
    for (format, event) in events {
        assert_eq!(
            source(format, USERS).decode(None, Some(event.to_string().as_bytes())),
            Outcome::default(),
            "{event}"
        );
        assert_eq!(source(format, USERS).decode(Some(b"{}"), None), Outcome::default());
    }
}

#[test]
fn a_truncate_uses_the_types_that_earlier_rows_showed() {
    let mut insert = canal("INSERT", json!([{"id": "1", "email": "a"}]), Value::Null);
    insert["mysqlType"] = json!({"id": "int(11)", "email": "varchar(99)"});
    let truncate = json!({"database": "shop", "table": "users", "type": "TRUNCATE", "isDdl": true, "sql": "truncate users"});
    let row = json!({"id": 1, "email": "a"});
    let drop =
        json!({"type": "table-drop", "database": "shop", "table": "users", "sql": "DROP TABLE `users`"});
    for (format, insert, truncate) in [
        (Format::Canal, insert, truncate),
        (Format::Debezium, debezium("c", Value::Null, row.clone()), debezium("t", Value::Null, Value::Null)),
        (Format::Maxwell, maxwell("insert", row, Value::Null), drop),
    ] {
        let users = source(format, USERS);
        expect(decode(&users, None, insert), "user:1 email:a", "");
        let Outcome { intent, problem } = users.decode(None, Some(truncate.to_string().as_bytes()));
        assert!(
            intent.covers(b"user:7") && intent.covers(b"email:a:b") && !intent.covers(b"user:settings"),
            "{format}"
        );
        assert_eq!(problem, None);
    }
}

#[test]
fn an_event_of_another_kind_is_never_passed_over() {
    let row = json!({"id": 1});
    let events = [
        (Format::Canal, canal("INSERT", json!([row]), Value::Null)),
        (Format::Debezium, debezium("c", Value::Null, row.clone())),
        (Format::Maxwell, maxwell("insert", row.clone(), Value::Null)),
    ];
    for (format, _) in &events {
        let others = events.iter().filter(|(own, _)| own != format).map(|(_, event)| event.to_string());
        for event in others.chain([row.to_string(), "\x08\x01".into(), "{".into()]) {
            expect(decode(&source(*format, USERS), None, event), "", &format!("no {format} event"));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_value_of_any_type_gives_a_key_or_a_problem(
        sql in "bigint unsigned|decimal\\(9,2\\)|bit|binary\\(4\\)|enum|set|uuid|date|time|datetime|timestamp",
        value in r#"-?[1-9][0-9]{0,24}(\.[0-9]{1,3})?(e-?[0-9]{1,11})?|"[-0-9A-Zé=:. ]{0,30}"|true|\[\]|\{\}"#,
    ) {
        let rule = format!("keys = ['k{{v}}']\ntypes.v = '{sql}'");
        let table = r#""database":"shop","table":"users""#;
        for (format, event) in [
            (Format::Canal, format!(r#"{{{table},"type":"INSERT","data":[{{"v":{value}}}]}}"#)),
            (Format::Maxwell, format!(r#"{{{table},"type":"insert","data":{{"v":{value}}}}}"#)),
            (Format::Debezium, format!(r#"{{"op":"c","source":{{"db":"shop","table":"users"}},"after":{{"v":{value}}}}}"#)),
        ] {
            let (keys, problem) = decode(&source(format, &rule), None, event);
            prop_assert!(keys.is_empty() != problem.is_empty());
        }
    }
}
