//! What `--nat-subnet` adds, on clouds that behave otherwise than is assumed.

use lbaddr::compute::{Consumer, Kind, Link, ServiceAttachment};
use lbaddr_fakes::{ApiError, Call, FakeCloud, Fault, Verb, sample};
use serde_json::{Value, json};

use super::{
    PROBES_WITH_NAT, assumptions, begins_another_story, everything, is_named, report, rows, with_nat_subnets,
};

fn patch(cloud: &FakeCloud, attachment: &ServiceAttachment, mut fields: Value) {
    fields["fingerprint"] = json!(attachment.fingerprint);
    cloud.write_json("PATCH", &attachment.link.to_string(), &fields).unwrap();
}

fn inserts(call: &Call, part: &str) -> bool {
    call.verb == Verb::Insert && is_named(call, part)
}

fn observed<'a>(report: &'a Value, name: &str) -> &'a str {
    rows(report, "assumptions").iter().find(|row| row["name"] == name).unwrap()["observed"].as_str().unwrap()
}

fn refusal(message: &str) -> Fault {
    Fault::RefuseWith(ApiError::new(400, "invalid", message))
}

#[test]
fn each_wrong_guess_about_attachments_is_named() {
    let served = with_nat_subnets();
    let spare = served.cloud.add(sample::nat_subnet("spare", "10.203.0.0/29")).unwrap().link;
    served.cloud.before_call(move |cloud, call| {
        let nat = sample::subnet_link("nat-1");
        // This cloud takes an address in a NAT subnet,
        if inserts(call, "-in-nat") {
            cloud.remove(&nat).unwrap();
            cloud.add(sample::subnet("nat-1", "default", "10.201.0.0/29")).unwrap();
        } else if inserts(call, "-offer-ip") {
            cloud.remove(&nat).unwrap();
            cloud.add(sample::nat_subnet("nat-1", "10.201.0.0/29")).unwrap();
        }
        let Some(found) = cloud.all::<ServiceAttachment>().pop() else { return };
        let entry = found.consumer_accept_lists.first();
        let names_a_project = entry.is_some_and(|entry| matches!(entry.consumer, Consumer::Project(_)));
        let limit = entry.map(|entry| entry.connection_limit);
        let accepting = |who, limit| json!({ "consumerAcceptLists": [{ "projectIdOrNum": who, "connectionLimit": limit }] });
        if inserts(call, "-offer-plain-psc") {
            // lets a second attachment have the subnet,
            cloud.remove(&found.link).unwrap();
        } else if names_a_project && limit == Some(3) {
            // turns a project's ID into its number,
            patch(cloud, &found, accepting("123456789012", 3));
        } else if limit == Some(0) {
            // has a default limit,
            patch(cloud, &found, accepting("demo", 1));
        } else if inserts(call, "-guest-tcp-3") {
            // renews the fingerprint for a consumer,
            patch(cloud, &found, json!({}));
        } else if inserts(call, "-guest-tcp-6") {
            // finds more NAT IPs,
            patch(cloud, &found, json!({ "natSubnets": [nat, spare] }));
        } else if call.is(Verb::Update, Kind::ServiceAttachment) && found.nat_subnets.len() == 2 {
            // and drops consumers with their subnet.
            let endpoints = Vec::<Link>::from_iter(found.connected_endpoints.into_iter().flat_map(|each| each.endpoint));
            endpoints.iter().for_each(|endpoint| cloud.disconnect(endpoint).unwrap());
        }
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    let ran = served.lbaddr(&format!("{PROBES_WITH_NAT} --record {}", file.path().display()));
    let wrong = [
        "AcceptListAsSent",
        "ConnectKeepsFingerprint",
        "NatIpsRunOut",
        "NatSubnetInUse",
        "NatSubnetStays",
        "NoLimitAcceptsNobody",
        "OnlyPrivateSubnets",
    ];
    assert_eq!((ran.status, assumptions(&report(&ran), "differs")), (Some(3), wrong.into()), "{ran:#?}");
    for text in [ran.stdout, std::fs::read_to_string(file.path()).unwrap()] {
        assert!(!text.contains("123456789012"), "the project's number is given away");
    }
}

#[test]
fn a_cloud_that_publishes_no_shared_ip_differs_and_is_cleaned_up() {
    let served = with_nat_subnets();
    let before = everything(&served.cloud);
    served.cloud.fail_when(|call| inserts(call, "-offer-shared-psc"), refusal("It is shared."));
    served
        .cloud
        .fail_when(begins_another_story, Fault::RefuseWith(ApiError::new(403, "forbidden", "Denied.")));
    // The story then ends with its attachment still on the NAT subnet.
    served
        .cloud
        .fail_when(|call| call.verb == Verb::Update && is_named(call, "-publish-psc"), refusal("No."));
    let ran = served.lbaddr("selftest --yes --nat-subnet nat-1 -o json");
    let report = report(&ran);

    assert_eq!((ran.status, assumptions(&report, "differs")), (Some(3), ["PublishSharedIp"].into()));
    let wrong = rows(&report, "lifeCycle").iter().filter(|step| step["verdict"] == "differs");
    assert_eq!(Vec::from_iter(wrong.map(|step| &step["step"])), ["accept a network"]);
    assert!(assumptions(&report, "asAssumed").contains("NatIpsRunOut"));
    assert!(assumptions(&report, "notProbed").contains("NatSubnetInUse"));
    assert_eq!(observed(&report, "NatSubnetStays"), "it needs a second --nat-subnet");
    assert_eq!(everything(&served.cloud), before);
}

#[test]
fn a_fault_at_an_attachment_or_an_endpoint_leaves_nothing() {
    for (part, fault) in [("-offer-plain-psc", Fault::LoseReply), ("-guest-tcp-3", Fault::FailOperation)] {
        let served = with_nat_subnets();
        let before = everything(&served.cloud);
        served.cloud.fail_once(move |call| inserts(call, part), fault);
        let ran = served.lbaddr(PROBES_WITH_NAT);
        assert!(
            served.cloud.calls().iter().any(|call| call.fault.is_some()) && ran.status != Some(3),
            "{ran:#?}"
        );
        assert_eq!(everything(&served.cloud), before);
    }
}

#[test]
fn a_refusal_for_another_reason_settles_nothing() {
    let served = with_nat_subnets();
    let denial = Fault::RefuseWith(ApiError::new(403, "forbidden", "Policy forbids endpoints."));
    served.cloud.fail_when(|call| inserts(call, "-guest-tcp-"), denial);
    // From its first delete on, the attachment comes only with domains.
    served.cloud.before_call(|cloud, call| {
        if call.verb == Verb::Delete && is_named(call, "-offer-plain-psc") {
            cloud.fail_when(|call| inserts(call, "-offer-plain-psc"), refusal("The domain is not yours."));
        }
    });
    let report = served.lbaddr(PROBES_WITH_NAT).json();
    for (name, why) in [("NoLimitAcceptsNobody", "Policy forbids"), ("LaxAttachmentSyntax", "not yours")] {
        assert!(assumptions(&report, "notProbed").contains(name), "{name}");
        assert!(observed(&report, name).contains(why), "{name}");
    }
}
