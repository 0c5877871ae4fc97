//! The operator's commands, for a team that has capture and no outbox.

use unstale_harness::{Keyspace, Port, Scratch, Unstale, eventually, http_get};

use crate::site::{Db, Site, USERS, assert_has};

#[tokio::test]
async fn check_status_why_and_the_metrics_follow_capture() {
    for db in [Db::postgres().await, Db::mysql().await] {
        let db = db.with_users().await;
        let site = Site::on(&db, USERS).await;
        // This makes an outbox too, which nothing uses.
        assert_has(&site.ok(["setup"]).await.stdout, "needs was created");
        assert_has(&site.ok(["setup"]).await.stdout, "needs is there already");
        let _consumer = site.unstale.spawn(["consume"]);
        site.redis.fill(["user:1"]).await;
        db.execute("insert into users values (1, 'a', '')").await;

        let check = site.unstale.run(["check", "--json", "--timeout=1s"]).await.expect_failure().json();
        assert_has(check["hops"][1]["detail"].as_str().unwrap(), "no capture named");
        let status = site.ok(["status", "--json"]).await.json();
        assert!(
            status["outbox"].is_null()
                && status["capture"]["running"] == false
                && status["capture"]["behind"] != 0,
            "{status}"
        );
        assert_has(&site.ok(["why", "user:1"]).await.stdout, "Capture is not running");

        let port = Port::reserve();
        let _capture = site.unstale.spawn(["capture", "--listen", &port.address()]);
        site.redis.wait_gone(["user:1"]).await;
        site.ok(["check"]).await;
        assert_has(
            site.ok(["why", "user:1", "--json"]).await.json()["origin"].as_str().unwrap(),
            "capture of",
        );
        let url = format!("http://{}/metrics", port.address());
        eventually("the metrics", || async {
            let metrics = http_get(&url).await.unwrap().1;
            ["rows_total 1", "intents_total 1", "active 1", "behind ", "lag_seconds ", "problems_total 0"]
                .iter()
                .all(|metric| metrics.contains(&format!("\nunstale_capture_{metric}")))
        })
        .await;
        assert_has(&site.ok(["consume", "--dry-run"]).await.stdout, ".users: none of its keys");

        site.redis.fill(["user:5", "user:settings"]).await;
        site.ok(["rules", "clear", &format!("{}.users", db.schema())]).await;
        site.redis.wait_gone(["user:5"]).await;
        assert!(site.redis.exists("user:settings").await);
    }
}

#[tokio::test]
async fn rules_test_prints_what_it_can_and_names_the_lines_that_fail() {
    let folder = Scratch::new("rules");
    folder.write("unstale.toml", USERS.replace('@', "shop"));
    let event = |data| format!(r#"{{"database":"shop","table":"users","type":"insert","data":{data}}}"#);
    let (whole, partial) = (event(r#"{"id":9007199254740993,"email":"a"}"#), event(r#"{"id":2}"#));
    folder.write("events", format!("\u{feff}{{}}\t{whole}\r\n\r\nnot json\r\n{partial}"));
    let unstale = Unstale::new().current_dir(folder.path());
    let output = unstale.run(["rules", "test", "events", "--format", "maxwell"]).await.expect_failure();
    assert_eq!(
        output.stdout,
        "{\"keys\":[\"user:9007199254740993\",\"email:a\"]}\n{\"keys\":[\"user:2\"]}\n"
    );
    for part in ["line 3: this is no Maxwell event", "line 4: email:{email} can't be built", "2 of 3 events"]
    {
        assert_has(&output.stderr, part);
    }

    for (settings, cause) in [
        ("[[rule]]\ntable = 'a.b'\nkey = ['a']", "[[rule]] number 1: unknown field `key`"),
        ("[rule]\ntable = 'a.b'", "[[rule]]"),
        ("[[rules]]\ntable = 'a.b'", "did you mean `rule`"),
        ("[[rule]]\ntable = 'users'\nkeys = ['a']", "database or schema"),
    ] {
        folder.write("unstale.toml", settings);
        assert_has(&unstale.run(["rules", "test", "events"]).await.expect_failure().stderr, cause);
    }
}
