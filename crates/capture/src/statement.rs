//! Finds the tables whose rows a MySQL statement changes, when a log has the statement but no rows.

use std::sync::LazyLock;

use regex::Regex;

use crate::rules::{Outcome, Rules};

/// The tables come first, and the rest of an INSERT can be as large as a packet.
const MAX_TOKENS: usize = 10_000;

const ADVICE: &str = "set binlog_format = 'ROW', and reconnect the writers";

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    // `/*!80000` starts no comment: the server runs what follows.
    let skipped = r"/\*M?![0-9]*|\*/|/\*.*?\*/|(?:#|--\s)[^\n]*|'(?:[^'\\]|\\.)*'";
    Regex::new(&format!(r#"(?s){skipped}|(`(?:[^`]|``)*`|"(?:[^"]|"")*"|[$0-9A-Za-z_[^\x00-\x7f]]+|[.,(])"#))
        .expect("valid")
});

/// Clears the tables that `sql` empties, drops, renames or writes to. `database` is the one in use.
pub(crate) fn apply(rules: &Rules, database: &str, sql: &str, outcome: &mut Outcome) {
    let tokens = TOKEN.captures_iter(sql).filter_map(|token| token.get(1));
    let tokens: Vec<_> = tokens.map(|token| token.as_str()).take(MAX_TOKENS).collect();
    let (tables, is_write) = match effect(&tokens) {
        Effect::None => return,
        Effect::DropsDatabase(name) => {
            return rules
                .all()
                .filter(|rule| rule.may_be_in(&unquote(name)))
                .for_each(|rule| rule.clear(outcome));
        }
        Effect::Replaces(tokens) => (names(database, tokens), false),
        Effect::Writes(tokens) => (names(database, tokens), true),
    };
    for rule in rules.all() {
        // A server with lower_case_table_names logs a statement as it was typed.
        let Some(table) =
            tables.iter().find(|table| rule.matches(table) || rule.matches(&table.to_lowercase()))
        else {
            continue;
        };
        if is_write {
            outcome.report(format_args!(
                "a write to {table} was logged as a statement, so all its keys were deleted; {ADVICE}"
            ));
        }
        rule.clear(outcome);
    }
    // Heartbeats and checksum tools log statements too, but in databases of their own.
    let is_near = |table: &&String| {
        table.split_once('.').is_some_and(|(database, _)| rules.all().any(|rule| rule.may_be_in(database)))
    };
    if let Some(table) = tables.iter().find(is_near).filter(|_| is_write) {
        outcome.report(format_args!(
            "a write to {table} was logged as a statement, which hides what a trigger or view changed; {ADVICE}"
        ));
    }
}

enum Effect<'a> {
    None,
    DropsDatabase(&'a str),
    /// Rows come or go with the tables named in these tokens.
    Replaces(&'a [&'a str]),
    Writes(&'a [&'a str]),
}

