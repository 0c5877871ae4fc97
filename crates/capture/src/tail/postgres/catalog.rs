//! Holds the rules, and capture's needs, against PostgreSQL's catalogue.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::server::{APPLICATION, Session};
use crate::Error;
use crate::rules::{Operation, Rule};
use crate::tail::Context;
use crate::tail::findings::Findings;
use crate::value::Type;

/// The rules' tables that the publication lacks: each name, with its quoted form.
pub(super) type Unpublished = BTreeMap<String, String>;

/// A rule's table, or one of its partitions.
struct Member {
    quoted: String,
    /// The columns whose old values are logged; `None` for all.
    identity: Option<Vec<String>>,
    is_published: bool,
}

pub(super) async fn check_server(session: &mut Session, findings: &mut Findings) -> Result<(), Error> {
    let level: String = session.value("select current_setting('wal_level')").await?;
    if level != "logical" {
        let fix = "ALTER SYSTEM SET wal_level = logical; -- and restart PostgreSQL";
        findings.add_with_fix(format!("wal_level is {level}, so the log has no rows"), fix.into());
    }
    let sql = "select quote_ident(rolname), rolsuper or rolreplication or exists (
                   select from pg_roles managed where rolname = 'rds_replication' and pg_has_role(managed.oid, 'member'))
               from pg_roles where rolname = session_user";
    if let Some((user, false)) = session.rows::<(String, bool)>(sql).await?.pop() {
        findings.add_with_fix(
            format!("the user {user} may not read the log"),
            format!("ALTER ROLE {user} REPLICATION;"),
        );
    }
    match refuse_synchronous(session).await {
        Err(Error::Misconfigured(fault)) => findings.add(fault),
        result => result?,
    }
    Ok(())
}

/// As a synchronous standby, capture would wait for commits that wait for it.
pub(super) async fn refuse_synchronous(session: &mut Session) -> Result<(), Error> {
    let names: String = session.value("select current_setting('synchronous_standby_names')").await?;
    if !names.contains('*') && !names.to_lowercase().contains(APPLICATION) {
        return Ok(());
    }
    Err(Error::Misconfigured(format!(
        "synchronous_standby_names is '{names}', which takes in capture, so writes could wait for it for ever; name \
         the standbys: ALTER SYSTEM SET synchronous_standby_names = 'standby1, standby2'; SELECT pg_reload_conf();"
    )))
}

pub(super) async fn check_rules(
    session: &mut Session,
    context: &Context,
    findings: &mut Findings,
) -> Result<Unpublished, Error> {
    let sql = "select c.oid::int8, nspname || '.' || relname, format('%I.%I', nspname, relname), relpersistence = 'u',
                      relkind = 'p' and not exists (select from pg_index where indrelid = c.oid and indisprimary)
               from pg_class c join pg_namespace n on n.oid = relnamespace
               where relkind in ('r', 'p') and relpersistence <> 't' and nspname !~ '^(pg_|information_schema$)' order by 2";
    let tables: Vec<(i64, String, String, bool, bool)> = session.rows(sql).await?;
    let ruled = tables.iter().filter(|(_, name, ..)| context.rules.of(name).next().is_some());
    let oids = array(ruled.map(|(oid, ..)| *oid));
    let (members, columns) = (members(session, &oids, &context.name).await?, columns(session, &oids).await?);
    let mut missing = Unpublished::new();
    for rule in context.rules.all() {
        if !tables.iter().any(|(_, name, ..)| rule.matches(name)) {
            findings.no_table(rule, tables.iter().map(|(_, name, ..)| name.as_str()));
        }
        for (oid, name, quoted, is_unlogged, has_keyless_partitions) in
            tables.iter().filter(|(_, name, ..)| rule.matches(name))
        {
            // A new partition inherits a primary key, but no replica identity.
            if *has_keyless_partitions {
                findings.add(format!(
                    "{name} is partitioned and has no primary key, so publishing it would make the updates of each \
                     new partition fail; give it one"
                ));
            }
            if *is_unlogged {
                findings
                    .add_with_fix(format!("{name} is unlogged"), format!("ALTER TABLE {quoted} SET LOGGED;"));
            }
            let (columns, generated) = columns.get(oid).cloned().unwrap_or_default();
            let places = findings.columns(rule, name, &columns);
            let used: Vec<_> =
                places.iter().take(rule.filled).flatten().map(|&place| &columns[place].0).collect();
            for column in used.iter().filter(|column| generated.contains(column)) {
                findings.add(format!(
                    "the column {column} of {name} is generated, and so not logged; use those it is made from"
                ));
            }
            let members = members.get(oid).map_or(&[][..], Vec::as_slice);
            members.iter().for_each(|member| check_identity(rule, member, &used, findings));
            missing.extend(
                members.iter().any(|member| !member.is_published).then(|| (name.clone(), quoted.clone())),
            );
        }
    }
    let sql = format!(
        "select exists (select from pg_publication where pubname = '{}'
                        and (pubviaroot or not (pubinsert and pubupdate and pubdelete and pubtruncate)))",
        context.name
    );
    if session.value(&sql).await? {
        let options = "publish = 'insert, update, delete, truncate', publish_via_partition_root = false";
        let fix = format!("ALTER PUBLICATION \"{}\" SET ({options});", context.name);
        findings.add_with_fix("the publication leaves out some changes".into(), fix);
    }
    Ok(missing)
}

