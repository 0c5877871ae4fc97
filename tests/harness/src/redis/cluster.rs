use futures_util::future::join_all;

use super::builder::Mode;
use super::{Keyspace, Redis, RedisBuilder};
use crate::{PASSWORD, eventually};

const SHARDS: usize = 3;
const SLOTS: usize = 16_384;

/// A Redis Cluster of three shards, each of which serves on while another is down.
pub struct Cluster {
    nodes: Vec<Redis>,
    ids: Vec<String>,
}

impl Cluster {
    /// Three primaries.
    pub async fn start() -> Self {
        Redis::builder().cluster(0).await
    }

    /// Three primaries with a replica each, which takes over after two seconds of silence.
    pub async fn with_replicas() -> Self {
        Redis::builder().cluster(1).await
    }

    pub(super) async fn form(options: RedisBuilder, replicas: usize) -> Self {
        let nodes =
            join_all((0..SHARDS * (1 + replicas)).map(|_| options.clone().start_as(Mode::Cluster))).await;
        let mut ids: Vec<String> = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            ids.push(node.query(&["CLUSTER", "MYID"]).await);
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await;
            if index < SHARDS {
                let (first, last) = (index * SLOTS / SHARDS, (index + 1) * SLOTS / SHARDS - 1);
                node.run(&["CLUSTER", "ADDSLOTSRANGE", &first.to_string(), &last.to_string()]).await;
            }
            for other in &nodes[..index] {
                let (port, bus_port) = (other.port().to_string(), other.bus_port.to_string());
                node.run(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus_port]).await;
            }
        }
        for (index, node) in nodes.iter().enumerate().skip(SHARDS) {
            let replicate = ["CLUSTER", "REPLICATE", &ids[index % SHARDS]];
            eventually("a replica to learn of its primary", || node.try_query::<()>(&replicate)).await;
        }
        let cluster = Self { nodes, ids };
        for replica in &cluster.nodes[SHARDS..] {
            replica.wait_linked().await;
        }
        for node in &cluster.nodes {
            eventually("every node to know the replicas", || async {
                node.query::<String>(&["CLUSTER", "NODES"]).await.matches("slave").count()
                    == SHARDS * replicas
            })
            .await;
        }
        cluster.wait_settled().await;
        cluster
    }

    /// The first node's URL.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// All nodes: the three first primaries, then their replicas in the same order.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    fn live_nodes(&self) -> impl Iterator<Item = &Redis> {
        self.nodes.iter().filter(|node| node.is_responsive())
    }

    fn id(&self, node: &Redis) -> &str {
        &self.ids
            [self.nodes.iter().position(|ours| ours.port() == node.port()).expect("a node of this cluster")]
    }

    fn node(&self, id: &str) -> Option<&Redis> {
        Some(&self.nodes[self.ids.iter().position(|ours| ours == id)?])
    }

    async fn ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        self.live_nodes().next().expect("a live node").query(words).await
    }

    /// The key's slot.
    pub async fn slot(&self, key: &str) -> u16 {
        self.ask(&["CLUSTER", "KEYSLOT", key]).await
    }

    /// The primary of the key's slot, be it alive or not.
    pub async fn owner(&self, key: &str) -> &Redis {
        self.owner_of_slot(self.slot(key).await).await
    }

    async fn owner_of_slot(&self, slot: u16) -> &Redis {
        let ranges = slot_ranges(&self.ask::<String>(&["CLUSTER", "NODES"]).await);
        let range = ranges.iter().find(|(first, last, _)| (*first..=*last).contains(&slot));
        range.and_then(|(_, _, id)| self.node(id)).expect("every slot has an owner")
    }

    /// A replica of this primary.
    pub async fn replica_of(&self, primary: &Redis) -> &Redis {
        let question = ["CLUSTER", "NODES"];
        eventually("the primary to have a replica", || async {
            let table: String = self.ask(&question).await;
            let line = table.lines().find(|line| line.split(' ').nth(3) == Some(self.id(primary)))?;
            self.node(line.split(' ').next()?)
        })
        .await
    }

    /// Promotes a replica of `primary` and returns it. From a live primary it first takes every write.
    pub async fn failover(&self, primary: &Redis) -> &Redis {
        let replica = self.replica_of(primary).await;
        if primary.is_responsive() {
            replica.wait_linked().await;
            replica.run(&["CLUSTER", "FAILOVER"]).await;
            eventually("a failover", || replica.is_primary()).await;
            self.wait_settled().await;
        } else {
            self.take_over(replica).await;
        }
        replica
    }

    /// Promotes `replica` as it is, so that writes which it has not got are lost.
    pub async fn take_over(&self, replica: &Redis) {
        // Refused if the cluster has promoted it already.
        let result = replica.try_query::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]).await;
        assert!(replica.is_primary().await, "the replica did not take over: {result:?}");
        self.wait_settled().await;
    }

    /// Waits until the live nodes are all serving, and agree on who owns each slot.
    pub async fn wait_settled(&self) {
        eventually("the cluster to settle", || async {
            let mut views = Vec::new();
            for node in self.live_nodes() {
                let info: String = node.try_query(&["CLUSTER", "INFO"]).await.ok()?;
                (info.contains("cluster_state:ok") && info.contains("cluster_slots_assigned:16384"))
                    .then_some(())?;
                views.push(slot_ranges(&node.try_query::<String>(&["CLUSTER", "NODES"]).await.ok()?));
            }
            views.dedup();
            (views.len() == 1).then_some(())
        })
        .await;
    }

    /// Marks `slot` as moving to the primary `to`. No key has moved yet.
    pub async fn begin_migration<'a>(&'a self, slot: u16, to: &'a Redis) -> Migration<'a> {
        let from = self.owner_of_slot(slot).await;
        let slot = slot.to_string();
        to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", self.id(from)]).await;
        from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", self.id(to)]).await;
        Migration { cluster: self, slot, from, to }
    }
}

