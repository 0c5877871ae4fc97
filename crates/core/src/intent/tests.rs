use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn cause(json: &[u8]) -> String {
    Intent::from_json(json).unwrap_err().to_string()
}

#[test]
fn reads_every_kind_of_target() {
    let json = br#"{"keys": ["user:42", {"base64": "rO0="}], "fields": {"cart:7": ["sku-1"]},
                    "prefixes": ["search:"], "tags": ["org:7"]}"#;
    let expected = Intent::keys([Key::from("user:42"), Key::from(b"\xac\xed")])
        .and(Intent::field("cart:7", "sku-1"))
        .and(Intent::prefix("search:"))
        .and(Intent::tag("org:7"));
    assert_eq!(Intent::from_json(json), Ok(expected));
}

#[test]
fn a_hash_whose_key_is_not_text_is_listed() {
    let json = r#"{"fields":[{"key":{"base64":"rO0="},"fields":["a"]}]}"#;
    assert_eq!(Intent::field(b"\xac\xed", "a").to_json(), json);
}

#[test]
fn repeated_members_lose_nothing() {
    let json = br#"{"keys":["a"],"keys":["b"],"tags":null,"fields":{"h":["x"],"h":["y"]}}"#;
    let expected = Intent::keys(["a", "b"]).and(Intent::field("h", "x")).and(Intent::field("h", "y"));
    assert_eq!(Intent::from_json(json), Ok(expected));
}

#[test]
fn a_byte_order_mark_and_line_ends_are_ignored() {
    assert_eq!(Intent::from_json("\u{feff}{\"keys\":[\"a\"]} \r\n".as_bytes()), Ok(Intent::key("a")));
}

#[test]
fn errors_name_their_cause() {
    assert!(cause(b"").contains("empty"));
    assert!(cause(b"user:42").contains("not JSON"));
    assert!(cause(b"{\"keys\":[\"\xff\"]}").contains("not UTF-8 (at byte 10)"));
    assert!(cause(br#"{"key":"a"}"#).contains("unknown field `key`, expected one of `keys`"));
    assert!(cause(br#"{"keys":[42]}"#).contains("expected a string"));
    assert!(cause(br#"{"keys":[{"base64":"!"}]}"#).contains("bad base64"));
    assert!(cause(br#"[["a"]]"#).contains("expected an object"));
    assert!(cause(br#"{"keys":[],"fields":{"h":[]}}"#).contains("names no key"));
    assert!(cause(br#"{"keys":["a"],"prefixes":[""]}"#).contains("empty prefix"));
    assert!(cause(br#"{"patterns":[{"prefix":"a","rest":"("}]}"#).contains("unclosed group"));
}

#[test]
fn errors_are_short_and_printable_whatever_they_quote() {
    let cause = cause(format!(r#"{{"\u001b[2J{}":1}}"#, "x".repeat(100_000)).as_bytes());
    assert!(cause.len() < 400 && !cause.contains('\x1b'), "{cause}");
}

#[test]
fn covers_what_it_deletes() {
    let intent =
        Intent::key("a").and(Intent::field("h", "f")).and(Intent::prefix("p*")).and(Intent::tag("t"));
    for key in ["a", "h", "p*1", "unstale:tag:t"] {
        assert!(intent.covers(key.as_bytes()), "{key}");
    }
    for key in ["ab", "f", "p1", "t"] {
        assert!(!intent.covers(key.as_bytes()), "{key}");
    }
}

fn intents() -> impl Strategy<Value = Intent> {
    let key = || prop_oneof![".{1,12}".prop_map(Key::from), vec(any::<u8>(), 1..12).prop_map(Key::from)];
    let target = prop_oneof![
        key().prop_map(Intent::key),
        (key(), key()).prop_map(|(key, field)| Intent::field(key, field)),
        key().prop_map(Intent::prefix),
        key().prop_map(|prefix| Intent::pattern(Pattern::new(prefix, "[0-9]+").unwrap())),
        key().prop_map(Intent::tag),
    ];
    vec(target, 1..30).prop_map(Intent::from_iter)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn json_round_trips(intent in intents()) {
        prop_assert_eq!(Intent::from_json(intent.to_json().as_bytes()), Ok(intent));
    }

    #[test]
    fn damaged_json_is_refused_or_valid(intent in intents(), at: prop::sample::Index, byte: u8) {
        let mut json = intent.to_json().into_bytes();
        *at.get_mut(&mut json) = byte;
        if let Ok(read) = Intent::from_json(&json) {
            prop_assert_eq!(read.validate(), Ok(()));
        }
    }

    #[test]
    fn parts_fit_and_add_up(intent in intents(), max_bytes in 0..600usize) {
        let parts = intent.clone().split(max_bytes);
        prop_assert!(parts.iter().all(|part| part.len() == 1 || part.to_json().len() <= max_bytes));
        prop_assert_eq!(Intent::from_iter(parts), intent);
    }
}
