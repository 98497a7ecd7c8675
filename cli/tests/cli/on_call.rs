//! `who`, `ilb list` and `ilb status`.

use lbaddr::compute::{Allowed, Backend, Firewall, Kind, NextHop, Scope};
use lbaddr_fakes::{FakeCloud, Verb, sample};
use serde_json::json;

use crate::{
    audit::Project,
    google_tools::Gcloud,
    support::{Ran, run},
};

fn words(ran: &Ran) -> Vec<String> {
    ran.ok().lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// A rule for port 80 on 10.128.0.90 with an empty group, no reservation and no firewall rule.
fn add_bare_balancer(cloud: &FakeCloud) {
    cloud.add(sample::health_check("legacy")).unwrap();
    let mut service = sample::backend_service("legacy", "legacy");
    service.backends = vec![Backend::new(cloud.add(sample::instance_group("pool")).unwrap().link)];
    cloud.add(service).unwrap();
    cloud.add(sample::forwarding_rule("legacy", "legacy", Some("10.128.0.90"))).unwrap();
}

#[test]
fn an_ip_alone_leads_to_its_owner_and_the_cause() {
    let project = Project::new();
    project.apply("prod", &["orders, ip: 10.128.0.50"]).ok();
    add_bare_balancer(&project.cloud);
    project.cloud.clear_calls();

    let list =
        ["legacy us-central1 10.128.0.90 80 (user) -", "orders us-central1 10.128.0.50 80 prod orders"];
    assert_eq!(words(&project.run("ilb list"))[1..], list);
    let holder = "address orders demo/us-central1 default prod orders orders load balancer orders -";
    assert_eq!(words(&project.run("who 10.128.0.50"))[1], holder);
    assert_eq!(project.run("who 10.128.0.2 -o json").json()["holders"][0]["origin"], "user");
    assert!(project.run("who 10.128.0.99").ok().starts_with("nothing in demo has 10.128.0.99"));
    assert!(
        project.run("ilb status 10.128.0.50 --exit-code").ok().ends_with("nothing is wrong in what was seen")
    );
    assert_eq!(project.cloud.writes(), []);

    let traffic =
        project.cloud.all::<Firewall>().into_iter().find(|one| one.link.name().as_str().contains("-fw-"));
    project.cloud.remove(&traffic.unwrap().link).unwrap();
    project.run("ilb status 10.128.0.50").ok();
    let broken = project.run("ilb status 10.128.0.50 --from 10.128.0.4 --port 80 --exit-code");
    broken.fails(3, &[]);
    for words in ["traffic stops at the hop `clients`", "firewall policies", "owner prod, service orders"] {
        assert!(broken.stdout.contains(words), "{broken:#?}");
    }
    let command = broken.stdout.lines().last().unwrap().replace("FILE", "applied.yaml");
    run(&mut project.shell(&project.command(), &command)).ok();
    project.run("ilb status orders --exit-code").ok();
}

#[test]
fn the_json_keeps_its_released_fields_at_the_top() {
    let project = Project::new();
    project.apply("prod", &["orders, ip: 10.128.0.50"]).ok();
    let status = project.run("ilb status 10.128.0.50 --port 81 -o json").json();
    for (pointer, expected) in [
        ("/name", json!("orders")),
        ("/ips", json!(["10.128.0.50"])),
        ("/retained", json!(false)),
        ("/frontends/0/ports", json!(["80"])),
        ("/backends/0/healthy", json!(true)),
        ("/owner", json!("prod")),
        ("/paths/0/ports", json!(["81"])),
        ("/cause/hop", json!("rule")),
        ("/cause/stopsTraffic", json!(true)),
        ("/others", json!([])),
    ] {
        assert_eq!(status.pointer(pointer), Some(&expected), "{pointer}");
    }
    assert_eq!(["addresses", "parts"].map(|key| status[key].as_array().unwrap().len()), [1, 7]);
}

#[test]
fn what_is_not_found_or_not_read_says_what_to_try() {
    let project = Project::new();
    project.apply("prod", &["orders, ip: 10.128.0.50"]).ok();
    project.run("ilb status orders --owner other").fails(1, &["owner prod", "lbaddr ilb status 10.128.0.50"]);
    project.run("ilb status shop/cart").fails(1, &["no load balancer for shop/cart", "lbaddr ilb list"]);
    project.run("ilb status 10.128.0.2").fails(1, &["lbaddr who 10.128.0.2"]);
    project.run("ilb status orders --from fd20::1").fails(2, &["IPv6"]);
    for bad in
        ["ilb status 10.128.0.256", "ilb status orders --port 0", "who orders", "who 10.0.0.1 --projects a,B"]
    {
        project.run(bad).fails(2, &["not a valid"]);
    }

    let demo = project.cloud.region().project().clone();
    project.cloud.deny(&demo, Kind::Instance, Verb::READS);
    project.run("who 10.128.0.50").fails(0, &["warning: cannot list the instances"]);
    project.run("who 10.128.0.2").fails(1, &["cannot tell"]);
    project.cloud.deny(&demo, Kind::BackendService, &[Verb::GetHealth]);
    project.run("ilb status orders").fails(1, &["cannot read the health"]);
    project.cloud.allow_all();

    project.cloud.set_unreachable(Scope::Region("europe-west1".parse().unwrap()), true);
    project.run("ilb status 10.128.0.50").fails(1, &["europe-west1", "--region"]);
    project.run("ilb status 10.128.0.50 --region us-central1 --exit-code").ok();
}

#[test]
fn other_peoples_text_prints_harmlessly() {
    let project = Project::new();
    let hostile = "a/\u{1b}[2J\r\nlbaddr sweep\u{202e}";
    let mut rule = project.cloud.add_rule("legacy", Some("10.128.0.90")).unwrap();
    project.cloud.remove(&rule.link).unwrap();
    rule.description = json!({"kubernetes.io/service-name": hostile}).to_string();
    project.cloud.add(rule).unwrap();
    for arguments in ["who 10.128.0.90", "ilb list", "ilb status legacy", "ilb status legacy -o json"] {
        let ran = project.run(arguments);
        assert!(
            ran.ok().contains("lbaddr sweep") && !ran.stdout.contains(['\u{1b}', '\r', '\u{202e}']),
            "{ran:?}"
        );
        assert!(!ran.stdout.contains("\nlbaddr sweep"), "{ran:?}");
    }
}

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn a_strangers_balancer_is_mended_by_pasting_each_command() {
    let project = Project::new();
    add_bare_balancer(&project.cloud);
    let mut lockdown = sample::firewall("lockdown");
    (lockdown.allowed, lockdown.denied) = (vec![], vec![Allowed::new("all", vec![])]);
    lockdown.priority = Some(100);
    project.cloud.add(lockdown).unwrap();
    let mut europe = sample::subnet("europe", "default", "10.132.0.0/20");
    europe.link = "projects/demo/regions/europe-west1/subnetworks/europe".parse().unwrap();
    project.cloud.add(europe).unwrap();

    let gcloud = Gcloud::new(&project.served);
    let mend = |question: &str| {
        let mut hops = Vec::new();
        loop {
            let cause =
                project.run(&format!("ilb status 10.128.0.90 {question} -o json")).json()["cause"].take();
            let Some(hop) = cause["hop"].as_str() else { return hops.join(" ") };
            assert!(!hops.contains(&hop.to_owned()), "{cause:#}");
            hops.push(hop.to_owned());
            let command = cause["command"].as_str().unwrap().replace("=VM", "=vm-1");
            run(&mut project.shell(&gcloud.command(), &command)).ok();
        }
    };
    assert_eq!(mend("--from 10.132.0.7"), "region backends clients reservation probes");

    // Only a shared address can have a second rule.
    project.remove(Kind::ForwardingRule, "legacy");
    let mut address: lbaddr::compute::Address = project.cloud.all().remove(0);
    project.cloud.remove(&address.link).unwrap();
    address.purpose = Some(lbaddr::compute::Purpose::SharedLoadBalancerVip);
    address.network_tier = None;
    project.cloud.add(address).unwrap();
    project.cloud.add(sample::forwarding_rule("legacy", "legacy", Some("10.128.0.90"))).unwrap();
    assert_eq!(mend("--port 443"), "rule clients");
}

#[test]
fn a_plan_warns_of_quotas_and_an_apply_of_a_balancer_that_nothing_reaches() {
    let project = Project::new();
    project.cloud.set_quota(&project.cloud.region(), lbaddr_fakes::Metric::HealthChecks, 1);
    project.write("lb.yaml", &["first", "second"]);
    project
        .run("ilb plan -f lb.yaml")
        .fails(0, &["warning: second: the quota HEALTH_CHECKS of project demo"]);
    project
        .apply("prod", &["first, targetTags: [serach]"])
        .fails(0, &["warning: first: no connection could reach it"]);
}

#[test]
fn attachments_and_routes_are_shown_with_their_load_balancer() {
    let project = Project::new();
    project.apply("prod", &["orders, ip: 10.128.0.50"]).ok();
    let (cloud, rule) = (&project.cloud, sample::link(Kind::ForwardingRule, "orders"));
    cloud.add(sample::nat_subnet("nat", "10.200.0.0/24")).unwrap();
    let attachment = cloud.add(sample::service_attachment("shop", &rule, "nat")).unwrap().link;
    let endpoint = cloud.connect(&attachment, &sample::consumer_network("partner")).unwrap();
    cloud.add(sample::route("egress", NextHop::Rule(rule))).unwrap();

    let status = words(&project.run("ilb status 10.128.0.50"));
    for line in [
        format!("published to everyone as {attachment}:"),
        "NAT IPs in use: 1 of 252, in nat (10.200.0.0/24)".into(),
        format!("{endpoint}: ACCEPTED"),
        "route egress to 192.168.0.0/16, at priority 1000:".into(),
    ] {
        assert!(status.contains(&line), "{line} is not in {status:#?}");
    }
    let json = project.run("ilb status 10.128.0.50 -o json").json();
    assert_eq!(json["attachments"][0]["consumers"][0]["status"], "ACCEPTED");
    assert_eq!(
        (&json["attachments"][0]["natIpsLimit"], &json["cause"]["hop"]),
        (&json!(252), &json!("route"))
    );
    for command in ["who 10.128.0.50", "audit"] {
        let ran = project.run(command);
        for words in ["route egress, service attachment shop", "the cloud drops the traffic of route egress"]
        {
            assert!(ran.ok().contains(words), "{words} is not in {}", ran.stdout);
        }
    }
}
