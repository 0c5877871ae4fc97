//! Finds foreign keys that change a rule's table with no trace in the binlog, and the rule that covers them.

use std::collections::{BTreeMap, BTreeSet};

use unstale_core::TAG_PREFIX;

use super::server::Session;
use crate::Error;
use crate::rules::template::Part;
use crate::rules::{Operation, Rule, Rules, Serializer, Target};
use crate::tail::findings::Findings;

struct ForeignKey {
    parent: String,
    on: Vec<Operation>,
    /// Each column, with the parent's that it refers to.
    columns: Vec<(String, String)>,
}

pub(super) async fn check(
    session: &mut Session,
    databases: &str,
    rules: &Rules,
    findings: &mut Findings,
) -> Result<(), Error> {
    let sql = format!(
        "select table_schema, table_name, constraint_name, concat(referenced_table_schema, '.', referenced_table_name),
                column_name, referenced_column_name
         from information_schema.key_column_usage
         where table_schema in ({databases}) and referenced_table_name is not null order by ordinal_position"
    );
    let mut keys = BTreeMap::<(String, String), ForeignKey>::new();
    let rows: Vec<(String, String, String, String, String, String)> = session.rows(&sql).await?;
    for (database, table, name, parent, column, referred) in rows {
        let full_name = format!("{database}.{table}");
        if rules.of(&full_name).next().is_some() {
            // MariaDB hides `referential_constraints` from a user who may only read.
            let sql = format!("show create table {}.{}", quoted(&database), quoted(&table));
            let on = cascades(&session.value::<(String, String)>(&sql).await?.1, &name);
            let key = keys.entry((full_name, name)).or_insert(ForeignKey { parent, on, columns: Vec::new() });
            key.columns.push((column, referred));
        }
    }
    for ((table, name), key) in keys.iter().filter(|(_, key)| !key.on.is_empty()) {
        for rule in rules.of(table).filter(|rule| !rule.config.ignore_cascades) {
            let needed: BTreeSet<_> = rule.targets.iter().map(|target| key.cover(rule, target)).collect();
            if !needed.iter().all(|(list, template)| key.is_covered(rules, list, template)) {
                findings.add(format!(
                    "the foreign key {name} changes {table} when {} changes, and the binlog won't show it; {}",
                    key.parent,
                    key.advice(rule, &needed)
                ));
            }
        }
    }
    Ok(())
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// The changes of a parent's row that a table's foreign key passes on. Both, if its definition isn't found.
fn cascades(create_table: &str, key: &str) -> Vec<Operation> {
    let start = format!("CONSTRAINT {key} FOREIGN KEY").replace(['`', '"'], "");
    let mut lines = create_table.lines().map(|line| line.trim().replace(['`', '"'], ""));
    let definition = lines.find(|line| line.starts_with(&start));
    let has = |clause: String| definition.as_ref().is_none_or(|definition| definition.contains(&clause));
    let passes_on = |word| has(format!("ON {word} CASCADE")) || has(format!("ON {word} SET NULL"));
    let all = [(Operation::Update, "UPDATE"), (Operation::Delete, "DELETE")];
    all.into_iter().filter(|(_, word)| passes_on(*word)).map(|(operation, _)| operation).collect()
}

impl ForeignKey {
    /// The list and template that cover a target from the parent's row: a prefix, where that lacks a column.
    fn cover(&self, rule: &Rule, target: &Target) -> (&'static str, String) {
        let mut template = String::new();
        for part in &target.key().parts {
            match part {
                Part::Literal(text) => template += &text.replace('{', "{{").replace('}', "}}"),
                Part::Column(index, style) => {
                    let Some(place) =
                        rule.columns[*index].find(self.columns.iter().map(|(own, _)| own.as_str()))
                    else {
                        let start = if matches!(target, Target::Tag(_)) { TAG_PREFIX } else { "" };
                        return ("prefixes", format!("{start}{template}"));
                    };
                    let style = style.map(|style| format!(":{}", style.name())).unwrap_or_default();
                    template += &format!("{{{}{style}}}", self.columns[place].1);
                }
            }
        }
        let list = match target {
            Target::Key(_) | Target::Field(..) => "keys",
            Target::Prefix(_) => "prefixes",
            Target::Tag(_) => "tags",
        };
        (list, template)
    }

    fn is_covered(&self, rules: &Rules, list: &str, template: &String) -> bool {
        let mut covering =
            rules.of(&self.parent).filter(|rule| self.on.iter().all(|&on| rule.applies_on(on)));
        covering.any(|rule| {
            let config = &rule.config;
            config.prefixes.iter().any(|prefix| list != "tags" && template.starts_with(prefix))
                || (list == "keys" && config.keys.contains(template))
                || (list == "tags" && config.tags.contains(template))
        })
    }

    fn advice(&self, rule: &Rule, needed: &BTreeSet<(&str, String)>) -> String {
        const OR: &str = "set ignore_cascades = true in its rule if that is handled in another way";
        if needed.iter().any(|(_, template)| template.is_empty()) {
            return format!("start its templates with some fixed text, or {OR}");
        }
        let on: Vec<_> = self.on.iter().map(|on| format!("{on:?}").to_lowercase()).collect();
        let mut advice = format!("{OR}, or add:\n[[rule]]\ntable = {:?}\non = {on:?}", self.parent);
        if self.on.contains(&Operation::Update) {
            advice += &format!(
                "\ncolumns = {:?}",
                self.columns.iter().map(|(_, referred)| referred).collect::<Vec<_>>()
            );
        }
        for list in ["keys", "prefixes", "tags"] {
            let templates: Vec<_> = needed.iter().filter(|own| own.0 == list).map(|own| &own.1).collect();
            advice.extend((!templates.is_empty()).then(|| format!("\n{list} = {templates:?}")));
        }
        advice + if rule.config.serializer == Serializer::Java { "\nserializer = \"java\"" } else { "" }
    }
}
