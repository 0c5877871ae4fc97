use unstale_producer::Relay;

use crate::servers::wait;
use crate::service::Service;
use crate::settings::Settings;

pub async fn run(settings: &Settings) -> anyhow::Result<()> {
    let (outbox, kafka) = (settings.required_outbox()?, settings.kafka()?);
    let service = Service::start("relay", settings).await?;
    let servers = async {
        let database =
            wait::for_database(outbox.name(), &service.alerts, async || outbox.lease_holder().await);
        tokio::try_join!(database, wait::for_topic(&kafka, &service.alerts))?;
        outbox.close().await;
        tracing::info!("relaying from {} to {}", outbox.name(), kafka.topic());
        Ok(())
    };
    let mut relay = Relay::new(outbox.clone(), kafka.clone());
    // In a container, the process id says nothing.
    if let Ok(host) = std::env::var("HOSTNAME") {
        relay = relay.with_name(host);
    }
    let relay = relay.with_alerts(service.alerts.clone()).with_groups(settings.watched_groups());
    service.run(servers, relay.run(service.shutdown.clone())).await
}
