//! The lines of `unstale status` for capture and the change topics.

use serde_json::json;
use unstale_kafka::PartitionProgress;

use super::with_advice;
use crate::commands::status::Part;
use crate::output::{ago, count};
use crate::settings::Settings;

/// `None` for a team that does not use it.
pub async fn capture(settings: &Settings) -> anyhow::Result<Option<Part>> {
    let Some(capture) = settings.capture_in_use().await? else { return Ok(None) };
    let status = capture.status().await.map_err(with_advice)?;
    let state = if status.running { "is running" } else { "is not running" };
    let behind = count(status.behind, status.unit.trim_end_matches('s'));
    Ok(Some(Part {
        text: format!("{} {state}, {behind} behind the log", capture.name()),
        json: json!(status),
    }))
}

pub async fn sources(settings: &Settings) -> anyhow::Result<Option<Part>> {
    let inspector = settings.kafka()?.group_inspector(&settings.group);
    let (mut texts, mut list) = (Vec::new(), Vec::new());
    for source in &settings.sources {
        let progress = inspector.progress(&source.topic).await?;
        let (lag, oldest) = (
            progress.iter().map(PartitionProgress::lag).sum::<u64>(),
            inspector.oldest_unfinished(&progress).await?,
        );
        let since = oldest.map(|time| format!(", the oldest from {}", ago(time))).unwrap_or_default();
        texts.push(match progress.len() {
            0 => format!("{} matches no topic", source.topic),
            _ => format!("{}: {} behind{since}", source.topic, count(lag, "message")),
        });
        let lag_seconds = oldest.and_then(|time| time.elapsed().ok()).unwrap_or_default().as_secs_f64();
        list.push(json!({"topic": source.topic, "partitions": progress.len(), "lag": lag, "lag_seconds": lag_seconds}));
    }
    Ok((!list.is_empty()).then(|| Part { text: texts.join("; "), json: list.into() }))
}
