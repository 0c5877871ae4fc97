use std::process::Stdio;

use serde_json::json;
use unstale_harness::{Keyspace, Record, Scratch, Tool, workspace_binary};

use crate::site::{Site, assert_one_line, example};

#[tokio::test]
async fn malformed_letters_are_found_shown_and_discarded() {
    let site = Site::new().await;
    let _consumer = site.consumer().await;
    site.kafka.produce(&site.topic, r#"{"key":"user:1"}"#).await;
    site.kafka.produce(&site.topic, b"\x1b[2J\xff").await;
    let letters = site.letters(2).await;
    let misspelt = letters.iter().find(|letter| letter["payload"].is_string()).unwrap();
    let id = misspelt["id"].as_str().unwrap();
    assert!(letters.iter().any(|letter| letter["payload"] == json!({"base64": "G1sySv8="})));

    let table = site.ok(["dlq", "list"]).await.stdout;
    assert!(table.contains(id) && table.contains(r"\u{1b}[2J\xff"), "{table}");
    assert!(site.ok(["dlq", "show", id]).await.stdout.contains("unknown field `key`"));
    assert_eq!(site.ok(["dlq", "show", id, "--json"]).await.json(), *misspelt);
    assert_eq!(site.ok(["dlq", "summary", "--json"]).await.json()["letters"], 2);
    for (filter, expected) in [
        ("--key=user:", 1),
        ("--cause=malformed", 2),
        ("--cause=refused", 0),
        ("--older-than=1h", 0),
        ("--newer-than=1h", 2),
        ("--group=other", 0),
        ("--limit=1", 1),
        (id, 1),
    ] {
        assert_eq!(site.ok(["dlq", "list", "--json", filter]).await.json_lines().len(), expected, "{filter}");
    }
    assert_eq!(
        site.ok(["dlq", "list", "--json", "--group=other", "--all-groups"]).await.json_lines().len(),
        2
    );

    assert_one_line(site.unstale.run(["dlq", "replay", id]).await, "1 failed again");

    assert_one_line(site.unstale.run(["dlq", "discard"]).await, "--all");
    assert_eq!(site.ok(["dlq", "discard", "--all", "--dry-run"]).await.stdout, "would discard 2 letters\n");
    assert_eq!(site.ok(["dlq", "discard", id]).await.stdout, "discarded 1 letter\n");
    site.letters(1).await;
    for command in ["show", "replay", "discard"] {
        assert_one_line(site.unstale.run(["dlq", command, id]).await, "no open letter");
    }
}

#[tokio::test]
async fn the_shell_examples_of_the_docs_work() {
    let (site, folder) = (Site::new().await, Scratch::new("examples"));
    let _consumer = site.consumer().await;
    site.redis.fill(["user:1", "user:42", "search:shoes"]).await;
    site.kafka.produce(&site.topic, r#"{"key": "user:1"}"#).await;
    site.letters(1).await;
    let programs = [workspace_binary("unstale"), Tool::Jq.path()];
    let folders = programs.map(|program| format!("{}:", program.parent().unwrap().display())).concat();
    let shell =
        site.with("PATH", folders + &std::env::var("PATH").unwrap()).program("sh").current_dir(folder.path());
    for (page, heading) in [("docs/runbook.md", "## Dead letters"), ("docs/commands.md", "## invalidate")] {
        shell.run(["-ec", &example(page, heading, "sh")]).await.expect_success();
    }
    site.redis.wait_gone(["user:1", "user:42", "search:shoes"]).await;
    site.letters(0).await;
}

#[tokio::test]
async fn replay_waits_until_the_letters_have_closed() {
    let site = Site::new().await;
    let unstale = site.with("UNSTALE_REDIS_URL", site.redis_user("narrow", "~unstale:* +@all").await);
    let consumer = unstale.spawn(["consume", "--replay-every=1h"]);
    // After the replay that a consumer makes when it starts.
    site.kafka.produce(&site.topic, "not JSON").await;
    consumer.wait_for_log("dead_letters").await;
    site.redis.fill(["a", "b"]).await;
    site.ok(["invalidate", "--key=a"]).await;
    site.ok(["invalidate", "--key=b"]).await;
    site.letters(3).await;

    site.redis.run(&["ACL", "SETUSER", "narrow", "allkeys"]).await;
    assert_eq!(
        site.ok(["dlq", "replay", "--cause=refused", "--dry-run"]).await.stdout,
        "would replay 2 letters\n"
    );
    assert_eq!(
        site.ok(["dlq", "replay", "--key=a", "--timeout=80s"]).await.stdout,
        "replayed 1 letter: 1 closed\n"
    );
    assert_eq!(site.redis.present(["a", "b"]).await, ["b"]);

    consumer.terminate().await;
    assert_one_line(site.unstale.run(["dlq", "replay", "--timeout=500ms"]).await, "2 not tried yet");
}

#[tokio::test]
async fn many_letters_pass_through_every_command() {
    const LETTERS: usize = 12_000;
    let site = Site::new().await;
    let records: Vec<_> = (0..LETTERS).map(|n| Record::new(format!("bad {n}"))).collect();
    site.kafka.produce_all(&site.topic, &records).await;
    let consumer = site.unstale.spawn(["consume", "--log-level=error"]);
    site.kafka.wait_committed(&site.group, &site.topic).await;
    consumer.kill();
    assert_eq!(site.ok(["dlq", "list", "--json"]).await.json_lines().len(), LETTERS);
    assert!(site.ok(["dlq", "list"]).await.stdout.ends_with("listed 100 of 12000 open letters\n"));

    let mut listing = site.unstale.command(["dlq", "list", "--json"]);
    let mut listing = listing.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(listing.stdout.take());
    assert_eq!(listing.wait_with_output().unwrap().stderr, b"");

    assert_eq!(site.ok(["dlq", "discard", "--all"]).await.stdout, "discarded 12000 letters\n");
    assert_eq!(site.ok(["dlq", "summary"]).await.stdout, "no letter is open\n");
}
