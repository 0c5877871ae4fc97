//! Replicas of one group share its messages. If they delete from different deployments, each of those misses
//! some deletes, and nothing fails.

use tokio::time::sleep;
use unstale_core::AlertKind;
use unstale_kafka::{Error, Inspector};

use super::claim::Checkpoint;
use crate::consumer::Shared;

/// Looks in the group's commits for a running replica that has another Redis.
pub(crate) async fn watch(shared: &Shared) -> ! {
    let (group, redis) = (&shared.config.group, shared.redis.name());
    let (inspector, mut earlier) = (shared.kafka.group_inspector(group), Vec::new());
    loop {
        if let Ok(foreign) = foreign_checkpoints(shared, &inspector).await {
            // A replica that has stopped leaves its last commit behind, so only a new one counts.
            let is_new = |own: &&Checkpoint| earlier.iter().max().is_some_and(|beat| own.beat > *beat);
            let problem = (foreign.iter().find(is_new)).map(|rival| {
                format!("replicas of group {group} delete from both {redis} and {}", rival.redis)
            });
            shared.alerts.report(AlertKind::GroupShared, group, problem);
            earlier = foreign.iter().map(|checkpoint| checkpoint.beat).collect();
        }
        sleep(4 * shared.beat_interval()).await;
    }
}

async fn foreign_checkpoints(shared: &Shared, inspector: &Inspector) -> Result<Vec<Checkpoint>, Error> {
    let commits = inspector.committed(&inspector.partitions(shared.kafka.topic()).await?).await?;
    let primaries = shared.redis.primaries();
    let known = primaries.iter().flatten().filter(|primary| primary.tells_history());
    let histories: Vec<_> = known.map(|primary| primary.history()).collect();
    let checkpoints = commits.values().filter_map(|commit| serde_json::from_str(&commit.metadata).ok());
    Ok(checkpoints.filter(|checkpoint| is_foreign(checkpoint, shared.redis.name(), &histories)).collect())
}

/// One deployment can have many addresses, so another address alone proves nothing.
fn is_foreign(checkpoint: &Checkpoint, redis: &str, histories: &[u32]) -> bool {
    let has_other_database = checkpoint.redis.rsplit('/').next() != redis.rsplit('/').next();
    let has_other_servers = !histories.is_empty()
        && !checkpoint.histories.is_empty()
        && !histories.iter().any(|history| checkpoint.histories.contains(history));
    checkpoint.redis != redis && (has_other_database || has_other_servers)
}

#[test]
fn another_address_of_the_same_servers_is_no_rival() {
    let checkpoint =
        |redis: &str| Checkpoint { redis: redis.into(), histories: vec![1, 2], ..Checkpoint::default() };
    let is_rival = |redis, histories: &[u32]| is_foreign(&checkpoint(redis), "a:6379/0", histories);
    assert!(is_rival("b:6379/0", &[3]) && is_rival("a:6379/1", &[1, 2]));
    assert!(!is_rival("b:6379/0", &[2, 3]) && !is_rival("b:6379/0", &[]) && !is_rival("a:6379/0", &[3]));
}
