//! Deletes all of a rule's keys, for when the log does not say which rows changed.

use unstale_core::{Pattern, TAG_PREFIX};

use super::template::{Part, Template, escape};
use super::{Outcome, Rule, Serializer, Target, java};

impl Rule {
    /// Adds every key that matches one of the templates. A hash goes whole.
    pub fn clear(&self, outcome: &mut Outcome) {
        for target in &self.targets {
            let intent = &mut outcome.intent;
            match (target, &target.key().parts[..]) {
                (Target::Prefix(_), [Part::Literal(text)]) => self.add_prefix(text.clone(), intent),
                (Target::Tag(_), [Part::Literal(text)]) => intent.tags.push(text.into()),
                (_, [Part::Literal(text)]) => intent.keys.push(self.serialize(text.clone())),
                _ => self.add_pattern(target, outcome),
            }
        }
    }

    fn add_pattern(&self, target: &Target, outcome: &mut Outcome) {
        let (template, table) = (target.key(), &self.config.table);
        let source = &template.source;
        let is_tag = matches!(target, Target::Tag(_));
        if !is_tag && self.is_loose(template) {
            return outcome.report(format_args!(
                "any row of {table} may have changed, but {source} is too loose to tell its keys from others, so \
                 they were left; delete them yourself, and start the template with some fixed text"
            ));
        }
        let is_java = !is_tag && self.config.serializer == Serializer::Java;
        let (mut prefix, mut rest) = match target {
            Target::Tag(_) => (TAG_PREFIX.as_bytes().to_vec(), String::new()),
            _ if is_java => (java::HEADER.to_vec(), "..".into()),
            _ => Default::default(),
        };
        for part in &template.parts {
            match part {
                Part::Literal(text) if is_java => rest += &escape(&java::modified_utf8(text)),
                Part::Literal(text) if rest.is_empty() => prefix.extend(text.as_bytes()),
                Part::Literal(text) => rest += &escape(text.as_bytes()),
                Part::Column(index, _) => match self.shape(part) {
                    Shape::Strict(regex) => rest += &regex,
                    Shape::Any => rest += ".*",
                    // Were it an integer, `.*` would take a neighbour such as user:session:9.
                    Shape::Unknown => {
                        rest += "[^:]*";
                        outcome.report(format_args!(
                            "any row of {table} may have changed, but the type of the column {} is not known, so \
                             keys like {source} were left where its value has a colon; give it in the rule's `types`",
                            self.columns[*index].name
                        ));
                    }
                },
            }
        }
        if matches!(target, Target::Prefix(_)) {
            rest += ".*";
        }
        match Pattern::new(prefix, &rest) {
            Ok(pattern) if outcome.intent.patterns.contains(&pattern) => {}
            Ok(pattern) => outcome.intent.patterns.push(pattern),
            Err(error) => {
                outcome.report(format_args!("the keys like {source} of {table} were left: {error}"))
            }
        }
    }

    /// Whether keys that have nothing to do with the table are likely to match.
    fn is_loose(&self, template: &Template) -> bool {
        let has_word = template.literals().any(|text| text.chars().any(char::is_alphanumeric));
        !has_word || !matches!(self.shape(&template.parts[0]), Shape::Strict(_))
    }

    fn shape(&self, part: &Part) -> Shape {
        let Part::Column(index, style) = *part else { return Shape::Strict(String::new()) };
        let column = &self.columns[index];
        let known = column.declared.clone().or_else(|| column.seen.lock().clone());
        let plain = known.as_ref().and_then(|known| known.shape());
        match style.map_or_else(|| plain.map(Into::into), |style| style.shape(plain)) {
            Some(regex) => Shape::Strict(regex),
            None if known.is_some() => Shape::Any,
            None => Shape::Unknown,
        }
    }
}

/// What a part of a template can turn into.
enum Shape {
    Strict(String),
    Any,
    Unknown,
}
