mod builder;
mod java;
mod records;
mod security;
mod topics;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use tokio::sync::OnceCell;

pub use self::builder::KafkaBuilder;
pub use self::records::Record;
use crate::{Ca, Port, Process, Proxy, Scratch, Tool};

/// Apache Kafka, with one node or three. It does not create topics by itself.
pub struct Kafka {
    nodes: Vec<Node>,
    ca: Option<Ca>,
}

struct Node {
    process: Process,
    proxy: Option<Proxy>,
    ports: Ports,
    folder: Scratch,
}

struct Ports {
    controller: Port,
    /// For the other brokers and the harness, so that faults on the clients' link leave them alone.
    admin: Port,
    client: Port,
    tls: Port,
    sasl: Port,
}

impl Ports {
    fn reserve() -> Self {
        let [controller, admin, client, tls, sasl] = std::array::from_fn(|_| Port::reserve());
        Self { controller, admin, client, tls, sasl }
    }
}

/// Call it before the first client, or an exit may free OpenSSL under a thread of librdkafka's.
fn keep_openssl_at_exit() {
    openssl_sys::init();
}

impl Kafka {
    /// The stand-in that is built into librdkafka, with one broker.
    pub fn embedded() -> MockCluster<'static, DefaultProducerContext> {
        keep_openssl_at_exit();
        MockCluster::new(1).expect("start the embedded broker")
    }

    /// Whether `./dev` could provide Java and Kafka's jars.
    pub fn is_available() -> bool {
        Tool::Kafka.is_available()
    }

    /// One plain broker.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// For any other set-up.
    pub fn builder() -> KafkaBuilder {
        KafkaBuilder::default()
    }

    /// One broker for all the tests of this process that do it no harm. Each names its topics and groups
    /// with [`unique`](crate::unique).
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Kafka> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    /// The `bootstrap.servers` for plain clients: the proxies, if there are any.
    pub fn brokers(&self) -> String {
        self.addresses(|node| node.proxy.as_ref().map_or(node.ports.client.number(), Proxy::port))
    }

    fn addresses(&self, port: impl Fn(&Node) -> u16) -> String {
        self.nodes.iter().map(|node| format!("127.0.0.1:{}", port(node))).collect::<Vec<_>>().join(",")
    }

    fn admin_brokers(&self) -> String {
        self.addresses(|node| node.ports.admin.number())
    }

    /// Settings for a client of the test's own, which no proxy or ACL hinders.
    pub fn client_config(&self) -> ClientConfig {
        keep_openssl_at_exit();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.admin_brokers()).set("reconnect.backoff.max.ms", "500");
        config
    }

    /// The process of the node with this id, counted from 0.
    pub fn node(&self, id: usize) -> &Process {
        &self.nodes[id].process
    }

    /// The proxy of a [`proxied`](KafkaBuilder::proxied) single broker.
    pub fn proxy(&self) -> &Proxy {
        self.proxy_of(0)
    }

    /// The proxy of the node with this id.
    pub fn proxy_of(&self, id: usize) -> &Proxy {
        self.nodes[id].proxy.as_ref().expect("Kafka was started with `proxied`")
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.nodes.iter().map(|node| &node.process)
    }

    /// Sends SIGKILL to every node.
    pub fn kill(&self) {
        self.processes().for_each(Process::kill);
    }

    /// Sends SIGSTOP to every node.
    pub fn freeze(&self) {
        self.processes().for_each(Process::freeze);
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.processes().for_each(Process::thaw);
    }

    /// Kills the nodes that are running, and starts all on the same ports and data.
    pub async fn restart(&self) {
        self.processes().for_each(Process::restart);
        self.wait_started().await;
    }

    /// Restarts one node of three, while another is up to form a quorum with it.
    pub async fn restart_node(&self, id: usize) {
        self.node(id).restart();
        self.node(id).wait_for_log(STARTED).await;
    }

    /// Kills every node and starts it empty, on the same ports and with the same cluster id.
    pub async fn wipe(&self) {
        self.kill();
        for (id, node) in self.nodes.iter().enumerate() {
            java::format(&node.folder.join("storage"), id);
            node.process.restart();
        }
        self.wait_new().await;
    }

    async fn wait_started(&self) {
        for node in &self.nodes {
            node.process.wait_for_log(STARTED).await;
        }
    }

    async fn wait_new(&self) {
        self.wait_started().await;
        // Left to the broker, this would make the first consumer group wait for seconds.
        self.create_topic_with("__consumer_offsets", 1, &[("cleanup.policy", "compact")]).await;
    }
}

const STARTED: &str = "Kafka Server started";
