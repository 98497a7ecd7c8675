//! No file causes a panic, and a plan that is accepted is the same when it is written back.
#![no_main]

use lbaddr::internal::SavedPlan;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // The checksum is compared last, so every other check is reached.
    let Ok(plan) = SavedPlan::from_bytes(file) else { return };
    assert_eq!(SavedPlan::from_bytes(&plan.to_bytes().unwrap()), Ok(plan));
});