fn check_identity(rule: &Rule, member: &Member, used: &[&String], findings: &mut Findings) {
    let (table, Some(identity)) = (&member.quoted, &member.identity) else { return };
    let needs_old = rule.applies_on(Operation::Update) || rule.applies_on(Operation::Delete);
    let fault = match used.iter().find(|column| needs_old && !identity.contains(column)) {
        Some(column) => format!("PostgreSQL does not log the old values of the column {column} of {table}"),
        None if identity.is_empty() => {
            format!("{table} has no primary key, so publishing it would make its updates fail")
        }
        None => return,
    };
    findings.add_with_fix(fault, format!("ALTER TABLE {table} REPLICA IDENTITY FULL;"));
}

/// The tables that hold each table's rows.
async fn members(
    session: &mut Session,
    oids: &str,
    publication: &str,
) -> Result<HashMap<i64, Vec<Member>>, Error> {
    let sql = format!(
        "with recursive family(root, oid) as (
             select root, root::oid from unnest({oids}) root
             union select root, inhrelid from family join pg_inherits on inhparent = family.oid)
         select root, format('%I.%I', nspname, relname),
                case when relreplident <> 'f' then array(
                    select attname::text from pg_index join pg_attribute on attrelid = indrelid and attnum = any(indkey[:indnkeyatts - 1])
                    where indrelid = c.oid and indimmediate
                      and (relreplident = 'd' and indisprimary or relreplident = 'i' and indisreplident)) end,
                (nspname, relname) in (select schemaname, tablename from pg_publication_tables where pubname = '{publication}')
         from family join pg_class c on c.oid = family.oid join pg_namespace n on n.oid = relnamespace where relkind = 'r'"
    );
    let mut members = HashMap::<_, Vec<_>>::new();
    for (root, quoted, identity, is_published) in session.rows::<(i64, _, _, _)>(&sql).await? {
        members.entry(root).or_default().push(Member { quoted, identity, is_published });
    }
    Ok(members)
}

/// A table's columns, and the names of the generated ones.
type Columns = (Vec<(String, Type)>, Vec<String>);

async fn columns(session: &mut Session, oids: &str) -> Result<HashMap<i64, Columns>, Error> {
    let sql = format!(
        "select attrelid::int8, attname::text, atttypid::int8, attgenerated <> '' from pg_attribute
         where attrelid = any({oids}::oid[]) and attnum > 0 and not attisdropped order by attnum"
    );
    let rows: Vec<(i64, String, i64, bool)> = session.rows(&sql).await?;
    let types = types(session, rows.iter().map(|row| row.2).collect()).await?;
    let mut tables = HashMap::<_, Columns>::new();
    for (table, name, oid, is_generated) in rows {
        let (columns, generated) = tables.entry(table).or_default();
        generated.extend(is_generated.then(|| name.clone()));
        columns.push((name, types[&oid].clone()));
    }
    Ok(tables)
}

/// A domain counts as its base type, and an enum as text.
pub(super) async fn types(session: &mut Session, oids: BTreeSet<i64>) -> Result<HashMap<i64, Type>, Error> {
    let sql = format!(
        "with recursive base(asked, oid) as (
             select asked, asked::oid from unnest({}) asked
             union select asked, typbasetype from base join pg_type t on t.oid = base.oid where typtype = 'd')
         select asked, case when typtype = 'e' then 'text' when typcategory = 'A' then '[]' else typname::text end
         from base join pg_type t on t.oid = base.oid where typtype <> 'd'",
        array(oids.iter().copied())
    );
    let found =
        session.rows::<(i64, String)>(&sql).await?.into_iter().map(|(oid, name)| (oid, Type::parse(&name)));
    // A type that has been dropped since is most likely an enum that a migration replaced.
    Ok(oids.into_iter().map(|oid| (oid, Type::Text)).chain(found).collect())
}

/// The present names of a table and of those that it is a partition of. None, if it has been dropped.
pub(super) async fn lineage(session: &mut Session, oid: u32) -> Result<Vec<String>, Error> {
    let sql = format!(
        "with recursive family(oid) as (
             select {oid}::oid union select inhparent from family join pg_inherits on inhrelid = family.oid)
         select nspname || '.' || relname
         from family join pg_class c on c.oid = family.oid join pg_namespace n on n.oid = relnamespace"
    );
    Ok(session.rows::<(String,)>(&sql).await?.into_iter().map(|(name,)| name).collect())
}

pub(super) async fn is_published(session: &mut Session, oid: u32, publication: &str) -> Result<bool, Error> {
    let sql = format!(
        "select exists (select from pg_class c join pg_namespace n on n.oid = relnamespace
                        join pg_publication_tables on (schemaname, tablename) = (nspname, relname)
                        where c.oid = {oid}::oid and pubname = '{publication}')"
    );
    session.value(&sql).await
}

fn array(numbers: impl Iterator<Item = i64>) -> String {
    format!("'{{{}}}'::int8[]", numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(","))
}
