//! The bytes in Redis. docs/cache.md specifies them for other implementations.

use std::time::{Duration, SystemTime};

use unstale_core::unix_millis;

/// No UTF-8 text and no MessagePack starts with 0xC1.
const MAGIC: [u8; 4] = *b"\xc1us1";
const HEAD_BYTES: usize = 21;

pub(crate) type Token = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub(crate) enum Kind {
    Lease = b'L',
    Value = b'V',
    /// A value that is still served while one reader loads its successor.
    Reloading = b'R',
    Tag = b'T',
}

/// What everything that the cache writes starts with, and what each compare-and-set compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Head {
    pub kind: Kind,
    pub token: Token,
}

impl Head {
    pub fn random(kind: Kind) -> Self {
        // Invariant: a token never comes twice. A generator that the host can seed would break that.
        let mut token = Token::default();
        getrandom::fill(&mut token).expect("the system provides random bytes");
        Self { kind, token }
    }

    pub fn to_bytes(self) -> [u8; HEAD_BYTES] {
        let mut bytes = [self.kind as u8; HEAD_BYTES];
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[5..].copy_from_slice(&self.token);
        bytes
    }

    /// The head, and what follows it.
    pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (kind, rest) = bytes.strip_prefix(&MAGIC)?.split_first()?;
        let kind =
            [Kind::Value, Kind::Tag, Kind::Lease, Kind::Reloading].into_iter().find(|k| *k as u8 == *kind)?;
        let (token, rest) = rest.split_first_chunk()?;
        Some((Self { kind, token: *token }, rest))
    }
}

/// The token in a tag's key, unless that holds something else.
pub(crate) fn tag_token(bytes: &[u8]) -> Option<Token> {
    Head::parse(bytes)
        .filter(|(head, rest)| head.kind == Kind::Tag && rest.is_empty())
        .map(|(head, _)| head.token)
}

/// A lease or a value.
#[derive(Debug, PartialEq)]
pub(crate) struct Entry<'a> {
    pub head: Head,
    /// When a reader should reload it, in Unix milliseconds. Only a hint, since clocks differ.
    pub due: i64,
    /// Its tags' tokens, as they were before its load began.
    pub stamp: &'a [Token],
    pub payload: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (head, rest) = Head::parse(bytes).filter(|(head, _)| head.kind != Kind::Tag)?;
        let (due, rest) = rest.split_first_chunk()?;
        let (tags, rest) = rest.split_first_chunk()?;
        let stamp_bytes = (u32::from_be_bytes(*tags) as usize).checked_mul(size_of::<Token>())?;
        let (stamp, payload) = rest.split_at_checked(stamp_bytes)?;
        Some(Self { head, due: i64::from_be_bytes(*due), stamp: stamp.as_chunks().0, payload })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (head, due, tags) = (self.head.to_bytes(), self.due.to_be_bytes(), self.stamp.len() as u32);
        [&head[..], &due, &tags.to_be_bytes(), self.stamp.as_flattened(), self.payload].concat()
    }

    /// How long after `now` it is due, unless it is already.
    pub fn time_left(&self, now: i64) -> Option<Duration> {
        (self.due > now).then(|| Duration::from_millis(self.due.abs_diff(now)))
    }
}

/// The time, in the unit of [`Entry::due`].
pub(crate) fn now() -> i64 {
    unix_millis(SystemTime::now())
}

/// What a reader saw in a key and in the keys of its tags.
#[derive(Default)]
pub(crate) struct Sight {
    /// Empty where the key is missing, or is not a string.
    pub bytes: Vec<u8>,
    pub tokens: Vec<Option<Token>>,
}

impl Sight {
    /// The lease or value, if none of its tags has been invalidated.
    pub fn current(&self) -> Option<Entry<'_>> {
        Entry::parse(&self.bytes)
            .filter(|entry| entry.stamp.iter().copied().map(Some).eq(self.tokens.iter().copied()))
    }

    /// What stood in the place of a head, whoever wrote it.
    pub fn start(&self) -> &[u8] {
        &self.bytes[..self.bytes.len().min(HEAD_BYTES)]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn reads_what_it_wrote_and_nothing_cut_short(token: Token, due: i64, stamp: Vec<Token>, payload: Vec<u8>, cut: usize) {
            let entry = Entry { head: Head { kind: Kind::Value, token }, due, stamp: &stamp, payload: &payload };
            let bytes = entry.to_bytes();
            prop_assert_eq!(Entry::parse(&bytes), Some(entry));
            prop_assert_eq!(Entry::parse(&bytes[..cut % (bytes.len() - payload.len())]), None);
        }

        #[test]
        fn whatever_parses_is_written_back_the_same(start: [u8; 24], tags in 0..4u32, rest: Vec<u8>) {
            let bytes = [&MAGIC[..], b"V", &start, &tags.to_be_bytes(), &rest].concat();
            let expected = (rest.len() >= tags as usize * 16).then(|| bytes.clone());
            prop_assert_eq!(Entry::parse(&bytes).map(|entry| entry.to_bytes()), expected);
        }
    }
}
