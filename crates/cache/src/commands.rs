//! Every write that the cache makes. Each names one key, so it runs on a Cluster too.
//!
//! Scripts are sent whole: they are short, and EVALSHA would cost a round trip wherever one is not loaded.

use std::time::Duration;

use unstale_redis::Command;
use unstale_redis::redis::{ToRedisArgs, cmd};

use crate::entry::{Entry, Head};

/// A script that acts, and returns 1, only while the key starts with the head in `ARGV[1]`.
macro_rules! if_head {
    ($action:literal) => {
        concat!(
            "if redis.call('GETRANGE', KEYS[1], 0, 20) ~= ARGV[1] then return 0 end redis.call(",
            $action,
            ") return 1"
        )
    };
}

/// Takes the lease if the key is missing, is not a string, or still starts with `seen`.
pub(crate) fn claim<'a>(key: &'a [u8], seen: &[u8], lease: &Entry, life: Duration) -> Command<'a> {
    const SCRIPT: &str = "local head = redis.pcall('GETRANGE', KEYS[1], 0, 20) \
        if type(head) == 'string' and head ~= '' and head ~= ARGV[1] then return 0 end \
        redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) return 1";
    eval(SCRIPT, key, (seen, lease.to_bytes(), millis(life)))
}

/// Takes the lease whatever the key holds.
pub(crate) fn seize<'a>(key: &'a [u8], lease: &Entry, life: Duration) -> Command<'a> {
    Command { key, cmd: cmd("SET").arg(key).arg(lease.to_bytes()).arg("PX").arg(millis(life)).take() }
}

/// Gives a value a new head, and leaves the rest of it and its TTL.
pub(crate) fn claim_reload<'a>(key: &'a [u8], seen: &[u8], head: Head) -> Command<'a> {
    eval(if_head!("'SETRANGE', KEYS[1], 0, ARGV[2]"), key, (seen, &head.to_bytes()))
}

pub(crate) fn renew(key: &[u8], held: Head, life: Duration) -> Command<'_> {
    eval(if_head!("'PEXPIRE', KEYS[1], ARGV[2]"), key, (&held.to_bytes(), millis(life)))
}

pub(crate) fn fill<'a>(key: &'a [u8], held: Head, entry: &Entry, life: Duration) -> Command<'a> {
    let arguments = (&held.to_bytes(), entry.to_bytes(), millis(life));
    eval(if_head!("'SET', KEYS[1], ARGV[2], 'PX', ARGV[3]"), key, arguments)
}

pub(crate) fn remove(key: &[u8], head: Head) -> Command<'_> {
    eval(if_head!("'UNLINK', KEYS[1]"), key, &head.to_bytes())
}

/// How long a tag must live to outlast an entry that is being loaded.
#[derive(Clone, Copy)]
pub(crate) struct TagLife {
    needed: Duration,
    /// More than is needed, so that it is seldom extended: the local tier takes that for an invalidation.
    given: Duration,
}

impl TagLife {
    pub fn new(ttl: Duration, lease: Duration) -> Self {
        Self { needed: ttl + lease, given: 2 * ttl + lease }
    }
}

/// Returns the tag's head, which becomes `new` if it has none.
pub(crate) fn stamp(tag: &[u8], new: Head, life: TagLife) -> Command<'_> {
    const SCRIPT: &str = "local head = redis.pcall('GET', KEYS[1]) \
        if type(head) ~= 'string' or #head ~= 21 or head:sub(1, 5) ~= ARGV[1]:sub(1, 5) then \
        redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[3]) return ARGV[1] end \
        if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[2]) then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end \
        return head";
    eval(SCRIPT, tag, (&new.to_bytes(), millis(life.needed), millis(life.given)))
}

pub(crate) fn extend_tag(tag: &[u8], life: TagLife) -> Command<'_> {
    Command { key: tag, cmd: cmd("PEXPIRE").arg(tag).arg(millis(life.given)).arg("GT").take() }
}

/// Reads no more of a key than a head.
pub(crate) fn peek(key: &[u8]) -> Command<'_> {
    Command { key, cmd: cmd("GETRANGE").arg(key).arg(0).arg(20).take() }
}

fn eval<'a>(script: &str, key: &'a [u8], arguments: impl ToRedisArgs) -> Command<'a> {
    Command { key, cmd: cmd("EVAL").arg(script).arg(1).arg(key).arg(arguments).take() }
}

/// Redis refuses a TTL of zero.
fn millis(time: Duration) -> u64 {
    (time.as_millis() as u64).max(1)
}
