//! Whatever decodes as a snapshot counts its values rightly, and survives both encodings.
#![no_main]

use lbaddr::range::Snapshot;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(snapshot) = Snapshot::decode(bytes) else { return };
    assert_eq!(snapshot.used() + snapshot.free(), snapshot.range().size());
    assert_eq!(snapshot.values().filter(|value| snapshot.has(*value)).count(), snapshot.used());
    for encoded in [snapshot.to_protobuf(), snapshot.to_json().into_bytes()] {
        assert_eq!(Snapshot::decode(&encoded).unwrap(), snapshot);
    }
});
