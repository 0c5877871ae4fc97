use std::fs;

use super::java::{self, Jvm};
use super::{Kafka, Node, Ports};
use crate::{Ca, PASSWORD, Process, Proxy, Scratch};

/// Who can log in with SASL. Only `admin` is exempt from ACLs.
pub(super) const USERS: [&str; 2] = ["admin", "app"];

const BASE: &str = "\
process.roles=broker,controller
controller.listener.names=CONTROLLER
inter.broker.listener.name=ADMIN
listener.security.protocol.map=CONTROLLER:PLAINTEXT,ADMIN:PLAINTEXT,CLIENT:PLAINTEXT,TLS:SSL,SASL:SASL_SSL
auto.create.topics.enable=false
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
";

/// Few threads, small files, and short waits for restarts, retention and compaction.
const QUICK: &str = "\
num.network.threads=1
num.io.threads=2
background.threads=2
group.coordinator.threads=1
log.cleaner.dedupe.buffer.size=4194304
log.cleaner.backoff.ms=1000
log.index.size.max.bytes=262144
log.initial.task.delay.ms=1000
log.retention.check.interval.ms=1000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=5000
";

/// Sets up a [`Kafka`].
#[derive(Default)]
pub struct KafkaBuilder {
    three_brokers: bool,
    proxied: bool,
    untuned: bool,
    ca: Option<Ca>,
    properties: String,
}

impl KafkaBuilder {
    /// Three nodes, of which any one may be down.
    pub fn three_brokers(mut self) -> Self {
        self.three_brokers = true;
        self
    }

    /// Advertises each broker through a [`Proxy`]. The harness's own calls go around it.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Leaves the JVM and the thread pools as they come, for benchmarks.
    pub fn untuned(mut self) -> Self {
        self.untuned = true;
        self
    }

    /// Adds a TLS listener, and one for SASL over TLS: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER.
    /// The users `admin` and `app` have [`PASSWORD`].
    pub fn secure(mut self, ca: &Ca) -> Self {
        self.ca = Some(ca.duplicate());
        self
    }

    /// Denies SASL users other than `admin` all that [`Kafka::allow`] has not granted.
    pub fn acls(self) -> Self {
        self.property("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .property("super.users", "User:admin;User:ANONYMOUS")
    }

    /// Sets a broker property, which overrides the harness's own.
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.properties += &format!("{name}={value}\n");
        self
    }

    /// Returns once it can serve consumer groups.
    pub async fn start(self) -> Kafka {
        java::prepare().await;
        let jvm = if self.untuned { Jvm::Untuned } else { Jvm::Quick };
        self.launch(jvm).await
    }

    pub(super) async fn launch(self, jvm: Jvm) -> Kafka {
        let ports: Vec<_> = (0..if self.three_brokers { 3 } else { 1 }).map(|_| Ports::reserve()).collect();
        let voters: Vec<_> = ports
            .iter()
            .enumerate()
            .map(|(id, ports)| format!("{id}@{}", ports.controller.address()))
            .collect();
        let nodes =
            ports.into_iter().enumerate().map(|(id, ports)| self.node(id, ports, &voters, jvm)).collect();
        let kafka = Kafka { nodes, ca: self.ca };
        kafka.wait_new().await;
        kafka
    }

    fn node(&self, id: usize, ports: Ports, voters: &[String], jvm: Jvm) -> Node {
        let folder = Scratch::new("kafka");
        let proxy = self.proxied.then(|| Proxy::to(ports.client.number()));
        let mut config = format!("{BASE}{}", if self.untuned { "" } else { QUICK });
        config += &format!("node.id={id}\ncontroller.quorum.voters={}\n", voters.join(","));
        config += &format!("log.dirs={}\n", folder.join("storage").display());
        config += &format!("offsets.topic.replication.factor={}\n", voters.len());

        let mut listeners =
            vec![("CONTROLLER", &ports.controller), ("ADMIN", &ports.admin), ("CLIENT", &ports.client)];
        if let Some(ca) = &self.ca {
            listeners.extend([("TLS", &ports.tls), ("SASL", &ports.sasl)]);
            config += &security(ca, &folder);
        }
        let listeners: Vec<_> =
            listeners.iter().map(|(name, port)| format!("{name}://{}", port.address())).collect();
        let listeners = listeners.join(",");
        let advertised = proxy.as_ref().map_or(listeners.clone(), |proxy| proxy.reroute(&listeners));
        config += &format!("listeners={listeners}\nadvertised.listeners={advertised}\n{}", self.properties);

        java::format(&folder.join("storage"), id);
        let mut command = java::command(jvm, "kafka.Kafka");
        command.current_dir(folder.path()).arg(folder.write("kafka.properties", config));
        Node { process: Process::server("Kafka", command, libc::SIGKILL), proxy, ports, folder }
    }
}

fn security(ca: &Ca, folder: &Scratch) -> String {
    let identity =
        [ca.key(), ca.certificate()].map(|path| fs::read(path).expect("read a certificate")).concat();
    let users = USERS.map(|user| format!("user_{user}=\"{PASSWORD}\"")).join(" ");
    let mut config = format!(
        "ssl.keystore.type=PEM\nssl.keystore.location={}\nssl.truststore.type=PEM\nssl.truststore.location={}\n\
         sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER\n",
        folder.write("identity.pem", identity).display(),
        ca.path().display(),
    );
    for (mechanism, module, options) in [
        ("plain", "plain.PlainLoginModule", users.as_str()),
        ("scram-sha-256", "scram.ScramLoginModule", ""),
        ("scram-sha-512", "scram.ScramLoginModule", ""),
        ("oauthbearer", "oauthbearer.OAuthBearerLoginModule", "unsecuredLoginStringClaim_sub=\"admin\""),
    ] {
        config += &format!(
            "listener.name.sasl.{mechanism}.sasl.jaas.config=org.apache.kafka.common.security.{module} required {options};\n"
        );
    }
    config
}
