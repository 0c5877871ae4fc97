//! The one engine that turns row changes into intents, whichever source they came from.

mod clear;
mod config;
mod fill;
mod java;
pub(crate) mod template;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::sync::Arc;

use parking_lot::Mutex;
use regex::Regex;
use unstale_core::{Intent, Key};

pub use self::config::{Operation, RuleConfig, Serializer};
pub(crate) use self::fill::Cell;
use self::template::Template;
use crate::Error;
use crate::value::Type;

/// Problems quote names from events, which can be as large as a message.
const MAX_PROBLEM_CHARS: usize = 600;

/// A checked set of rules. Clones are cheap.
#[derive(Clone, Debug, Default)]
pub struct Rules(Arc<[Arc<Rule>]>);

/// What some changes make stale.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// All that could be worked out. It may be empty.
    pub intent: Intent,
    /// The first reason why the intent may be incomplete, and what to change.
    pub problem: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub config: RuleConfig,
    table: Regex,
    /// First those that fill templates, then those that are only watched.
    pub columns: Vec<Column>,
    /// How many fill templates.
    pub filled: usize,
    pub targets: Vec<Target>,
}

#[derive(Debug)]
pub(crate) struct Column {
    pub name: String,
    /// From the rule's `types`.
    pub declared: Option<Type>,
    /// What a source last said, kept because a TRUNCATE says nothing about types.
    pub seen: Mutex<Option<Type>>,
}

#[derive(Debug)]
pub(crate) enum Target {
    Key(Template),
    Field(Template, Template),
    Prefix(Template),
    Tag(Template),
}

impl Rules {
    /// Checks all that can be checked without a database.
    pub fn new(rules: impl IntoIterator<Item = RuleConfig>) -> Result<Self, Error> {
        let compile = |config: RuleConfig| {
            let table = config.table.clone();
            let invalid = |cause| Error::Misconfigured(format!("the rule for {table}: {cause}"));
            Rule::new(config).map(Arc::new).map_err(invalid)
        };
        rules.into_iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each rule alone, with what it was made from.
    pub fn each(&self) -> impl Iterator<Item = (&RuleConfig, Self)> {
        self.0.iter().map(|rule| (&rule.config, Self([rule.clone()].into())))
    }

    /// What a TRUNCATE of `table` deletes.
    pub fn clear(&self, table: &str) -> Outcome {
        let mut outcome = Outcome::default();
        self.of(table).for_each(|rule| rule.clear(&mut outcome));
        outcome
    }

    /// Every key of every rule.
    pub fn clear_all(&self) -> Outcome {
        let mut outcome = Outcome::default();
        self.all().for_each(|rule| rule.clear(&mut outcome));
        outcome
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.0.iter()
    }

    pub(crate) fn of(&self, table: &str) -> impl Iterator<Item = &Arc<Rule>> {
        self.all().filter(move |rule| rule.matches(table))
    }
}

impl Rule {
    pub fn matches(&self, table: &str) -> bool {
        self.table.is_match(table)
    }

    /// Whether tables of this database can be among the rule's.
    pub fn may_be_in(&self, database: &str) -> bool {
        let pattern = &self.config.table;
        let Some(regex) = pattern.strip_prefix('^') else {
            let table = pattern.split_once('.').map_or("", |(_, table)| table);
            return self.matches(&format!("{database}.{table}"));
        };
        let own = regex.split_once(r"\.").and_then(|(own, _)| Regex::new(&format!("^(?:{own})$")).ok());
        own.is_none_or(|own| own.is_match(database))
    }

    pub fn applies_on(&self, operation: Operation) -> bool {
        self.config.on.as_ref().is_none_or(|on| on.contains(&operation))
    }
}

impl Column {
    /// Where it is among a table's columns. MySQL's names have no case.
    pub fn find<'a>(&self, mut names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
        let exact = names.clone().position(|name| name == self.name);
        exact.or_else(|| names.position(|name| name.eq_ignore_ascii_case(&self.name)))
    }

    pub fn learn(&self, seen: &Type) {
        let mut known = self.seen.lock();
        if known.as_ref() != Some(seen) {
            *known = Some(seen.clone());
        }
    }
}

impl Target {
    /// The template that names the Redis key.
    pub fn key(&self) -> &Template {
        let (Self::Key(key) | Self::Field(key, _) | Self::Prefix(key) | Self::Tag(key)) = self;
        key
    }

    fn templates(&self) -> impl Iterator<Item = &Template> {
        let field = if let Self::Field(_, field) = self { Some(field) } else { None };
        [self.key()].into_iter().chain(field)
    }
}

impl Outcome {
    pub(crate) fn report(&mut self, problem: impl Display) {
        let printable =
            || Key::from(problem.to_string()).to_string().chars().take(MAX_PROBLEM_CHARS).collect();
        self.problem.get_or_insert_with(printable);
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.intent.merge(other.intent);
        self.problem = self.problem.take().or(other.problem);
    }
}
