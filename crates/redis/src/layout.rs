//! Which primary holds which keys.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::Failure;
use crate::node::Node;

const SLOTS: u16 = 16384;

/// The Cluster slot of a key. Commands that name several keys need them all in one slot.
pub fn slot(key: &[u8]) -> u16 {
    let hash_tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        rest.iter().position(|&byte| byte == b'}').filter(|&length| length > 0).map(|length| &rest[..length])
    });
    crc16::State::<crc16::XMODEM>::calculate(hash_tag.unwrap_or(key)) % SLOTS
}

pub(crate) struct Shard {
    pub node: Arc<Node>,
    /// In order. Empty unless this is a Cluster.
    pub slots: Vec<RangeInclusive<u16>>,
}

impl Shard {
    /// A key that starts with `stem` and lives on this shard.
    pub fn local_key(&self, stem: &str) -> String {
        if self.slots.is_empty() {
            return stem.to_owned();
        }
        // The first hash tag is the one that counts, so braces in the stem must go.
        let stem = stem.replace(['{', '}'], "_");
        let is_local = |key: &String| self.slots.iter().any(|slots| slots.contains(&slot(key.as_bytes())));
        (0u32..).map(|n| format!("{stem}:{{{n}}}")).find(is_local).expect("some number hashes to each slot")
    }
}

pub(crate) struct Layout {
    pub shards: Vec<Shard>,
    /// Each range of slots with its shard's index, in order.
    ranges: Vec<(RangeInclusive<u16>, usize)>,
}

impl Layout {
    pub fn new(shards: Vec<Shard>) -> Self {
        let mut ranges: Vec<_> = (shards.iter().enumerate())
            .flat_map(|(index, shard)| shard.slots.iter().map(move |slots| (slots.clone(), index)))
            .collect();
        ranges.sort_by_key(|(slots, _)| *slots.start());
        Self { shards, ranges }
    }

    pub fn is_cluster(&self) -> bool {
        !self.ranges.is_empty()
    }

    /// The node to send a key's command to. For a slot that nobody serves, that is one that will say so.
    pub fn node_for(&self, key: &[u8]) -> &Arc<Node> {
        if !self.is_cluster() {
            return &self.shards[0].node;
        }
        let slot = slot(key);
        let at = self.ranges.partition_point(|(slots, _)| *slots.end() < slot).min(self.ranges.len() - 1);
        &self.shards[self.ranges[at].1].node
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.shards.len() == other.shards.len()
            && (self.shards.iter().zip(&other.shards))
                .all(|(a, b)| a.node.address == b.node.address && a.slots == b.slots)
    }

    /// Says how much of the deployment a failure at `node` concerns.
    pub fn scope(&self, node: &Node, failure: Failure) -> Failure {
        let others_work =
            self.shards.iter().any(|shard| shard.node.address != node.address && !shard.node.is_down());
        match failure {
            Failure::Unreachable(cause) | Failure::Misconfigured(cause) if others_work => {
                if node.is_down() {
                    Failure::ShardDown(cause)
                } else {
                    Failure::Interrupted(cause)
                }
            }
            failure => failure,
        }
    }
}

#[test]
fn slots_are_those_of_the_cluster_specification() {
    assert_eq!(slot(b"123456789"), 0x31c3);
    assert_eq!(slot(b"{user1000}.following"), slot(b"user1000"));
    assert_eq!(slot(b"foo{{bar}}zap"), slot(b"{bar"));
    assert_ne!(slot(b"foo{}{bar}"), slot(b"bar"));
}
