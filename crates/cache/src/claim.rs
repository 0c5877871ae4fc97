//! The round trip before a load: takes leases, and makes sure of the tags.

use std::collections::BTreeMap;
use std::time::Duration;

use unstale_core::Key;
use unstale_redis::redis::Value;

use crate::cache::Shared;
use crate::commands::{self, TagLife};
use crate::entry::{Entry, Head, Kind, Sight, Token, tag_token};
use crate::key::Name;
use crate::leases::Leases;
use crate::store::is_done;

pub(crate) struct Claim<'a> {
    pub name: Name<'a>,
    pub sight: Sight,
    pub aim: Aim,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Aim {
    /// A lease in place of what was seen.
    Replace,
    /// A lease in place of whatever is there.
    Seize,
    /// The right to reload the value that was seen, which stays.
    Reload,
    /// No lease yet, only the tags.
    Stamp,
}

/// The right to fill a key.
pub(crate) struct Grant {
    pub head: Head,
    pub stamp: Vec<Token>,
}

pub(crate) enum Outcome {
    Granted(Grant),
    /// The key or a tag has changed since it was seen.
    Overtaken,
    Failed,
}

/// The leases that are granted are kept alive until `Leases` is dropped.
pub(crate) async fn claim(shared: &Shared, claims: &[Claim<'_>], ttl: Duration) -> (Leases, Vec<Outcome>) {
    let (life, tag_life) = (shared.config.lease, TagLife::new(ttl, shared.config.lease));
    let mut offers: BTreeMap<&Key, Head> = BTreeMap::new();
    for tag in claims.iter().flat_map(|claim| claim.name.tags) {
        offers.entry(tag).or_insert_with(|| Head::random(Kind::Tag));
    }
    let mut commands: Vec<_> =
        offers.iter().map(|(tag, offer)| commands::stamp(tag, *offer, tag_life)).collect();
    // From here on, a caller that is cancelled gives back what it may have got.
    let mut leases = Leases::new(shared);
    let mut grants = Vec::with_capacity(claims.len());
    for Claim { name, sight, aim } in claims {
        // A lease carries its stamp, so that readers can tell when a tag has made it worthless. To save a round
        // trip, that is a guess, which the replies confirm: the tokens that were seen, or else those offered.
        let guess = |(tag, seen): (&Key, &Option<Token>)| seen.unwrap_or(offers[tag].token);
        let stamp: Vec<_> = name.tags.iter().zip(&sight.tokens).map(guess).collect();
        let head = Head::random(if *aim == Aim::Reload { Kind::Reloading } else { Kind::Lease });
        let lease = Entry { head, due: 0, stamp: &stamp, payload: &[] };
        commands.extend(match aim {
            Aim::Replace => Some(commands::claim(name.key, sight.start(), &lease, life)),
            Aim::Seize => Some(commands::seize(name.key, &lease, life)),
            Aim::Reload => Some(commands::claim_reload(name.key, sight.start(), head)),
            Aim::Stamp => None,
        });
        if matches!(aim, Aim::Replace | Aim::Seize) {
            leases.add(name.key, head);
        }
        grants.push(Grant { head, stamp });
    }

    // Invariant: an offer is sent once. Sent again after its tag was deleted, it would revive the tag's entries.
    let mut replies = shared.store.run_once(&commands).await.into_iter();
    let token_in = |reply| if let Some(Value::BulkString(head)) = reply { tag_token(&head) } else { None };
    let tokens: BTreeMap<&Key, Option<Token>> =
        offers.into_keys().zip(replies.by_ref().map(token_in)).collect();
    let outcome = |(claim, grant): (&Claim, Grant)| {
        let is_won =
            if claim.aim == Aim::Stamp { Some(false) } else { replies.next()?.as_ref().map(is_done) };
        let stamp: Vec<Token> = claim.name.tags.iter().map(|tag| tokens[tag]).collect::<Option<_>>()?;
        if is_won? && stamp == grant.stamp {
            return Some(Outcome::Granted(grant));
        }
        // A lease with a wrong stamp needs no release: the next reader replaces it.
        leases.forget(grant.head);
        Some(Outcome::Overtaken)
    };
    let outcomes =
        claims.iter().zip(grants).map(outcome).map(|known| known.unwrap_or(Outcome::Failed)).collect();
    leases.keep_alive(&shared.config, tokens.into_keys().cloned().collect(), tag_life);
    (leases, outcomes)
}
