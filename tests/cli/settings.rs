use std::process::{Command, Stdio};
use std::time::Duration;

use unstale_harness::{Ca, Keyspace, Output, PASSWORD, Redis, Scratch, Unstale, eventually_within};

use crate::site::{as_people_save, assert_one_line, example, repository_file};

const DELETE: [&str; 4] = ["invalidate", "--direct", "--key", "k"];

/// Runs in a folder with this `unstale.toml`.
fn with_file(folder: &Scratch, text: impl AsRef<[u8]>) -> Unstale {
    folder.write("unstale.toml", text);
    Unstale::new().current_dir(folder.path())
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let (redis, folder) = (Redis::start().await, Scratch::new("settings"));
    let url = |database: u8| format!("{}/{database}", redis.url());
    let file = with_file(&folder, format!("redis_url = '{}'", url(1))).env("UNSTALE_REDIS_URL", "");
    let fallback = file.clone().env("REDIS_URL", url(2));
    let variable = fallback.clone().env("UNSTALE_REDIS_URL", url(3));
    let flag = format!("--redis-url={}", url(4));
    for (database, unstale, flag) in
        [(1, &file, None), (2, &fallback, None), (3, &variable, None), (4, &variable, Some(&*flag))]
    {
        redis.fill(["k"]).await;
        redis.run(&["MOVE", "k", &database.to_string()]).await;
        unstale.run(DELETE.into_iter().chain(flag)).await.expect_success();
        assert_eq!(redis.info(&format!("db{database}")).await, None);
    }
}

