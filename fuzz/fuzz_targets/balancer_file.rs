//! No file causes a panic, and one that is accepted means the same in UTF-16 and when it is written back.
#![no_main]

use lbaddr::ilb::Spec;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(specs) = Spec::parse(file) else { return };
    assert!(!specs.is_empty());
    for spec in &specs {
        assert_eq!(Spec::parse(spec.to_yaml().as_bytes()), Ok(vec![spec.clone()]));
    }
    if let Ok(text) = str::from_utf8(file)
        && !text.contains('\0')
    {
        let utf16: Vec<u8> =
            [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        assert_eq!(Spec::parse(&utf16), Ok(specs));
    }
});
