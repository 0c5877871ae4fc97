//! The rules, the dashboard and the docs, against the metrics that real processes give.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};
use unstale_cache::{Cache, CacheConfig};
use unstale_core::{AlertKind, Intent};
use unstale_harness::{Output, Scratch, Tool, eventually};
use unstale_producer::{Outbox, Redis, RedisConfig};

use crate::site::{Site, repository_file};

fn rules() -> Vec<Value> {
    let file: Value = serde_yaml_ng::from_str(&repository_file("deploy/alerts.yml")).unwrap();
    file["groups"][0]["rules"].as_array().unwrap().clone()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    words.filter(|word| word.starts_with("unstale_")).collect()
}

async fn promtool_test(file: &Path) {
    let mut promtool = Tool::Promtool.command();
    promtool.args(["test", "rules"]).arg(file);
    Output::of(promtool).await.expect_success();
}

/// What a service that links the libraries gives after one read and one write.
async fn scrape_a_service(site: &Site) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let redis = Redis::new(RedisConfig::new(site.redis.url())).unwrap();
    let cache = Cache::new(redis.clone(), CacheConfig::default()).unwrap();
    cache.get_or_load("k", Duration::from_secs(60), async || Ok::<_, sqlx::Error>(1)).await.unwrap();
    let outbox = Outbox::new().with_inline_delete(redis).with_inline_deadline(Duration::from_secs(60));
    outbox.commit(site.database.pool().begin().await.unwrap(), Intent::key("k")).await.unwrap();
    recorder.handle().render()
}

/// A relay's and a consumer's, with an alert firing.
async fn scrape_the_binary(site: &Site) -> String {
    let (relay, consumer) = (site.relay().await, site.consumer().await);
    site.round_trip("user:1").await;
    site.kafka.produce(&site.topic, "not JSON").await;
    site.kafka.wait_committed(&site.group, &site.topic).await;
    eventually("the gauges to be set", || async {
        let scrape = relay.metrics().await + &consumer.metrics().await;
        let expected = [r#"{kind="dead_letters"} 1"#, "unstale_outbox_rows", "unstale_consumer_lag_seconds"];
        expected.iter().all(|text| scrape.contains(text)).then_some(scrape)
    })
    .await
}

#[tokio::test]
async fn every_query_and_every_documented_metric_is_real() {
    let site = Site::new().await;
    let (service, binary) = (scrape_a_service(&site).await, scrape_the_binary(&site).await);
    let scrape = format!("{service}{binary}");
    let (dashboard, docs) = (repository_file("deploy/dashboard.json"), repository_file("docs/monitoring.md"));
    let rows: String = docs.lines().filter(|line| line.starts_with("| `unstale_")).collect();
    let used = format!("{dashboard} {} {rows}", json!(rules()));
    let unreal: Vec<_> = metric_names(&used).difference(&metric_names(&scrape)).copied().collect();
    assert_eq!(unreal, [""; 0], "these are not in the scrape");
    let types: String =
        binary.lines().filter(|line| line.starts_with("# TYPE")).map(|line| format!("{line} ")).collect();
    let undocumented: Vec<_> = metric_names(&types).difference(&metric_names(&rows)).copied().collect();
    assert_eq!(undocumented, [""; 0], "these are not in the docs");

    // Each series rises to its scraped value. A query must then give a result, with the labels of its legend.
    let samples =
        scrape.lines().filter(|line| line.starts_with("unstale_")).map(|line| line.rsplit_once(' ').unwrap());
    let series = samples.enumerate().map(|(instance, (series, value))| {
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        let instance = if name.ends_with("_bucket") { 0 } else { instance };
        json!({"series": format!(r#"{name}{{job="j",instance="{instance}",{labels}"#), "values": format!("0+{value}x5")})
    });
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries = panels.filter_map(|panel| panel["targets"].as_array()).flatten().map(|target| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        let query = query.replace("$job", "j").replace("$group", &site.group);
        let legend = target["legendFormat"].as_str().unwrap().split("{{").skip(1);
        let labels: Vec<_> = legend.map(|part| part.split_once("}}").unwrap().0).collect();
        let unlabelled = labels.iter().map(|label| format!(" unless on ({label}) vector(1)"));
        let expr = format!("count((({query}) >= 0){}) > bool 0", unlabelled.collect::<String>());
        json!({"expr": expr, "eval_time": "5m", "exp_samples": [{"labels": "{}", "value": 1}]})
    });
    let queries: Vec<_> = queries.collect();
    assert!(queries.len() > 20);
    let test = json!({"tests": [{"interval": "1m", "input_series": series.collect::<Vec<_>>(), "promql_expr_test": queries}]});
    promtool_test(&Scratch::new("promtool").write("dashboard.test.yml", test.to_string())).await;

    // The rules' own test makes up its series, so their labels must be real too.
    let made_up: Value = serde_yaml_ng::from_str(&repository_file("deploy/alerts.test.yml")).unwrap();
    let inputs =
        made_up["tests"].as_array().unwrap().iter().flat_map(|test| test["input_series"].as_array().unwrap());
    for series in inputs.map(|input| input["series"].as_str().unwrap()) {
        let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap();
        let labels = labels.split(',').filter(|label| !label.starts_with("job="));
        let labels: Vec<_> =
            labels.map(|label| if label.starts_with("group=") { "group=" } else { label }).collect();
        let is_alike = |line: &str| line.starts_with(name) && labels.iter().all(|label| line.contains(label));
        assert!(scrape.lines().any(is_alike), "{series} is not in the scrape");
    }
}

#[tokio::test]
async fn the_rules_fire_when_they_should() {
    promtool_test(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/alerts.test.yml")).await;
}

#[test]
fn the_runbook_has_a_row_for_each_alert_and_rule() {
    let (runbook, rules) = (repository_file("docs/runbook.md"), rules());
    let rules = rules.iter().map(|rule| rule["alert"].as_str().unwrap());
    for name in AlertKind::ALL.iter().map(|kind| kind.name()).chain(rules) {
        assert!(runbook.contains(&format!("\n| `{name}` |")), "{name}");
    }
}
