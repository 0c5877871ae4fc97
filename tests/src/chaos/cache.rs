use unstale_harness::{Cluster, Keyspace, Redis, Sentinel, eventually};

use crate::workload::key;

/// How Redis is deployed.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Topology {
    /// One server.
    Standalone,
    /// A primary, a replica and three sentinels.
    Sentinel,
    /// Three primaries with a replica each.
    Cluster,
}

pub(super) enum Cache {
    Standalone(Box<Redis>),
    Sentinel(Box<Sentinel>),
    Cluster(Cluster),
}

impl Keyspace for Cache {
    async fn primaries(&self) -> Vec<&Redis> {
        match self {
            Self::Standalone(redis) => vec![redis],
            Self::Sentinel(sentinel) => sentinel.primaries().await,
            Self::Cluster(cluster) => cluster.primaries().await,
        }
    }
}

impl Cache {
    /// Starts with the key of each user cached, in memory and in every snapshot.
    pub async fn start(topology: Topology, users: u64) -> Self {
        let cache = match topology {
            Topology::Standalone => Self::Standalone(Box::new(Redis::start().await)),
            Topology::Sentinel => Self::Sentinel(Box::new(Sentinel::start().await)),
            Topology::Cluster => Self::Cluster(Cluster::with_replicas().await),
        };
        cache.fill((0..users).map(key)).await;
        cache.save().await;
        cache
    }

    pub fn url(&self) -> String {
        match self {
            Self::Standalone(redis) => redis.url(),
            Self::Sentinel(sentinel) => {
                let nodes = sentinel.addresses();
                format!(
                    "redis://{}?master={}&node={}",
                    nodes[0],
                    Sentinel::SERVICE,
                    nodes[1..].join("&node=")
                )
            }
            Self::Cluster(cluster) => cluster.url(),
        }
    }

    fn nodes(&self) -> &[Redis] {
        match self {
            Self::Standalone(redis) => std::slice::from_ref(redis),
            Self::Sentinel(sentinel) => sentinel.nodes(),
            Self::Cluster(cluster) => cluster.nodes(),
        }
    }

    /// Writes the snapshots that restarts will load.
    pub async fn save(&self) {
        for primary in self.primaries().await {
            primary.save().await;
            if let Some(replica) = self.replica_of(primary).await {
                replica.wait_caught_up(primary).await;
                replica.save().await;
            }
        }
    }

    pub async fn replica_of(&self, primary: &Redis) -> Option<&Redis> {
        match self {
            Self::Standalone(_) => None,
            Self::Sentinel(sentinel) => sentinel.nodes().iter().find(|node| node.port() != primary.port()),
            Self::Cluster(cluster) => Some(cluster.replica_of(primary).await),
        }
    }

    /// Promotes the replica of a primary that is well.
    pub async fn fail_over(&self, primary: &Redis) {
        match self {
            Self::Standalone(_) => panic!("a standalone Redis has no replica"),
            Self::Sentinel(sentinel) => sentinel.failover().await,
            Self::Cluster(cluster) => cluster.failover(primary).await,
        };
    }

    /// Moves the slots of these users' keys to `to`.
    pub async fn reshard(&self, users: impl Iterator<Item = u64>, to: &Redis) {
        let Self::Cluster(cluster) = self else { panic!("only a Cluster has slots") };
        for key in users.map(key) {
            if cluster.owner(&key).await.port() != to.port() {
                let migration = cluster.begin_migration(cluster.slot(&key).await, to).await;
                migration.move_keys(1).await;
                migration.finish().await;
            }
        }
        // An older snapshot would lose the moved keys, which the ledger would take for deletes.
        self.save().await;
    }

    /// Waits until each primary is undisputed and has its replica, so that no rollback is still to come.
    pub async fn wait_settled(&self) {
        match self {
            Self::Standalone(_) => return,
            Self::Sentinel(_) => {}
            Self::Cluster(cluster) => cluster.wait_settled().await,
        }
        eventually("half of the nodes to be linked replicas", || async {
            let mut linked = 0;
            for node in self.nodes() {
                linked += usize::from(node.info("master_link_status").await.as_deref() == Some("up"));
            }
            linked * 2 == self.nodes().len() && self.primaries().await.len() == linked
        })
        .await;
    }
}
