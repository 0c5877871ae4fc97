//! Races that a writer loses.

use unstale_producer::{Outbox, enqueue};

use super::Race;
use super::stage::{Item, Stage, TTL};

pub async fn out_of_order(stage: &Stage) -> Race {
    let item = stage.item();
    item.commit(2).await;
    item.commit(3).await;
    item.set(3).await;
    item.set(2).await;
    let naive = item.read_aside().await;

    let item = stage.item();
    item.write(2).await;
    let second_writer = async {
        item.write(3).await;
        stage.cache.refresh(&item.key, TTL, || item.load_from(&stage.pool)).await.expect("refresh");
    };
    stage.cache.refresh(&item.key, TTL, || item.load_and_stall(second_writer)).await.expect("refresh");
    Race {
        name: "two writers update the cache out of order",
        recipe: "commit, then set",
        naive,
        remedy: "`refresh`",
        unstale: item.read().await,
    }
}

pub async fn failed_commit(stage: &Stage) -> Race {
    let doomed_update = async |item: &Item<'_>| {
        let mut tx = item.update(2).await;
        // The constraint is checked only at the commit.
        sqlx::query("insert into orders values (1), (1)").execute(&mut *tx).await.expect("insert");
        tx
    };
    let item = stage.item();
    let tx = doomed_update(&item).await;
    item.set(2).await;
    tx.commit().await.expect_err("the commit fails");
    let naive = item.read_aside().await;

    let item = stage.item();
    item.read().await;
    let tx = doomed_update(&item).await;
    // Even a refresh that comes too early reads only what is committed.
    stage.cache.refresh(&item.key, TTL, || item.load_from(&stage.pool)).await.expect("refresh");
    Outbox::new().commit(tx, item.intent().await).await.expect_err("the commit fails");
    Race {
        name: "the cache is written and the commit fails",
        recipe: "set, then commit",
        naive,
        remedy: "only loads are stored",
        unstale: item.read().await,
    }
}

pub async fn refill_before_commit(stage: &Stage) -> Race {
    let item = stage.item();
    let tx = item.update(2).await;
    item.delete().await;
    item.read_aside().await;
    tx.commit().await.expect("commit");
    let naive = item.read_aside().await;

    let item = stage.item();
    let mut tx = item.update(2).await;
    enqueue(&mut tx, &item.intent().await).await.expect("enqueue");
    // A later write goes all the way, so a delete that had been sent early would be over by now.
    stage.item().write(2).await;
    item.read().await;
    tx.commit().await.expect("commit");
    item.wait_deleted().await;
    Race {
        name: "a reader refills before the commit",
        recipe: "delete, then commit",
        naive,
        remedy: "outbox",
        unstale: item.read().await,
    }
}

/// On both sides, the commit is the last thing that the writer does.
pub async fn crash_before_delete(stage: &Stage) -> Race {
    let item = stage.item();
    item.read_aside().await;
    item.commit(2).await;
    let naive = item.read_aside().await;

    let item = stage.item();
    item.read().await;
    let mut tx = item.update(2).await;
    enqueue(&mut tx, &item.intent().await).await.expect("enqueue");
    tx.commit().await.expect("commit");
    item.wait_deleted().await;
    Race {
        name: "the writer dies after the commit",
        recipe: "commit, then delete",
        naive,
        remedy: "outbox",
        unstale: item.read().await,
    }
}
