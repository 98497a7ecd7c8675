//! Whatever parses as a range or a value prints as the same one, and a range contains its ends.
#![no_main]

use lbaddr::range::{Range, Value};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(value) = text.parse::<Value>() {
        assert_eq!(value.to_string().parse(), Ok(value));
    }
    let Ok(range) = text.parse::<Range>() else { return };
    assert_eq!(range.to_string().parse(), Ok(range));
    assert!(range.static_band() <= range.size());
    assert_eq!(range.first().is_some(), range.size() > 0);
    assert!(range.first().into_iter().chain(range.last()).all(|end| range.contains(end)));
});
