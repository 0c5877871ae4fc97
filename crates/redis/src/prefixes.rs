//! Deletes by prefix: one scan of each primary serves any number of prefixes.

use futures_util::future::join_all;
use redis::cmd;
use unstale_core::Key;

use crate::delete::Target;
use crate::layout::{Layout, Shard};
use crate::primary::MARKER_PREFIX;
use crate::{Failure, Redis, Report, Throttle};

/// How many keys each SCAN looks at: about a millisecond's work.
const PAGE: usize = 2000;

impl Redis {
    /// Deletes every key that starts with one of the prefixes and existed when the call began.
    pub async fn delete_prefixes(&self, prefixes: &[Key], throttle: &Throttle) -> Report {
        let mut report = Report::default();
        if prefixes.is_empty() {
            return report;
        }
        let matcher = Matcher::new(prefixes);
        let mut refused = Vec::new();
        // A key that moves from a shard not yet scanned to one that is done escapes a pass, but not the next.
        let failure = match self.pass(&matcher, throttle, &mut report, &mut refused).await {
            Ok(Keys::Stayed) => None,
            Ok(Keys::MayHaveMoved) => self.pass(&matcher, throttle, &mut report, &mut refused).await.err(),
            Err(failure) => Some(failure),
        };
        refused.sort_by(|(a, _), (b, _)| a.cmp(b));
        let failure_of = |(index, prefix): (usize, &Key)| {
            let first = refused.get(refused.partition_point(|(key, _)| key < prefix));
            let refusal = first.filter(|(key, _)| key.starts_with(prefix)).map(|(_, failure)| failure);
            Some((index, failure.as_ref().or(refusal)?.clone()))
        };
        report.failures = prefixes.iter().enumerate().filter_map(failure_of).collect();
        report
    }

    async fn pass(
        &self,
        matcher: &Matcher<'_>,
        throttle: &Throttle,
        report: &mut Report,
        refused: &mut Vec<(Key, Failure)>,
    ) -> Result<Keys, Failure> {
        let before = self.0.fresh_layout().await?;
        let scans = join_all(before.shards.iter().map(|shard| self.scan(shard, matcher, throttle))).await;
        let mut failure = None;
        for (shard, scan) in before.shards.iter().zip(scans) {
            match scan {
                Ok((removed, more_refused)) => {
                    report.removed += removed;
                    refused.extend(more_refused);
                }
                Err(error) => failure = Some(before.scope(&shard.node, error)),
            }
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        // In this order, so that a move that ends between the two looks is seen by the second.
        let is_migrating = before.is_cluster() && is_migrating(&before).await;
        let is_same = before.is_same(&*self.0.fresh_layout().await?);
        Ok(if is_migrating || !is_same { Keys::MayHaveMoved } else { Keys::Stayed })
    }

    /// Returns how many keys went, and those that Redis refused to delete.
    async fn scan(
        &self,
        shard: &Shard,
        matcher: &Matcher<'_>,
        throttle: &Throttle,
    ) -> Result<(u64, Vec<(Key, Failure)>), Failure> {
        // A cursor means nothing to another server, so the whole scan keeps to one connection.
        let link = shard.node.primary_link().await?;
        let (mut cursor, mut report, mut refused) = (0, Report::default(), Vec::new());
        loop {
            let scan = cmd("SCAN").arg(cursor).arg("MATCH").arg(&matcher.glob).arg("COUNT").arg(PAGE).take();
            let (next, keys): (u64, Vec<Vec<u8>>) = link.ask(&scan).await?;
            let targets =
                keys.iter().filter(|key| matcher.matches(key)).map(|key| Target::key(key)).collect();
            for (target, failure) in self.remove(targets, throttle, &mut report).await {
                match failure {
                    Failure::Refused(_) if refused.len() < PAGE => {
                        refused.push((target.name.into(), failure))
                    }
                    Failure::Refused(_) if matcher.prefixes.len() == 1 => {}
                    failure => return Err(failure),
                }
            }
            if next == 0 {
                return Ok((report.removed, refused));
            }
            cursor = next;
        }
    }
}

enum Keys {
    Stayed,
    MayHaveMoved,
}

/// Whether a slot is being moved, or a primary won't say.
async fn is_migrating(layout: &Layout) -> bool {
    let answers = layout
        .shards
        .iter()
        .map(async |shard| shard.node.link().await?.ask::<String>(cmd("CLUSTER").arg("NODES")).await);
    join_all(answers)
        .await
        .iter()
        .any(|nodes| !nodes.as_ref().is_ok_and(|nodes| !nodes.contains("->-") && !nodes.contains("-<-")))
}

struct Matcher<'a> {
    /// Sorted, and without those that start with another.
    prefixes: Vec<&'a [u8]>,
    /// Lets Redis leave out the keys that lack what all the prefixes share.
    glob: Vec<u8>,
}

impl<'a> Matcher<'a> {
    fn new(prefixes: &'a [Key]) -> Self {
        let mut prefixes: Vec<&[u8]> =
            prefixes.iter().map(|prefix| &**prefix).filter(|prefix| !prefix.is_empty()).collect();
        prefixes.sort_unstable();
        prefixes.dedup_by(|longer, shorter| longer.starts_with(shorter));
        let (first, last) =
            (prefixes.first().copied().unwrap_or_default(), prefixes.last().copied().unwrap_or_default());
        let shared = first.iter().zip(last).take_while(|(a, b)| a == b);
        let literal = shared
            .flat_map(|(&byte, _)| b"*?[]\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
        Self { glob: literal.chain(*b"*").collect(), prefixes }
    }

    fn matches(&self, key: &[u8]) -> bool {
        let after = self.prefixes.partition_point(|prefix| *prefix <= key);
        after > 0 && key.starts_with(self.prefixes[after - 1]) && !key.starts_with(MARKER_PREFIX.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn glob_characters_are_literal() {
        assert_eq!(Matcher::new(&[Key::from(r"a*[b]?\1"), Key::from(r"a*[b]?\2")]).glob, br"a\*\[b\]\?\\*");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn matches_just_the_keys_that_start_with_a_prefix(
            prefixes in prop::collection::vec("[ab]{1,4}".prop_map(Key::from), 1..6),
            key in "[ab]{0,6}",
        ) {
            let expected = prefixes.iter().any(|prefix| key.as_bytes().starts_with(prefix));
            prop_assert_eq!(Matcher::new(&prefixes).matches(key.as_bytes()), expected);
        }
    }
}
