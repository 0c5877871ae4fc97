//! The shop, two consumers and their servers.

use std::time::{Duration, Instant};

use reqwest::{Client, StatusCode};
use serde_json::Value;
use unstale_harness::{
    DEADLINE, Keyspace, Port, Postgres, Process, Proxy, Redis, Unstale, Webhook, eventually, http_client,
    workspace_binary,
};

use crate::broker::Broker;

pub struct Stage {
    pub shop: Process,
    _consumers: [Process; 2],
    pub unstale: Unstale,
    pub webhook: Webhook,
    /// Between the shop and PostgreSQL.
    pub link: Proxy,
    pub postgres: Postgres,
    pub broker: Broker,
    pub redis: Redis,
    http: Client,
    port: Port,
}

pub fn key(product: i64) -> String {
    format!("product:{product}")
}

impl Stage {
    pub async fn set() -> Self {
        let (postgres, broker, redis) = tokio::join!(Postgres::start(), Broker::start(), Redis::start());
        println!(
            "PostgreSQL is on 127.0.0.1:{}, Kafka on {}, Redis on {}.",
            postgres.port(),
            broker.address(),
            redis.address()
        );
        let (link, webhook, port) = (Proxy::to(postgres.port()), Webhook::start(), Port::reserve());
        let unstale = Unstale::new()
            .env("UNSTALE_DATABASE_URL", postgres.url())
            .env("UNSTALE_KAFKA_BROKERS", broker.address())
            .env("UNSTALE_REDIS_URL", redis.url())
            .env("UNSTALE_ALERT_WEBHOOK", webhook.url())
            .env("UNSTALE_ALERT_UNREACHABLE_AFTER", "1s")
            .env("UNSTALE_SECOND_DELETE", "off");
        let shop = (unstale.clone().program(workspace_binary("shop")))
            .env("UNSTALE_DATABASE_URL", link.reroute(&postgres.url()))
            .spawn(["--no-inline-delete", "--listen", &port.address()]);
        let _consumers = [(); 2].map(|()| unstale.spawn(["consume"]));
        let stage = Self {
            shop,
            _consumers,
            unstale,
            webhook,
            link,
            postgres,
            broker,
            redis,
            http: http_client(),
            port,
        };
        stage.shop.wait_for_log("listening").await;
        if let Broker::Apache(kafka) = &stage.broker {
            eventually("both consumers to join", || async { kafka.members("unstale").await == 2 }).await;
        }
        // Until every connection is open and the broker's code is compiled.
        for cents in 3881..=3900 {
            stage.price(2).await;
            stage.set_price(2, cents).await;
            stage.time_until_gone(2).await;
        }
        stage
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.port.address())
    }

    /// As the shop shows it, which also caches the product.
    pub async fn price(&self, product: i64) -> i64 {
        let response = self.http.get(self.url(&format!("products/{product}"))).send().await;
        let product: Value = response.expect("reach the shop").json().await.expect("a product");
        product["cents"].as_i64().expect("a price")
    }

    pub async fn price_in_database(&self, product: i64) -> i64 {
        self.postgres.main().scalar(&format!("select cents from products where id = {product}")).await
    }

    pub async fn set_price(&self, product: i64, cents: i64) {
        let response =
            self.http.put(self.url(&format!("products/{product}/cents"))).json(&cents).send().await;
        response.and_then(|response| response.error_for_status()).expect("set a price");
    }

    pub async fn order(&self, products: &[i64]) -> StatusCode {
        self.http.post(self.url("orders")).json(products).send().await.expect("reach the shop").status()
    }

    pub async fn outbox_rows(&self) -> i64 {
        self.postgres.main().scalar("select count(*) from unstale_outbox").await
    }

    pub async fn wait_for_empty_outbox(&self) {
        eventually("the outbox to be empty", || async { self.outbox_rows().await == 0 }).await;
    }

    pub async fn open_letters(&self) -> Vec<Value> {
        self.unstale.run(["dlq", "list", "--json"]).await.expect_success().json_lines()
    }

    pub async fn is_cached(&self, product: i64) -> bool {
        self.redis.exists(key(product)).await
    }

    pub async fn time_until_gone(&self, product: i64) -> Duration {
        let start = Instant::now();
        while self.is_cached(product).await {
            assert!(start.elapsed() < DEADLINE, "{} was not deleted", key(product));
            tokio::time::sleep(start.elapsed() / 20).await;
        }
        start.elapsed()
    }
}
