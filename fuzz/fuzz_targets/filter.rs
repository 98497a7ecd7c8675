//! No filter causes a panic in the fake cloud, when it is parsed or when it is applied.
#![no_main]

use lbaddr_fakes::ListFilter;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(filter) = text.parse::<ListFilter>() else { return };
    let address = serde_json::json!({
        "name": "orders", "address": "10.0.0.5", "prefixLength": 96, "labels": {"team": "é"}, "users": ["a", "b"],
    });
    std::hint::black_box(filter.matches(&address));
});
