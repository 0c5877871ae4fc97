//! Deletes by prefix and pattern: one scan of each primary serves any number of them.

use futures_util::future::join_all;
use redis::cmd;
use unstale_core::{Intent, Key, Pattern};

use crate::delete::Target;
use crate::layout::{Layout, Shard};
use crate::primary::MARKER_PREFIX;
use crate::{Failure, Redis, Report, Throttle};

/// How many keys each SCAN looks at: about a millisecond's work.
const PAGE: usize = 2000;

impl Redis {
    /// Deletes every key that matches a prefix or pattern of the intents and existed when the call began.
    pub async fn delete_matching(&self, intents: &[&Intent], throttle: &Throttle) -> Report {
        let mut report = Report::default();
        if !intents.iter().any(|intent| intent.needs_scan()) {
            return report;
        }
        let matcher = Matcher::new(intents);
        let mut refused = Vec::new();
        // A key that moves from a shard not yet scanned to one that is done escapes a pass, but not the next.
        let failure = match self.pass(&matcher, throttle, &mut report, &mut refused).await {
            Ok(Keys::Stayed) => None,
            Ok(Keys::MayHaveMoved) => self.pass(&matcher, throttle, &mut report, &mut refused).await.err(),
            Err(failure) => Some(failure),
        };
        refused.sort_by(|(a, _), (b, _)| a.cmp(b));
        let refused_under = |prefix: &'_ Key| {
            let start = refused.partition_point(|(key, _)| key < prefix);
            &refused[start..start + refused[start..].partition_point(|(key, _)| key.starts_with(prefix))]
        };
        let failure_of = |(index, intent): (usize, &&Intent)| {
            let by_prefix = intent.prefixes.iter().flat_map(refused_under);
            let by_pattern = intent.patterns.iter().flat_map(|pattern| {
                refused_under(pattern.prefix()).iter().filter(|(key, _)| pattern.matches(key))
            });
            let refusal = by_prefix.chain(by_pattern).next().map(|(_, failure)| failure);
            Some((index, failure.as_ref().or(refusal).filter(|_| intent.needs_scan())?.clone()))
        };
        report.failures = intents.iter().enumerate().filter_map(failure_of).collect();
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
                    Failure::Refused(_) if matcher.prefixes.len() + matcher.patterns.len() == 1 => {}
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
    patterns: Vec<&'a Pattern>,
    /// Lets Redis leave out the keys that lack the start that all of these share.
    glob: Vec<u8>,
}

impl<'a> Matcher<'a> {
    fn new(intents: &[&'a Intent]) -> Self {
        let prefixes = intents.iter().flat_map(|intent| &intent.prefixes);
        let mut prefixes: Vec<&[u8]> =
            prefixes.map(|prefix| &**prefix).filter(|prefix| !prefix.is_empty()).collect();
        prefixes.sort_unstable();
        prefixes.dedup_by(|longer, shorter| longer.starts_with(shorter));
        let mut patterns: Vec<_> = intents.iter().flat_map(|intent| &intent.patterns).collect();
        patterns.sort_unstable_by_key(|pattern| (pattern.prefix(), pattern.rest()));
        patterns.dedup();
        let starts = || prefixes.iter().copied().chain(patterns.iter().map(|pattern| &**pattern.prefix()));
        let (first, last) = (starts().min().unwrap_or_default(), starts().max().unwrap_or_default());
        let shared = first.iter().zip(last).take_while(|(a, b)| a == b);
        let literal = shared
            .flat_map(|(&byte, _)| b"*?[]\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
        Self { glob: literal.chain(*b"*").collect(), prefixes, patterns }
    }

    fn matches(&self, key: &[u8]) -> bool {
        let after = self.prefixes.partition_point(|prefix| *prefix <= key);
        let has_prefix = after > 0 && key.starts_with(self.prefixes[after - 1]);
        (has_prefix || self.patterns.iter().any(|pattern| pattern.matches(key)))
            && !key.starts_with(MARKER_PREFIX.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn glob_characters_are_literal() {
        let intent =
            Intent::prefix(r"a*[b]?\1").and(Intent::pattern(Pattern::new(r"a*[b]?\2", "x").unwrap()));
        assert_eq!(Matcher::new(&[&intent]).glob, br"a\*\[b\]\?\\*");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn matches_just_the_keys_that_start_with_a_prefix(
            prefixes in prop::collection::vec("[ab]{1,4}".prop_map(Key::from), 1..6),
            key in "[ab]{0,6}",
        ) {
            let expected = prefixes.iter().any(|prefix| key.as_bytes().starts_with(prefix));
            let intent: Intent = prefixes.into_iter().map(Intent::prefix).collect();
            prop_assert_eq!(Matcher::new(&[&intent]).matches(key.as_bytes()), expected);
        }
    }
}
