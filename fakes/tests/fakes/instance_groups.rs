//! Instance groups, and the VMs in them.

use lbaddr::compute::{
    Backend, BackendService, ComputeService, ErrorKind::*, GroupMember, Instance, InstanceGroup,
    InstanceStatus, Kind, Link, Result,
};
use lbaddr_fakes::{Connection, FakeCloud, sample};
use serde_json::json;

use crate::{
    support::{Rest, fails, ip},
    trace::{VMS, balancer, vm},
};

const ZONE: &str = "demo/zones/us-central1-a";

fn service(name: &str, group: &Link) -> BackendService {
    let mut service = sample::backend_service(name, "web");
    service.backends = vec![Backend::new(group.clone())];
    service
}

#[tokio::test]
async fn vms_are_added_listed_and_removed() {
    let rest = Rest::start().await;
    rest.cloud.set_page_size(1);
    let stopped = rest.cloud.add(sample::vm("stopped", None)).unwrap().link;
    rest.cloud.set_running(&stopped, false).unwrap();
    assert_eq!(rest.outcome(&format!("POST {ZONE}/instanceGroups"), json!({ "name": "vms" })).await, "done");
    let call = |method: &str| format!("POST {ZONE}/instanceGroups/vms/{method}");
    let change = async |method, name| {
        rest.outcome(&call(method), json!({ "instances": [{ "instance": vm(name) }] })).await
    };
    for (method, name, outcome) in [
        ("removeInstances", "vm-1", "sync 400 memberNotFound"),
        ("addInstances", "vm-1", "done"),
        ("addInstances", "vm-1", "sync 400 memberAlreadyExists"),
        ("addInstances", VMS[1], "sync 400 invalid"),
        ("addInstances", "none", "sync 404 notFound"),
        ("addInstances", "stopped", "done"),
    ] {
        assert_eq!(change(method, name).await, outcome, "{method} {name}");
    }
    let group: InstanceGroup = rest.cloud.find(&sample::link(Kind::InstanceGroup, "vms")).unwrap();
    assert_eq!((group.size, group.subnetwork), (2, Some(sample::subnet_link("default"))));
    let members = [
        GroupMember::new(stopped, InstanceStatus::Terminated),
        GroupMember::new(vm("vm-1"), InstanceStatus::Running),
    ];
    assert_eq!(rest.emulator.client().unwrap().list_instances(&group.link).await.unwrap(), members);
    let (_, running) = rest.send(&call("listInstances"), json!({ "instanceState": "RUNNING" })).await;
    assert_eq!(running["items"], json!([{ "instance": vm("vm-1"), "status": "RUNNING" }]));

    assert_eq!(change("removeInstances", "stopped").await, "done");
    assert_eq!(rest.cloud.list_instances(&group.link).await.unwrap(), members[1..]);
}

#[tokio::test]
async fn a_vm_needs_no_subnet_in_the_default_network_and_its_tags_need_their_fingerprint() {
    let rest = Rest::start().await;
    rest.cloud.add(sample::network("lab")).unwrap();
    rest.cloud.add(sample::subnet("lab", "lab", "10.9.0.0/24")).unwrap();
    for (network, outcome) in [("lab", "sync 400 invalid"), ("default", "done")] {
        let vm = json!({ "name": "db", "networkInterfaces": [{ "network": format!("global/networks/{network}") }] });
        assert_eq!(rest.outcome(&format!("POST {ZONE}/instances"), vm).await, outcome);
    }
    let tags = json!({ "items": ["db"], "fingerprint": rest.get(&format!("{ZONE}/instances/db")).await["tags"]["fingerprint"] });
    for outcome in ["done", "sync 412 conditionNotMet"] {
        assert_eq!(rest.outcome(&format!("POST {ZONE}/instances/db/setTags"), tags.clone()).await, outcome);
    }
    // The client asks for only some fields of a VM, and those must be all that it has types for.
    let (client, all) = (rest.emulator.client().unwrap(), lbaddr::compute::Filter::all());
    let listed = client.list(&Kind::Instance, &rest.cloud.region(), &all).await.unwrap();
    let listed: Vec<Instance> = listed.into_iter().map(|vm| vm.try_into().unwrap()).collect();
    let mut stored = rest.cloud.all::<Instance>();
    stored.iter_mut().for_each(|vm| vm.created = None);
    assert_eq!((listed[0].tags.items.as_slice(), &listed), (["db".to_owned()].as_slice(), &stored));
}