fn effect<'a>(tokens: &'a [&'a str]) -> Effect<'a> {
    let words: Vec<_> = tokens.iter().map(|token| token.to_ascii_uppercase()).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let find = |ends: &[&str]| words.iter().position(|word| ends.contains(word)).unwrap_or(words.len());
    let until = |ends: &[&str]| &tokens[..find(ends)];
    match words[..] {
        ["TRUNCATE", ..] | ["DROP" | "RENAME", "TABLE" | "TABLES", ..] => Effect::Replaces(tokens),
        ["CREATE", "OR", "REPLACE", "TABLE", ..] => Effect::Replaces(until(&["(", "LIKE", "AS", "SELECT"])),
        ["DROP", "DATABASE" | "SCHEMA", ..] => Effect::DropsDatabase(tokens[tokens.len() - 1]),
        ["ALTER", ..] if find(&["TABLE"]) <= 3 && words.windows(2).any(moves_rows) => {
            Effect::Replaces(tokens)
        }
        ["INSERT" | "REPLACE", ..] => Effect::Writes(until(&["(", "VALUES", "VALUE", "SET", "SELECT"])),
        ["UPDATE", ..] => Effect::Writes(until(&["SET"])),
        ["DELETE", ..] => Effect::Writes(until(&["WHERE"])),
        ["LOAD", ..] => Effect::Writes(until(&["(", "SET"])),
        ["WITH", ..] => Effect::Writes(tokens),
        // MariaDB's SET STATEMENT name = value FOR statement.
        ["SET", "STATEMENT", ..] => match tokens.get(find(&["FOR"]) + 1..) {
            Some(inner @ [first, ..]) if !first.eq_ignore_ascii_case("SET") => effect(inner),
            _ => Effect::None,
        },
        _ => Effect::None,
    }
}

/// Whether two words of an ALTER TABLE take rows from a table or give it some.
fn moves_rows(pair: &[&str]) -> bool {
    match pair {
        ["RENAME", what] => !["COLUMN", "INDEX", "KEY"].contains(what),
        _ => matches!(
            pair,
            ["DROP" | "TRUNCATE" | "EXCHANGE" | "DISCARD" | "IMPORT" | "CONVERT", "PARTITION"]
                | ["DISCARD" | "IMPORT", "TABLESPACE"]
                | ["CONVERT", "TABLE"]
        ),
    }
}

/// Every token as a table's full name. Keywords among them match no rule, or one that takes any table.
fn names(database: &str, mut tokens: &[&str]) -> Vec<String> {
    const KEYWORDS: [&str; 16] = [
        "TRUNCATE", "DROP", "RENAME", "TABLE", "IF", "EXISTS", "TO", "ALTER", "INSERT", "REPLACE", "INTO",
        "UPDATE", "DELETE", "FROM", ",", "(",
    ];
    let mut names = Vec::new();
    loop {
        tokens = match tokens {
            [] => return names,
            [database, ".", table, rest @ ..] => {
                names.push(format!("{}.{}", unquote(database), unquote(table)));
                rest
            }
            [word, rest @ ..] => {
                let is_name = !KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(word));
                names.extend(is_name.then(|| format!("{database}.{}", unquote(word))));
                rest
            }
        }
    }
}

fn unquote(name: &str) -> String {
    match name.as_bytes()[0] {
        b'`' | b'"' => name[1..name.len() - 1].replace(&name[..1].repeat(2), &name[..1]),
        _ => name.into(),
    }
}

#[test]
fn only_statements_that_move_rows_clear_a_table() {
    let rules = Rules::new([toml::from_str("table = 'shop.users'\nkeys = ['all']").unwrap()]).unwrap();
    let run = |database, sql| {
        let mut outcome = Outcome::default();
        apply(&rules, database, sql, &mut outcome);
        (!outcome.intent.is_empty(), outcome.problem.is_some())
    };
    for sql in [
        "truncate users",
        "/* by hand */ TRUNCATE TABLE `shop` . `users`",
        "DROP TABLE IF EXISTS `other`,`users` /* generated by server */",
        "/*!40000 DROP DATABASE IF EXISTS `shop`*/",
        "rename table users to _users_old, _users_new to users",
        "ALTER TABLE users DROP PARTITION p0",
        "alter table staging exchange partition p with table Users",
        "SET STATEMENT lock_wait_timeout=1 FOR TRUNCATE users",
    ] {
        assert_eq!(run("shop", sql), (true, false), "{sql}");
    }
    for sql in
        ["update other o join users u on 1 set u.a = 1", "insert into users values (1)", "delete from users"]
    {
        assert_eq!(run("shop", sql), (true, true), "{sql}");
    }
    for sql in [
        "truncate other.users",
        "truncate users_old -- not users",
        "drop temporary table users",
        "alter table users add column note text comment 'drop partition'",
        "alter table users rename column a to b",
        "create table copy like users",
        "replace into percona.checksums (n) select count(*) from users",
        "drop database shop2",
        "",
    ] {
        assert_eq!(run("shop", sql), (false, false), "{sql}");
    }
    assert_eq!(run("other", "truncate users"), (false, false));
    assert_eq!(run("shop", "update a_view set a = 1"), (false, true));
}
