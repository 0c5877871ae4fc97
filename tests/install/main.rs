//! The ways in which users get unstale, each tried on a copy of the working tree. They are a test
//! binary of their own, so that their builds starve no test that has deadlines.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use unstale_harness::{
    Kafka, Keyspace, Postgres, Process, Redis, Scratch, Unstale, eventually_within, unique,
};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Long, since these builds wait for each other.
const BUILD: Duration = Duration::from_secs(30 * 60);

/// A git repository with one commit, in a folder outside the checkout.
struct Snapshot(Scratch);

impl Snapshot {
    async fn new() -> Self {
        let snapshot = Self(Scratch::new("install"));
        snapshot
            .run(
                r#"mkdir source
               git -C "$REPOSITORY" ls-files -z --cached --others --exclude-standard |
                 tar -C "$REPOSITORY" --null -T - -cf - | tar -C source -xf -
               cd source && git init -q && git add -A
               git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm copy"#,
            )
            .await;
        snapshot
    }

    async fn run(&self, script: &str) {
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", script]).current_dir(self.0.path());
        bash.env("REPOSITORY", REPOSITORY).env("SOURCE", self.source_url()).env("ROOT", self.0.path());
        // Dependencies that the tests' own build has compiled are reused, and its binaries are left alone.
        let built = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().expect("tmp is in the target folder");
        bash.env("CARGO_BUILD_BUILD_DIR", built).env("CARGO_TARGET_DIR", self.0.join("target"));
        bash.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
        let process = Process::spawn(script, bash);
        let status = eventually_within(BUILD, script, || async { process.status() }).await;
        assert!(status.success());
    }

    fn source_url(&self) -> String {
        format!("file://{}", self.0.join("source").display())
    }

    fn installed(&self) -> Unstale {
        Unstale::new().program(self.0.join("bin/unstale"))
    }
}

/// Sets `unstale` up, and sees a committed row's key go.
async fn does_the_main_job(unstale: Unstale) {
    let (database, redis) = (Postgres::shared().await.create_database().await, Redis::start().await);
    let unstale = (unstale.env("UNSTALE_DATABASE_URL", database.url()))
        .env("UNSTALE_KAFKA_BROKERS", Kafka::shared().await.brokers())
        .env("UNSTALE_REDIS_URL", redis.url())
        .env("UNSTALE_TOPIC", unique("topic"))
        .env("UNSTALE_GROUP", unique("group"));
    unstale.run(["setup"]).await.expect_success();
    let _processes = [unstale.spawn(["relay"]), unstale.spawn(["consume"])];
    redis.fill(["user:42", "user:43"]).await;
    database.execute(r#"insert into unstale_outbox (intent) values ('{"keys":["user:42"]}')"#).await;
    redis.wait_gone(["user:42"]).await;
    assert!(redis.exists("user:43").await);
}

fn read(name: &str) -> String {
    fs::read_to_string(Path::new(REPOSITORY).join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

#[tokio::test]
#[ignore = "slow: builds the binary"]
async fn from_git() {
    let snapshot = Snapshot::new().await;
    snapshot.run(r#"cargo install --locked --debug --root "$ROOT" --git "$SOURCE" unstale"#).await;
    does_the_main_job(snapshot.installed()).await;
}

#[tokio::test]
#[ignore = "slow: builds the binary"]
async fn from_its_packages() {
    let snapshot = Snapshot::new().await;
    // The patches stand in for the registry, and `cargo metadata` enters them in the lock file.
    snapshot.run(
        r#"for manifest in source/crates/*/Cargo.toml; do packages+=(--package "$(grep -m 1 ^name "$manifest" | cut -d '"' -f 2)"); done
           (cd source && cargo package --locked --no-verify "${packages[@]}")
           rm -rf source && mkdir -p unpacked/.cargo && cd unpacked
           echo '[patch.crates-io]' > .cargo/config.toml
           for package in ../target/package/*.crate; do tar -xzf "$package"; done
           for folder in unstale-[a-z]*; do echo "${folder%-*}.path = '$folder'" >> .cargo/config.toml; done
           cd unstale-[0-9]* && cargo metadata --format-version 1 > /dev/null
           cargo install --locked --debug --root "$ROOT" --path ."#,
    )
    .await;
    does_the_main_job(snapshot.installed()).await;
}

#[tokio::test]
#[ignore = "slow: builds the binary"]
async fn by_the_dockerfiles_command() {
    let (snapshot, dockerfile) = (Snapshot::new().await, read("Dockerfile"));
    let build = dockerfile.lines().find_map(|line| line.strip_prefix("RUN cargo ")).expect("a build command");
    snapshot.run(&format!("cd source; PROFILE=dev; cargo {build}")).await;
    assert!(dockerfile.contains("ARG ROOT=/out\n") && dockerfile.contains("--from=build /out/bin/unstale "));
    does_the_main_job(snapshot.installed()).await;
}

#[tokio::test]
#[ignore = "slow: builds a crate"]
async fn a_new_crate_builds_the_readmes_example() {
    let (snapshot, readme) = (Snapshot::new().await, read("README.md"));
    let blocks =
        readme.split("```rust").skip(1).filter_map(|rest| rest.split_once('\n')?.1.split_once("```"));
    let example =
        blocks.map(|(code, _)| code).find(|code| code.contains("outbox.commit(")).expect("the example");
    let main = format!(
        "#![allow(unused)]
         use unstale_producer::*;
         async fn write(pool: sqlx::PgPool, outbox: Outbox, id: i64, name: &str) -> Result<(), Box<dyn std::error::Error>> {{
             {example}
             Ok(())
         }}
         fn main() {{}}"
    );
    let main = snapshot.0.write("main.rs", main);
    // The lock file keeps the versions that are built already.
    snapshot
        .run(&format!(
            r#"cargo new --quiet --vcs none service && cd service
           cp {main:?} src/ && cp ../source/Cargo.lock .
           echo "unstale-producer.git = '$SOURCE'" >> Cargo.toml
           cargo build"#
        ))
        .await;
}
