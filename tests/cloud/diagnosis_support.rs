//! What the tests of the on-call questions set up.

use std::sync::Arc;

use lbaddr::{
    compute::{Allowed, Backend, BackendService, Firewall, Kind, Link, Region, Scope, Update},
    diagnosis::{Diagnosis, Inspector, Question},
};
use lbaddr_fakes::{FakeCloud, sample};

use crate::support::{add_shared_address, parse};

pub(crate) const LEGACY_IP: &str = "10.128.0.90";
/// The IP of the VM that [`add_europe`] adds.
pub(crate) const IN_EUROPE: &str = "10.132.0.2";

pub(crate) fn inspector(cloud: &FakeCloud) -> Inspector {
    Inspector::new(Arc::new(cloud.clone()), parse("demo"))
}

pub(crate) fn about(target: &str) -> Question {
    Question::new(parse(target))
}

/// The one load balancer that the question is about.
pub(crate) async fn diagnose(cloud: &FakeCloud, question: &Question) -> Diagnosis {
    let mut found = inspector(cloud).status(question).await.unwrap();
    assert_eq!(found.len(), 1, "{question:?}: {found:#?}");
    found.remove(0)
}

pub(crate) fn vm(name: &str) -> Link {
    sample::link(Kind::Instance, name)
}

/// Adds a subnet `europe` of the default network in `europe-west1`, with the VM `europe-west1-b/far`.
pub(crate) fn add_europe(cloud: &FakeCloud) -> Region {
    let region: Region = parse("demo/europe-west1");
    let mut subnet = sample::subnet("europe", "default", "10.132.0.0/20");
    subnet.link = region.link(Kind::Subnetwork, &parse("europe"));
    let mut far = sample::vm("europe-west1-b/far", Some(IN_EUROPE));
    far.network_interfaces[0].subnetwork = Some(cloud.add(subnet).unwrap().link);
    assert_eq!(cloud.add(far).unwrap().link.scope(), &Scope::Zone(parse("europe-west1-b")));
    region
}

/// Adds an instance group with these VMs, which are in one zone.
pub(crate) fn add_group(cloud: &FakeCloud, name: &str, vms: &[&str]) -> Backend {
    let zone = vms[0].split_once('/').unwrap().0;
    let group = cloud.add(sample::instance_group(&format!("{zone}/{name}"))).unwrap().link;
    vms.iter().for_each(|name| cloud.add_to_instance_group(&group, &vm(name)).unwrap());
    Backend::new(group)
}

/// Adds a whole load balancer `legacy` for TCP port 80 on [`LEGACY_IP`], as a person makes one.
pub(crate) fn add_legacy(cloud: &FakeCloud) {
    add_shared_address(cloud, "legacy-ip", LEGACY_IP);
    cloud.add(sample::health_check("legacy")).unwrap();
    let mut service = sample::backend_service("legacy", "legacy");
    service.backends = vec![add_group(cloud, "legacy", &["us-central1-c/vm-3"])];
    cloud.add(service).unwrap();
    cloud.add(sample::forwarding_rule("legacy", "legacy", Some(LEGACY_IP))).unwrap();
    for (name, sources) in
        [("clients", &["10.0.0.0/8"][..]), ("probes", &["35.191.0.0/16", "130.211.0.0/22"])]
    {
        let mut firewall = sample::firewall(&format!("legacy-{name}"));
        firewall.source_ranges = sources.iter().map(|range| parse(range)).collect();
        firewall.destination_ranges = vec![parse(&format!("{LEGACY_IP}/32"))];
        cloud.add(firewall).unwrap();
    }
}

pub(crate) fn denial(name: &str, sources: &str, priority: u16) -> Firewall {
    let mut firewall = sample::firewall(name);
    (firewall.allowed, firewall.denied) = (vec![], vec![Allowed::new("all", vec![])]);
    (firewall.source_ranges, firewall.priority) = (vec![parse(sources)], Some(priority));
    firewall
}

pub(crate) fn edit_firewall(cloud: &FakeCloud, link: &Link, edit: impl FnOnce(&mut Firewall)) {
    let found: Firewall = cloud.find(link).unwrap();
    let mut wanted = found.clone();
    edit(&mut wanted);
    cloud.edit(link, &Update::replace_firewall(&found, &wanted)).unwrap();
}

pub(crate) fn edit_service(cloud: &FakeCloud, link: &Link, edit: impl FnOnce(&mut BackendService)) {
    let found: BackendService = cloud.find(link).unwrap();
    let mut wanted = found.clone();
    edit(&mut wanted);
    cloud.edit(link, &Update::replace_backend_service(&found, &wanted)).unwrap();
}
