//! No hint leads with what gives up an IP or cuts traffic.

use lbaddr::compute::{Address, Kind};
use lbaddr_fakes::sample;

use crate::{audit::Project, support::Ran};

const HARMFUL: [&str; 7] = ["--replace", "--force", "release", "delete", "remove", "move them", "free "];

/// Asserts that the advice has `gentle`, and nothing harmful before it.
#[track_caller]
fn assert_leads_with(ran: &Ran, gentle: &str) {
    assert_ne!(ran.status, Some(0), "{ran:#?}");
    let error = &ran.stderr[ran.stderr.find("error: ").unwrap()..];
    let advice = error.split_once("hint: ").or(error.split_once("; ")).unwrap().1;
    let (before, _) = advice.split_once(gentle).unwrap_or_else(|| panic!("{gentle:?} is not in {ran:#?}"));
    assert!(!HARMFUL.iter().any(|word| before.contains(word)), "{ran:#?}");
}

#[test]
fn each_refusal_leads_with_the_gentle_way() {
    let project = Project::new();
    project.apply("prod", &["orders, ip: 10.128.0.50"]).ok();
    project.run("hold spare --ip 10.128.0.51").ok();
    project.cloud.add_rule("squatter", Some("10.128.0.51")).unwrap();
    project.run("hold idle --ip 10.128.0.52").ok();
    for (arguments, gentle) in [
        ("hold other --ip 10.128.0.50", "lbaddr who 10.128.0.50"),
        ("hold other --ip 10.128.0.2", "lbaddr who 10.128.0.2"),
        ("hold idle --ip 10.128.0.53", "ask for what it has now"),
        ("release spare", "--used-by"),
        ("sweep --owner default --all", "lbaddr audit"),
    ] {
        assert_leads_with(&project.run(arguments), gentle);
    }
    for (entry, gentle) in [
        ("orders, ip: 10.128.0.60", "ask for what it has now"),
        ("other, ip: 10.128.0.2", "lbaddr who 10.128.0.2"),
        ("other, ip: 10.128.0.50", "movedFrom: orders"),
        ("other, address: orders", "lbaddr who 10.128.0.50"),
    ] {
        project.write("lb.yaml", &[entry]);
        assert_leads_with(&project.run("ilb apply -f lb.yaml --owner prod"), gentle);
    }

    let address: Address = project.cloud.find(&sample::link(Kind::Address, "orders")).unwrap();
    let mut guest = sample::forwarding_rule("guest", "sample", None);
    (guest.ip, guest.ports) = (address.ip, vec![9.into()]);
    project.cloud.add(guest).unwrap();
    assert_leads_with(&project.run("ilb delete orders --owner prod"), "leave it to them");
}