#[tokio::test]
async fn the_file_reads_the_same_however_it_was_saved() {
    let (redis, folder) = (Redis::start().await, Scratch::new("settings"));
    let text = format!(
        "redis_url = \"{}\"\n# Délai\nsecond_delete = [\"1s\", \"30s\"]\n[kafka_properties]\nlinger.ms = 1\n",
        redis.url()
    );
    for saved in as_people_save(&text) {
        redis.fill(["k"]).await;
        with_file(&folder, saved).run(DELETE).await.expect_success();
        assert!(!redis.exists("k").await);
    }
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_never_quoted() {
    let folder = Scratch::new("settings");
    for (text, cause) in [
        ("redis_uri = 'PW'", "unstale.toml: `redis_uri` is not a setting; did you mean `redis_url`?"),
        ("[redis]\nurl = 'PW'", "`redis` is not a setting"),
        ("\nredis_url = redis://:PW@localhost", "unstale.toml: line 2"),
        ("redis_url = \"PW", "unstale.toml: line 1"),
        ("redis_timeout = 'PW'", "unstale.toml: --redis-timeout: it must be a duration"),
        ("log_format = 'PW'", "--log-format: it must be one of text, json"),
        ("log_level = 'verbose'", "--log-level"),
        ("second_delete = '0s'", "--second-delete"),
        ("max_keys_per_second = 0", "--max-keys-per-second"),
        ("redis_url = 'redis://:PW@localhost:port'", "invalid port"),
        ("redis_ca_file = 'absent.pem'", "--redis-ca-file"),
    ] {
        assert_one_line(with_file(&folder, text.replace("PW", PASSWORD)).run(DELETE).await, cause);
    }
    for (variable, value, command, cause) in [
        ("UNSTALE_REDIS_URI", "PW", "consume", "did you mean `UNSTALE_REDIS_URL`?"),
        ("UNSTALE_CONFIG", "absent.toml", "consume", "absent.toml: No such file"),
        ("UNSTALE_ALERT_WEBHOOK", "hooks/PW", "consume", "--alert-webhook"),
        ("UNSTALE_START_FROM", "PW", "consume", "--start-from"),
        ("UNSTALE_KAFKA_PROPERTY_SASL_PASWORD", "PW", "consume", "sasl.pasword"),
        ("UNSTALE_KAFKA_PROPERTY_ACKS", "1", "consume", "acks"),
        ("UNSTALE_DATABASE_URL", "", "relay", "--database-url"),
        ("UNSTALE_DATABASE_URL", "postgres://app:PW@localhost:port/db", "relay", "invalid port"),
        ("UNSTALE_DATABASE_URL", "app:PW@localhost/db", "relay", "postgres://"),
    ] {
        let unstale = Unstale::new()
            .env(variable, value.replace("PW", PASSWORD))
            .env("UNSTALE_KAFKA_BROKERS", crate::site::nowhere());
        assert_one_line(unstale.run([command]).await, cause);
    }
}

#[tokio::test]
async fn usage_and_help_show_no_secret() {
    let (folder, url) = (Scratch::new("settings"), format!("redis://:{PASSWORD}@localhost"));
    let unstale = with_file(&folder, format!("database_url = '{url}'")).env("UNSTALE_REDIS_URL", &url);
    let (misspelt, property) = (format!("--redis-uri={url}"), format!("sasl.password={PASSWORD}"));
    let mistakes: [&[&str]; 5] =
        [&[&url], &["relay", &url], &["relay", &misspelt], &["relay", &property], &["relay", "-X", PASSWORD]];
    for args in mistakes {
        let stderr = unstale.run(args).await.expect_failure().stderr;
        assert!(stderr.starts_with("error") && !stderr.contains(PASSWORD), "{stderr}");
    }
    let help = unstale.run(["relay", "--help"]).await.expect_success().stdout;
    assert!(help.contains("UNSTALE_REDIS_URL") && !help.contains(PASSWORD), "{help}");
}

#[tokio::test]
async fn the_variables_of_a_kubernetes_service_are_no_mistake() {
    let unstale = Unstale::new().env("UNSTALE_SERVICE_HOST", "x").env("UNSTALE_PORT_9090_TCP", "x");
    unstale.run(["completions", "bash"]).await.expect_success();
    assert_one_line(
        unstale.env("UNSTALE_LISTEN_PORT", "1").run(["completions", "bash"]).await,
        "LISTEN_PORT",
    );
}

#[tokio::test]
async fn a_command_that_hangs_is_killed_with_its_children() {
    let folder = Scratch::new("settings");
    let unstale = with_file(&folder, "kafka_token_command = 'sleep 100 & echo $! > pid; wait'");
    let unstale = unstale.env("UNSTALE_KAFKA_BROKERS", crate::site::nowhere());
    assert_one_line(unstale.run(["tail", "--kafka-timeout=3s"]).await, "the token source failed");
    let pid = std::fs::read_to_string(folder.join("pid")).unwrap();
    eventually_within(Duration::from_secs(20), "the child to die", || async {
        let mut ps = Command::new("ps");
        ps.args(["-o", "stat=", "-p", pid.trim()]);
        matches!(Output::of(ps).await.stdout.trim().chars().next(), None | Some('Z'))
    })
    .await;
}

#[tokio::test]
async fn redis_takes_a_private_ca_and_a_client_certificate() {
    let ca = Ca::new();
    let redis = Redis::builder().tls(&ca).config("tls-auth-clients yes").start().await;
    redis.fill(["k"]).await;
    let unstale = Unstale::new().env("UNSTALE_REDIS_URL", redis.url());
    assert_one_line(unstale.run(DELETE).await, "certificate");
    let unstale = unstale.env("UNSTALE_REDIS_CA_FILE", ca.path());
    unstale.run(DELETE).await.expect_failure();
    let unstale = unstale.env("UNSTALE_REDIS_CERT_FILE", ca.certificate());
    assert_one_line(unstale.run(DELETE).await, "--redis-key-file");
    unstale.env("UNSTALE_REDIS_KEY_FILE", ca.key()).run(DELETE).await.expect_success();
    assert!(!redis.exists("k").await);
}

#[tokio::test]
async fn the_reference_has_every_setting_with_its_default() {
    let help = Unstale::new().run(["--help"]).await.expect_success().stdout;
    let page = repository_file("docs/settings.md");
    let settings: Vec<_> = help.split("\n      --").skip(1).collect();
    assert!(settings.len() > 20, "{help}");
    for setting in settings {
        let name = setting.split(' ').next().unwrap().replace('-', "_");
        let row = page.lines().find(|row| row.starts_with(&format!("| `{name}` |"))).expect(&name);
        if let Some((_, default)) = setting.split_once("[default: ") {
            let default = default.split([']', ',']).next().unwrap();
            assert!(row.contains(&format!("`{default}`")), "{row} lacks {default}");
        }
    }
    let folder = Scratch::new("settings");
    let unstale = with_file(&folder, example("docs/settings.md", "# Settings", "toml"));
    unstale.run(["setup", "--print-sql"]).await.expect_success();
}

#[tokio::test]
async fn completions_know_commands_and_settings() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Unstale::new().run(["completions", shell]).await.expect_success().stdout;
        assert!(script.contains("replay") && script.contains("redis-url"), "{shell}");
    }
}

#[test]
fn a_closed_pipe_is_no_panic() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Unstale::new()
        .command(["completions", "bash"])
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(141), ""));
}
