//! Load balancers that are adopted, moved and abandoned while they serve.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{Arc, Mutex},
};

use lbaddr::{
    compute::{Address, BackendService, Firewall, ForwardingRule, HealthCheck, Kind, Link, ResourceId},
    ilb::{Error, Id, Provisioner, Retention, Spec},
    internal::Import,
};
use lbaddr_fakes::{Connection, FakeCloud, Fault, Verb, sample};

use crate::{gke::Capture, support::*, wish::provisioner};

const VMS: &str = "backends: {instances: [us-central1-a/vm-1, us-central1-b/vm-2]}";

fn of(cloud: &FakeCloud, owner: &str) -> Provisioner {
    provisioner(cloud).owner(parse(owner)).replace(false).allow_interruption(false).build()
}

fn spec(keys: &str) -> Spec {
    Spec::parse(format!("{{{keys}}}").as_bytes()).unwrap().remove(0)
}

fn id(name: &str) -> Id {
    Id::from(parse::<lbaddr::compute::ResourceName>(name))
}

fn rules(cloud: &FakeCloud) -> Vec<(Link, Option<ResourceId>)> {
    cloud.all::<ForwardingRule>().into_iter().map(|rule| (rule.link, rule.id)).collect()
}

fn parts(cloud: &FakeCloud) -> BTreeSet<String> {
    let links = rules(cloud).into_iter().map(|(link, _)| link);
    let links = links
        .chain(cloud.all::<Address>().into_iter().map(|part| part.link))
        .chain(cloud.all::<BackendService>().into_iter().map(|part| part.link))
        .chain(cloud.all::<HealthCheck>().into_iter().map(|part| part.link))
        .chain(cloud.all::<Firewall>().into_iter().map(|part| part.link))
        .chain(cloud.all::<lbaddr::compute::EndpointGroup>().into_iter().map(|part| part.link));
    links.map(|link| link.describe()).collect()
}

/// Returns the changes after which a port of a present rule was not served.
fn watch(cloud: &FakeCloud) -> Arc<Mutex<Vec<String>>> {
    let connections = cloud.all::<ForwardingRule>().into_iter().map(|rule| {
        let client = ip(if rule.ip.unwrap().is_ipv4() { "10.128.0.200" } else { "fd20:0:0:1:0:99::" });
        let is_udp = rule.protocol.as_ref().is_some_and(|protocol| protocol.as_str() == "UDP");
        (if is_udp { Connection::udp } else { Connection::tcp })(
            client,
            rule.ip.unwrap(),
            rule.ports[0].first(),
        )
    });
    let connections: Vec<_> = connections.collect();
    assert!(connections.iter().all(|connection| cloud.trace(connection).is_served()));
    let cuts = Arc::<Mutex<Vec<String>>>::default();
    let seen = cuts.clone();
    cloud.after_change(move |cloud, change| {
        let cut =
            connections.iter().map(|connection| cloud.trace(connection)).filter(|trace| !trace.is_served());
        seen.lock().unwrap().extend(cut.map(|trace| format!("{change:?}: {trace}")));
    });
    cuts
}

/// An entry for the capture's first Service, with backends of our own.
async fn adopting(cloud: &FakeCloud, capture: &Capture) -> String {
    let status = capture.services[0]["status"]["loadBalancer"]["ingress"].as_array().unwrap();
    let ips: Vec<IpAddr> = status.iter().map(|ingress| ip(ingress["ip"].as_str().unwrap())).collect();
    let mut rules = cloud.all::<ForwardingRule>();
    rules.retain(|rule| ips.contains(&rule.ip.unwrap()));
    let service: BackendService = cloud.find(rules[0].backend_service.as_ref().unwrap()).unwrap();
    let probed = cloud.find::<HealthCheck>(&service.health_checks[0]).unwrap().effective_port().unwrap();
    let names: Vec<_> = rules.iter().map(|rule| rule.link.name().as_str()).collect();
    let import = Import::rules(cloud, &cloud.region(), [rules[0].link.name().clone()]).await.unwrap();
    assert!(import.skipped.is_empty(), "{:?}", import.skipped);
    let firewalls = &serde_json::json!(import.entries[0].spec)["adoptFirewallRules"];
    format!(
        "name: web, adopt: {names:?}, adoptFirewallRules: {firewalls}, ports: [{}], {VMS}, \
         healthCheck: {{port: {probed}, path: /healthz}}",
        rules[0].ports[0]
    )
}

