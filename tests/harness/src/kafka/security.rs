use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

use super::Kafka;
use super::java::{self, Jvm};
use crate::{Ca, Output, PASSWORD};

/// For a Kafka that was started with [`secure`](crate::KafkaBuilder::secure).
impl Kafka {
    fn ca(&self) -> &Ca {
        self.ca.as_ref().expect("Kafka was started with `secure`")
    }

    /// The `bootstrap.servers` for `security.protocol=ssl`.
    pub fn tls_brokers(&self) -> String {
        self.addresses(|node| node.ports.tls.number())
    }

    /// The `bootstrap.servers` for `security.protocol=sasl_ssl`.
    pub fn sasl_brokers(&self) -> String {
        self.addresses(|node| node.ports.sasl.number())
    }

    /// The librdkafka properties, other than the brokers, that log `user` in with PLAIN or SCRAM.
    pub fn sasl_properties(&self, mechanism: &str, user: &str) -> Vec<(&'static str, String)> {
        vec![
            ("security.protocol", "sasl_ssl".into()),
            ("ssl.ca.location", self.ca().path().display().to_string()),
            ("sasl.mechanism", mechanism.into()),
            ("sasl.username", user.into()),
            ("sasl.password", PASSWORD.into()),
        ]
    }

    /// An unsigned JWT that OAUTHBEARER accepts as `user` for this long.
    pub fn token(user: &str, lifetime: Duration) -> String {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("the clock is past 1970");
        let claims = json!({"sub": user, "iat": now.as_secs(), "exp": (now + lifetime).as_secs()});
        let [header, claims] =
            [json!({"alg": "none"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
        format!("{header}.{claims}.")
    }

    /// Grants `user` operations such as `Read` on resources as `kafka-acls` names them, such as
    /// `["--topic", "a", "--group", "b"]`. Each call starts a JVM, so grant much at once.
    pub async fn allow(&self, user: &str, operations: &[&str], resources: &[&str]) {
        let mut command = java::command(Jvm::Quick, "org.apache.kafka.tools.AclCommand");
        command.args(["--bootstrap-server", &self.admin_brokers(), "--add"]).args(resources);
        command.args(["--allow-principal", &format!("User:{user}")]);
        command.args(operations.iter().flat_map(|operation| ["--operation", operation]));
        Output::of(command).await.expect_success();
    }
}
