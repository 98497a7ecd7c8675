//! Services' ranges that change, and values that a restore left with two Services.

use std::{error::Error as _, time::Duration};

use futures::future::join_all;
use lbaddr::{
    cluster::{Effect, ErrorKind, MasterService, Services},
    range::{self, Snapshot},
    store::{self, Store},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    plane::*,
    support::{Fault, LATENCY, range},
};

const IPS: &str = "/lbaddr/ranges/serviceips";
const PORTS: &str = "/lbaddr/ranges/servicenodeports";

fn at(name: &str, ip: &str, node_port: i32) -> k8s_openapi::api::core::v1::Service {
    service(name, json!({"type": "NodePort", "clusterIP": ip, "ports": entries(&[(80, "TCP", node_port)])}))
}

impl Plane {
    async fn cidrs(&self) -> Vec<String> {
        let ranges = self.stored_ranges().await.unwrap();
        ranges.iter().filter_map(|(_, range)| Some(range.cidr()?.to_string())).collect()
    }

    /// Puts back a backup of one range, taken while it was empty.
    async fn restore_empty(&self, key: &str, spec: &str) {
        let version = self.link.shared.get(key).await.unwrap().unwrap().version;
        self.link
            .shared
            .put(key, &Snapshot::new(range(spec)).to_protobuf(), Some(version), None)
            .await
            .unwrap();
    }

