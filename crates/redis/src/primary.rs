//! The primaries one by one: whether each takes deletes, and whether it may have forgotten some.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use redis::{ConnectionInfo, Value, cmd};
use unstale_core::{Intent, tag_key};
use xxhash_rust::xxh3::xxh3_64;

use crate::layout::{Layout, Shard};
use crate::link::{Link, history_in};
use crate::{Failure, Redis};

pub(crate) const MARKER_PREFIX: &str = "unstale:position:";

/// Which shards take deletes.
#[derive(Debug)]
pub struct Health {
    /// How many do.
    pub working: usize,
    /// Why each of the others doesn't.
    pub failures: Vec<Failure>,
}

/// A primary, through one connection: what is read or written here can't reach a successor.
///
/// A primary keeps *markers*, positions that roll back together with its data. After a restart from a
/// snapshot or a failover, they tell how far it fell back.
#[derive(Clone)]
pub struct Primary {
    link: Arc<Link>,
    layout: Arc<Layout>,
    index: usize,
}

impl Redis {
    /// Tries a delete on every shard.
    pub async fn health(&self) -> Health {
        let layout = match self.0.layout().await {
            Ok(layout) => layout,
            Err(failure) => return Health { working: 0, failures: vec![failure] },
        };
        let probes = layout.shards.iter().map(async |shard| {
            let failure = probe(shard).await.err();
            shard.node.set_sick(failure.is_some());
            failure
        });
        let failures: Vec<_> = join_all(probes).await.into_iter().flatten().collect();
        if !failures.is_empty() {
            self.0.doubt();
        }
        Health { working: layout.shards.len() - failures.len(), failures }
    }

    /// Each shard's primary, or `None` where no connection to it is open. Empty until Redis has been reached.
    pub fn primaries(&self) -> Vec<Option<Primary>> {
        let Some(layout) = self.0.known_layout() else { return Vec::new() };
        let primary = |(index, shard): (usize, &Shard)| {
            let link = shard.node.current().filter(|link| !link.is_replica && !shard.node.is_down())?;
            Some(Primary { link, layout: layout.clone(), index })
        };
        layout.shards.iter().enumerate().map(primary).collect()
    }

    /// Whether every shard that an intent needs is up, as far as is known.
    pub fn reaches(&self, intent: &Intent) -> bool {
        let Some(layout) = self.0.known_layout() else { return false };
        let is_up = |key: &[u8]| !layout.node_for(key).is_down();
        intent.keys.iter().chain(intent.fields.keys()).all(|key| is_up(key))
            && intent.tags.iter().all(|tag| is_up(&tag_key(tag)))
            && !(intent.needs_scan() && layout.shards.iter().any(|shard| shard.node.is_down()))
    }

    /// How to reach each primary that the servers name now, for a caller that needs connections of its own.
    /// It holds the credentials.
    pub async fn connection_infos(&self) -> Result<Vec<ConnectionInfo>, Failure> {
        Ok(self.0.fresh_layout().await?.shards.iter().map(|shard| shard.node.info.clone()).collect())
    }
}

async fn probe(shard: &Shard) -> Result<(), Failure> {
    let link = shard.node.primary_link().await?;
    let commands = redis::pipe()
        .cmd("INFO")
        .arg("replication")
        .cmd("UNLINK")
        .arg(shard.local_key("unstale:probe"))
        .clone();
    let mut replies = link.send_all(&commands).await.map_err(|broken| broken.failure)?;
    if history_in(&replies[0]).is_some_and(|history| Some(history) != link.history) {
        link.retire();
    }
    match replies.pop().expect("two commands have two replies") {
        // A redirection or an ACL's refusal is a working server's answer.
        Value::ServerError(error) if matches!(error.code(), "ASK" | "MOVED" | "NOPERM") => Ok(()),
        reply => link.check(reply).map(drop),
    }
}

impl Primary {
    /// Identifies the line of writes that the server holds: it changes whenever some may have been forgotten.
    pub fn history(&self) -> u32 {
        self.link.history.unwrap_or(self.link.nonce)
    }

    /// Whether the server lets its history be read. If not, every new connection counts as a new history.
    pub fn tells_history(&self) -> bool {
        self.link.history.is_some()
    }

    /// Its host and port.
    pub fn address(&self) -> String {
        self.link.address.to_string()
    }

    /// The markers last written under `name`, if the shard still has the slots it had then.
    pub async fn read_markers(&self, name: &str) -> Result<HashMap<String, String>, Failure> {
        let markers: HashMap<String, String> =
            match self.link.ask(cmd("HGETALL").arg(self.marker_key(name))).await {
                Err(Failure::Refused(_)) => HashMap::new(),
                markers => markers?,
            };
        let suffix = self.slots_suffix();
        let valid = |(field, value): (String, String)| Some((field, value.strip_suffix(&suffix)?.to_owned()));
        Ok(markers.into_iter().filter_map(valid).collect())
    }

    /// Writes markers under `name`, each a field and its value.
    pub async fn write_markers(&self, name: &str, markers: &[(String, String)]) -> Result<(), Failure> {
        let (mut command, suffix) = (cmd("HSET"), self.slots_suffix());
        command.arg(self.marker_key(name));
        for (field, value) in markers {
            command.arg(field).arg(format!("{value}{suffix}"));
        }
        self.link.ask(&command).await
    }

    fn marker_key(&self, name: &str) -> String {
        self.layout.shards[self.index].local_key(&format!("{MARKER_PREFIX}{name}"))
    }

    /// A marker speaks only for the slots that its shard had: it may itself have moved here with one of them.
    fn slots_suffix(&self) -> String {
        let slots = &self.layout.shards[self.index].slots;
        let bounds: Vec<u8> = slots
            .iter()
            .flat_map(|slots| [*slots.start(), *slots.end()])
            .flat_map(u16::to_be_bytes)
            .collect();
        if slots.is_empty() { String::new() } else { format!("@{:x}", xxh3_64(&bounds) as u32) }
    }
}
