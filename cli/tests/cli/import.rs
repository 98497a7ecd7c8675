//! What `ilb import` says of live load balancers of many shapes.

use std::net::IpAddr;

use lbaddr::compute::{Address, Kind};
use lbaddr_fakes::{Connection, Verb, sample};
use serde_json::{Value, json};

use crate::{
    cloud::ServedCloud,
    migration::{Watch, apply},
};

const IP: &str = "10.128.0.50";
const REGION: &str = "projects/demo/regions/us-central1";
const GROUPS: &str = "projects/demo/zones/us-central1-a/instanceGroups";

/// A cloud with the group `pool` and the health check `check`, whose probes are admitted.
struct Project(ServedCloud);

impl Project {
    fn new() -> Self {
        let project = Self(ServedCloud::start());
        let cloud = &project.0.cloud;
        let group = cloud.add(sample::instance_group("pool")).unwrap();
        cloud.add_to_instance_group(&group.link, &sample::link(Kind::Instance, "vm-1")).unwrap();
        cloud.add(sample::health_check("check")).unwrap();
        project.firewall("probes", json!({"sourceRanges": ["35.191.0.0/16", "130.211.0.0/22"]}));
        project
    }

    fn insert(&self, collection: &str, name: &str, mut body: Value, fields: Value) {
        body["name"] = name.into();
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.0.cloud.write_json("POST", collection, &body).unwrap();
    }

    fn firewall(&self, name: &str, fields: Value) {
        let body =
            json!({"network": "projects/demo/global/networks/default", "allowed": [{"IPProtocol": "all"}]});
        self.insert("projects/demo/global/firewalls", name, body, fields);
    }

    fn shared_address(&self) {
        let body = json!({"addressType": "INTERNAL", "address": IP, "subnetwork": format!("{REGION}/subnetworks/default")});
        self.insert(
            &format!("{REGION}/addresses"),
            "vip",
            body,
            json!({"purpose": "SHARED_LOADBALANCER_VIP"}),
        );
    }

    fn service(&self, name: &str, fields: Value) {
        let body = json!({
            "loadBalancingScheme": "INTERNAL",
            "protocol": "TCP",
            "healthChecks": [format!("{REGION}/healthChecks/check")],
            "backends": [{"group": format!("{GROUPS}/pool")}],
        });
        self.insert(&format!("{REGION}/backendServices"), name, body, fields);
    }

    fn rule(&self, name: &str, service: &str, fields: Value) {
        let body = json!({
            "loadBalancingScheme": "INTERNAL",
            "IPAddress": IP,
            "IPProtocol": "TCP",
            "backendService": format!("{REGION}/backendServices/{service}"),
            "subnetwork": format!("{REGION}/subnetworks/default"),
        });
        self.insert(&format!("{REGION}/forwardingRules"), name, body, fields);
    }

    /// A balancer `web` on port 80.
    fn with_web() -> Self {
        let project = Self::new();
        project.service("web", json!({}));
        project.rule("web", "web", json!({"ports": ["80"]}));
        project
    }

    /// Imports all and applies that, which must cut none of `served` and let no outsider in. Returns entries and notes.
    #[track_caller]
    fn adopt(&self, served: Vec<Connection>) -> (Value, String) {
        let watch = Watch::start(&self.0.cloud, served);
        let import = self.0.lbaddr("ilb import --all -o json");
        apply(&self.0, import.ok());
        watch.assert_no_cut(&self.0.cloud);
        let outsider = Connection::tcp(IpAddr::from([10, 128, 9, 9]), IP.parse().unwrap(), 80);
        assert!(!self.0.cloud.trace(&outsider).is_served(), "{}", import.stdout);
        (import.json(), import.stderr)
    }
}

const CLIENTS: [&str; 1] = ["10.128.0.0/24"];

fn tcp(port: u16) -> Connection {
    Connection::tcp(IpAddr::from([10, 128, 0, 200]), IP.parse().unwrap(), port)
}

fn udp(port: u16) -> Connection {
    Connection::udp(IpAddr::from([10, 128, 0, 200]), IP.parse().unwrap(), port)
}

#[test]
fn the_rules_of_one_balancer_give_one_entry_and_its_neighbour_another() {
    let project = Project::new();
    project.shared_address();
    project.firewall("clients", json!({"sourceRanges": CLIENTS}));
    project.service("tcp", json!({"connectionDraining": {"drainingTimeoutSec": 60}}));
    project.service("udp", json!({"protocol": "UDP"}));
    project.service("other", json!({"sessionAffinity": "CLIENT_IP"}));
    project.rule("dns", "tcp", json!({"ports": ["53"]}));
    project.rule("dns-tls", "tcp", json!({"ports": ["853"]}));
    project.rule("dns-udp", "udp", json!({"ports": ["53"], "IPProtocol": "UDP"}));
    project.rule("web", "other", json!({"ports": ["80"]}));
    let named = project.0.lbaddr("ilb import dns-udp -o json").json();

    let (entries, _) = project.adopt(vec![tcp(53), tcp(853), udp(53), tcp(80)]);
    assert_eq!(named, json!([entries[0]]));
    assert_eq!(entries[0]["adopt"], json!(["dns", "dns-tls", "dns-udp"]));
    assert_eq!(json!([entries[1]["adopt"], entries[1]["sessionAffinity"]]), json!([["web"], "ClientIP"]));
    assert_eq!(project.0.cloud.all::<Address>().len(), 1);
}

