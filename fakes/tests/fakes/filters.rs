//! Both grammars of filter.

use lbaddr::compute::{Address, AddressService, Filter};
use lbaddr_fakes::{FakeCloud, ListFilter, sample};
use proptest::prelude::*;
use serde_json::json;

fn matches(filter: &str) -> Option<bool> {
    let address = json!({
        "name": "orders-vip", "address": "10.0.0.5", "prefixLength": 96, "description": "a \"b\" (c)",
        "labels": { "team": "ledger" }, "users": ["one", "two"], "nics": [{ "ip": "a" }, { "ip": "b" }],
    });
    filter.parse::<ListFilter>().ok().map(|filter| filter.matches(&address))
}

#[test]
fn patterns_match_the_whole_field() {
    for (filter, expected) in [
        (r"address eq 10\.0\.0\.5", true),
        (r"address eq 10\.0\.0", false),
        ("address eq 10.0.0.5", true),
        (r#"address eq ".*\b10\.0\.0\.5\b.*""#, true),
        ("name eq 'cart|orders.*'", true),
        ("name eq cart|orders", false),
        ("name eq (cart|orders)-vip", true),
        ("name ne .*vip", false),
        (r"(name eq (cart|orders)-.*) (description eq .*\(c\))", true),
        ("(name eq orders.*)(address ne 10.*)", false),
        ("missing eq .*", true),
    ] {
        assert_eq!(matches(filter), Some(expected), "{filter}");
    }
}

#[test]
fn comparisons_combine_with_or_binding_tighter_than_and() {
    for (filter, expected) in [
        ("", true),
        (r#"address = "10.0.0.5""#, true),
        ("address = 10.0.0..", false),
        ("name != orders*", false),
        (r#"description = "a \"b\" (c)""#, true),
        ("prefixLength < 100", true),
        ("prefixLength >= 97", false),
        ("labels.team:*", true),
        ("labels.owner:*", false),
        ("labels:team users:two nics.ip=b", true),
        ("(name = a) OR (name = orders-vip)", true),
        ("name = a AND name = b OR name = orders-vip", false),
        ("((name = a) (name = b)) OR NOT (name = a)", true),
    ] {
        assert_eq!(matches(filter), Some(expected), "{filter}");
    }
}

#[test]
fn malformed_mixed_and_oversized_filters_are_refused() {
    let deep = format!("{}a = b{}", "(".repeat(33), ")".repeat(33));
    let long = format!("name = {}", "a".repeat(9000));
    let bad = [
        "name",
        "name =",
        "= a",
        "(a = b",
        "a = b)",
        "a = 'b",
        "a eq [",
        "a eq 'b)(c'",
        "a eq (b{999}){999}",
    ];
    for filter in bad.into_iter().chain(["(a eq b) (c = d)", "(a eq b) OR (c eq d)", &deep, &long]) {
        assert_eq!(matches(filter), None, "{filter}");
    }
}

proptest! {
    #[test]
    fn no_text_makes_the_parser_panic(filter in r#"(name|eq|ne|OR|AND|NOT|[ ()"'\\=<!:.*|é-]){0,24}"#) {
        matches(&filter);
    }

    /// Wrapping a pattern in a group takes it off the path that needs no regular expression.
    #[test]
    fn plain_patterns_agree_with_regular_expressions(pattern in r"(a|b|-|\\\.|\.\*|\|){1,6}", name in "[ab.-]{0,4}") {
        let resource = json!({ "name": name });
        let [plain, grouped] = [format!("name eq '{pattern}'"), format!("name eq '({pattern})'")]
            .map(|filter| filter.parse::<ListFilter>().unwrap().matches(&resource));
        prop_assert_eq!(plain, grouped);
    }

    #[test]
    fn indexes_find_what_a_scan_would(
        names in prop::collection::btree_set("[ab](-?[ab]){0,2}", 0..12),
        asked in prop::collection::vec("[ab](-?[ab]){0,2}", 1..3),
        host in 5..20u8,
        by_ip: bool,
    ) {
        let cloud = FakeCloud::new();
        cloud.set_page_size(2);
        names.iter().for_each(|name| drop(cloud.add(sample::internal_address(name, None)).unwrap()));
        let ip = [10, 128, 0, host].into();
        let filter = Filter::all().names(asked.iter().map(|name| name.parse().unwrap()));
        let filter = if by_ip { filter.ips([ip]) } else { filter.prefix(asked[0].parse().unwrap()) };

        let mut expected = cloud.all::<Address>();
        expected.retain(|address| {
            let name = address.link.name().to_string();
            asked.contains(&name) || if by_ip { address.ip == Some(ip) } else { name.starts_with(&asked[0]) }
        });
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        prop_assert_eq!(runtime.block_on(cloud.list_addresses(&cloud.region(), &filter)).unwrap(), expected);
    }
}
