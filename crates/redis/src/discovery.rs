//! Finds the primaries: the URL's own server, the one that the Sentinels name, or those of a Cluster.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_ok};
use parking_lot::Mutex;
use redis::{FromRedisValue, Value, cmd};
use tokio::time::Instant;

use crate::Failure;
use crate::attempt::{Attempt, attempt};
use crate::config::{Address, Target};
use crate::layout::{Layout, Shard};
use crate::link::{Link, Mode};
use crate::node::Node;

/// The age at which a layout that is in use is looked up again, in the background.
const MAX_AGE: Duration = Duration::from_secs(1);
/// The same, once a failure has cast doubt on it.
const MAX_DOUBTED_AGE: Duration = Duration::from_millis(50);
/// How many Cluster nodes are asked at once, so that a frozen one delays nothing.
const CLUSTER_QUORUM: usize = 3;

type Lookup = Attempt<Arc<Layout>>;

pub(crate) struct Discovery {
    pub target: Target,
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    layout: Option<Arc<Layout>>,
    lookup: Option<Lookup>,
    looked_up: Option<Instant>,
    /// Why there is no layout yet.
    failure: Option<Failure>,
    /// A Cluster's replicas, which can say who took over when every known primary is gone.
    replicas: Vec<Address>,
}

impl Discovery {
    pub fn new(target: Target) -> Self {
        Self { target, nodes: Mutex::default(), state: Mutex::default() }
    }

    pub fn node(&self, address: &Address) -> Arc<Node> {
        let new = || {
            Arc::new(Node::new(address.clone(), self.target.connection_info(address), self.target.timeout))
        };
        self.nodes.lock().entry(address.clone()).or_insert_with(new).clone()
    }

    pub fn known_layout(&self) -> Option<Arc<Layout>> {
        self.state.lock().layout.clone()
    }

    /// The layout as last seen. Only the first use waits for it.
    pub async fn layout(self: &Arc<Self>) -> Result<Arc<Layout>, Failure> {
        let lookup = {
            let mut state = self.state.lock();
            match (state.layout.clone(), &state.failure) {
                (Some(layout), _) => {
                    if layout.is_cluster() || self.target.sentinel.is_some() {
                        self.refresh_if_older(&mut state, MAX_AGE);
                    }
                    return Ok(layout);
                }
                (None, Some(failure)) if state.lookup.is_some() => return Err(failure.clone()),
                (None, _) => self.start_lookup(&mut state),
            }
        };
        lookup.await
    }

    /// The layout as the servers describe it now.
    pub async fn fresh_layout(self: &Arc<Self>) -> Result<Arc<Layout>, Failure> {
        let under_way = self.state.lock().lookup.clone();
        if let Some(lookup) = under_way {
            let _ = lookup.await;
        }
        let lookup = self.start_lookup(&mut self.state.lock());
        lookup.await
    }

    /// Notes a sign that the layout has changed.
    pub fn doubt(self: &Arc<Self>) {
        self.refresh_if_older(&mut self.state.lock(), MAX_DOUBTED_AGE);
    }

    fn refresh_if_older(self: &Arc<Self>, state: &mut State, age: Duration) {
        if state.lookup.is_none() && state.looked_up.is_none_or(|at| at.elapsed() >= age) {
            drop(self.start_lookup(state));
        }
    }

    fn start_lookup(self: &Arc<Self>, state: &mut State) -> Lookup {
        state.lookup.get_or_insert_with(|| attempt(self.clone().look_up())).clone()
    }

    async fn look_up(self: Arc<Self>) -> Result<Arc<Layout>, Failure> {
        let found = match &self.target.sentinel {
            Some(sentinel) => self.ask_sentinels(&sentinel.master).await,
            None => self.ask_nodes().await,
        };
        let mut state = self.state.lock();
        (state.lookup, state.looked_up) = (None, Some(Instant::now()));
        let (layout, replicas) = found.inspect_err(|failure| state.failure = Some(failure.clone()))?;
        let is_primary = |address: &Address| layout.shards.iter().any(|shard| shard.node.address == *address);
        (self.nodes.lock()).retain(|address, _| {
            is_primary(address) || replicas.contains(address) || self.target.seeds.contains(address)
        });
        state.replicas = replicas;
        Ok(state.layout.insert(Arc::new(layout)).clone())
    }

    fn single(&self, address: &Address) -> (Layout, Vec<Address>) {
        (Layout::new(vec![Shard { node: self.node(address), slots: Vec::new() }]), Vec::new())
    }

