//! Finds foreign keys that change a rule's table with no trace in the binlog, and the rule that covers them.

use std::collections::{BTreeMap, BTreeSet};

use unstale_core::TAG_PREFIX;

use super::server::Session;
use crate::Error;
use crate::rules::template::Part;
use crate::rules::{Operation, Rule, Rules, Serializer, Target};
use crate::tail::findings::Findings;

#[derive(Default)]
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
        "select concat(k.table_schema, '.', k.table_name), k.constraint_name,
                concat(k.referenced_table_schema, '.', k.referenced_table_name), k.column_name, k.referenced_column_name,
                r.update_rule in ('CASCADE', 'SET NULL'), r.delete_rule in ('CASCADE', 'SET NULL')
         from information_schema.key_column_usage k join information_schema.referential_constraints r
           on r.constraint_schema = k.constraint_schema and r.constraint_name = k.constraint_name and r.table_name = k.table_name
         where k.table_schema in ({databases}) and k.referenced_table_name is not null order by k.ordinal_position"
    );
    let mut keys = BTreeMap::<(String, String), ForeignKey>::new();
    for (table, name, parent, column, referred, on_update, on_delete) in session.rows(&sql).await? {
        let key = keys.entry((table, name)).or_default();
        let on = [(Operation::Update, on_update), (Operation::Delete, on_delete)];
        (key.parent, key.on) = (parent, on.into_iter().filter(|on| on.1).map(|on| on.0).collect());
        key.columns.push((column, referred));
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