#[tokio::test(start_paused = true)]
async fn the_controllers_balancers_are_adopted_in_place_and_deleted_without_what_is_shared() {
    for capture in Capture::all() {
        let (cloud, name) = (FakeCloud::new(), capture.name);
        capture.replay(&cloud);
        let (before, cuts, keys) = (rules(&cloud), watch(&cloud), adopting(&cloud, &capture).await);
        let plan = of(&cloud, "us").plan(&spec(&keys)).await.unwrap();
        assert!(
            plan.warnings.iter().any(|warning| warning.to_string().contains("Kubernetes controller")),
            "{name}"
        );

        let applied = of(&cloud, "us").ensure(&spec(&keys)).await.unwrap();
        assert_eq!((rules(&cloud), &*cuts.lock().unwrap()), (before.clone(), &vec![]), "{name}");
        assert_eq!(
            cloud.all::<Address>().iter().filter_map(|address| address.ip).collect::<BTreeSet<_>>(),
            BTreeSet::from_iter(applied.ips)
        );
        let without_adopt = format!("name: web, {}", &keys[keys.find(" ports:").unwrap()..]);
        for keys in [&keys, &without_adopt] {
            without_writes(&cloud, of(&cloud, "us").ensure(&spec(keys))).await.unwrap();
        }
        let again = without_writes(
            &cloud,
            of(&cloud, "them").ensure(&spec(&keys.replace("name: web", "name: other"))),
        )
        .await;
        refused(again, &["not ours", "\"us\""]);
        let check: HealthCheck = cloud
            .all::<HealthCheck>()
            .into_iter()
            .find(|check| check.link.name().as_str().starts_with("web-"))
            .unwrap();
        assert_eq!(check.check_interval_sec, Some(8), "{name}");

        cloud.clear_hooks();
        of(&cloud, "us").delete(&id("web"), Retention::ByLabel).await.unwrap();
        let cuts = watch(&cloud);
        assert_eq!(
            (rules(&cloud).len(), cuts.lock().unwrap().len()),
            (capture.services.len() - 1, 0),
            "{name}"
        );
        let count = |noun: &str| parts(&cloud).iter().filter(|part| part.starts_with(noun)).count();
        let (shared, neighbours) = (usize::from(name != "ccm-local"), capture.services.len() - 1);
        assert_eq!(
            [count("address"), count("backend service"), count("health check")],
            [0, neighbours, shared],
            "{name}"
        );
        assert_eq!(
            count("firewall"),
            neighbours + shared * if name.contains("dual") { 2 } else { 1 },
            "{name}: {:?}",
            parts(&cloud)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_fails_once_makes_an_adoption_leave_out_no_part() {
    let (capture, mut outcomes) = (Capture::all().next().unwrap(), BTreeSet::new());
    for call in 0..40 {
        let cloud = FakeCloud::new();
        capture.replay(&cloud);
        let spec = spec(&adopting(&cloud, &capture).await);
        cloud.fail_call(call, Fault::Refuse);
        _ = of(&cloud, "us").ensure(&spec).await;
        cloud.clear_faults();
        of(&cloud, "us").ensure(&spec).await.unwrap();
        outcomes.insert(parts(&cloud));
    }
    assert_eq!(outcomes.len(), 1, "{outcomes:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_later_rule_of_an_adopted_name_is_not_ours() {
    let (cloud, capture) = (FakeCloud::new(), Capture::all().next().unwrap());
    capture.replay(&cloud);
    let keys = adopting(&cloud, &capture).await;
    of(&cloud, "us").ensure(&spec(&keys)).await.unwrap();
    let mut rule: ForwardingRule = cloud.all().remove(0);
    cloud.remove(&rule.link).unwrap();
    (rule.ip, rule.labels) = (None, Default::default());
    let rule = cloud.add(rule).unwrap();

    let plan = of(&cloud, "us").plan(&spec(&keys)).await.unwrap();
    assert!(plan.warnings.iter().any(|warning| warning.to_string().contains("is not adopted")));
    assert!(plan.steps.iter().all(|step| step.resource != rule.link));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_adopted_is_refused_before_any_write() {
    let cloud = FakeCloud::new();
    Capture::all().next().unwrap().replay(&cloud);
    let first: ForwardingRule = cloud.all().remove(0);
    let mut second = first.clone();
    (second.link, second.ip) = (sample::link(Kind::ForwardingRule, "second"), None);
    cloud.add(second).unwrap();
    of(&cloud, "them").ensure(&spec(&format!("name: theirs, ports: 80, {VMS}"))).await.unwrap();
    let first = first.link.name();
    for (keys, words) in [
        ("adopt: absent".into(), "does not exist"),
        ("adopt: theirs".into(), "not ours"),
        (format!("adopt: {first}"), "second uses it too"),
        (format!("adopt: [{first}, second]"), "on another IP"),
        ("movedFrom: absent".into(), "no load balancer absent"),
    ] {
        let spec = spec(&format!("name: web, ports: 80, {VMS}, {keys}"));
        refused(without_writes(&cloud, of(&cloud, "us").ensure(&spec)).await, &[words]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_keeps_rules_and_ip_with_any_fault_and_only_one_owner_can_delete() {
    let ports = "ports: [80, 53/udp]";
    for (name, owner) in [("new", "us"), ("old", "them")] {
        let moved = spec(&format!("name: {name}, movedFrom: old, {ports}, {VMS}"));
        let serving = async || {
            let cloud = FakeCloud::new();
            for offer in ["", "movedTo: them, "] {
                of(&cloud, "us").ensure(&spec(&format!("name: old, {offer}{ports}, {VMS}"))).await.unwrap();
            }
            cloud.clear_calls();
            cloud
        };
        let cloud = serving().await;
        let count = parts(&cloud).len();
        of(&cloud, owner).ensure(&moved).await.unwrap();
        let writes: Vec<_> = cloud
            .calls()
            .iter()
            .enumerate()
            .filter(|(_, call)| call.is_write())
            .map(|(index, _)| index)
            .collect();
        for (call, fault) in writes.into_iter().flat_map(|call| [(call, Fault::Refuse), (call, Fault::Hang)])
        {
            let cloud = serving().await;
            let (before, cuts) = (rules(&cloud), watch(&cloud));
            cloud.fail_call(call, fault.clone());
            unless_it_hangs(of(&cloud, owner).ensure(&moved)).await;
            let context = format!("{name}: {fault:?} at {}", cloud.calls()[call]);
            let has_rules = async |owner, name| {
                of(&cloud, owner)
                    .get(&id(name))
                    .await
                    .unwrap()
                    .is_some_and(|found| !found.frontends.is_empty())
            };
            assert!(!(has_rules("us", "old").await && has_rules(owner, name).await), "{context}");

            of(&cloud, owner).ensure(&moved).await.unwrap();
            without_writes(&cloud, of(&cloud, owner).ensure(&moved)).await.unwrap();
            drop(without_writes(&cloud, of(&cloud, "us").delete(&id("old"), Retention::Delete)).await);
            assert_eq!(
                (rules(&cloud), parts(&cloud).len(), &*cuts.lock().unwrap()),
                (before, count, &vec![]),
                "{context}"
            );
            of(&cloud, owner).delete(&id(name), Retention::ByLabel).await.unwrap();
            assert_eq!(parts(&cloud), BTreeSet::new(), "{context}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_balancer_moves_on_and_back_and_is_edited_on_the_way() {
    let cloud = FakeCloud::new();
    let us = of(&cloud, "us");
    let ips = us.ensure(&spec(&format!("name: a, ports: 80, retainAddress: true, {VMS}"))).await.unwrap().ips;
    let cuts = watch(&cloud);
    for (name, former, ports) in
        [("b", "a", "[80, 443]"), ("c", "b", "[80, 53/udp]"), ("a", "c", "80"), ("d", "a", "80")]
    {
        let keys = format!("ports: {ports}, forwarding: additive, retainAddress: true, {VMS}");
        assert_eq!(
            us.ensure(&spec(&format!("name: {name}, movedFrom: {former}, {keys}"))).await.unwrap().ips,
            ips
        );
        without_writes(&cloud, us.ensure(&spec(&format!("name: {name}, {keys}")))).await.unwrap();
        without_writes(&cloud, us.delete(&id(former), Retention::Delete)).await.unwrap();
    }
    assert_eq!(*cuts.lock().unwrap(), [""; 0]);
    refused(
        us.ensure(&spec(&format!("name: a, ports: 80, {VMS}"))).await,
        &["taken over by load balancer d"],
    );

    assert_eq!(us.delete(&id("d"), Retention::ByLabel).await.unwrap().retained, ips);
    assert_eq!(us.ensure(&spec(&format!("name: d, ports: 80, {VMS}"))).await.unwrap().ips, ips);
    us.delete(&id("d"), Retention::ByLabel).await.unwrap();
    assert_eq!(parts(&cloud), BTreeSet::new());
}

#[tokio::test(start_paused = true)]
async fn moved_from_takes_nothing_once_the_balancer_exists() {
    let cloud = FakeCloud::new();
    for name in ["old", "new"] {
        of(&cloud, "us").ensure(&spec(&format!("name: {name}, ports: 80, {VMS}"))).await.unwrap();
    }
    let plan =
        of(&cloud, "us").plan(&spec(&format!("name: new, movedFrom: old, ports: 80, {VMS}"))).await.unwrap();
    assert!(plan.is_empty() && plan.warnings[0].to_string().contains("is ignored"));
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_balancer_serves_on_is_never_deleted_and_can_be_adopted_again() {
    for (name, owner) in [("web", "us"), ("other", "them")] {
        let cloud = FakeCloud::new();
        let us = of(&cloud, "us");
        let keys = format!("ports: 80, {VMS}");
        us.ensure(&spec(&format!("name: web, {keys}"))).await.unwrap();
        let (before, cuts) = (parts(&cloud), watch(&cloud));
        cloud
            .fail_once(|call| call.is(Verb::SetLabels, Kind::ForwardingRule) && is_step(call), Fault::Refuse);
        us.abandon(&id("web")).await.unwrap_err();
        without_writes(&cloud, us.delete(&id("web"), Retention::Delete)).await.unwrap();

        let given_up = us.abandon(&id("web")).await.unwrap();
        assert_eq!((given_up.iter().map(Link::describe).collect(), parts(&cloud)), (before.clone(), before));
        without_writes(&cloud, us.delete(&id("web"), Retention::Delete)).await.unwrap();
        refused(
            without_writes(&cloud, us.ensure(&spec(&format!("name: web, {keys}")))).await,
            &["abandoned", "adopt"],
        );
        assert!(matches!(us.abandon(&id("absent")).await, Err(Error::NotFound { .. })));

        let adopted = spec(&format!("name: {name}, adopt: web, {keys}"));
        of(&cloud, owner).ensure(&adopted).await.unwrap();
        without_writes(&cloud, of(&cloud, owner).ensure(&adopted)).await.unwrap();
        assert_eq!(*cuts.lock().unwrap(), [""; 0]);
        of(&cloud, owner).delete(&id(name), Retention::ByLabel).await.unwrap();
        assert_eq!(parts(&cloud), ["address web".into()].into(), "the reservation had become the user's");
    }
}

#[tokio::test(start_paused = true)]
async fn an_adopted_rule_keeps_a_name_that_is_meant_for_another_protocol() {
    let cloud = FakeCloud::new();
    let us = of(&cloud, "us");
    let keys = format!("{VMS}, healthCheck: {{port: 80}}, forwarding: additive");
    us.ensure(&spec(&format!("name: dns, ports: 53/udp, {keys}"))).await.unwrap();
    let name = rules(&cloud)[0].0.name().clone();
    let both = spec(&format!("name: {name}, movedFrom: dns, ports: [53, 53/udp], {keys}"));
    us.ensure(&both).await.unwrap();
    without_writes(&cloud, us.ensure(&both)).await.unwrap();
    assert_eq!(rules(&cloud).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn firewall_rules_that_replace_adopted_ones_have_their_priority() {
    let cloud = FakeCloud::new();
    of(&cloud, "us").ensure(&spec(&format!("name: old, ports: 80, {VMS}"))).await.unwrap();
    for firewall in cloud.all::<Firewall>() {
        cloud.write_json("PATCH", &firewall.link.to_string(), &serde_json::json!({"priority": 900})).unwrap();
    }
    of(&cloud, "us").ensure(&spec(&format!("name: new, movedFrom: old, ports: 80, {VMS}"))).await.unwrap();
    assert_eq!(Vec::from_iter(cloud.all().iter().map(Firewall::effective_priority)), [900, 900]);
}

#[tokio::test(start_paused = true)]
async fn a_move_that_stops_at_once_fails_a_delete_and_can_be_undone() {
    let cloud = FakeCloud::new();
    let us = of(&cloud, "us");
    us.ensure(&spec(&format!("name: old, ports: 80, {VMS}"))).await.unwrap();
    cloud.fail_once(|call| call.is(Verb::Insert, Kind::HealthCheck), Fault::Refuse);
    us.ensure(&spec(&format!("name: new, movedFrom: old, ports: 80, {VMS}"))).await.unwrap_err();
    refused(without_writes(&cloud, us.delete(&id("old"), Retention::ByLabel)).await, &["new", "unfinished"]);

    us.ensure(&spec(&format!("name: old, movedFrom: new, ports: 80, {VMS}"))).await.unwrap();
    us.delete(&id("old"), Retention::ByLabel).await.unwrap();
    assert_eq!(parts(&cloud), BTreeSet::new());
}

#[tokio::test(start_paused = true)]
async fn a_group_that_another_balancer_uses_is_not_adopted() {
    let cloud = FakeCloud::new();
    let theirs = spec(&format!("name: theirs, ports: 80, {VMS}"));
    of(&cloud, "them").ensure(&theirs).await.unwrap();
    let (mut service, mut rule): (BackendService, ForwardingRule) =
        (cloud.all().remove(0), cloud.all().remove(0));
    (service.link, service.description) = (sample::link(Kind::BackendService, "by-hand"), String::new());
    (rule.link, rule.description, rule.ip) =
        (sample::link(Kind::ForwardingRule, "by-hand"), String::new(), None);
    rule.backend_service = Some(cloud.add(service).unwrap().link);
    cloud.add(rule).unwrap();

    let ours = spec(
        "name: ours, adopt: by-hand, ports: 80, sourceRanges: 0.0.0.0/0, backends: {instances: us-central1-c/vm-3}",
    );
    of(&cloud, "us").ensure(&ours).await.unwrap();
    without_writes(&cloud, of(&cloud, "them").ensure(&theirs)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn backends_that_the_users_own_firewall_leaves_out_are_refused() {
    let cloud = FakeCloud::new();
    let rule = serde_json::json!({"name": "web", "allowed": [{"IPProtocol": "tcp"}], "targetTags": ["web"]});
    cloud.write_json("POST", "projects/demo/global/firewalls", &rule).unwrap();
    cloud.set_tags(&parse("projects/demo/zones/us-central1-a/instances/vm-1"), &["web"]).unwrap();
    let on =
        |vm| spec(&format!("name: web, ports: 80, manageFirewall: false, backends: {{instances: {vm}}}"));
    of(&cloud, "us").ensure(&on("us-central1-a/vm-1")).await.unwrap();
    refused(
        without_writes(&cloud, of(&cloud, "us").ensure(&on("us-central1-b/vm-2"))).await,
        &["leave out", "vm-2"],
    );
}
