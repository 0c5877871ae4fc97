//! Gives a new group its first offsets. After that, a partition with no offset is one that was added
//! since, and is read from its beginning whatever `start_from` says.

use std::collections::BTreeMap;
use std::time::Duration;

use unstale_core::AlertKind;
use unstale_kafka::{Commit, Edge, Error as KafkaError};

use crate::consumer::Shared;
use crate::{Error, StartFrom};

/// Waits for Kafka, and places whichever of the groups are new.
pub(crate) async fn place_groups(shared: &Shared) -> Result<(), Error> {
    let Shared { kafka, alerts, .. } = shared;
    alerts.raise(AlertKind::KafkaUnreachable, kafka.name(), format!("waiting for Kafka at {}", kafka.name()));
    loop {
        match place(shared).await {
            Ok(()) => break,
            Err(KafkaError::Misconfigured(cause)) => return Err(Error(cause.to_string())),
            Err(error) => tracing::warn!("waiting for {error}"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    alerts.clear(AlertKind::KafkaUnreachable, kafka.name());
    Ok(())
}

async fn place(shared: &Shared) -> Result<(), KafkaError> {
    shared.kafka.wait_ready().await?;
    let (first, mut partitions) = (shared.kafka.group_inspector(&shared.config.group), Vec::new());
    for topic in shared.topics() {
        match first.partitions(&topic).await {
            Ok(found) if !found.is_empty() => partitions.extend(found),
            Ok(_) | Err(KafkaError::NoTopic(_)) => tracing::warn!("there is no topic {topic} yet"),
            Err(error) => return Err(error),
        }
    }
    let mut offsets: BTreeMap<_, _> = first
        .committed(&partitions)
        .await?
        .into_iter()
        .map(|(partition, commit)| (partition, commit.offset))
        .collect();
    let mut new = Vec::new();
    if offsets.is_empty() {
        let edge = match shared.config.start_from {
            StartFrom::Earliest => Edge::Start,
            StartFrom::Now => Edge::End,
            StartFrom::Time(time) => Edge::Time(time),
        };
        offsets = first.offsets(&partitions, edge).await?;
        new.push(first);
    }
    // A second delete that is new begins where the first has got to.
    for (group, _) in shared.config.second_groups() {
        let later = shared.kafka.group_inspector(&group);
        if later.committed(&partitions).await?.is_empty() {
            new.push(later);
        }
    }
    let commits = offsets
        .into_iter()
        .map(|(partition, offset)| (partition, Commit { offset, metadata: String::new() }))
        .collect();
    for group in new {
        // Refused only where another replica has just placed the group and joined it.
        group.commit(&commits).await?;
    }
    Ok(())
}
