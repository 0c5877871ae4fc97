use std::collections::HashMap;

use futures_util::future::join_all;

use super::builder::Mode;
use super::{Keyspace, Redis, RedisBuilder};
use crate::{PASSWORD, eventually};

/// A primary and its replica under three sentinels, which fail over after two seconds of silence.
pub struct Sentinel {
    sentinels: Vec<Redis>,
    nodes: [Redis; 2],
}

impl Sentinel {
    /// The name under which the sentinels know the primary.
    pub const SERVICE: &str = "cache";

    /// With no password. See [`RedisBuilder::sentinel`] for others.
    pub async fn start() -> Self {
        Redis::builder().sentinel().await
    }

    pub(super) async fn form(options: RedisBuilder) -> Self {
        let primary = options.clone().start().await;
        let replica = primary.replica().await;
        let service = Self::SERVICE;
        let mut watcher = options
            .access()
            .config(&format!("sentinel monitor {service} 127.0.0.1 {} 2", primary.port()))
            .config(&format!("sentinel down-after-milliseconds {service} 2000"))
            .config(&format!("sentinel failover-timeout {service} 5000"));
        if options.password {
            watcher = watcher.config(&format!("sentinel auth-pass {service} {PASSWORD}"));
        }
        let sentinels = join_all((0..3).map(|_| watcher.clone().start_as(Mode::Sentinel))).await;
        let deployment = Self { sentinels, nodes: [primary, replica] };
        for sentinel in &deployment.sentinels {
            eventually("the sentinels to find each other and the replica", || async {
                let view: HashMap<String, String> = sentinel.query(&["SENTINEL", "MASTER", service]).await;
                view["num-other-sentinels"] == "2" && view["num-slaves"] == "1"
            })
            .await;
        }
        deployment
    }

    /// The sentinels themselves.
    pub fn sentinels(&self) -> &[Redis] {
        &self.sentinels
    }

    /// The sentinels' `127.0.0.1:PORT`s.
    pub fn addresses(&self) -> Vec<String> {
        self.sentinels.iter().map(Redis::address).collect()
    }

    /// The two data nodes, the first primary first.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// The primary. Waits until it is alive and every live sentinel names it.
    pub async fn primary(&self) -> &Redis {
        eventually("the sentinels to agree on a live primary", || async {
            let mut ports = Vec::new();
            for sentinel in self.sentinels.iter().filter(|sentinel| sentinel.is_responsive()) {
                let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::SERVICE];
                ports.push(sentinel.try_query::<(String, u16)>(&question).await.ok()?.1);
            }
            ports.dedup();
            let node = self.nodes.iter().find(|node| ports == [node.port()])?;
            node.is_primary().await.then_some(node)
        })
        .await
    }

    /// The node that is not the primary.
    pub async fn replica(&self) -> &Redis {
        &self.nodes[usize::from(self.primary().await.port() == self.nodes[0].port())]
    }

    /// Has a sentinel promote the replica, and returns it once all agree. The old primary stays up.
    pub async fn failover(&self) -> &Redis {
        let replica = self.replica().await;
        let sentinel =
            self.sentinels.iter().find(|sentinel| sentinel.is_responsive()).expect("a live sentinel");
        eventually("a failover", || async {
            // Refused while one is under way, or the replica is not known to be fit.
            let started = if replica.is_primary().await {
                Ok(())
            } else {
                sentinel.try_query::<()>(&["SENTINEL", "FAILOVER", Self::SERVICE]).await
            };
            if self.primary().await.port() == replica.port() { Ok(replica) } else { Err(started) }
        })
        .await
    }
}

impl Keyspace for Sentinel {
    async fn primaries(&self) -> Vec<&Redis> {
        vec![self.primary().await]
    }
}