#[test]
fn behind_a_rule_for_all_ports_the_ports_are_those_of_its_own_firewall_rule() {
    let project = Project::new();
    project.service("web", json!({}));
    project.rule("web", "web", json!({"allPorts": true}));
    let allowed = json!([{"IPProtocol": "tcp", "ports": ["80", "8000-8010"]}]);
    project.firewall("web", json!({"sourceRanges": CLIENTS, "destinationRanges": [IP], "allowed": allowed}));
    let (entries, _) = project.adopt(vec![tcp(80), tcp(8005)]);
    assert_eq!(json!([entries[0]["ports"], entries[0]["forwarding"]]), json!([[80, "8000-8010"], "all"]));
    assert!(!project.0.cloud.trace(&tcp(22)).is_served());
}

#[test]
fn a_next_hop_for_all_protocols_keeps_them_and_its_address_is_not_shared() {
    let project = Project::new();
    project.service("hop", json!({"protocol": "UNSPECIFIED"}));
    project.rule("hop", "hop", json!({"allPorts": true, "IPProtocol": "L3_DEFAULT"}));
    let allowed = json!([{"IPProtocol": "udp", "ports": ["500"]}, {"IPProtocol": "esp"}]);
    project.firewall("hop", json!({"sourceRanges": CLIENTS, "destinationRanges": [IP], "allowed": allowed}));
    let route = json!({"network": "projects/demo/global/networks/default", "destRange": "192.168.0.0/16"});
    project.insert("projects/demo/global/routes", "out", route, json!({"nextHopIlb": IP}));
    let esp = Connection::new(IpAddr::from([10, 128, 0, 200]), IP.parse().unwrap(), 50, None);
    project.adopt(vec![udp(500), esp]);
    assert!(!project.0.cloud.all::<Address>()[0].is_shared());
}

#[test]
fn settings_become_keys_and_what_has_none_is_named() {
    let project = Project::new();
    project.firewall("clients", json!({"sourceRanges": CLIENTS}));
    let check = json!({"type": "HTTPS", "httpsHealthCheck": {"port": 8008, "requestPath": "/primary"}, "checkIntervalSec": 2, "timeoutSec": 1});
    project.insert(&format!("{REGION}/healthChecks"), "https", check, json!({}));
    project.0.cloud.add(sample::instance_group("spare")).unwrap();
    project.service("db", json!({
        "description": "ask \u{1b}[31mAda",
        "healthChecks": [format!("{REGION}/healthChecks/https")],
        "backends": [{"group": format!("{GROUPS}/pool")}, {"group": format!("{GROUPS}/spare"), "failover": true}],
        "failoverPolicy": {"failoverRatio": 0.5},
        "logConfig": {"enable": true, "sampleRate": 0.1},
    }));
    project.rule("db", "db", json!({"ports": ["5432"], "serviceLabel": "pg", "allowGlobalAccess": true}));
    let (entries, notes) = project.adopt(vec![tcp(5432)]);
    let entry = &entries[0];
    assert_eq!(
        entry["healthCheck"],
        json!({"protocol": "HTTPS", "port": 8008, "path": "/primary", "interval": "2s", "timeout": "1s"})
    );
    assert_eq!(
        json!([
            entry["backends"]["failover"]["ratio"],
            entry["logging"]["sampleRate"],
            entry["serviceLabel"],
            entry["globalAccess"]
        ]),
        json!([0.5, 0.1, "pg", true])
    );
    assert!(notes.contains("backend service db: description \"ask ") && !notes.contains('\u{1b}'), "{notes}");
}

#[test]
fn a_firewall_that_no_keys_can_say_is_left_alone() {
    let own = |ports: &[&str], sources: &str| json!({"sourceRanges": [sources], "destinationRanges": [IP], "allowed": [{"IPProtocol": "tcp", "ports": ports}]});
    let denial = json!({"sourceRanges": ["10.128.9.0/24"], "allowed": [], "denied": [{"IPProtocol": "all"}], "priority": 2000});
    for (rules, reason) in [
        ([own(&["80"], "10.128.0.0/24"), own(&["443"], "10.0.0.0/8")], "do not all admit the same clients"),
        (
            [json!({"sourceRanges": ["10.0.0.0/8"], "priority": 65534}), denial],
            "rules that serve others too (firewall rule rule-0)",
        ),
    ] {
        let project = Project::new();
        project.service("web", json!({}));
        project.rule("web", "web", json!({"ports": ["80", "443"]}));
        rules
            .into_iter()
            .enumerate()
            .for_each(|(index, rule)| project.firewall(&format!("rule-{index}"), rule));
        let (entries, notes) = project.adopt(vec![tcp(80), tcp(443)]);
        assert!(entries[0]["manageFirewall"] == false && notes.contains(reason), "{notes}");
    }
}

