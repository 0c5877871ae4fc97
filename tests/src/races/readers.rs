//! Races in which a reader stores an old row.

use tokio::time::sleep;
use unstale_harness::Keyspace;

use super::Race;
use super::stage::{DELAY, Stage, TTL};

pub async fn slow(stage: &Stage) -> Race {
    let item = stage.item();
    let loaded = item.load().await;
    item.commit(2).await;
    item.delete().await;
    item.set(loaded).await;
    let naive = item.read_aside().await;

    let item = stage.item();
    stage.cache.get_or_load(&item.key, TTL, || item.load_and_stall(item.write(2))).await.expect("read");
    Race {
        name: "a slow reader stores after the delete",
        recipe: "commit, then delete",
        naive,
        remedy: "lease",
        unstale: item.read().await,
    }
}

pub async fn slower_than_the_delay(stage: &Stage) -> Race {
    let item = stage.item();
    item.delete().await;
    let loaded = item.load().await;
    item.commit(2).await;
    sleep(DELAY).await;
    item.delete().await;
    item.set(loaded).await;
    let naive = item.read_aside().await;

    let item = stage.item();
    let write = async {
        item.write(2).await;
        sleep(2 * DELAY).await;
    };
    stage.cache.get_or_load(&item.key, TTL, || item.load_and_stall(write)).await.expect("read");
    Race {
        name: "a reader is slower than the delay",
        recipe: "double delete",
        naive,
        remedy: "lease",
        unstale: item.read().await,
    }
}

pub async fn on_a_paused_replica(stage: &Stage) -> Race {
    let (theirs, ours, replica) = (stage.item(), stage.item(), stage.standby.pool());
    theirs.delete().await;
    theirs.commit(2).await;
    sleep(DELAY).await;
    theirs.delete().await;
    theirs.read_aside_from(&replica).await;

    ours.write(2).await;
    // A second delete that waited only for its delay would be over by now.
    sleep(10 * DELAY).await;
    assert!(ours.read_from(&stage.cache, &replica).await.is_stale(), "the replica is behind");
    stage.standby.resume_replay().await;
    stage.standby.wait_caught_up(&stage.primary).await;
    stage.redis.wait_gone([&ours.key]).await;
    Race {
        name: "a reader is on a paused replica",
        recipe: "double delete",
        naive: theirs.state(theirs.read_aside_from(&replica).await).await,
        remedy: "delete after replay",
        unstale: ours.read_from(&stage.cache, &replica).await,
    }
}
