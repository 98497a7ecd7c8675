//! `ilb export`.

use lbaddr::compute::{Firewall, HealthCheck, Update};

use crate::{cloud::ServedCloud, google_tools::Tofu};

const ORDERS: &str = "\
name: orders
ip: 10.128.0.50
ports: [80, 443, 53/udp]
backends: {instances: [us-central1-a/vm-1, us-central1-b/vm-2]}
healthCheck: {port: 8080, path: /healthz}
labels: {team: ledger}
";

const DUAL: &str = "\
name: dual
ipFamilies: [IPv4, IPv6]
ports: [all]
backends: {instances: [us-central1-a/vm-1]}
healthCheck: {port: 22}
globalAccess: true
sessionAffinity: ClientIP
sourceRanges: [10.0.0.0/8, 'fd20::/20']
targetTags: [web]
";

const AWKWARD: &str = r#"${file("x")} $${a} $$${b} %{if c} %%{d} "e" \f"#;

/// Gives the health check of `orders` a reply to expect that looks like a template.
fn expect_awkward_reply(served: &ServedCloud) {
    let is_orders = |check: &HealthCheck| check.http_health_check.is_some();
    let found = served.cloud.all::<HealthCheck>().into_iter().find(is_orders).unwrap();
    let mut wanted = found.clone();
    wanted.http_health_check.as_mut().unwrap().response = Some(AWKWARD.into());
    served.cloud.edit(&found.link, &Update::replace_health_check(&found, &wanted)).unwrap();
}

#[test]
fn all_is_each_of_the_owners_balancers_and_no_other() {
    let served = ServedCloud::start();
    served.lbaddr("ilb export --all").fails(1, &["has no load balancer"]);
    served.lbaddr_with_input("ilb apply -f -", format!("{ORDERS}---\n{DUAL}")).ok();
    served.lbaddr_with_input("ilb apply -f - --owner other", DUAL.replace("dual", "theirs")).ok();
    served.cloud.add_rule("strangers", None).unwrap();
    let each = ["dual", "orders"].map(|name| served.lbaddr(&format!("ilb export {name}")).stdout);
    assert_eq!(served.lbaddr("ilb export --all").stdout, each.join("\n"));
    assert_eq!(served.lbaddr("ilb export --all -o json").json()[1]["name"], "orders");
}

#[test]
fn every_part_is_a_resource_with_an_import_block_and_nothing_is_written() {
    let served = ServedCloud::start();
    served.lbaddr_with_input("ilb apply -f -", ORDERS).ok();
    served.cloud.clear_calls();
    let ran = served.lbaddr("ilb export orders");
    let hcl = ran.ok();
    // An address, a check, two groups with their members, and two each of services, rules and firewall rules.
    assert_eq!((hcl.matches("import {").count(), hcl.matches("resource \"").count()), (12, 12), "{hcl}");
    for words in
        ["\"projects/demo/regions/us-central1/addresses/orders\"", "= google_compute_address.orders.address"]
    {
        assert!(hcl.contains(words), "{words} is not in {hcl}");
    }
    assert!(!hcl.contains("lbaddr/owner") && ran.stderr.contains("team = \"ledger\""), "{ran:#?}");
    assert_eq!(served.cloud.writes().len(), 0);
    served.lbaddr("ilb export billing").fails(1, &["no load balancer billing"]);
}

#[test]
#[ignore = "needs OpenTofu; run scripts/interop"]
fn opentofu_only_imports_it_and_then_plans_nothing() {
    let served = ServedCloud::start();
    served.lbaddr_with_input("ilb apply -f -", format!("{ORDERS}---\n{DUAL}")).ok();
    expect_awkward_reply(&served);
    let hcl = ["orders", "dual"]
        .map(|name| served.lbaddr(&format!("ilb export {name}")).ok().to_owned())
        .join("\n");
    served.cloud.clear_calls();

    let tofu = Tofu::new(&served, &hcl);
    let imports = hcl.matches("import {").count();
    let applied = tofu.run("apply -auto-approve");
    let only_imports = format!("Plan: {imports} to import, 0 to add, 0 to change, 0 to destroy");
    assert!(applied.ok().contains(&only_imports), "{}", applied.stdout);
    assert!(tofu.run("plan -detailed-exitcode").ok().contains("No changes"));
    assert_eq!(served.cloud.writes().len(), 0);

    tofu.run("destroy -auto-approve").ok();
    assert_eq!(served.cloud.all::<Firewall>(), []);
}