#[test]
fn with_no_firewall_rule_in_sight_the_entry_opens_nothing() {
    let project = Project::with_web();
    let import = || project.0.lbaddr("ilb import web");
    assert!(
        import().ok().contains("manageFirewall: false")
            && import().stderr.contains("no firewall rule admits")
    );
    project.0.cloud.deny(sample::region().project(), Kind::Firewall, &[Verb::List]);
    assert!(import().ok().contains("manageFirewall: false") && import().stderr.contains("cannot be listed"));
}

#[test]
fn a_rule_that_cannot_be_imported_is_named_and_the_rest_are_printed() {
    let project = Project::with_web();
    let ran = project.0.lbaddr("ilb import gone web");
    ran.fails(1, &["cannot import forwarding rule gone"]);
    assert!(ran.stdout.starts_with("---\nname: web\n"), "{ran:#?}");
    project.0.lbaddr("ilb import").fails(2, &["--all"]);
}

#[test]
fn removed_blocks_name_what_an_adoption_takes_by_its_address_in_the_state() {
    let project = Project::with_web();
    project.firewall("web", json!({"sourceRanges": CLIENTS, "destinationRanges": [IP]}));
    let guessed = project.0.lbaddr("ilb import web --removed-blocks");
    let from = |hcl: &str| -> Vec<String> {
        hcl.lines().filter_map(|line| Some(line.strip_prefix("  from = ")?.to_owned())).collect()
    };
    let mut types = from(guessed.ok());
    types.sort();
    let expected =
        ["firewall.web", "forwarding_rule.web", "region_backend_service.web", "region_health_check.check"];
    assert_eq!(types, expected.map(|name| format!("google_compute_{name}")));
    assert_eq!(guessed.stdout.matches("destroy = false").count(), 4);

    let resource = |module: Option<&str>, kind: &str, links: &[String]| {
        let instance = |(index, link): (usize, &String)| {
            let self_link = format!("https://www.googleapis.com/compute/v1/{link}");
            json!({"index_key": (links.len() > 1).then_some(index), "attributes": {"self_link": self_link}})
        };
        let instances: Vec<Value> = links.iter().enumerate().map(instance).collect();
        json!({"module": module, "mode": "managed", "type": kind, "name": "this", "instances": instances})
    };
    let firewalls = ["probes", "web"].map(|name| format!("projects/demo/global/firewalls/{name}"));
    let state = json!({"version": 4, "resources": [
        resource(Some(r#"module.lb["a]"]"#), "google_compute_forwarding_rule", &[format!("{REGION}/forwardingRules/web")]),
        resource(None, "google_compute_firewall", &firewalls),
        resource(None, "google_compute_instance_group", &[format!("{GROUPS}/pool")]),
    ]});
    let exact = project.0.lbaddr_with_input("ilb import web --removed-blocks --state -", state.to_string());
    assert_eq!(from(exact.ok()), ["module.lb.google_compute_forwarding_rule.this"]);
    assert!(
        exact.stdout.contains("terraform state rm 'google_compute_firewall.this[1]'"),
        "{}",
        exact.stdout
    );
    project
        .0
        .lbaddr_with_input("ilb import web --removed-blocks --state -", "[")
        .fails(2, &["not a Terraform state"]);
}

#[test]
fn who_and_status_take_an_ip_with_a_port() {
    let project = Project::new();
    project.shared_address();
    project.service("web", json!({}));
    project.service("dns", json!({"protocol": "UDP", "sessionAffinity": "CLIENT_IP"}));
    project.rule("web", "web", json!({"ports": ["80"]}));
    project.rule("dns", "dns", json!({"ports": ["53"], "IPProtocol": "UDP"}));
    let holders = |argument: &str| -> Vec<String> {
        let report = project.0.lbaddr(&format!("who {argument} -o json")).json();
        let name =
            |holder: &Value| holder["resource"].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
        report["holders"].as_array().unwrap().iter().map(name).collect()
    };
    assert_eq!(holders(&format!("{IP}:80")), ["vip", "web"]);
    assert_eq!(holders(&format!("{IP}:53/udp")), ["vip", "dns"]);
    assert_eq!(holders(&format!("{IP}:81")), ["vip", "dns", "web"]);
    assert_eq!(holders("[fd20::1]:80"), [""; 0]);
    project.0.lbaddr(&format!("who {IP}:http")).fails(2, &["port"]);

    let status = project.0.lbaddr(&format!("ilb status {IP}:53/udp -o json")).json();
    assert_eq!(
        json!([status["name"], status["paths"][0]["ports"], status["others"]]),
        json!(["dns", ["53"], []])
    );
    project.0.lbaddr(&format!("ilb status {IP}:80 --port 81")).fails(2, &["--port"]);
}
