//! `./dev demo --mysql`: capture, with no application at all.

use std::time::{Duration, Instant};

use unstale_harness::{Keyspace, MySql, Output, Redis, Scratch, Tool, Unstale};

use crate::broker::Broker;

const RULE: &str = r#"[[rule]]
table = "main.users"
keys  = ["user:{id}", "user:email:{email}"]
"#;

pub async fn tell() {
    println!("Starting MySQL, Kafka and Redis.");
    let (mysql, broker, redis) = tokio::join!(MySql::start(), Broker::start(), Redis::start());
    let table = "create table users (id int primary key, email varchar(99)); insert into users values (1, 'ann@old.example')";
    mysql.main().execute(table).await;

    println!("\n1. One rule, in unstale.toml");
    RULE.lines().for_each(|line| println!("     {line}"));
    let folder = Scratch::new("demo");
    folder.write("unstale.toml", RULE);
    let unstale = Unstale::new()
        .current_dir(folder.path())
        .env("UNSTALE_DATABASE_URL", mysql.url())
        .env("UNSTALE_KAFKA_BROKERS", broker.address())
        .env("UNSTALE_REDIS_URL", redis.url())
        .env("UNSTALE_SECOND_DELETE", "off");
    println!("   $ unstale setup --no-outbox\n   $ unstale capture &\n   $ unstale consume &");
    unstale.run(["setup", "--no-outbox"]).await.expect_success();
    let (capture, consumer) = (unstale.spawn(["capture"]), unstale.spawn(["consume"]));
    tokio::join!(capture.wait_for_log("capturing"), consumer.wait_for_log("assigned"));

    println!("\n2. A plain UPDATE");
    let keys = ["user:1", "user:email:ann@old.example", "user:email:ann@new.example"];
    redis.fill(keys).await;
    println!("   Redis holds {}.", keys.join(", "));
    let time = clears(&mysql, &redis, "UPDATE users SET email = 'ann@new.example' WHERE id = 1", &keys).await;
    println!("   user:1 is gone{}, and so are the keys of the old and the new address.", broker.after(time));

    println!("\n3. Capture is down during a write");
    capture.kill();
    redis.fill(["user:1"]).await;
    client(&mysql, "DELETE FROM users WHERE id = 1").await;
    assert!(redis.exists("user:1").await);
    capture.restart();
    redis.wait_gone(["user:1"]).await;
    println!("   It restarts, goes on from its place in the binlog, and the key goes.");

    println!("\n4. TRUNCATE");
    redis.fill(["user:2", "user:3", "user:session:9"]).await;
    clears(&mysql, &redis, "TRUNCATE users", &["user:2", "user:3"]).await;
    assert!(redis.exists("user:session:9").await);
    println!("   user:2 and user:3 are gone. user:session:9 is still there, since id is an integer.");
}

/// How long after the client's exit the keys were gone.
async fn clears(mysql: &MySql, redis: &Redis, sql: &str, keys: &[&str]) -> Duration {
    client(mysql, sql).await;
    let start = Instant::now();
    redis.wait_gone(keys).await;
    start.elapsed()
}

async fn client(mysql: &MySql, sql: &str) {
    println!("   $ mysql -e \"{sql}\"");
    let mut command = Tool::MySqlClient.command();
    command.args(["--no-defaults", "--host=127.0.0.1", "--user=root", "--database=main", "-e", sql]);
    command.arg(format!("--port={}", mysql.port()));
    Output::of(command).await.expect_success();
}
