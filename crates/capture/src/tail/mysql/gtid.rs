//! Places in the binlog, as GTIDs, which hold on every server of a replicated set.

use std::collections::BTreeMap;
use std::fmt;

use mysql_async::{GnoInterval, Sid};
use mysql_common::packets::Tag;

/// Who numbered a transaction: a server's UUID, and a tag that is usually empty.
pub(super) type Origin = ([u8; 16], String);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Gtid {
    MySql { origin: Origin, number: u64 },
    MariaDb { domain: u32, server: u32, number: u64 },
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Position {
    /// Sorted ranges with both ends in them, of which no two touch.
    MySql(BTreeMap<Origin, Vec<(u64, u64)>>),
    /// The server and number of each domain's last transaction.
    MariaDb(BTreeMap<u32, (u32, u64)>),
}

impl Position {
    pub fn parse(text: &str, is_mariadb: bool) -> Option<Self> {
        let mut items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        if is_mariadb {
            let domains = items.map(|item| {
                let mut parts = item.splitn(3, '-');
                Some((
                    parts.next()?.parse().ok()?,
                    (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?),
                ))
            });
            return domains.collect::<Option<_>>().map(Self::MariaDb);
        }
        let mut origins = BTreeMap::<_, Vec<_>>::new();
        items.try_for_each(|item| {
            let mut parts = item.split(':');
            let (uuid, mut tag) = (hex::decode(parts.next()?.replace('-', "")).ok()?.try_into().ok()?, "");
            for part in parts {
                if !part.starts_with(|first: char| first.is_ascii_digit()) {
                    tag = part;
                    continue;
                }
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                origins
                    .entry((uuid, tag.into()))
                    .or_default()
                    .push((first.parse().ok()?, last.parse().ok()?));
            }
            Some(())
        })?;
        Some(Self::MySql(origins))
    }

    pub fn add(&mut self, gtid: &Gtid) {
        match (self, gtid) {
            (Self::MariaDb(domains), &Gtid::MariaDb { domain, server, number }) => {
                domains.insert(domain, (server, number));
            }
            (Self::MySql(origins), Gtid::MySql { origin, number }) => {
                let ranges = origins.entry(origin.clone()).or_default();
                ranges.insert(ranges.partition_point(|range| range.0 < *number), (*number, *number));
                ranges.dedup_by(|later, earlier| {
                    let touches = later.0 <= earlier.1 + 1;
                    earlier.1 = if touches { earlier.1.max(later.1) } else { earlier.1 };
                    touches
                });
            }
            _ => {}
        }
    }

    pub fn contains(&self, origin: &Origin, number: u64) -> bool {
        let Self::MySql(origins) = self else { return false };
        origins
            .get(origin)
            .is_some_and(|ranges| ranges.iter().any(|range| (range.0..=range.1).contains(&number)))
    }

    /// How many of the transactions of `end` it lacks.
    pub fn behind(&self, end: &Self) -> u64 {
        match (self, end) {
            (Self::MariaDb(own), Self::MariaDb(end)) => end
                .iter()
                .map(|(domain, last)| last.1.saturating_sub(own.get(domain).map_or(0, |own| own.1)))
                .sum(),
            (Self::MySql(own), Self::MySql(end)) => {
                let lacking = |origin, &(first, last): &(u64, u64)| {
                    let shared =
                        |range: &(u64, u64)| (range.1.min(last) + 1).saturating_sub(range.0.max(first));
                    last + 1 - first - own.get(origin).into_iter().flatten().map(shared).sum::<u64>()
                };
                end.iter()
                    .flat_map(|(origin, ranges)| ranges.iter().map(move |range| lacking(origin, range)))
                    .sum()
            }
            _ => u64::MAX,
        }
    }

    /// MySQL's set, in the form that asks for the binlog.
    pub fn sids(&self) -> Vec<Sid<'static>> {
        let Self::MySql(origins) = self else { return Vec::new() };
        let sids = origins.iter().map(|((uuid, tag), ranges)| {
            let intervals = ranges.iter().map(|&(first, last)| GnoInterval::new(first, last + 1)).collect();
            Tag::new(tag.clone()).into_iter().fold(Sid::new(*uuid).with_intervals(intervals), Sid::with_tag)
        });
        sids.collect()
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<_> = match self {
            Self::MariaDb(domains) => domains
                .iter()
                .map(|(domain, (server, number))| format!("{domain}-{server}-{number}"))
                .collect(),
            Self::MySql(origins) => (origins.iter())
                .map(|((uuid, tag), ranges)| {
                    let uuid = crate::value::text::uuid(&hex::encode(uuid)).expect("sixteen bytes");
                    let ranges = ranges.iter().map(|(first, last)| format!("{first}-{last}"));
                    let parts = [uuid, tag.clone()].into_iter().filter(|part| !part.is_empty()).chain(ranges);
                    parts.collect::<Vec<_>>().join(":")
                })
                .collect(),
        };
        f.write_str(&items.join(","))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn set_of(numbers: &[u64], tag: &str) -> Position {
        let mut position = Position::parse("", false).unwrap();
        numbers
            .iter()
            .for_each(|&number| position.add(&Gtid::MySql { origin: ([7; 16], tag.into()), number }));
        position
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_set_holds_just_what_was_added(
            own in prop::collection::vec(1..30u64, 0..40),
            end in prop::collection::vec(1..30u64, 0..40),
            tag in "(batch)?",
        ) {
            let position = set_of(&own, &tag);
            prop_assert!((0..32).all(|number| position.contains(&([7; 16], tag.clone()), number) == own.contains(&number)));
            let lacking: BTreeSet<_> = end.iter().filter(|number| !own.contains(number)).collect();
            prop_assert_eq!(position.behind(&set_of(&end, &tag)), lacking.len() as u64);
            prop_assert_eq!(Position::parse(&position.to_string(), false), Some(position));
        }
    }
}
