//! The programs behind `./dev demo`, `up`, `soak` and `bench`.

use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use unstale_harness::{Process, Unstale, eventually, eventually_within, workspace_binary};

use crate::room_for;

fn program(name: &str) -> Command {
    Command::new(workspace_binary(name))
}

async fn output_of(name: &str, command: Command) -> String {
    let process = Process::spawn(name, command);
    let status = eventually_within(Duration::from_secs(600), name, || async { process.status() }).await;
    assert!(status.success(), "{}", process.log());
    process.log()
}

/// Sends Ctrl-C, and waits until none of the three servers that it has named listens any more.
async fn expect_clean_interrupt(process: &Process) {
    let log = process.log();
    let ports = log.split("127.0.0.1:").skip(1).filter_map(|rest| rest.get(..5)?.parse().ok());
    let ports: Vec<u16> = ports.take(3).collect();
    let listening = || ports.iter().filter(|&&port| TcpStream::connect(("127.0.0.1", port)).is_ok()).count();
    assert_eq!(listening(), 3, "{log}");
    process.interrupt().await;
    eventually("the servers to stop", || async { listening() == 0 }).await;
}

const HAPPY_END: &str = "0 stale keys, 0 rows in the outbox, 0 open dead letters";

#[tokio::test]
#[ignore = "slow: tells the whole story"]
async fn the_mysql_demo_clears_keys_with_a_plain_update() {
    let mut demo = program("demo");
    demo.arg("--mysql");
    let story = output_of("the demo", demo).await;
    assert!(story.contains("user:1 is gone") && story.contains("user:session:9 is still there"), "{story}");
}

#[tokio::test]
#[ignore = "slow: starts servers"]
async fn the_demo_ends_with_no_stale_key() {
    let story = output_of("the demo", program("demo")).await;
    for told in ["The key is gone after", "`dead_letters`", "now shows $15.00", HAPPY_END] {
        assert!(story.contains(told), "{told:?} is not in:\n{story}");
    }
}

#[tokio::test]
#[ignore = "slow: tells the whole story"]
async fn without_kafka_the_demo_says_so_and_times_nothing() {
    let mut demo = program("demo");
    demo.env_remove("HARNESS_KAFKA");
    let story = output_of("the demo", demo).await;
    assert!(story.contains("embedded broker") && story.contains(HAPPY_END), "{story}");
    assert!(story.contains("The key is gone.") && !story.contains("gone after"), "{story}");
}

#[tokio::test]
#[ignore = "slow: starts a Kafka"]
async fn ctrl_c_stops_the_demo_and_its_servers() {
    let demo = Process::spawn("the demo", program("demo"));
    demo.wait_for_log("Redis on").await;
    expect_clean_interrupt(&demo).await;
}

#[tokio::test]
#[ignore = "slow: starts a Kafka"]
async fn up_prints_settings_that_work_until_ctrl_c() {
    let up = Process::spawn("up", program("up"));
    up.wait_for_log("Ctrl-C").await;
    let log = up.log();
    let settings = log.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
    let unstale = settings.fold(Unstale::new(), |unstale, (name, value)| unstale.env(name, value));
    let _processes = [unstale.spawn(["relay"]), unstale.spawn(["consume"])];
    eventually("the check to pass", || async { unstale.run(["check"]).await.status.success() }).await;
    expect_clean_interrupt(&up).await;
}

#[tokio::test]
#[ignore = "slow: a minute of faults"]
async fn a_minute_of_the_soak() {
    let _room = room_for(2).await;
    let mut soak = program("soak");
    soak.args(["--duration", "1m", "--rate", "100"]);
    let report = output_of("the soak", soak).await;
    assert_eq!(report.matches(" writes, 0 stale keys").count(), 2, "{report}");
}

#[tokio::test]
#[ignore = "slow: starts Debezium twice"]
async fn a_tiny_benchmark_measures_every_target() {
    let folder = unstale_harness::Scratch::new("plot");
    let _room = room_for(1).await;
    let mut bench = program("bench");
    bench.args(["--repeats=1", "--rates=100", "--duration=100ms", "--warm-up=100ms", "--backlog=5000"]);
    bench
        .args(["--stacks=floor,kafka-floor,peer-tuned,commit,insert,capture", "--plot"])
        .arg(folder.join("plot.svg"));
    let report = output_of("the benchmark", bench).await;
    for target in
        ["Outbox::commit at 100/s, p99", "INSERT, peak memory", "capture, peak memory", "commit rate with"]
    {
        assert!(report.contains(target), "{target:?} is not in:\n{report}");
    }
    let plot = std::fs::read_to_string(folder.join("plot.svg")).expect("a plot");
    assert!(plot.contains("Debezium, tuned"));
}
