//! Endpoint groups with the user's VM in them. Their backend service has no forwarding rule, so nothing reaches the VM.

use lbaddr::{
    compute::{Link, Result},
    internal::RawRequest,
};
use lbaddr_fakes::{
    Assumption::{self, Guess as G, Quirk as Q},
    Guess, Quirk,
};
use serde_json::json;

use super::{Bench, accepted, policies::backend};
use crate::{output::counted, selftest::report::Finding};

pub(super) const SETTLES: &[Assumption] = &[
    Q(Quirk::RefuseVmInTwoGroups),
    G(Guess::DetachStranger),
    G(Guess::AttachTwice),
    G(Guess::HealthWithoutRule),
];

pub(super) async fn run(bench: &Bench<'_>, vm: &Link) -> Result<()> {
    let parts = bench.parts("groups");
    let (service, [one, other]) = (parts.service("TCP"), parts.endpoint_groups());
    for draft in [&parts.health_check(), &service, &one, &other] {
        bench.wire.insert(draft).await?.required()?;
    }
    let send = async |verb: &str, group: &Link| {
        let body = json!({ "networkEndpoints": [{ "instance": vm.name() }] });
        bench.wire.write(&RawRequest::new("POST", format!("{group}/{verb}NetworkEndpoints"), body)).await
    };
    let detached = send("detach", &one.link).await?;
    bench.settle(Guess::DetachStranger, Finding::of(!detached.is_done(), format!("the detach {detached}")));
    send("attach", &one.link).await?.required()?;
    bench.settle(Guess::AttachTwice, accepted("the second attach", &send("attach", &one.link).await?));

    bench.wire.patch(&service.link, json!({ "backends": [backend(&one.link, false)] })).await?.required()?;
    bench.probe(Guess::HealthWithoutRule, read_health(bench, &service.link, &one.link)).await;

    send("attach", &other.link).await?.required()?;
    let both = json!({ "backends": [backend(&one.link, false), backend(&other.link, false)] });
    let written = bench.wire.patch(&service.link, both).await?;
    bench.settle(Quirk::RefuseVmInTwoGroups, accepted("adding a second group with the VM", &written));
    Ok(())
}

async fn read_health(bench: &Bench<'_>, service: &Link, group: &Link) -> Result<Finding> {
    let request = RawRequest::new("POST", format!("{service}/getHealth"), json!({ "group": group }));
    Ok(match bench.wire.ask(&request).await? {
        Ok(reply) => {
            let entries = reply["healthStatus"].as_array().map_or(0, Vec::len);
            Finding::of(entries > 0, format!("it listed the VM {}", counted(entries, "time")))
        }
        Err(refusal) => Finding::of(false, format!("it was refused: {refusal}")),
    })
}
