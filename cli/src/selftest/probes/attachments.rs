//! Service attachments and their NAT subnet. What they publish has no backend.

use lbaddr::compute::{
    AcceptedConsumer, ComputeService, Consumer, Error, ErrorKind, Link, Resource, Result, ServiceAttachment,
};
use lbaddr_fakes::{
    Assumption::{self, Guess as G, Quirk as Q},
    Guess, Quirk,
};
use serde_json::{Value, json};

use super::{Bench, accepted, consumers};
use crate::selftest::{
    nat,
    permissions::FOR_AN_ATTACHMENT,
    report::Finding,
    scratch::{Draft, ip_of},
    site::NatSubnet,
    wire::Written,
};

pub(super) const SETTLES: &[Assumption] = &[
    G(Guess::OnlyPrivateSubnets),
    G(Guess::PublishSharedIp),
    G(Guess::NatSubnetInUse),
    G(Guess::AcceptListAsSent),
    Q(Quirk::LaxAttachmentSyntax),
];

pub(super) async fn run(bench: &Bench<'_>, subnet: &NatSubnet) -> Result<()> {
    bench.probe(Guess::OnlyPrivateSubnets, reserve_in(bench, &subnet.link)).await;
    if let Some(finding) = bench.unless_permitted(FOR_AN_ATTACHMENT).await {
        bench.settle_all(&[SETTLES, consumers::SETTLES].concat(), &finding);
        return Ok(());
    }
    // The story leaves its attachment if a step fails, and these probes may tell why it did.
    bench.wire.clear(&bench.parts(nat::STORY).attachment_link()).await?;

    let shared = bench.address("offer-ip").with(json!({ "purpose": "SHARED_LOADBALANCER_VIP" }));
    let shared_ip = ip_of(&bench.wire.create(&shared).await?)?;
    let (on_shared, plain) = futures::try_join!(
        prepare(bench, "offer-shared", json!({ "IPAddress": shared_ip }), subnet),
        prepare(bench, "offer-plain", json!({}), subnet),
    )?;
    publish_both(bench, &on_shared, &plain).await?;

    bench.probe(Guess::AcceptListAsSent, read_lists_back(bench, &plain.link)).await;
    let entry = AcceptedConsumer::new(own_project(bench), 1);
    let repeated = set_accept_list(bench, &plain.link, &[entry.clone(), entry]).await?;
    if let Err(error) = consumers::run(bench, &plain.link, subnet).await {
        bench.settle_all(consumers::SETTLES, &Finding::unknown(error));
    }
    // A domain cannot change, so it takes a new attachment.
    bench.wire.clear(&plain.link).await?;
    bench.probe(Quirk::LaxAttachmentSyntax, judge_syntax(bench, &plain, &repeated)).await;
    Ok(())
}

async fn reserve_in(bench: &Bench<'_>, subnet: &Link) -> Result<Finding> {
    let address = bench.address("in-nat").with(json!({ "subnetwork": subnet }));
    let written = bench.wire.insert(&address).await?;
    if written.is_done() {
        bench.wire.delete(&address.link).await?.required()?;
    }
    Ok(Finding::of(!written.is_done(), format!("an address in the NAT subnet {written}")))
}

/// Makes a load balancer whose rule has these fields, and returns the attachment that would publish it.
async fn prepare(bench: &Bench<'_>, suffix: &str, fields: Value, subnet: &NatSubnet) -> Result<Draft> {
    let parts = bench.parts(suffix);
    let rule = parts.rule("tcp-2").with(fields);
    for draft in [&parts.health_check(), &parts.service("TCP"), &rule] {
        bench.wire.insert(draft).await?.required()?;
    }
    Ok(parts.attachment(&rule.link, &subnet.link))
}

/// Leaves only `plain`. That it can be made alone shows what each refusal before it was about.
async fn publish_both(bench: &Bench<'_>, on_shared: &Draft, plain: &Draft) -> Result<()> {
    let first = bench.wire.insert(on_shared).await?;
    let second = bench.wire.insert(plain).await?;
    bench.wire.clear(&on_shared.link).await?;
    if !second.is_done() {
        bench.wire.insert(plain).await?.required()?;
    }
    bench.settle(Guess::PublishSharedIp, accepted("its attachment", &first));
    let finding = match first.is_done() {
        true => Finding::of(!second.is_done(), format!("a second attachment on the subnet {second}")),
        false => Finding::not_probed("the first of its two attachments was refused"),
    };
    bench.settle(Guess::NatSubnetInUse, finding);
    Ok(())
}

pub(super) fn own_project(bench: &Bench<'_>) -> Consumer {
    Consumer::Project(bench.site.region.project().clone())
}

pub(super) async fn set_accept_list(
    bench: &Bench<'_>,
    attachment: &Link,
    entries: &[AcceptedConsumer],
) -> Result<Written> {
    bench.wire.patch(attachment, json!({ "consumerAcceptLists": entries })).await
}

/// As the planner reads it.
pub(super) async fn read(bench: &Bench<'_>, attachment: &Link) -> Result<ServiceAttachment> {
    match bench.wire.client.get(attachment).await? {
        Resource::ServiceAttachment(found) => Ok(*found),
        _ => Err(Error::new(ErrorKind::Other, format!("{attachment} is no service attachment"))),
    }
}

async fn read_lists_back(bench: &Bench<'_>, attachment: &Link) -> Result<Finding> {
    for consumer in [own_project(bench), Consumer::Network(bench.site.network.clone())] {
        let sent = [AcceptedConsumer::new(consumer, 3)];
        set_accept_list(bench, attachment, &sent).await?.required()?;
        let found = read(bench, attachment).await?.consumer_accept_lists;
        if found != sent {
            return Ok(Finding::of(false, format!("{} read back as {}", describe(&sent), describe(&found))));
        }
    }
    Ok(Finding::of(true, "a project and a network read back as they were sent"))
}

fn describe(entries: &[AcceptedConsumer]) -> String {
    let describe = |AcceptedConsumer { consumer, connection_limit, .. }: &AcceptedConsumer| match consumer {
        // The scrubber knows a project's number by this word.
        Consumer::ProjectNumber(number) => format!("project {number} with a limit of {connection_limit}"),
        _ => format!("{consumer} with a limit of {connection_limit}"),
    };
    format!("[{}]", Vec::from_iter(entries.iter().map(describe)).join(", "))
}

/// Google also refuses a domain that the caller does not own. So the dot counts only if it changes the answer.
async fn judge_syntax(bench: &Bench<'_>, attachment: &Draft, repeated: &Written) -> Result<Finding> {
    let publish_as = async |domain: &str| {
        let written = bench.wire.insert(&attachment.clone().with(json!({ "domainNames": [domain] }))).await?;
        bench.wire.clear(&attachment.link).await.map(|()| written)
    };
    let dotless = publish_as("selftest.example.com").await?;
    let observed = format!("a repeated entry {repeated}; a domain with no dot {dotless}");
    if repeated.is_done() || dotless.is_done() {
        return Ok(Finding::of(false, observed));
    }
    let dotted = publish_as("selftest.example.com.").await?;
    Ok(match dotted.to_string().replace('.', "") == dotless.to_string().replace('.', "") {
        true => {
            Finding::not_probed(format!("{observed}; so was one with a dot, and only its owner can tell"))
        }
        false => Finding::of(true, observed),
    })
}
