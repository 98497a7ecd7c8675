//! The service attachment that publishes a balancer. Consumers have written its link down, so it is never made again.

use ipnet::IpNet;

use crate::{
    compute::{
        AcceptedConsumer, ConnectionPreference, ForwardingRule, Link, ServiceAttachment, SubnetPurpose,
        Subnetwork,
    },
    ilb::{
        Error,
        model::{Record, family_of},
        observe::Owned,
        spec::{Publish, Spec},
    },
};

pub(crate) struct DesiredAttachment {
    pub attachment: ServiceAttachment,
    /// Where its consumers arrive from.
    pub nat_ranges: Vec<IpNet>,
}

pub(super) fn attachment(
    owned: &Owned<'_>,
    spec: &Spec,
    network: &Link,
    rules: &[ForwardingRule],
) -> Result<Option<DesiredAttachment>, Error> {
    let found = owned.all::<ServiceAttachment>().next();
    // The rule that it has stays; else IPv4 comes first.
    let target =
        rules.iter().min_by_key(|rule| found.and_then(ServiceAttachment::target) != Some(&rule.link));
    let (Some(publish), Some(target)) = (spec.publish(), target) else { return Ok(None) };

    let link = found.map_or_else(|| owned.names.attachment(), |found| found.link.clone());
    let mut attachment = owned.claim(&link)?.cloned().unwrap_or_else(|| ServiceAttachment::new(link));
    attachment.description = Record::default().description(&owned.marker(), &attachment.description);
    if found.is_some_and(|found| found.domain_names != publish.domain.as_slice()) {
        let now =
            attachment.domain_names.first().map_or("take the key out".into(), |now| format!("write {now}"));
        let reason = format!(
            "its domain cannot change, and a new attachment would lose its consumers; in `domain`, {now}"
        );
        return Err(Error::unusable(&attachment.link, reason));
    }
    attachment.domain_names = publish.domain.as_slice().to_vec();
    (attachment.target_service, attachment.producer_forwarding_rule) = (Some(target.link.clone()), None);
    attachment.enable_proxy_protocol = publish.proxy_protocol.unwrap_or(false);
    set_lists(&mut attachment, publish);

    attachment.nat_subnets = owned.nat_subnets(publish)?;
    let ranges = attachment.nat_subnets.iter().map(|subnet| nat_range(owned, subnet, network, target));
    Ok(Some(DesiredAttachment { nat_ranges: ranges.collect::<Result<_, _>>()?, attachment }))
}

fn set_lists(attachment: &mut ServiceAttachment, Publish { accept, reject, .. }: &Publish) {
    let preference = if accept.everyone {
        ConnectionPreference::AcceptAutomatic
    } else {
        ConnectionPreference::AcceptManual
    };
    attachment.connection_preference = Some(preference);
    let accepted =
        accept.consumers.iter().map(|(consumer, limit)| AcceptedConsumer::new(consumer.clone(), *limit));
    attachment.consumer_accept_lists = accepted.collect();
    attachment.consumer_reject_lists = reject.iter().cloned().collect();
    // Without this, a consumer that is taken off the list stays connected.
    attachment.reconcile_connections |= !accept.everyone;
}

fn nat_range(
    owned: &Owned<'_>,
    link: &Link,
    network: &Link,
    target: &ForwardingRule,
) -> Result<IpNet, Error> {
    let (subnet, family) = (owned.snapshot.require::<Subnetwork>(link)?, family_of(target));
    if subnet.purpose != Some(SubnetPurpose::PrivateServiceConnect) {
        return Err(Error::unusable(link, "a NAT subnet needs the purpose PRIVATE_SERVICE_CONNECT"));
    }
    if subnet.network.as_ref() != Some(network) {
        return Err(Error::unusable(link, format!("it is not in {}", network.describe())));
    }
    subnet.internal_range(family).ok_or_else(|| Error::unusable(link, format!("it has no {family} range")))
}
