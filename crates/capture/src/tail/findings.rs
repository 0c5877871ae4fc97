//! What is wrong between the rules and a database, gathered so that one run shows all of it.

use crate::Error;
use crate::rules::Rule;
use crate::value::{Type, text};

/// A thousand shards have the same fault a thousand times.
const MAX_SHOWN: usize = 10;

#[derive(Default)]
pub(super) struct Findings {
    /// Each with the statement that fixes it, where there is one.
    all: Vec<(String, Option<String>)>,
}

impl Findings {
    pub fn add(&mut self, fault: String) {
        self.all.push((fault, None));
    }

    pub fn add_with_fix(&mut self, fault: String, statement: String) {
        if self.all.iter().all(|(_, own)| own.as_ref() != Some(&statement)) {
            self.all.push((fault, Some(statement)));
        }
    }

    pub fn no_table<'a>(&mut self, rule: &Rule, tables: impl Iterator<Item = &'a str>) {
        let wanted = &rule.config.table;
        let last =
            |name: &str| name.rsplit('.').next().unwrap_or_default().trim_end_matches('s').to_lowercase();
        let near: Vec<_> = tables.filter(|table| last(table) == last(wanted)).take(3).collect();
        let hint = if near.is_empty() { String::new() } else { format!("; there is {}", near.join(", ")) };
        self.add(format!(
            "a rule names the table {wanted}, which does not exist or which this user can't see{hint}"
        ));
    }

    /// Checks that a table has the rule's columns, and teaches the rule their types. Returns where each is.
    pub fn columns(&mut self, rule: &Rule, table: &str, columns: &[(String, Type)]) -> Vec<Option<usize>> {
        let names = columns.iter().map(|(name, _)| name.as_str());
        let places: Vec<_> = rule.columns.iter().map(|column| column.find(names.clone())).collect();
        for (index, (column, place)) in rule.columns.iter().zip(&places).enumerate() {
            let name = &column.name;
            match place.map(|place| &columns[place].1) {
                None => {
                    let all = names.clone().collect::<Vec<_>>().join(", ");
                    self.add(format!(
                        "a rule names the column {name}, which {table} does not have; it has {all}"
                    ));
                }
                Some(Type::Unfit(what)) if index < rule.filled => {
                    self.add(format!("the column {name} of {table} {}", text::unfit(what)));
                }
                Some(found) => column.learn(found),
            }
        }
        places
    }

    pub fn statements(&self) -> String {
        self.all.iter().filter_map(|(_, statement)| Some(format!("{}\n", statement.as_ref()?))).collect()
    }

    /// Fails for what no statement fixes.
    pub fn unfixable(mut self) -> Result<(), Error> {
        self.all.retain(|(_, statement)| statement.is_none());
        self.into_result()
    }

    pub fn into_result(self) -> Result<(), Error> {
        let describe = |(fault, fix): &(String, Option<String>)| match fix {
            Some(statement) => format!("{fault}; run: {statement}"),
            None => fault.clone(),
        };
        let mut lines: Vec<_> = self.all.iter().take(MAX_SHOWN).map(describe).collect();
        lines
            .extend((self.all.len() > MAX_SHOWN).then(|| format!("and {} more", self.all.len() - MAX_SHOWN)));
        if lines.is_empty() { Ok(()) } else { Err(Error::Misconfigured(lines.join("\n"))) }
    }
}