    /// `a` and `b` both have 10.0.0.5 and 30005.
    async fn duplicate(&self) {
        self.create(at("a", "10.0.0.5", 30005)).await.unwrap();
        self.restore_empty(IPS, "10.0.0.0/28").await;
        self.restore_empty(PORTS, "30000-30009").await;
        self.create(at("b", "10.0.0.5", 30005)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_range_is_widened_under_live_creates_and_no_service_changes() {
    let plane = Plane::with(&["10.0.0.48/29"]).await;
    MasterService::new("10.0.0.49".parse().unwrap()).ensure(&plane).await.unwrap();
    for index in 0..5 {
        plane
            .create(node_port_service(&format!("old{index}"), &[(80, "TCP", 0), (81, "TCP", 0)]))
            .await
            .unwrap();
    }
    let before = plane.list(None).await.unwrap();

    let create_ten = async |replica| {
        let (services, mut created, mut refused) = (plane.peer(), 0, 0);
        while created < 10 {
            match services
                .create(node_port_service(&format!("r{replica}-{created}"), &[(80, "TCP", 0)]))
                .await
            {
                Ok(_) => created += 1,
                Err(error) if error.kind() == ErrorKind::Full => refused += 1,
                Err(error) => panic!("{error}"),
            }
        }
        refused
    };
    let widen = async {
        for spec in ["10.0.0.32/27", "29990-30009", "29990-30099", "10.0.0.0/26"] {
            sleep(15 * LATENCY).await;
            assert_eq!(plane.resize(range(spec)).await, Ok(true));
        }
    };
    let (refusals, ()) = tokio::join!(join_all((0..4).map(create_ten)), widen);
    assert!(refusals.iter().all(|refused| *refused > 0));

    // The first IP of the range is another now.
    assert_eq!(MasterService::new("10.0.0.1".parse().unwrap()).ensure(&plane).await, Ok(Effect::Unchanged));
    let after = plane.list(None).await.unwrap();
    assert!(after.len() == 46 && before.iter().all(|service| after.contains(service)));
    plane.assert_no_duplicate_or_leak().await;

    let restarted = plane.peer();
    assert_eq!(restarted.initialize().await, Ok(false));
    restarted.repair(Duration::ZERO).await.unwrap();
    assert_eq!(restarted.link.writes(), 0);
}

#[tokio::test(start_paused = true)]
async fn shrinking_past_a_service_names_it_even_if_the_bitmap_has_lost_it() {
    let plane = Plane::new().await;
    plane.create(at("web", "10.0.0.12", 30009)).await.unwrap();
    plane.restore_empty(PORTS, "30000-30009").await;
    for (spec, words) in [
        ("10.0.0.0/29", "serviceips: values in use would be left out: 10.0.0.12 (default/web)"),
        ("30000-30008", "30009 (default/web)"),
        ("10.0.0.12/30", "at least 8 addresses"),
        ("0-40000", "from 1 to 65535"),
    ] {
        let error = plane.resize(range(spec)).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error}");
    }
    assert_eq!(kind(plane.dry_run().resize(range("10.0.0.0/24")).await), ErrorKind::Invalid);
    assert_eq!(
        kind(Plane::with(&["10.0.0.0/28"]).await.resize(range("fd00::/112")).await),
        ErrorKind::Invalid
    );
    plane.resize(range("10.0.0.8/29")).await.unwrap();
    plane.resize(range("fd00::/112")).await.unwrap();
    assert_eq!(plane.cidrs().await, ["10.0.0.8/29", "fd00::/112"]);
}

#[tokio::test(start_paused = true)]
async fn a_further_cidr_is_used_once_the_first_is_full_and_removed_once_it_is_empty() {
    let plane = Plane::with(&["10.0.0.0/29"]).await;
    let (replica, further) = (plane.peer(), range("9.0.0.0/29"));
    replica.create(service("s0", json!({}))).await.unwrap();
    assert_eq!((plane.add_cidr(further).await, plane.add_cidr(further).await), (Ok(true), Ok(false)));
    for index in 1..12 {
        let created = replica.create(service(&format!("s{index}"), json!({}))).await.unwrap().object;
        assert_eq!(created.spec.unwrap().cluster_ip.unwrap().starts_with("9."), index >= 6);
    }
    let full = replica.dry_run().create(service("more", json!({}))).await.unwrap_err();
    assert!(full.to_string().contains("10.0.0.0/29 (with 9.0.0.0/29) is full"), "{full}");
    for (_, report) in Services::open(plane.link.peer()).await.unwrap().repair(Duration::ZERO).await.unwrap()
    {
        assert_eq!(report, Default::default());
    }
    plane.assert_no_duplicate_or_leak().await;

    for index in 6..12 {
        let error = plane.remove_cidr(further).await.unwrap_err();
        assert!(error.to_string().contains(&format!("(default/s{index})")), "{error}");
        replica.delete(&name(&format!("s{index}"))).await.unwrap();
    }
    assert_eq!((plane.remove_cidr(further).await, plane.remove_cidr(further).await), (Ok(true), Ok(false)));
    assert_eq!(fields(replica.create(at("late", "9.0.0.1", 0)).await), ["spec.clusterIPs"]);
    let bytes = plane.link.get(IPS).await.unwrap().unwrap().value;
    assert_eq!(Snapshot::decode(&bytes).unwrap().to_protobuf(), bytes);
}

#[tokio::test(start_paused = true)]
async fn cidrs_never_overlap_and_a_resize_joins_those_that_it_covers() {
    let plane = Plane::with(&["10.0.0.0/28"]).await;
    let rival = plane.peer();
    let added = tokio::join!(plane.add_cidr(range("10.0.1.0/24")), rival.add_cidr(range("10.0.1.0/25")));
    assert!(added.0.is_ok() != added.1.is_ok());
    plane.add_cidr(range("10.9.0.0/28")).await.unwrap();
    plane.create(at("a", "10.0.1.7", 0)).await.unwrap();
    plane.resize(range("10.9.0.0/24")).await.unwrap();
    plane.resize(range("10.0.0.0/23")).await.unwrap();
    assert_eq!(plane.cidrs().await, ["10.0.0.0/23", "10.9.0.0/24"]);
    plane.assert_no_duplicate_or_leak().await;

    plane.delete(&name("a")).await.unwrap();
    plane.remove_cidr(range("10.0.0.0/23")).await.unwrap();
    assert_eq!(rival.cidrs().await, ["10.9.0.0/24"]);
    assert!(plane.remove_cidr(range("10.9.0.0/24")).await.unwrap_err().to_string().contains("the only CIDR"));
    assert_eq!(kind(plane.add_cidr(range("1-9")).await), ErrorKind::Invalid);
    for third in 1..=16 {
        assert_eq!(plane.add_cidr(range(&format!("10.1.{third}.0/24"))).await.is_ok(), third < 16);
    }
}

#[tokio::test(start_paused = true)]
async fn a_range_that_grows_over_a_stray_value_does_not_hand_it_out() {
    let plane = Plane::new().await;
    plane.add_cidr(range("10.1.0.0/28")).await.unwrap();
    plane.resize(range("30000-30099")).await.unwrap();
    plane.create(at("stray", "10.1.0.5", 30050)).await.unwrap();
    plane.restore_empty(IPS, "10.0.0.0/28").await;
    plane.restore_empty(PORTS, "30000-30009").await;

    plane.add_cidr(range("10.1.0.0/28")).await.unwrap();
    plane.resize(range("30000-30099")).await.unwrap();
    plane.assert_no_duplicate_or_leak().await;
}

#[tokio::test(start_paused = true)]
async fn values_that_two_services_share_stay_taken_until_both_let_go() {
    for (is_reported, is_update) in [(true, false), (true, true), (false, false), (false, true)] {
        let plane = Plane::new().await;
        if is_reported {
            // This process has made its own check, so it has only repair's note to go by.
            plane.create(greedy("earlier")).await.unwrap();
            plane.delete(&name("earlier")).await.unwrap();
        }
        plane.duplicate().await;
        if is_reported {
            assert_eq!(plane.peer().repair(Services::DEFAULT_GRACE).await.unwrap()[2].1.duplicates.len(), 1);
        }
        match is_update {
            true => plane.update(service("a", json!({"type": "ExternalName", "externalName": "db"}))).await,
            false => plane.delete(&name("a")).await,
        }
        .unwrap();
        assert_eq!(plane.assert_no_duplicate().await.len(), 2);
        plane.delete(&name("b")).await.unwrap();
        assert_eq!(plane.allocated().await.len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_in_deleting_one_of_two_services_never_frees_the_others_values() {
    for fault in [Fault::Refused, Fault::Lost, Fault::Unacknowledged] {
        for call in 0.. {
            let plane = Plane::new().await;
            plane.duplicate().await;
            plane.link.fail_after(call, fault);
            if plane.delete(&name("a")).await.is_err() {
                // It is not found if the first delete landed.
                let _ = plane.delete(&name("a")).await;
            }
            assert_eq!(plane.assert_no_duplicate().await.len(), 2);
            if plane.link.has_fault_left() {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_first_delete_of_a_process_lists_the_services() {
    let plane = Plane::new().await;
    for lists in [true, false] {
        plane.create(greedy("a")).await.unwrap();
        plane.delete(&name("a")).await.unwrap();
        assert_eq!(plane.link.calls().contains(&"list"), lists);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_leads_to_its_cause() {
    let plane = Plane::new().await;
    plane.create(at("a", "10.0.0.5", 0)).await.unwrap();
    let taken = plane.create(at("b", "10.0.0.5", 0)).await.unwrap_err();
    assert!(matches!(taken.source().unwrap().downcast_ref(), Some(range::Error::AlreadyAllocated(_))));

    plane.link.fail_after(0, Fault::Refused);
    let refused = plane.get(&name("a")).await.unwrap_err();
    let cause: &store::Error = refused.source().unwrap().downcast_ref().unwrap();
    assert_eq!(cause.kind(), store::ErrorKind::Unavailable);
}
