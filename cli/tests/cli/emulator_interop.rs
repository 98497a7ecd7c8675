//! Google's own clients accept the fake cloud.

use lbaddr::compute::{Address, Backend, Endpoint, Instance, Kind, Resource, Update};
use lbaddr_fakes::{FakeCloud, Hop, sample};

use crate::{
    cloud::ServedCloud,
    google_tools::{Gcloud, Tofu},
    tutorial,
};

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn gcloud_creates_lists_describes_and_deletes_addresses() {
    let served = ServedCloud::start();
    served.cloud.set_operation_delay(std::time::Duration::from_millis(50));
    served.cloud.set_page_size(1);
    let gcloud = Gcloud::new(&served);
    let create = "addresses create --region us-central1 --subnet default --addresses 10.128.0.9";
    gcloud.compute(&format!("{create} dns")).ok();
    gcloud.compute(&format!("{create} twin")).fails(1, &["IP '10.128.0.9' is already being used"]);
    gcloud.compute("addresses create --region us-central1 public web").ok();

    assert_eq!(gcloud.compute("addresses list --format value(name)").ok(), "dns\npublic\nweb");
    let by_ip = "addresses list --regions us-central1 --filter address=10.128.0.9 --format value(name)";
    assert_eq!(gcloud.compute(by_ip).ok(), "dns");
    let described = gcloud.compute("addresses describe dns --region us-central1 --format json").json();
    let fields =
        ["address", "addressType", "purpose", "status"].map(|field| described[field].as_str().unwrap());
    assert_eq!(fields, ["10.128.0.9", "INTERNAL", "GCE_ENDPOINT", "RESERVED"]);

    gcloud.compute("addresses delete dns --region us-central1").ok();
    gcloud.compute("addresses delete dns --region us-central1").fails(1, &["was not found"]);
    gcloud.compute("addresses delete public web --region us-central1").ok();
    assert_eq!(served.cloud.all::<Address>(), []);
}

fn add_balancer(cloud: &FakeCloud) {
    let group = cloud.add(sample::endpoint_group("orders")).unwrap().link;
    cloud.edit(&group, &Update::attach(vec![Endpoint::new("vm-1".parse().unwrap())])).unwrap();
    let mut service = sample::backend_service("orders", "orders");
    service.backends = vec![Backend::new(group)];
    let parts: [Resource; 5] = [
        sample::internal_address("orders", Some("10.128.0.50")).into(),
        sample::health_check("orders").into(),
        service.into(),
        sample::forwarding_rule("orders", "orders", Some("10.128.0.50")).into(),
        sample::firewall("orders").into(),
    ];
    parts.into_iter().for_each(|part| drop(cloud.add(part).unwrap()));
}

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn gcloud_lists_and_describes_every_part_of_a_balancer() {
    let served = ServedCloud::start();
    add_balancer(&served.cloud);
    let gcloud = Gcloud::new(&served);
    let (region, zone) = ("--region us-central1", "--zone us-central1-a");
    for (group, place, field, value) in [
        ("addresses", region, "status", "IN_USE"),
        ("forwarding-rules", region, "IPAddress", "10.128.0.50"),
        ("backend-services", region, "backends[0].balancingMode", "CONNECTION"),
        ("health-checks", region, "tcpHealthCheck.port", "80"),
        ("firewall-rules", "", "sourceRanges", "10.0.0.0/8"),
        ("network-endpoint-groups", zone, "size", "1"),
    ] {
        let table = gcloud.compute(&format!("{group} list"));
        assert!(table.ok().lines().nth(1).is_some_and(|row| row.starts_with("orders ")), "{table:#?}");
        assert_eq!(
            gcloud.compute(&format!("{group} describe orders {place} --format value({field})")).ok(),
            value
        );
    }
    let endpoints = gcloud.compute(&format!("network-endpoint-groups list-network-endpoints orders {zone}"));
    assert!(endpoints.ok().contains("vm-1") && endpoints.ok().contains("10.128.0.2"), "{endpoints:#?}");
    served.cloud.set_healthy(&sample::link(Kind::Instance, "vm-1"), false);
    assert!(
        gcloud.compute(&format!("backend-services get-health orders {region}")).ok().contains("UNHEALTHY")
    );
}

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn gcloud_adds_a_network_a_subnet_and_a_vm_to_another_project() {
    let served = ServedCloud::start();
    let gcloud = Gcloud::new(&served);
    let in_host = |arguments: &str| gcloud.compute(&format!("{arguments} --project host")).ok().to_owned();
    in_host("networks create shared --subnet-mode custom");
    in_host("networks subnets create prod --network shared --range 10.9.0.0/24 --region us-central1");
    in_host(
        "instances create db --zone us-central1-a --subnet prod --private-network-ip 10.9.0.7 --no-address",
    );
    assert_eq!(in_host("instances list --format value(name,networkInterfaces[0].networkIP)"), "db\t10.9.0.7");
}

