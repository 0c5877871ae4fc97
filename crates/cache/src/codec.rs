//! Values as MessagePack, which unlike JSON keeps every float, takes any map key and holds raw bytes.

use rmpv::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::somes::Somes;

/// What `None` encodes to.
pub(crate) const ABSENT: &[u8] = &[0xc0];
/// The start of a one-byte extension, which holds how many `Some`s are around a `nil`.
const SOMES: [u8; 2] = [0xd4, 0];

pub(crate) fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>, rmp_serde::encode::Error> {
    let mut payload = Vec::new();
    // With fields by position, a struct that has changed would decode, wrongly. And the compact forms of
    // addresses and the like don't survive `flatten` or `untagged`.
    value.serialize(&mut rmp_serde::Serializer::new(&mut payload).with_struct_map().with_human_readable())?;
    if payload == ABSENT
        && let Ok(count @ 1..) = value.serialize(Somes(0))
    {
        return Ok([&SOMES[..], &[count]].concat());
    }
    Ok(payload)
}

pub(crate) fn decode<T: DeserializeOwned>(payload: &[u8]) -> Option<T> {
    if let Some(&[count]) = payload.strip_prefix(&SOMES) {
        return T::deserialize(Somes(count)).ok();
    }
    T::deserialize(&mut rmp_serde::Deserializer::from_read_ref(payload).with_human_readable()).ok()
}

/// Whether two payloads differ in more than order, which hash maps and hash sets choose anew each time.
pub(crate) fn differ(a: &[u8], b: &[u8]) -> bool {
    let digest_of = |mut payload| rmpv::decode::read_value(&mut payload).ok().map(|value| digest(&value));
    a != b && digest_of(a) != digest_of(b)
}

fn digest(value: &Value) -> u64 {
    let mix = |a: u64, b: u64| xxhash_rust::xxh3::xxh3_64_with_seed(&a.to_le_bytes(), b);
    match value {
        Value::Array(items) => mix(items.iter().map(digest).fold(0, u64::wrapping_add), 0),
        Value::Map(pairs) => mix(
            pairs.iter().map(|(key, value)| mix(digest(key), digest(value))).fold(0, u64::wrapping_add),
            1,
        ),
        scalar => xxhash_rust::xxh3::xxh3_64(format!("{scalar:?}").as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, HashMap, HashSet};
    use std::net::IpAddr;

    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Event {
        Login { from: IpAddr },
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Flat {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        #[serde(flatten)]
        event: Event,
    }

    #[test]
    fn awkward_types_come_back_the_same() {
        let flat = Flat { note: None, event: Event::Login { from: [10, 0, 0, 1].into() } };
        let value = (flat, BTreeMap::from([((1, 2), u128::MAX)]), Some(f64::INFINITY), 0.1 + 0.2);
        assert_eq!(decode(&encode(&value).unwrap()), Some(value));
        assert_eq!(encode(&None::<Flat>).unwrap(), ABSENT);
    }

    #[test]
    fn each_kind_of_nothing_comes_back_the_same() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Wrapped(Option<()>);
        for value in [None, Some(Wrapped(None)), Some(Wrapped(Some(())))] {
            assert_eq!(decode(&encode(&value).unwrap()), Some(value));
        }
        assert_eq!(decode::<Option<u8>>(&encode(&Some(None::<u8>)).unwrap()), None);
    }

    #[test]
    fn only_content_counts_as_a_difference() {
        let payload = |last| {
            let set = |n| (n..n + 20).collect::<HashSet<u32>>();
            encode(&(0..20).map(|n| (n, set(n))).chain([(20, set(last))]).collect::<HashMap<_, _>>()).unwrap()
        };
        assert!(!differ(&payload(0), &payload(0)));
        assert!(differ(&payload(0), &payload(1)));
        let pairs = |a, b| encode(&BTreeMap::from([("a", a), ("b", b)])).unwrap();
        assert!(differ(&pairs(1, 2), &pairs(2, 1)));
    }
}
