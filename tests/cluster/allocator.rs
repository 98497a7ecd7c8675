//! Ranges, and the allocator in memory.

use std::collections::BTreeSet;

use lbaddr::range::{Allocator, Error, Range, Snapshot, Value};
use proptest::prelude::*;

use crate::support::{range, value};

#[test]
fn ranges_have_kubernetes_values_and_bands() {
    for (text, stored, first, last, size, band) in [
        ("10.0.0.0/24", "10.0.0.0/24", "10.0.0.1", "10.0.0.254", 254, 16),
        (" 10.0.3.9/22\n", "10.0.0.0/22", "10.0.0.1", "10.0.3.254", 1022, 64),
        ("10.96.0.0/12", "10.96.0.0/12", "10.96.0.1", "10.111.255.254", 1_048_574, 256),
        ("10.0.0.0/27", "10.0.0.0/27", "10.0.0.1", "10.0.0.30", 30, 16),
        ("10.0.0.0/28", "10.0.0.0/28", "10.0.0.1", "10.0.0.14", 14, 0),
        ("255.255.255.255/30", "255.255.255.252/30", "255.255.255.253", "255.255.255.254", 2, 0),
        ("FD00:0::/120", "fd00::/120", "fd00::1", "fd00::ff", 255, 16),
        ("fd00::/108", "fd00::/108", "fd00::1", "fd00::ffff", 65_535, 256),
        ("30000-32767", "30000-32767", "30000", "32767", 2768, 86),
        ("30000+2767", "30000-32767", "30000", "32767", 2768, 86),
        (" 030080 ", "30080-30080", "30080", "30080", 1, 0),
        ("1-16", "1-16", "1", "16", 16, 0),
        ("1-17", "1-17", "1", "17", 17, 16),
        ("0-65535", "0-65535", "0", "65535", 65_536, 128),
    ] {
        let range = range(text);
        assert_eq!((range.to_string().as_str(), range.size(), range.static_band()), (stored, size, band));
        assert_eq!((range.first(), range.last()), (Some(value(first)), Some(value(last))), "{text}");
        assert!(range.contains(value(first)) && range.contains(value(last)));
    }
}

#[test]
fn the_empty_range_is_always_full() {
    let allocator = Allocator::new(range(""));
    assert!(matches!(allocator.allocate_next(), Err(Error::Full { free: 0, .. })));
    assert!(matches!(allocator.allocate(0), Err(Error::NotInRange { .. })));
    assert_eq!(Snapshot::decode(&allocator.snapshot().to_protobuf()).unwrap().range(), range(""));
}

#[test]
fn a_bad_range_is_refused_with_its_cause() {
    for (texts, cause) in [
        (&["10.0.0.0/11", "0.0.0.0/0"][..], "too wide: the limit is /12"),
        (&["fd00::/107", "::/0"], "too wide: the limit is /108"),
        (&["10.0.0.0/31", "10.0.0.0/32", "fd00::/128"], "too narrow"),
        (&["10.0.0.0/33", "10.0.0/24", "010.0.0.0/24", "10.0.0.0/+24", "10.0.0.0/", "/"], "not a CIDR"),
        (&["::ffff:10.0.0.0/120"], "write it as IPv4"),
        (&["200-100"], "ends before it starts"),
        (&["65536", "1-65536", "65535+1", "1+18446744073709551615"], "past port 65535"),
        (&["1 - 2", "0x10", "1+2-3", "1-2+3", "-1", "+1", "1-", "10.0.0.0", "１-２"], "neither a CIDR"),
    ] {
        for text in texts {
            let error = text.parse::<Range>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}

#[test]
fn a_value_outside_the_range_is_refused_naming_the_range() {
    for (spec, outside) in [
        (
            "10.0.0.0/24",
            &["10.0.0.0", "10.0.0.255", "9.255.255.255", "10.0.1.1", "::ffff:10.0.0.1", "80"][..],
        ),
        ("fd00::/108", &["fd00::", "fd00::1:0", "fd00:0:0:1::1", "10.0.0.1"]),
        ("100-200", &["99", "201", "0.0.0.100"]),
    ] {
        let allocator = Allocator::new(range(spec));
        for text in outside {
            let error = allocator.allocate(value(text)).unwrap_err();
            assert!(error.to_string().starts_with(&format!("{text} is not in the range {spec}")), "{error}");
            assert!(!allocator.release(value(text)) && !allocator.has(value(text)));
        }
        assert_eq!(allocator.used(), 0);
    }
}

#[test]
fn picks_are_random_and_leave_the_static_band_for_last() {
    let allocator = Allocator::new(range("30000-32767"));
    let upper = allocator.allocate_many(2768 - 86).unwrap();
    assert!(upper.iter().all(|port| *port >= Value::Port(30086)) && !upper.is_sorted());
    assert!(allocator.allocate_next().unwrap() < Value::Port(30086));

    allocator.release(32767);
    assert_eq!(allocator.allocate_next(), Ok(Value::Port(32767)));
}

#[test]
fn restore_takes_only_a_snapshot_of_the_same_range() {
    let allocator = Allocator::new(range("100-200"));
    allocator.allocate(150).unwrap();
    let saved = allocator.snapshot();
    allocator.allocate(151).unwrap();

    let error = allocator.restore(Snapshot::new(range("100-201"))).unwrap_err();
    assert!(matches!(error, Error::MismatchedRange { .. }) && allocator.used() == 2);
    allocator.restore(saved.clone()).unwrap();
    assert_eq!(allocator.values(), [Value::Port(150)]);
    assert_eq!(Allocator::from_snapshot(saved).values(), [Value::Port(150)]);
}

#[test]
fn threads_never_get_the_same_value() {
    let allocator = Allocator::new(range("fd00::/112"));
    let drain = || std::iter::from_fn(|| allocator.allocate_next().ok()).collect::<Vec<_>>();
    let taken =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(drain)).map(|thread| thread.join().unwrap()));
    let taken = taken.concat();
    assert_eq!((taken.len(), BTreeSet::from_iter(&taken).len()), (65_535, 65_535));
}

