//! The writer's side, which needs no Kafka.

use sqlx::Acquire;
use unstale_core::{Intent, InvalidIntent};
use unstale_harness::unique;
use unstale_producer::{Deletion, Error, Outbox, Store, enqueue, pending};

use super::{Shop, backend};

async fn shop_with_users() -> Shop {
    let shop = Shop::new().await;
    shop.database.execute("create table users (id integer primary key)").await;
    shop
}

async fn add_user(tx: &mut sqlx::Transaction<'_, super::Db>) {
    sqlx::query("insert into users values (1)").execute(&mut **tx).await.unwrap();
}

async fn users(shop: &Shop) -> i64 {
    shop.database.scalar("select count(*) from users").await
}

#[tokio::test]
async fn the_intent_shares_the_fate_of_the_transaction() {
    let shop = shop_with_users().await;
    let mut tx = shop.begin().await;
    enqueue(&mut tx, &Intent::key("rolled back")).await.unwrap();
    tx.rollback().await.unwrap();

    let mut tx = shop.begin().await;
    add_user(&mut tx).await;
    enqueue(&mut tx, &Intent::tag("first")).await.unwrap();
    let mut nested = tx.begin().await.unwrap();
    enqueue(&mut nested, &Intent::key("rolled back to the savepoint")).await.unwrap();
    nested.rollback().await.unwrap();
    assert_eq!(pending(&shop.pool).await.unwrap(), []);

    assert_eq!(Outbox::new().commit(tx, Intent::key("user:1")).await.unwrap(), Deletion::Queued);
    assert_eq!(pending(&shop.pool).await.unwrap(), [Intent::tag("first"), Intent::key("user:1")]);
    assert_eq!(users(&shop).await, 1);
}

#[tokio::test]
async fn commit_refuses_a_savepoint() {
    let shop = Shop::new().await;
    let mut tx = shop.begin().await;
    let result = Outbox::new().commit(tx.begin().await.unwrap(), Intent::key("early")).await;
    assert!(matches!(result, Err(Error::Nested)), "{result:?}");
    tx.commit().await.unwrap();
    assert_eq!(pending(&shop.pool).await.unwrap(), []);
}

#[tokio::test]
async fn an_invalid_intent_rolls_back_and_an_empty_one_commits() {
    let shop = shop_with_users().await;
    let mut tx = shop.begin().await;
    add_user(&mut tx).await;
    let result = Outbox::new().commit(tx, Intent::prefix("")).await;
    assert!(matches!(result, Err(Error::Intent(InvalidIntent::EmptyPrefix))), "{result:?}");
    assert_eq!(users(&shop).await, 0);

    let mut tx = shop.begin().await;
    add_user(&mut tx).await;
    Outbox::new().commit(tx, Intent::default()).await.unwrap();
    assert_eq!((users(&shop).await, pending(&shop.pool).await.unwrap()), (1, vec![]));
}

#[tokio::test]
async fn any_key_stays_as_it_is() {
    let shop = Shop::new().await;
    let keys: [&[u8]; 6] =
        [b"'); drop table x; --", b"back\\slash\\", b"nul\0", b"\xff\xfe", "用户🦀".as_bytes(), b"$1 ?"];
    let intent = Intent::keys(keys);
    Outbox::new().commit(shop.begin().await, &intent).await.unwrap();
    let ticket = shop.store.insert(&intent, "it's \\ me").await.unwrap();
    assert_eq!(pending(&shop.pool).await.unwrap(), [intent.clone(), intent]);
    assert_eq!(shop.store.rows(None).await.unwrap()[1].origin.as_deref(), Some("it's \\ me"));

    assert!(shop.store.contains(&ticket).await.unwrap());
    shop.store.remove(&ticket).await.unwrap();
    assert!(!shop.store.contains(&ticket).await.unwrap());
    assert_eq!(shop.store.backlog().await.unwrap().rows, 1);
}

#[tokio::test]
async fn the_table_keeps_repeated_members_and_refuses_what_is_not_json() {
    let shop = Shop::new().await;
    shop.insert_text(r#"{"keys":["a"],"keys":["b"]}"#).await;
    assert!(
        sqlx::query("insert into unstale_outbox (intent) values ('user:42')")
            .execute(&shop.pool)
            .await
            .is_err()
    );
    assert_eq!(pending(&shop.pool).await.unwrap(), [Intent::keys(["a", "b"])]);
}

#[tokio::test]
async fn a_write_with_no_table_says_what_to_run() {
    let shop = Shop::at(backend::shared().await.create_database().await);
    let error = Outbox::new().commit(shop.begin().await, Intent::key("k")).await.unwrap_err();
    assert!(error.to_string().contains("unstale setup"), "{error}");
}

#[tokio::test]
async fn setup_can_run_many_times_at_once() {
    let database = backend::shared().await.create_database().await;
    for schema in [None, Some(unique("other"))] {
        let open = || {
            let store = Shop::at(database.clone()).store;
            if let Some(schema) = &schema { store.with_schema(schema) } else { store }
        };
        let created =
            futures_util::future::try_join_all((0..6).map(|_| async { open().setup().await })).await;
        assert!(created.unwrap().contains(&true));

        open().insert(&Intent::key("kept"), "test").await.unwrap();
        assert!(!open().setup().await.unwrap());
        database.execute(&open().setup_sql()).await;
        assert_eq!(pending(open()).await.unwrap(), [Intent::key("kept")]);
    }
}

#[test]
fn a_bad_url_is_refused_without_being_quoted() {
    for url in [
        "postgres://u:hunter2@h:x/db",
        "mysql://u:hunter2@h/db?ssl-mode=x",
        "sqlite://u:hunter2@h",
        "hunter2",
    ] {
        let error = Store::open(url).err().expect(url);
        assert!(matches!(&error, Error::Misconfigured(text) if !text.contains("hunter2")), "{error}");
    }
}
