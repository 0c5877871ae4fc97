use unstale_consumer::{Consumer, ConsumerConfig};

use crate::servers::{Replicas, wait};
use crate::service::Service;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Consume {
    /// Delete and commit nothing: show for each rule how many keys of the latest messages are in Redis
    #[arg(long)]
    dry_run: bool,
}

impl Consume {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        if self.dry_run {
            return crate::capture::dry_run::run(settings).await;
        }
        let (kafka, redis, replicas) = (settings.kafka()?, settings.redis()?, Replicas::new(settings)?);
        let service = Service::start("consume", settings).await?;
        let mut consumer = Consumer::new(kafka.clone(), redis.clone(), config(settings));
        if let Some(decoder) = settings.decoder()? {
            consumer = consumer.with_decoder(decoder);
        }
        if let Some(replicas) = replicas.clone() {
            consumer = consumer.with_gate(replicas);
        }
        let servers = async {
            let databases = async {
                if let Some(replicas) = &replicas {
                    replicas.verify().await?;
                }
                settings.verify_source_rules().await
            };
            let alerts = &service.alerts;
            tokio::try_join!(wait::for_topic(&kafka, alerts), wait::for_redis(&redis, alerts), databases)
                .map(drop)
        };
        service.run(servers, consumer.with_alerts(service.alerts.clone()).run(service.shutdown.clone())).await
    }
}

fn config(settings: &Settings) -> ConsumerConfig {
    let mut config = ConsumerConfig::new(&settings.group);
    config.start_from = settings.start_from;
    config.second_deletes = settings.second_delete.0.clone();
    config.max_keys_per_second = settings.max_keys_per_second;
    config.tries = settings.tries.get();
    config.replay_every = settings.replay_every;
    config.heal_window = settings.heal_window;
    config
}
