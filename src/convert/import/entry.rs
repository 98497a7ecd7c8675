//! Describes one live load balancer as a spec, and notes what that cannot say. No I/O.

use std::{collections::BTreeSet, str::FromStr};

use super::{
    Imported,
    admission::{Admission, Firewalls, Served},
    grouping::Balancer,
    live::{Frontend, Live},
    notes, settings,
    surroundings::Surroundings,
};
use crate::{
    compute::{ForwardingRule, ParseError, PortRange},
    ilb::{Backends, Error, Forwarding, Port, Protocol, Spec, SpecBuilder, Vm},
};

pub(super) fn describe(
    live: &Live,
    surroundings: &Surroundings,
    balancer: &Balancer<'_>,
) -> Result<Imported, Error> {
    let (first, region) = (balancer.first(), &live.snapshot.region);
    let firewalls = Firewalls::of(balancer, surroundings);
    let served: Vec<Served<'_>> =
        balancer.frontends.iter().flat_map(|frontend| served(frontend, firewalls.as_ref().ok())).collect();
    let mut notes = Vec::new();

    let [primary, failover] = [false, true].map(|failover| backends(live, surroundings, first, failover));
    let mut builder = Spec::builder(first.rule.link.name().clone(), ports(&served, &mut notes), primary)
        .project(region.project().clone())
        .region(region.name().clone())
        .forwarding(forwarding(balancer, &served));
    builder = balancer
        .frontends
        .iter()
        .fold(builder, |builder, frontend| builder.ip(frontend.ip).adopt(frontend.rule.link.name().clone()));
    if let Some(subnet) = &first.rule.subnetwork {
        let is_local = subnet.project() == region.project();
        builder = builder.subnet(parsed(
            "subnet",
            &if is_local { subnet.name().to_string() } else { subnet.to_string() },
        )?);
    }
    builder = with_rule_settings(builder, balancer, &mut notes);
    builder = with_service_settings(builder, balancer, &mut notes);
    builder.spec.balancing.failover = Some(failover).filter(|failover| !failover.is_empty());
    if first.has_all_protocols() {
        let others = firewalls.iter().flat_map(|firewalls| firewalls.other_protocols(first));
        builder = others.fold(builder.all_protocols(true), SpecBuilder::other_protocol);
    }
    builder = match firewalls.and_then(|firewalls| firewalls.admission(&served)) {
        Ok(admission) => {
            notes.extend(admission.wider.iter().map(|rule| {
                format!(
                    "{} admits its clients and others' too, and no edit of the entry changes that",
                    rule.link.describe()
                )
            }));
            with_admission(builder, balancer, &admission)?
        }
        Err(reason) => {
            notes.push(format!(
                "{reason}, so the entry has `manageFirewall: false` and the firewall stays yours to edit"
            ));
            builder.manage_firewall(false)
        }
    };
    notes.extend(notes::unsaid_fields(balancer));
    notes.extend(notes::other_parties(live, balancer));
    Ok(Imported { spec: builder.build()?, notes })
}

fn every_port() -> PortRange {
    PortRange::new(1, u16::MAX).unwrap_or(1.into())
}

fn served<'a>(frontend: &'a Frontend<'a>, firewalls: Option<&Firewalls<'_>>) -> Vec<Served<'a>> {
    let is_carried = |protocol: &Protocol| {
        frontend.has_all_protocols()
            || frontend
                .rule
                .protocol
                .as_ref()
                .map_or(*protocol == Protocol::Tcp, |its| *its == protocol.in_api())
    };
    let served = |protocol| {
        let of_rule = Some(frontend.rule.ports.clone()).filter(|ports| !ports.is_empty());
        let ports =
            of_rule.or_else(|| firewalls?.listed_ports(frontend, protocol)).unwrap_or(vec![every_port()]);
        Served { frontend, protocol, ports }
    };
    Protocol::ALL.into_iter().filter(is_carried).map(served).collect()
}

fn ports(served: &[Served<'_>], notes: &mut Vec<String>) -> BTreeSet<Port> {
    let mut by_family: [BTreeSet<Port>; 2] = Default::default();
    for Served { frontend, protocol, ports } in served {
        by_family[usize::from(frontend.ip.is_ipv6())].extend(ports.iter().map(|range| {
            let numbers = range.first().max(1)..=range.last();
            match protocol {
                _ if numbers == (1..=u16::MAX) => Port::all(*protocol),
                Protocol::Tcp => Port::tcp_range(numbers),
                Protocol::Udp => Port::udp_range(numbers),
            }
        }));
    }
    let [v4, v6] = by_family;
    if !v4.is_empty() && !v6.is_empty() && v4 != v6 {
        notes
            .push("IPv4 and IPv6 serve different ports, and an entry serves all of its ports on both".into());
    }
    &v4 | &v6
}

/// `additive` is what lets a later edit keep every rule that is there.
fn forwarding(balancer: &Balancer<'_>, served: &[Served<'_>]) -> Forwarding {
    let forwards_all = balancer.frontends.iter().all(|frontend| frontend.rule.ports.is_empty());
    let lists_some = served.iter().flat_map(|served| &served.ports).any(|range| *range != every_port());
    if forwards_all && lists_some { Forwarding::All } else { Forwarding::Additive }
}

