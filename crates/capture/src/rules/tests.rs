use super::*;
use crate::rules::Cell::{Null, Unknown, Value};

fn rules(toml: &str) -> Result<Rules, Error> {
    Rules::new([toml::from_str(&format!("table = 'shop.users'\n{toml}")).unwrap()])
}

/// Cells are in the order in which the rule first names its columns.
fn change(toml: &str, old: Option<&[Cell]>, new: Option<&[Cell]>) -> Outcome {
    let (rules, mut outcome) = (rules(toml).unwrap(), Outcome::default());
    let text = |_, raw: &[u8]| Ok(String::from_utf8(raw.into()).unwrap());
    rules.all().for_each(|rule| rule.apply("shop.users", old, new, text, &mut outcome));
    outcome
}

#[test]
fn fills_every_kind_of_target_from_both_rows() {
    let rule = r#"keys = ["{{user:{id}}}:profile", "email:{email:lower}"]
                  fields = { "org:{org}" = ["{id}"] }
                  prefixes = ["search:{org}:"]
                  tags = ["users"]"#;
    let (old, new) = ([Value(b"1"), Value(b"A@x"), Value(b"7")], [Value(b"1"), Value(b"b@x"), Value(b"8")]);
    assert_eq!(
        change(rule, Some(&old), Some(&new)).intent.to_json(),
        r#"{"keys":["{user:1}:profile","email:a@x","email:b@x"],"fields":{"org:7":["1"],"org:8":["1"]},"#
            .to_owned()
            + r#""prefixes":["search:7:","search:8:"],"tags":["users"]}"#
    );
}

#[test]
fn a_null_builds_no_key_and_an_unknown_is_reported() {
    let rule = "keys = ['user:{id}', 'email:{email}']";
    let null = change(rule, None, Some(&[Value(b"1"), Null]));
    assert_eq!(null, Outcome { intent: Intent::key("user:1"), problem: None });
    let unknown = change(rule, Some(&[Value(b"1"), Unknown("is lost")]), Some(&[Value(b"1"), Value(b"b")]));
    assert_eq!(unknown.intent, Intent::keys(["user:1", "email:b"]));
    assert_eq!(
        unknown.problem.unwrap(),
        "email:{email} can't be built for shop.users: the column email is lost"
    );
}

#[test]
fn an_update_counts_unless_the_listed_columns_are_known_to_be_unchanged() {
    let rule = "keys = ['user:{id}']\ncolumns = ['name']";
    let count = |old: [Cell; 2], new: [Cell; 2]| change(rule, Some(&old), Some(&new)).intent.len();
    assert_eq!(count([Value(b"1"), Value(b"a")], [Value(b"1"), Value(b"a")]), 0);
    assert_eq!(count([Value(b"1"), Value(b"a")], [Value(b"1"), Null]), 1);
    assert_eq!(count([Value(b"1"), Value(b"a")], [Value(b"2"), Value(b"a")]), 2);
    assert_eq!(count([Value(b"1"), Unknown("")], [Value(b"1"), Unknown("")]), 1);
    assert_eq!(change(rule, None, Some(&[Value(b"1"), Null])).intent.len(), 1);
    assert!(change("keys = ['{id}']\non = ['delete']", None, Some(&[Value(b"1")])).intent.is_empty());
}

#[test]
fn a_template_with_no_column_is_deleted_by_every_insert_and_delete() {
    for rule in ["keys = ['count']", "keys = ['count']\ncolumns = []"] {
        assert_eq!(change(rule, None, Some(&[])).intent, Intent::key("count"));
        assert_eq!(change(rule, Some(&[]), None).intent, Intent::key("count"));
    }
    assert_eq!(change("keys = ['count']", Some(&[]), Some(&[])).intent, Intent::key("count"));
}

#[test]
fn writes_keys_as_java_serializes_them() {
    let rule = "serializer = 'java'\nkeys = ['u:{id}']\nprefixes = ['list:{id}:']";
    let intent = change(rule, None, Some(&[Value("é\0😀".as_bytes())])).intent;
    assert_eq!(intent.keys, [Key::from(b"\xac\xed\0\x05t\0\x0cu:\xc3\xa9\xc0\x80\xed\xa0\xbd\xed\xb8\x80")]);
    assert!(
        intent.covers(&java::serialize("list:é\0😀:page1"))
            && !intent.covers(&java::serialize("list:2:page1"))
    );
}

#[test]
fn clearing_takes_the_keys_that_a_template_can_make_and_no_others() {
    let rule = r#"keys = ["user:{id}", "e.mail:{email}", "count"]
                  fields = { "org:{id}:members" = ["{email}"] }
                  prefixes = ["{id}:search:"]
                  tags = ["{id}"]
                  types = { id = "int", email = "text" }"#;
    let Outcome { intent, problem } = rules(rule).unwrap().clear("shop.users");
    assert_eq!(problem, None);
    for key in ["user:42", "user:-1", "e.mail:a:b", "count", "org:1:members", "7:search:x", "unstale:tag:7"] {
        assert!(intent.covers(key.as_bytes()), "{key}");
    }
    for key in
        ["user:session:9", "user:", "user:42:cart", "exmail:a", "counts", "a:search:x", "unstale:tag:org"]
    {
        assert!(!intent.covers(key.as_bytes()), "{key}");
    }
    let java = rules("serializer = 'java'\nkeys = ['u:{id}']\ntypes.id = 'int'").unwrap().clear_all().intent;
    assert!(java.covers(&java::serialize("u:12345678")) && !java.covers(&java::serialize("u:x")));
}

#[test]
fn clearing_says_what_it_had_to_leave() {
    for (template, sql) in [("{id}", "int"), ("{id}:{id}", "int"), ("{id}:profile", "text")] {
        let outcome = rules(&format!("keys = ['{template}']\ntypes.id = '{sql}'")).unwrap().clear_all();
        assert!(outcome.intent.is_empty() && outcome.problem.unwrap().contains("too loose"), "{template}");
    }
    let untyped = rules("keys = ['user:{id}']").unwrap().clear_all();
    assert!(untyped.intent.covers(b"user:42") && !untyped.intent.covers(b"user:session:9"));
    assert!(untyped.problem.unwrap().contains("`types`"));
}

#[test]
fn table_patterns_are_anchored() {
    for pattern in ["shop_*.user_*", r"^shop_\d+\.user_\d+"] {
        let rules =
            Rules::new([RuleConfig { table: pattern.into(), keys: vec!["a".into()], ..Default::default() }])
                .unwrap();
        let rule = rules.all().next().unwrap();
        let matches = ["shop_03.user_0017", "shop_03._user_0017_gho", "myshop_03.user_1"]
            .map(|name| rule.matches(name));
        assert_eq!(matches, [true, false, false]);
        assert!(rule.may_be_in("shop_1") && !rule.may_be_in("other"));
    }
}

#[test]
fn a_bad_rule_is_refused_with_its_cause() {
    for (rule, cause) in [
        ("", "names no keys"),
        ("keys = ['{user:{id}}']", "literal brace twice"),
        ("keys = ['user:{id']", "no partner"),
        ("keys = ['user:{}']", "no column"),
        ("keys = ['user:{id:hex}']", "unknown style"),
        ("prefixes = ['{name}']", "fixed text"),
        ("keys = ['d:{day}']\ntypes.dya = 'date'", "the column dya"),
        ("keys = ['p:{price}']\ntypes.price = 'double'", "can't be part of a key"),
    ] {
        let error = rules(rule).unwrap_err().to_string();
        assert!(error.starts_with("the rule for shop.users: ") && error.contains(cause), "{error}");
    }
}
