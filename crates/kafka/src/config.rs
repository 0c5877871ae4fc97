use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use crate::{Error, TokenSource};

/// Where Kafka is and how to talk to it. It has no `Debug`, since properties hold credentials.
#[derive(Clone)]
#[non_exhaustive]
pub struct KafkaConfig {
    /// `host:port`, or several with commas between them.
    pub brokers: String,
    /// The topic of intents. Dead letters go to `<topic>.dlq`. Default: `unstale.intents`.
    pub topic: String,
    /// How many partitions the topic gets if it has to be created. Default: 6.
    pub partitions: i32,
    /// Any librdkafka properties, but for those that would break a promise.
    pub properties: BTreeMap<String, String>,
    /// Where SASL OAUTHBEARER tokens come from.
    pub token_source: Option<Arc<dyn TokenSource>>,
    /// The deadline for each call and each delivery. Default: 10 seconds.
    pub timeout: Duration,
}

/// Properties that users can't choose: the names, the values that change nothing, and the reason.
const GUARDED: &[(&[&str], &[&str], &str)] = &[
    (
        &["acks", "request.required.acks"],
        &["all", "-1"],
        "an intent counts as sent only once every replica has it",
    ),
    (
        &["enable.auto.commit", "auto.commit.enable", "enable.auto.offset.store"],
        &["false"],
        "an offset is committed only after its delete",
    ),
    (
        &["auto.offset.reset"],
        &["earliest"],
        "no intent may be skipped; a new group has its own start setting",
    ),
    (&["delivery.report.only.error"], &["false"], "an outbox row is removed only after Kafka confirmed it"),
    (&["message.timeout.ms", "delivery.timeout.ms"], &[], "the Kafka timeout setting decides it"),
    (&["batch.size"], &[], "it follows the topic's size limit by itself"),
    (&["partitioner"], &[], "a dead letter and its tombstone must reach one partition"),
    (&["transactional.id"], &[], "intents are not sent in Kafka transactions"),
    (&["group.id"], &[], "the group setting decides it"),
    (&["bootstrap.servers", "metadata.broker.list"], &[], "the brokers setting decides it"),
];

impl KafkaConfig {
    /// The defaults, for these brokers.
    pub fn new(brokers: impl Into<String>) -> Self {
        Self {
            brokers: brokers.into(),
            topic: "unstale.intents".into(),
            partitions: 6,
            properties: BTreeMap::new(),
            token_source: None,
            timeout: Duration::from_secs(10),
        }
    }

    /// Uses another topic.
    #[must_use]
    pub fn with_topic(mut self, topic: impl Into<String>) -> Self {
        self.topic = topic.into();
        self
    }

    /// Sets a librdkafka property.
    #[must_use]
    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let wrong =
            |cause: &str| Err(Error::Misconfigured(format!("the Kafka settings are wrong: {cause}").into()));
        let is_legal = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
        if self.brokers.trim().is_empty() || self.brokers.contains('@') {
            return wrong(
                "brokers are host:port, with commas between them; credentials go in sasl.* properties",
            );
        }
        if !(1..=240).contains(&self.topic.len()) || !self.topic.chars().all(is_legal) {
            return wrong("a topic's name has 1 to 240 letters, digits, dots, dashes and underscores");
        }
        if self.partitions < 1 {
            return wrong("a topic needs at least one partition");
        }
        if !(Duration::from_secs(1)..=Duration::from_secs(300)).contains(&self.timeout) {
            return wrong("the timeout must be between 1s and 5m");
        }
        for (name, value) in &self.properties {
            // librdkafka also takes a topic's properties with this prefix.
            let guard = guard(name.strip_prefix("topic.").unwrap_or(name));
            if let Some((_, harmless, reason)) = guard
                && !harmless.contains(&value.as_str())
            {
                return wrong(&format!("the property {name} can't be changed: {reason}"));
            }
        }
        match self.client(&[]).create_native_config() {
            Ok(_) => Ok(()),
            // The error's own text would quote the value.
            Err(KafkaError::ClientConfig(_, description, ..)) => wrong(description.trim()),
            Err(_) => wrong("a property holds a NUL character"),
        }
    }

    /// The settings of one client: the defaults for all, then its own, then the user's.
    pub(crate) fn client(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let timeout = self.timeout.as_millis().to_string();
        let common = [
            ("bootstrap.servers", self.brokers.as_str()),
            ("client.id", "unstale"),
            // A topic that the broker made would have one replica, and would not be compacted.
            ("allow.auto.create.topics", "false"),
            ("socket.timeout.ms", &timeout),
            ("socket.connection.setup.timeout.ms", &timeout),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
            ("reconnect.backoff.max.ms", "1000"),
            ("topic.metadata.refresh.interval.ms", "15000"),
            ("topic.metadata.propagation.max.ms", "1000"),
            ("enable.metrics.push", "false"),
        ];
        let chosen = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let chosen = chosen.filter(|(name, _)| guard(name.strip_prefix("topic.").unwrap_or(name)).is_none());
        let mut config = ClientConfig::new();
        for (name, value) in common.into_iter().chain(defaults.iter().copied()).chain(chosen) {
            config.set(name, value);
        }
        // Faults arrive as errors, which are reported once; the log would repeat them on every reconnect.
        let is_debugging = self.properties.contains_key("debug");
        let level = if is_debugging { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Critical };
        // As a property too, since rdkafka sets its own level only once the client has begun to connect.
        config.set("log_level", (level as i32).to_string()).set_log_level(level);
        config
    }
}

fn guard(name: &str) -> Option<&(&[&str], &[&str], &str)> {
    GUARDED.iter().find(|(names, ..)| names.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(name: &str, value: &str) -> Option<String> {
        KafkaConfig::new("k:1").with_property(name, value).validate().err().map(|error| error.to_string())
    }

    #[test]
    fn properties_that_would_lose_deletes_are_refused() {
        for (name, value) in [
            ("acks", "1"),
            ("topic.request.required.acks", "0"),
            ("enable.auto.offset.store", "true"),
            ("auto.offset.reset", "latest"),
        ] {
            assert!(refusal(name, value).is_some_and(|error| error.contains(name)), "{name}");
        }
        assert_eq!(refusal("acks", "all"), None);
        assert_eq!(refusal("linger.ms", "2"), None);
    }

    #[test]
    fn a_misspelt_property_is_named_without_its_value() {
        let error = refusal("sasl.pasword", "s3cret").unwrap();
        assert!(error.contains("sasl.pasword") && !error.contains("s3cret"), "{error}");
    }
}
