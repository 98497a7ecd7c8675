//! `lbaddr migrate` for a namespace or a cluster, and back. The library's tests have each way in which one Service can fail.

use std::{net::IpAddr, thread};

use kube::ResourceExt;
use lbaddr::compute::{Address, Kind};
use lbaddr_fakes::Verb;
use serde_json::{Value, json};

use super::{
    annotated,
    googles::INTERNAL,
    pages::documented,
    rig::{Rig, eventually},
};
use crate::support::Ran;

const NAMES: [&str; 3] = ["api", "cart", "web"];

fn migrate(rig: &Rig, flags: &str) -> Ran {
    rig.sh(&format!("lbaddr migrate --kubeconfig ~/.kube/config --watch=0s {flags}"))
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn many_services_are_checked_first_and_moved_until_one_fails() {
    let rig = Rig::start(&[]);
    rig.share_as_cloud_provider();
    let ips = NAMES.map(|name| rig.create_googles(name, json!({}), [Value::Null, Value::Null]));
    rig.create_googles("wrong", annotated("lbaddr/settings", "loging: true"), [Value::Null, Value::Null]);
    rig.create("public", json!({"spec": {"loadBalancerClass": null}}));
    let replica = rig.replica(&[]);
    replica.wait_for_log("leading");
    let claimed = || NAMES.map(|name| rig.get(name).unwrap().is_claimed);

    let refused = migrate(&rig, "--all --yes");
    refused.fails(1, &["default/wrong: lbaddr cannot serve it", "nothing was changed", "--except"]);
    let row = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let rows = Vec::from_iter(refused.stdout.lines().map(row));
    assert_eq!((&rows[1], &*rows[4]), (&format!("default/api {} adopt", ips[0]), "default/wrong - refused"));
    assert!(
        rows[5..].concat().contains("as a side effect, open connections end")
            && !refused.stdout.contains("public")
    );
    migrate(&rig, "--all --yes --except default/wrogn").fails(2, &["default/wrogn"]);
    migrate(&rig, "--all --except default/wrong").fails(1, &["no terminal"]);
    migrate(&rig, "--namespace defualt --yes").fails(2, &["no namespace"]);
    assert!(migrate(&rig, "--namespace kube-system --yes").ok().contains("no Service"));
    assert!(rig.sh(&documented("migrating", "--dry-run")).ok().contains("cuts, as a side effect"));
    assert_eq!((claimed(), rig.cloud.writes()), ([false; 3], vec![]));

    // The second cannot have its address.
    rig.cloud.before_call(|cloud, call| {
        if call.is(Verb::Insert, Kind::HealthCheck) {
            cloud.deny(cloud.region().project(), Kind::Address, &[Verb::Insert]);
        }
    });
    let stopped = migrate(&rig, "--all --yes --except default/wrong --at-once=1 -o=json");
    stopped.fails(1, &["default/cart: ", "1 moved, 1 failed, 1 not begun"]);
    let services = serde_json::from_str::<Value>(&stopped.stdout).unwrap()["services"].take();
    let outcomes =
        [0, 1, 2].map(|row| (services[row]["migrated"] == true, services[row]["error"].is_string()));
    assert_eq!((outcomes, claimed()), ([(true, false), (false, true), (false, false)], [true, false, false]));

    rig.cloud.clear_hooks();
    rig.cloud.allow_all();
    rig.patch("wrong", annotated("lbaddr/settings", Value::Null));
    let moved = rig.sh(&format!("{} --yes --watch=0s", documented("migrating", "--namespace")));
    assert_eq!(moved.ok().matches("lbaddr serves it").count(), 3, "{moved:#?}");
    NAMES.iter().zip(ips).for_each(|(name, ip)| rig.assert_migrated(name, &[ip]));
    assert!(migrate(&rig, "--all").ok().contains("no Service is left"));

    one_goes_back_beside_a_running_controller(&rig, ips[1]);
    replica.stop();
    let listed = migrate(&rig, "--back --all --rebuild --dry-run");
    assert!(listed.ok().matches("  rebuild").count() == 3 && listed.stdout.contains("DOWN"), "{listed:#?}");
}

fn one_goes_back_beside_a_running_controller(rig: &Rig, ip: IpAddr) {
    let ran = thread::scope(|scope| {
        let command =
            scope.spawn(|| rig.sh(&format!("{} --yes --timeout=2m", documented("migrating", "--back"))));
        let is_googles = || {
            let (service, ips) = (rig.service("cart"), rig.get("cart").unwrap().ips);
            service.annotations().contains_key(INTERNAL)
                && service.spec.unwrap().load_balancer_class.is_none()
                && ips == [ip]
        };
        eventually(|| is_googles() || command.is_finished(), |is| *is);
        rig.put_googles_backends_back("cart");
        let rule = json!({
            "name": "k8s-fw-a-cart", "description": r#"{"kubernetes.io/service-name":"default/cart"}"#, "sourceRanges": ["0.0.0.0/0"],
            "network": "projects/demo/global/networks/default", "allowed": [{"IPProtocol": "tcp", "ports": ["80"]}],
        });
        rig.cloud.write_json("POST", "projects/demo/global/firewalls", &rule).unwrap();
        command.join().unwrap()
    });
    assert!(ran.ok().contains(&format!("Google's controller serves it on {ip}")), "{ran:#?}");
    let (shown, fields) = (rig.get("cart").unwrap(), rig.service("cart").spec.unwrap());
    assert_eq!(
        (shown.is_claimed, &*shown.reason, fields.load_balancer_ip),
        (false, "", Some(ip.to_string()))
    );
    assert_eq!(rig.parts_of::<Address>("cart")[0].ip, Some(ip));
}
