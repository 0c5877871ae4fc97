//! Makes the libraries' clients from the settings. None of them connects until it is used.

mod replicas;
mod token;
pub mod wait;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use unstale_kafka::{Kafka, KafkaConfig};
use unstale_producer::Store;
use unstale_redis::{Redis, RedisConfig};

pub use self::replicas::Replicas;
use self::token::TokenCommand;
use crate::settings::{Secret, Settings};

impl Settings {
    /// The outbox, for a team that has one.
    pub fn outbox(&self) -> anyhow::Result<Option<Store>> {
        self.database_url.as_ref().map(|url| self.database(url)).transpose()
    }

    pub fn required_outbox(&self) -> anyhow::Result<Store> {
        self.outbox()?.context("there is no database: set --database-url or UNSTALE_DATABASE_URL")
    }

    fn database(&self, url: &Secret) -> anyhow::Result<Store> {
        let store = Store::open(url.expose())?.with_timeout(self.database_timeout);
        Ok(self.schema.iter().fold(store, Store::with_schema))
    }

    pub fn kafka(&self) -> anyhow::Result<Kafka> {
        let mut config = KafkaConfig::new(&self.kafka_brokers).with_topic(&self.topic);
        (config.timeout, config.partitions) = (self.kafka_timeout, self.partitions);
        if let Some(command_line) = self.kafka_token_command.clone() {
            config.token_source = Some(Arc::new(TokenCommand(command_line)));
            config = config.with_property("security.protocol", "sasl_ssl");
            config = config.with_property("sasl.mechanism", "OAUTHBEARER");
        }
        for property in &self.kafka_properties {
            config = config.with_property(&property.name, property.value.expose());
        }
        Ok(Kafka::new(config)?)
    }

    pub fn redis(&self) -> anyhow::Result<Redis> {
        // Not naming the path, in case the key itself was given in its place.
        let read = |flag, path: &Option<PathBuf>| path.as_ref().map(std::fs::read).transpose().context(flag);
        let mut config = RedisConfig::new(self.redis_url.expose());
        config.timeout = self.redis_timeout;
        config.ca_pem = read("--redis-ca-file", &self.redis_ca_file)?;
        let certificate = read("--redis-cert-file", &self.redis_cert_file)?;
        config.identity_pem = match (certificate, read("--redis-key-file", &self.redis_key_file)?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => bail!("--redis-cert-file and --redis-key-file go together"),
        };
        Ok(Redis::new(config)?)
    }

    /// The groups whose death or lag a sender reports.
    pub fn watched_groups(&self) -> Vec<String> {
        let groups = self.watch_groups.as_deref().unwrap_or(&self.group).split(',');
        groups.map(str::trim).filter(|group| !group.is_empty()).map(String::from).collect()
    }
}