/// Groups stay their makers'. Only those that lbaddr made, and abandoned, are said by their VMs.
fn backends(live: &Live, surroundings: &Surroundings, frontend: &Frontend<'_>, failover: bool) -> Backends {
    let backends = frontend.service.backends.iter().filter(|backend| backend.failover == failover);
    let vms = backends.flat_map(|backend| &backend.group).map(|group| {
        let is_ours = live.snapshot.resource(group).is_some_and(|group| live.snapshot.is_marked(group));
        let vms = surroundings.members.get(group).filter(|_| is_ours)?;
        vms.iter().map(|vm| vm.link.to_string().parse().ok()).collect::<Option<Vec<Vm>>>()
    });
    match vms.collect::<Option<Vec<_>>>() {
        Some(vms) => Backends::instances(vms.into_iter().flatten()),
        None => Backends::groups(settings::groups(frontend, failover)),
    }
}

fn with_rule_settings(
    mut builder: SpecBuilder,
    balancer: &Balancer<'_>,
    notes: &mut Vec<String>,
) -> SpecBuilder {
    let rules = || balancer.frontends.iter().map(|frontend| frontend.rule);
    let is_global = rules().any(|rule| rule.allow_global_access);
    if is_global && !rules().all(|rule| rule.allow_global_access) {
        notes.push("only some of its rules have global access, and the entry gives it to all".into());
    }
    let labels = |rule: &ForwardingRule| {
        let mut labels = rule.labels.clone();
        labels.retain(|key, _| !key.starts_with("goog-") && !key.starts_with("lbaddr-"));
        labels
    };
    if rules().any(|rule| labels(rule) != labels(balancer.first().rule)) {
        notes.push("its rules have different labels, and the entry gives each rule all of them".into());
    }
    builder = rules().rev().flat_map(labels).fold(builder, |builder, (key, value)| builder.label(key, value));
    let mut dns_labels = rules().filter_map(|rule| rule.service_label.as_ref()?.parse().ok());
    if let Some(label) = dns_labels.next() {
        if rules().count() > 1
            && !rules().all(|rule| rule.service_label == balancer.first().rule.service_label)
        {
            notes.push("its rules have different DNS labels, and an entry has only one".into());
        }
        let shares_ip = rules().filter(|rule| rule.ip == balancer.first().rule.ip).count() > 1;
        builder = if shares_ip { builder.shared_address(true) } else { builder }.service_label(label);
    }
    builder.global_access(is_global)
}

fn with_service_settings(
    mut builder: SpecBuilder,
    balancer: &Balancer<'_>,
    notes: &mut Vec<String>,
) -> SpecBuilder {
    let first = balancer.first();
    builder.spec.probe_port = first.check.effective_port();
    builder.spec.probe = settings::probe(first.check);
    builder.spec.balancing = settings::balancing(first);
    let draining = |frontend: &Frontend<'_>| frontend.service.connection_draining.draining_timeout_sec;
    if balancer.frontends.iter().any(|frontend| draining(frontend) != draining(first)) {
        notes.push("its backend services drain for different times, which stay as they are".into());
    } else if draining(first) > 0 {
        builder = builder.draining_timeout(settings::seconds(draining(first)));
    }
    builder
}

fn with_admission(
    mut builder: SpecBuilder,
    balancer: &Balancer<'_>,
    admission: &Admission<'_>,
) -> Result<SpecBuilder, Error> {
    let Admission { sources, targets_of, .. } = admission;
    let is_open = |frontend: &Frontend<'_>| {
        sources.ranges.iter().any(|range| range.prefix_len() == 0 && range.contains(&frontend.ip))
    };
    if balancer.frontends.iter().all(is_open) {
        let everyone = sources.ranges.iter().copied().filter(|range| range.prefix_len() == 0);
        builder = everyone.fold(builder, SpecBuilder::source_range);
    } else {
        builder = sources.ranges.iter().copied().fold(builder, SpecBuilder::source_range);
        builder =
            each_parsed("sourceTags", &sources.tags)?.into_iter().fold(builder, SpecBuilder::source_tag);
        let accounts = each_parsed("sourceServiceAccounts", &sources.accounts)?;
        builder = accounts.into_iter().fold(builder, SpecBuilder::source_service_account);
    }
    builder = each_parsed("targetTags", &targets_of.target_tags)?
        .into_iter()
        .fold(builder, SpecBuilder::target_tag);
    let accounts = each_parsed("targetServiceAccounts", &targets_of.target_service_accounts)?;
    Ok(accounts.into_iter().fold(builder, SpecBuilder::target_service_account))
}

fn parsed<T: FromStr<Err = ParseError>>(key: &'static str, text: &str) -> Result<T, Error> {
    text.parse().map_err(|error| Error::invalid(key, error))
}

fn each_parsed<'t, T: FromStr<Err = ParseError>>(
    key: &'static str,
    texts: impl IntoIterator<Item = &'t String>,
) -> Result<Vec<T>, Error> {
    texts.into_iter().map(|text| parsed(key, text)).collect()
}