impl Keyspace for Cluster {
    async fn primaries(&self) -> Vec<&Redis> {
        let mut primaries = Vec::new();
        for node in &self.nodes {
            if node.is_primary().await {
                primaries.push(node);
            }
        }
        primaries
    }
}

/// First slot, last slot and owner's id, in order, from the output of `CLUSTER NODES`.
fn slot_ranges(table: &str) -> Vec<(u16, u16, String)> {
    let mut ranges = Vec::new();
    for line in table.lines() {
        let fields: Vec<_> = line.split(' ').collect();
        // A slot on the move is also listed in brackets, which does not parse.
        ranges.extend(fields.iter().skip(8).filter_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some((first.parse().ok()?, last.parse().ok()?, fields[0].to_string()))
        }));
    }
    ranges.sort();
    ranges
}

/// A slot on its way from one primary to another.
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    from: &'a Redis,
    to: &'a Redis,
}

impl Migration<'_> {
    /// Moves up to `count` keys, and says how many there were.
    pub async fn move_keys(&self, count: usize) -> usize {
        let keys: Vec<Vec<u8>> =
            self.from.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, &count.to_string()]).await;
        if !keys.is_empty() {
            let mut migrate = redis::cmd("MIGRATE");
            migrate.arg(("127.0.0.1", self.to.port(), "", 0, 60_000, "REPLACE"));
            if self.to.options.password {
                migrate.arg(("AUTH", PASSWORD));
            }
            migrate.arg("KEYS").arg(&keys);
            migrate.exec_async(&mut self.from.connection().await).await.expect("MIGRATE");
        }
        keys.len()
    }

    /// Moves the remaining keys and hands the slot over.
    pub async fn finish(self) {
        while self.move_keys(1000).await > 0 {}
        for node in [self.to, self.from] {
            node.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", self.cluster.id(self.to)]).await;
        }
        self.cluster.wait_settled().await;
    }
}