#[test]
fn a_vm_is_in_one_load_balanced_group_at_most() {
    let cloud = balancer();
    let [first, second] =
        ["first", "second"].map(|name| cloud.add(sample::instance_group(name)).unwrap().link);
    let join = |group| cloud.add_to_instance_group(group, &vm("vm-1"));
    join(&first).and(join(&second)).unwrap();
    cloud.add(service("one", &first)).and(cloud.add(service("two", &first))).unwrap();
    let is_refused =
        |result: Result<()>| result.unwrap_err().to_string().contains("at most one load-balanced");
    assert!(is_refused(cloud.add(service("three", &second)).map(drop)));
    cloud.remove_from_instance_group(&second, &vm("vm-1")).unwrap();
    cloud.add(service("three", &second)).unwrap();
    assert!(is_refused(join(&second)));
}

fn outcome_through(cloud: &FakeCloud, service: BackendService) -> String {
    let name = cloud.add(service).unwrap().link.name().to_string();
    let rule = cloud.add(sample::forwarding_rule(&name, &name, None)).unwrap();
    cloud.trace(&Connection::tcp(ip("10.0.0.9"), rule.ip.unwrap(), 80)).to_string()
}

#[test]
fn a_regional_group_spans_zones_and_only_its_manager_changes_it() {
    let cloud = balancer();
    let group = cloud.add(sample::regional_instance_group("managed")).unwrap().link;
    VMS[1..].iter().for_each(|name| cloud.add_to_instance_group(&group, &vm(name)).unwrap());
    assert_eq!(outcome_through(&cloud, service("managed", &group)), "reaches vm-2, vm-3");
    let add = json!({ "instances": [{ "instance": vm("vm-1") }] });
    fails(cloud.write_json("POST", &format!("{group}/addInstances"), &add), Invalid, "no method");
}

#[test]
fn a_group_may_reach_the_network_through_a_later_interface() {
    let cloud = balancer();
    let management = cloud.add(sample::network("management")).unwrap().link;
    cloud.add(sample::subnet("management", "management", "10.9.0.0/24")).unwrap();
    let [appliance, plain] = [("appliance", 2), ("plain", 1)].map(|(name, interfaces)| {
        let mut vm = sample::vm(name, None);
        vm.network_interfaces.resize(interfaces, vm.network_interfaces[0].clone());
        vm.network_interfaces[0].subnetwork = Some(sample::subnet_link("management"));
        cloud.add(vm).unwrap().link
    });
    let mut group = sample::instance_group("appliances");
    group.network = Some(management);
    let group = cloud.add(group).unwrap().link;
    fails(cloud.add_to_instance_group(&group, &vm("vm-1")), Invalid, "first interface");
    [&appliance, &plain].iter().for_each(|vm| cloud.add_to_instance_group(&group, vm).unwrap());

    cloud.add(service("unnamed", &group)).unwrap();
    fails(
        cloud.add(sample::forwarding_rule("unnamed", "unnamed", None)),
        Invalid,
        "network of its backend service",
    );
    let mut named = service("named", &group);
    named.network = Some(sample::link(Kind::Network, "default"));
    fails(cloud.add(named.clone()), Invalid, "network of the backend service");
    cloud.remove_from_instance_group(&group, &plain).unwrap();
    assert_eq!(outcome_through(&cloud, named), "reaches appliance");
    fails(cloud.add_to_instance_group(&group, &plain), Invalid, "no interface");
}
