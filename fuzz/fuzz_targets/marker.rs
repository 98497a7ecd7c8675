//! Whatever reads as a marker means the same when it is written again.
#![no_main]

use lbaddr::address::Marker;

libfuzzer_sys::fuzz_target!(|description: &str| {
    let Some(marker) = Marker::parse(description) else { return };
    assert!(marker.service().is_some() || marker.owner().is_some());
    assert_eq!(Marker::parse(&serde_json::to_string(&marker).unwrap()), Some(marker));
});
