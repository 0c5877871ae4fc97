use std::time::SystemTime;

use serde_json::json;
use unstale_core::Intent;
use unstale_kafka::{Edge, Message};

use crate::output::{self, clipped};
use crate::settings::{Settings, moment};
use crate::signals;

#[derive(clap::Args)]
pub struct Tail {
    /// Begin in the past: at a time in UTC, or an age such as 10m
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<SystemTime>,
    /// Show only the intents that cover this key
    #[arg(long)]
    key: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Tail {
    pub async fn run(self, settings: &Settings) -> anyhow::Result<()> {
        signals::shutdown()?.run_until_cancelled(self.follow(settings)).await.unwrap_or(Ok(()))
    }

    async fn follow(&self, settings: &Settings) -> anyhow::Result<()> {
        let kafka = settings.kafka()?;
        let inspector = kafka.inspector();
        let partitions = inspector.partitions(kafka.topic()).await?;
        let mut scan =
            kafka.scan(inspector.offsets(&partitions, self.since.map_or(Edge::End, Edge::Time)).await?, None);
        tracing::info!("watching {}", kafka.topic());
        while let Some(message) = scan.next().await? {
            self.show(&message)?;
        }
        Ok(())
    }

    fn show(&self, message: &Message) -> anyhow::Result<()> {
        let intent = Intent::from_json(message.payload.as_deref().unwrap_or_default());
        let covers = |key: &String| intent.as_ref().is_ok_and(|intent| intent.covers(key.as_bytes()));
        if !self.key.as_ref().is_none_or(covers) {
            return Ok(());
        }
        let (Message { partition, offset, meta, .. }, time) = (message, message.created().map(output::time));
        if self.json {
            return output::json(&json!({
                "time": time,
                "origin": meta.origin,
                "place": format!("{partition}:{offset}"),
                "traceparent": meta.traceparent,
                "intent": intent.as_ref().ok(),
                "error": intent.as_ref().err().map(ToString::to_string),
            }));
        }
        let what =
            intent.map_or_else(|error| format!("not an intent: {error}"), |intent| output::targets(&intent));
        let origin = clipped(meta.origin.as_deref().unwrap_or("-"), 40);
        output::line(format_args!("{}  {origin}  {what}", time.as_deref().unwrap_or("-")))
    }
}
