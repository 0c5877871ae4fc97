//! Holds the rules, and capture's needs, against the server's settings and catalogue.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use encoding_rs::Encoding;
use mysql_async::Row;

use super::server::Session;
use super::{cascade, replica};
use crate::Error;
use crate::rules::Rules;
use crate::tail::findings::Findings;
use crate::value::Type;
use crate::value::text::Text;

pub(super) struct Charsets {
    pub by_collation: HashMap<u16, Charset>,
    /// MariaDB gives geometries a character set too.
    pub is_mariadb: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Charset {
    Binary,
    Known(&'static Encoding),
    Unknown,
}

impl Charset {
    fn named(name: &str) -> Self {
        let label = match name {
            "binary" => return Self::Binary,
            "utf8mb3" | "utf8mb4" => "utf-8",
            "ucs2" | "utf16" => "utf-16be",
            "utf16le" => "utf-16le",
            "cp932" => "sjis",
            "ujis" | "eucjpms" => "euc-jp",
            "euckr" => "euc-kr",
            "koi8r" => "koi8-r",
            "koi8u" => "koi8-u",
            "tis620" => "tis-620",
            label => label,
        };
        Encoding::for_label(label.as_bytes()).map_or(Self::Unknown, Self::Known)
    }

    pub fn decode(self, raw: &[u8]) -> Text {
        let Self::Known(encoding) = self else {
            return Err("is in a character set that is not known".into());
        };
        let text = encoding.decode_without_bom_handling_and_without_replacement(raw);
        text.map(Into::into).ok_or_else(|| format!("has a value that is not valid {}", encoding.name()))
    }
}

pub(super) async fn charsets(session: &mut Session) -> Result<Charsets, Error> {
    let from =
        |table| format!("select id, character_set_name from information_schema.{table} where id is not null");
    let mut rows: Vec<(u16, String)> = session.rows(&from("collations")).await?;
    // MariaDB 10.10 and later list their newer collations only here.
    if session.is_mariadb {
        rows.extend(session.rows(&from("collation_character_set_applicability")).await.unwrap_or_default());
    }
    let by_collation = rows.into_iter().map(|(id, name)| (id, Charset::named(&name))).collect();
    Ok(Charsets { by_collation, is_mariadb: session.is_mariadb })
}

struct Settings {
    values: HashMap<String, String>,
    is_mariadb: bool,
}

impl Settings {
    async fn read(session: &mut Session) -> Result<Self, Error> {
        let sql = "show global variables where variable_name rlike
                   '^(log_bin|binlog_|gtid_mode|log_(slave|replica)_updates|innodb_native_foreign_keys|read_only)'";
        let rows = session.rows::<(String, Option<String>)>(sql).await?.into_iter();
        Ok(Self {
            values: rows.map(|(name, value)| (name, value.unwrap_or_default())).collect(),
            is_mariadb: session.is_mariadb,
        })
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.values.get(name).is_some_and(|own| own == value)
    }

    fn require(&self, name: &str, wanted: &str, harm: &str, findings: &mut Findings) {
        let Some(value) = self.values.get(name).filter(|value| *value != wanted) else { return };
        let fix = match self.is_mariadb {
            true => format!("SET GLOBAL {name} = '{wanted}'; -- and put it in the server's option file"),
            false => format!("SET PERSIST {name} = '{wanted}';"),
        };
        findings.add_with_fix(format!("{name} is {value}, so {harm}"), fix);
    }
}

pub(super) async fn check_server(
    session: &mut Session,
    rules: &Rules,
    findings: &mut Findings,
) -> Result<(), Error> {
    let settings = Settings::read(session).await?;
    if !settings.is("log_bin", "ON") {
        findings.add("the server has no binlog; start it with log_bin set".into());
    }
    if !settings.values.contains_key("binlog_row_metadata") {
        findings.add("the server is too old: capture needs MySQL 8 or MariaDB 10.5".into());
    }
    settings.require("binlog_row_metadata", "FULL", "the binlog has no column names", findings);
    settings.require("log_bin_compress", "OFF", "the binlog can't be read", findings);
    if !session.is_mariadb && !settings.is("gtid_mode", "ON") {
        let fix = "SET PERSIST enforce_gtid_consistency = ON; SET PERSIST gtid_mode = OFF_PERMISSIVE; \
                   SET PERSIST gtid_mode = ON_PERMISSIVE; SET PERSIST gtid_mode = ON; -- each step on every server in turn";
        findings.add_with_fix(
            "gtid_mode is not ON, so nothing tells when a commit becomes visible".into(),
            fix.into(),
        );
    }
    let grants: Vec<String> = session.rows("show grants").await?;
    let is_granted = |grant: &String| {
        grant.contains(" ON *.*") && (grant.contains("REPLICATION SLAVE") || grant.contains("ALL PRIV"))
    };
    let user: String = session.value("select current_user()").await?;
    let user = user.rsplit_once('@').map_or(user.clone(), |(name, host)| format!("`{name}`@`{host}`"));
    if !grants.iter().any(is_granted) {
        let fix = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user};");
        findings.add_with_fix(format!("the user {user} may not read the binlog"), fix);
    }
    let (sources, is_read_only) = (replica::sources(session).await?, settings.is("read_only", "ON"));
    if sources.is_none() && is_read_only {
        let privilege = if session.is_mariadb { "SLAVE MONITOR" } else { "REPLICATION CLIENT" };
        let fault = format!("the user {user} may not see whether this replica is replicating");
        findings.add_with_fix(fault, format!("GRANT {privilege} ON *.* TO {user};"));
    }
    if (is_read_only || sources.is_some_and(|sources| !sources.is_empty()))
        && settings.is("log_slave_updates", "OFF") | settings.is("log_replica_updates", "OFF")
    {
        findings
            .add("this replica does not log what it replicates; start it with log_slave_updates set".into());
    }
    check_filters(session, rules, findings).await
}

async fn check_filters(session: &mut Session, rules: &Rules, findings: &mut Findings) -> Result<(), Error> {
    // MySQL 8.4 has only the first spelling, and 8.0 only the second.
    let status = match session.rows::<Row>("show binary log status").await {
        Ok(status) => status,
        Err(_) => session.rows("show master status").await.unwrap_or_default(),
    };
    let list =
        |column| status.first().and_then(|row| row.get_opt::<String, _>(column)?.ok()).unwrap_or_default();
    let (only, ignored) = (list("Binlog_Do_DB"), list("Binlog_Ignore_DB"));
    if only.is_empty() && ignored.is_empty() {
        return Ok(());
    }
    let tables = tables(session).await?;
    let ruled = tables.iter().filter(|(name, _)| rules.of(name).next().is_some());
    for database in ruled.map(|(_, database)| database).collect::<BTreeSet<_>>() {
        let names = |list: &str| list.split(',').any(|own| own == database);
        if if only.is_empty() { names(&ignored) } else { !names(&only) } {
            findings.add(format!(
                "binlog_do_db or binlog_ignore_db keeps the database {database} out of the binlog"
            ));
        }
    }
    Ok(())
}

pub(super) async fn check_rules(
    session: &mut Session,
    rules: &Rules,
    findings: &mut Findings,
) -> Result<(), Error> {
    let (settings, tables) = (Settings::read(session).await?, tables(session).await?);
    let ruled = tables.iter().filter(|(name, _)| rules.of(name).next().is_some());
    // In hexadecimal, a name needs no quoting in any SQL mode.
    let databases: BTreeSet<_> =
        ruled.map(|(_, database)| format!("_utf8mb4 x'{}'", hex::encode(database))).collect();
    let databases = databases.into_iter().chain(["''".into()]).collect::<Vec<_>>().join(", ");
    let sql = format!(
        "select concat(table_schema, '.', table_name), column_name, column_type from information_schema.columns
         where table_schema in ({databases}) order by ordinal_position"
    );
    let mut columns = HashMap::<String, Vec<_>>::new();
    for (table, name, column_type) in session.rows::<(String, String, String)>(&sql).await? {
        columns.entry(table).or_default().push((name, Type::parse(&column_type)));
    }
    for rule in rules.all() {
        if !tables.keys().any(|name| rule.matches(name)) {
            findings.no_table(rule, tables.keys().map(String::as_str));
        }
        for name in tables.keys().filter(|name| rule.matches(name)) {
            findings.columns(rule, name, columns.get(name).map_or(&[], Vec::as_slice));
        }
    }
    settings.require("binlog_format", "ROW", "the binlog lacks rows", findings);
    settings.require("binlog_row_image", "FULL", "the binlog lacks old values", findings);
    // From 9.6, MySQL logs what a foreign key changes, unless InnoDB is told to do that work.
    if !settings.is("innodb_native_foreign_keys", "OFF") {
        cascade::check(session, &databases, rules, findings).await?;
    }
    Ok(())
}

/// Each table's full name, with its database.
async fn tables(session: &mut Session) -> Result<BTreeMap<String, String>, Error> {
    let sql = "select concat(table_schema, '.', table_name), table_schema from information_schema.tables
               where table_type not like '%VIEW' and table_schema not in ('mysql', 'performance_schema', 'sys')";
    Ok(session.rows::<(String, String)>(sql).await?.into_iter().collect())
}