    /// Believes the Sentinel with the newest configuration: one that was cut off still names the old primary.
    async fn ask_sentinels(&self, master: &str) -> Result<(Layout, Vec<Address>), Failure> {
        let answers = self
            .target
            .seeds
            .iter()
            .map(async |seed| ask_sentinel(&*self.node(seed).link().await?, master).await);
        let newest = join_all(answers)
            .await
            .into_iter()
            .max_by_key(|answer| answer.as_ref().ok().map(|(epoch, _)| *epoch));
        Ok(self.single(&newest.expect("there is at least one seed")?.1))
    }

    async fn ask_nodes(&self) -> Result<(Layout, Vec<Address>), Failure> {
        let mut addresses = self.target.seeds.clone();
        if let State { layout: Some(layout), replicas, .. } = &*self.state.lock() {
            addresses.extend(layout.shards.iter().map(|shard| &shard.node.address).chain(replicas).cloned());
        }
        addresses.sort();
        addresses.dedup();
        fastrand::shuffle(&mut addresses);
        let mut nodes: Vec<_> = addresses.iter().map(|address| self.node(address)).collect();
        nodes.sort_by_cached_key(|node| (node.is_down(), node.current().is_none()));
        let mut failure = None;
        for some in nodes.chunks(CLUSTER_QUORUM) {
            match select_ok(some.iter().map(|node| self.ask_node(node).boxed())).await {
                Ok((found, _slower)) => return Ok(found),
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.expect("there is at least one seed"))
    }

    async fn ask_node(&self, node: &Arc<Node>) -> Result<(Layout, Vec<Address>), Failure> {
        let link = node.link().await?;
        match link.mode {
            Mode::Standalone if self.target.seeds.len() == 1 => Ok(self.single(&node.address)),
            Mode::Standalone => Err(Failure::Misconfigured(
                link.says("it is not part of a Cluster, so `node` does not apply"),
            )),
            Mode::Sentinel => {
                Err(Failure::Misconfigured(link.says("it is a Sentinel; add ?master=NAME to the URL")))
            }
            Mode::Cluster => self.read_slots(&link).await,
        }
    }

    async fn read_slots(&self, link: &Link) -> Result<(Layout, Vec<Address>), Failure> {
        let rows: Vec<Vec<Value>> = link.ask(cmd("CLUSTER").arg("SLOTS")).await.map_err(needed)?;
        let mut primaries: BTreeMap<Address, Vec<RangeInclusive<u16>>> = BTreeMap::new();
        let mut replicas = Vec::new();
        for row in rows {
            let [first, last, servers @ ..] = &row[..] else { continue };
            let mut servers = servers.iter().filter_map(|server| cluster_address(server, &link.address));
            if let (Ok(first), Ok(last), Some(primary)) =
                (u16::from_redis_value_ref(first), u16::from_redis_value_ref(last), servers.next())
            {
                primaries.entry(primary).or_default().push(first..=last);
                replicas.extend(servers);
            }
        }
        if primaries.is_empty() {
            return Err(link.unavailable("its Cluster has no slots assigned"));
        }
        replicas.sort();
        replicas.dedup();
        let shards = primaries.into_iter().map(|(address, mut slots)| {
            slots.sort_by_key(|slots| *slots.start());
            Shard { node: self.node(&address), slots }
        });
        Ok((Layout::new(shards.collect()), replicas))
    }
}

/// The Sentinel's configuration epoch, and the primary that it names.
async fn ask_sentinel(link: &Link, master: &str) -> Result<(u64, Address), Failure> {
    if link.mode != Mode::Sentinel {
        return Err(Failure::Misconfigured(link.says("it is not a Sentinel, but the URL has `master`")));
    }
    // The epoch is read first, so that it is never newer than the address.
    let details: HashMap<String, String> =
        link.ask(cmd("SENTINEL").arg("MASTER").arg(master)).await.map_err(needed)?;
    let (host, port) =
        link.ask(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master)).await.map_err(needed)?;
    let epoch = details.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
    Ok((epoch, Address { host, port }))
}

/// A node in a reply to CLUSTER SLOTS, where no host means that of the node that was asked.
fn cluster_address(server: &Value, asked: &Address) -> Option<Address> {
    let [host, port, ..] = server.as_sequence()? else { return None };
    let host = String::from_redis_value_ref(host).ok().filter(|host| !host.is_empty());
    Some(Address {
        host: host.unwrap_or_else(|| asked.host.clone()),
        port: u16::from_redis_value_ref(port).ok()?,
    })
}

/// A refusal here is no fault of the intent at hand.
fn needed(failure: Failure) -> Failure {
    match failure {
        Failure::Refused(cause) => Failure::Misconfigured(cause),
        failure => failure,
    }
}