#[derive(Clone, Debug)]
enum Step {
    Allocate(u8),
    Many(usize),
    Release(u8),
    Reload,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        any::<u8>().prop_map(Step::Allocate),
        (0..40_usize).prop_map(Step::Many),
        any::<u8>().prop_map(Step::Release),
        Just(Step::Reload),
    ]
}

proptest! {
    #[test]
    fn the_allocator_agrees_with_a_plain_set(kind in 0..3_usize, steps in prop::collection::vec(step(), 0..120)) {
        let (spec, inside) = [("10.0.0.128/25", 129..=254), ("fd00::80/121", 129..=255), ("60-190", 60..=190)][kind].clone();
        let nth = |n: u8| value(&[format!("10.0.0.{n}"), format!("fd00::{n:x}"), n.to_string()][kind]);
        let (mut allocator, mut model) = (Allocator::new(range(spec)), BTreeSet::new());
        for step in steps {
            match step {
                Step::Allocate(n) => match allocator.allocate(nth(n)) {
                    Ok(()) => prop_assert!(inside.contains(&n) && model.insert(nth(n))),
                    Err(Error::NotInRange { .. }) => prop_assert!(!inside.contains(&n)),
                    Err(error) => prop_assert!(error == Error::AlreadyAllocated(nth(n)) && model.contains(&nth(n))),
                },
                Step::Many(count) => match allocator.allocate_many(count) {
                    Ok(values) => prop_assert!(values.len() == count && values.into_iter().all(|value| model.insert(value))),
                    Err(error) => {
                        let is_full = matches!(error, Error::Full { .. });
                        prop_assert!(is_full && model.len() + count > inside.len());
                    }
                },
                Step::Release(n) => prop_assert_eq!(allocator.release(nth(n)), model.remove(&nth(n))),
                Step::Reload => {
                    allocator = Allocator::from_snapshot(Snapshot::decode(&allocator.snapshot().to_protobuf())?);
                }
            }
            prop_assert_eq!(allocator.values(), Vec::from_iter(model.iter().copied()));
            prop_assert_eq!((allocator.used(), allocator.free()), (model.len(), inside.len() - model.len()));
        }
    }

    #[test]
    fn any_text_parses_or_is_refused(text in "[0-9a-f:./+ -]{0,20}|[0-9]{1,5}[-+][0-9]{1,5}|[f:]{2,6}/1[0-9]{2}|\\PC{0,8}") {
        if let Ok(range) = text.parse::<Range>() {
            prop_assert_eq!(range.to_string().parse(), Ok(range));
            prop_assert!(range.last().is_none_or(|last| range.contains(last)));
        }
    }
}