#[test]
#[ignore = "needs OpenTofu; run scripts/interop"]
fn opentofu_applies_plans_nothing_and_destroys() {
    let served = ServedCloud::start();
    let address = r#"resource "google_compute_address" "orders" {
        name         = "orders"
        address_type = "INTERNAL"
        subnetwork   = "default"
        address      = "10.128.0.50"
        labels       = { team = "ledger" }
    }"#;
    let tofu = Tofu::new(&served, address);
    tofu.run("apply -auto-approve").ok();
    let address: Address = served.cloud.find(&sample::link(Kind::Address, "orders")).unwrap();
    assert_eq!((address.ip, address.labels["team"].as_str()), ("10.128.0.50".parse().ok(), "ledger"));

    assert!(tofu.run("plan -detailed-exitcode").ok().contains("No changes"));
    tofu.run("destroy -auto-approve").ok();
    assert_eq!(served.cloud.all::<Address>(), []);
}

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn gcloud_builds_the_balancer_of_the_tutorials_and_changes_it() {
    let served = ServedCloud::start();
    let gcloud = Gcloud::new(&served);
    let outcome = |port| tutorial::trace(&served.cloud, port).to_string();
    tutorial::build_with_gcloud(&gcloud);
    assert_eq!([80, 8008].map(outcome), ["reaches vm-a, vm-c"; 2]);
    assert_eq!(tutorial::trace(&served.cloud, 81).stop(), Some(Hop::Rule));

    let (region, zone) = ("--region us-central1", "--zone us-central1-a");
    let members = gcloud.compute(&format!(
        "instance-groups unmanaged list-instances ig-a {zone} --format value(instance,status)"
    ));
    assert_eq!(members.ok(), "vm-a\tRUNNING");
    gcloud.compute(&format!("instances remove-tags vm-a {zone} --tags probed")).ok();
    assert_eq!(outcome(80), "reaches vm-c");
    gcloud
        .compute(&format!(
            "backend-services update be-ilb {region} --enable-logging --logging-sample-rate 0.1"
        ))
        .ok();
    gcloud
        .compute(&format!(
            "backend-services update be-ilb {region} --no-enable-logging --connection-draining-timeout 20"
        ))
        .ok();
    gcloud.compute(&format!("instance-groups unmanaged remove-instances ig-a {zone} --instances vm-a")).ok();
    assert_eq!(served.cloud.departures()[0].drained_for.as_secs(), 20);

    let hop = "--next-hop-ilb fr-ilb --next-hop-ilb-region us-central1";
    gcloud
        .compute(&format!("routes create hop --network lb-network --destination-range 0.0.0.0/1 {hop}"))
        .ok();
    gcloud.compute(&format!("forwarding-rules delete fr-ilb {region}")).fails(1, &["routes/hop"]);
    gcloud.compute(&format!("instances create plain {zone}")).ok();
    let plain: Instance = served.cloud.find(&sample::link(Kind::Instance, "plain")).unwrap();
    assert_eq!(plain.network_interfaces[0].subnetwork, Some(sample::subnet_link("default")));
}

#[test]
#[ignore = "needs OpenTofu; run scripts/interop"]
fn opentofu_builds_the_balancer_of_the_tutorials_plans_nothing_and_destroys_it() {
    let served = ServedCloud::start();
    let before = served.cloud.all::<Resource>();
    let tofu = Tofu::new(&served, &[tutorial::FOUNDATION, tutorial::BALANCER].concat());
    tofu.run("apply -auto-approve").ok();
    assert_eq!(tutorial::trace(&served.cloud, 8008).to_string(), "reaches vm-a, vm-c");
    assert!(tofu.run("plan -detailed-exitcode").ok().contains("No changes"));
    tofu.run("destroy -auto-approve").ok();
    assert_eq!(served.cloud.all::<Resource>(), before);
}
