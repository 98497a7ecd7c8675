//! A CIDR with host bits has two readings, and a person who typed one is asked which they meant.

use crate::{
    range::{on, scratch_store},
    repository::{Repository, entry},
};

#[test]
fn a_cidr_with_host_bits_is_refused_with_both_readings() {
    let repository = Repository::new();
    for (keys, readings) in [
        ("sourceRanges: [10.0.0.0/8, 10.128.0.4/3]", ["10.128.0.4/32", "0.0.0.0/3"]),
        ("sourceRanges: 'fd20::1/12'", ["fd20::1/128", "fd20::/12"]),
        ("ipFrom: 10.128.4.9/26", ["10.128.4.9/32", "10.128.4.0/26"]),
        ("ip: 'fd20:0:0:1::5/96'", ["fd20:0:0:1::5/128", "fd20:0:0:1::/96"]),
    ] {
        let ran = repository.lbaddr_with_input("ilb apply -f -", &entry("orders", keys));
        ran.fails(2, &["<stdin>:4: ", readings[0], readings[1]]);
    }
    repository.lbaddr("hold a --from 10.128.4.9/26").fails(2, &["10.128.4.9/32", "10.128.4.0/26"]);
    repository.lbaddr("ilb status a --from fd20::5/96").fails(2, &["fd20::5/128", "fd20::/96"]);
    assert_eq!(repository.served.cloud.calls().len(), 0);

    let (_folder, store) = scratch_store();
    for command in [
        "range init r",
        "range resize r",
        "service init --cidr",
        "service resize",
        "service add-cidr",
        "service remove-cidr",
    ] {
        on(&store, &format!("{command} 10.0.0.7/24")).fails(2, &["10.0.0.7/32", "10.0.0.0/24"]);
    }
}
