//! The harness's faults are real, and nothing outlives its owner.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use unstale_harness::*;

#[tokio::test]
async fn a_killed_owner_leaves_no_server_and_no_data() {
    const ROLE: &str = "HARNESS_ACT_AS_OWNER";
    if std::env::var_os(ROLE).is_some() {
        let postgres = Postgres::start().await;
        let mut connection = postgres.main().connect().await;
        let facts = "select pg_backend_pid() || ' ' || current_setting('data_directory')";
        let facts: String = sqlx::query_scalar(facts).fetch_one(&mut connection).await.unwrap();
        postgres.freeze();
        println!("\nowning {} {facts} now", postgres.pid());
        return std::future::pending().await;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["a_killed_owner", "--nocapture"]).env(ROLE, "1");
    let owner = Process::spawn("the owner", command);
    owner.wait_for_log(" now").await;
    let log = owner.log();
    let facts: Vec<_> = log.lines().find(|line| line.starts_with("owning")).unwrap().split(' ').collect();
    assert!(is_alive(facts[1]) && is_alive(facts[2]) && Path::new(facts[3]).exists());

    // Not `owner.kill()`, which would end the whole tree itself.
    assert!(Command::new("kill").args(["-KILL", &owner.pid().to_string()]).status().unwrap().success());
    eventually("the server to go", || async { !is_alive(facts[1]) && !is_alive(facts[2]) }).await;
    eventually("its data to go", || async { !Path::new(facts[3]).exists() }).await;
}

fn is_alive(pid: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
    !matches!(state.trim_ascii().first(), None | Some(b'Z'))
}

#[tokio::test]
async fn redis_restarts_from_its_snapshot() {
    let redis = Redis::start().await;
    redis.fill(["saved"]).await;
    redis.save().await;
    redis.fill(["unsaved"]).await;
    assert!(redis.peak_rss() > 1 << 20);
    redis.restart().await;
    assert_eq!(redis.present(["saved", "unsaved"]).await, ["saved"]);
    assert!(redis.terminate().await.success());
}

#[tokio::test]
async fn a_proxy_stalls_holds_and_cuts() {
    async fn send(proxy: &Proxy, command: &str) -> TcpStream {
        let mut stream = TcpStream::connect(("127.0.0.1", proxy.port())).await.unwrap();
        stream.write_all(format!("{command}\r\n").as_bytes()).await.unwrap();
        stream
    }
    async fn is_answered(stream: &mut TcpStream) -> bool {
        stream.read(&mut [0; 64]).await.is_ok_and(|length| length > 0)
    }
    let redis = Redis::start().await;
    let proxy = Proxy::to(redis.port());

    let mut old = send(&proxy, "PING").await;
    assert!(is_answered(&mut old).await);
    proxy.stall_open();
    old.write_all(b"SET stalled 1\r\n").await.unwrap();
    assert!(is_answered(&mut send(&proxy, "PING").await).await);
    assert!(!redis.exists("stalled").await);
    proxy.resume();
    assert!(is_answered(&mut old).await && redis.exists("stalled").await);

    proxy.hold_replies_to("SET");
    let mut held = send(&proxy, "SET held 1").await;
    eventually("the request to arrive", || redis.exists("held")).await;
    proxy.cut();
    assert!(!is_answered(&mut held).await);
    assert!(!is_answered(&mut send(&proxy, "PING").await).await);

    proxy.resume();
    proxy.delay(Duration::from_millis(20));
    let start = std::time::Instant::now();
    assert!(is_answered(&mut send(&proxy, "PING").await).await);
    assert!(start.elapsed() >= Duration::from_millis(40));
}

#[tokio::test]
async fn a_webhook_records_what_it_refuses() {
    let webhook = Webhook::start();
    webhook.answer(Answer::Status(500));
    let alert = json!({"kind": "test", "state": "firing"});
    let response = http_client().post(webhook.url() + "/hook?sign=a%2Bb").json(&alert).send().await.unwrap();
    assert_eq!(response.status(), 500);
    assert_eq!(webhook.wait_for_alert("test", "firing").await, alert);
    let request = &webhook.requests()[0];
    assert_eq!((request.path.as_str(), request.query["sign"].as_str()), ("/hook", "a+b"));
}
