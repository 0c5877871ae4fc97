//! The examples in the docs.

use crate::site::{Db, Site};

const RULES: &str = include_str!("../../docs/rules.md");
const CAPTURE: &str = include_str!("../../docs/capture.md");

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split(&format!("```{language}\n")).skip(1).map(|block| block.split("```").next().unwrap()).collect()
}

#[tokio::test]
async fn the_rules_and_sources_give_the_intent_that_is_shown() {
    let site = Site::new(&[blocks(RULES, "toml")[0], blocks(CAPTURE, "toml")[0]].concat()).await;
    let [event, intent] = blocks(RULES, "json")[..] else { panic!("an event and its intent") };
    let output = site.unstale.run_with_input(["rules", "test", "-", "--format=maxwell"], event).await;
    assert_eq!(output.expect_success().stdout, intent);
    site.unstale.run_with_input(["rules", "test", "-", "--format=canal"], "").await.expect_success();
}

#[tokio::test]
async fn the_triggers_delete_their_keys() {
    for (db, trigger) in [Db::postgres().await, Db::mysql().await].into_iter().zip(blocks(CAPTURE, "sql")) {
        let db = db.with_users().await;
        let site = Site::on(&db, "").await;
        site.ok(["setup"]).await;
        db.execute(trigger).await;
        let _running = [site.unstale.spawn(["relay"]), site.unstale.spawn(["consume"])];
        site.clears(&db, "insert into users (id) values (1)", &["user:1"]).await;
        site.clears(&db, "update users set id = 2", &["user:1", "user:2"]).await;
        site.clears(&db, "delete from users", &["user:2"]).await;
    }
}
