//! Describes one live load balancer as a spec, and notes what that cannot say. No I/O.

use std::{collections::BTreeSet, str::FromStr};

use super::{
    Imported,
    admission::{Admission, Firewalls, Served},
    notes,
    referrers::Referrers,
    settings,
};
use crate::{
    compute::{ForwardingRule, Link, ParseError, PortRange, ingress},
    ilb::{
        Backends, Error, Forwarding, Port, Protocol, Spec, SpecBuilder, Vm,
        model::protocol_of,
        observe::{Adoptable, Catalog, Snapshot},
        spec::LAST_PRIORITY,
    },
};

/// Also returns the firewall rules, routes and service attachment that the entry adopts. There is at least one of `frontends`.
pub(super) fn describe(
    snapshot: &Snapshot,
    around: &Catalog,
    frontends: &[Adoptable<'_>],
) -> Result<(Imported, Vec<Link>), Error> {
    let (first, region) = (&frontends[0], &snapshot.region);
    let firewalls = Firewalls::of(snapshot, around, frontends);
    let served: Vec<Served<'_>> =
        frontends.iter().flat_map(|frontend| served(frontend, firewalls.as_ref().ok())).collect();
    let mut notes = Vec::new();

    let [primary, failover] = [false, true].map(|failover| backends(snapshot, first, failover));
    let mut builder = Spec::builder(first.rule.link.name().clone(), ports(&served, &mut notes), primary)
        .project(region.project().clone())
        .region(region.name().clone())
        .protect(true)
        .forwarding(forwarding(frontends, &served));
    builder = frontends
        .iter()
        .fold(builder, |builder, frontend| builder.ip(frontend.ip).adopt(frontend.rule.link.name().clone()));
    if let Some(subnet) = &first.rule.subnetwork {
        builder = builder
            .subnet(settings::subnet(subnet, region).map_err(|error| Error::invalid("subnet", error))?);
    }
    builder = with_rule_settings(builder, frontends, &mut notes);
    builder = with_service_settings(builder, frontends, &mut notes);
    builder.spec.balancing.failover = Some(failover).filter(|failover| !failover.is_empty());
    if first.has_all_protocols() {
        let others = firewalls.iter().flat_map(|firewalls| firewalls.other_protocols(first));
        builder = others.fold(builder.all_protocols(true), SpecBuilder::other_protocol);
    }
    let (mut replaced, without_firewall) = (Vec::new(), builder.clone().manage_firewall(false));
    builder = match firewalls.and_then(|firewalls| firewalls.admission(&served)) {
        Ok(admission) => {
            replaced.clone_from(&admission.replaced);
            with_admission(builder, &admission)?
        }
        Err(reason) => {
            notes.push(format!(
                "{reason}, so the entry has `manageFirewall: false` and the firewall stays yours to edit"
            ));
            without_firewall.clone()
        }
    };
    let mut referrers = Referrers::of(snapshot, frontends);
    builder = referrers.with_routes(builder, without_firewall);
    builder = referrers.with_publish(builder);
    if !builder.spec.manage_firewall {
        replaced.clear();
    }
    notes.extend(referrers.notes);
    notes.extend(notes::unsaid_fields(frontends, &replaced));
    notes.extend(notes::other_parties(first));
    let taken = replaced.iter().map(|rule| rule.link.clone()).chain(referrers.taken).collect();
    Ok((Imported { spec: builder.build()?, notes }, taken))
}

fn every_port() -> PortRange {
    PortRange::new(1, u16::MAX).unwrap_or(1.into())
}

fn served<'a>(frontend: &'a Adoptable<'a>, firewalls: Option<&Firewalls<'_>>) -> Vec<Served<'a>> {
    let is_carried =
        |protocol: &Protocol| frontend.has_all_protocols() || protocol_of(frontend.rule) == protocol.in_api();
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
fn forwarding(frontends: &[Adoptable<'_>], served: &[Served<'_>]) -> Forwarding {
    let forwards_all = frontends.iter().all(|frontend| frontend.rule.ports.is_empty());
    let lists_some = served.iter().flat_map(|served| &served.ports).any(|range| *range != every_port());
    if forwards_all && lists_some { Forwarding::All } else { Forwarding::Additive }
}

/// Groups stay their makers'. Only those that lbaddr made, and abandoned, are said by their VMs.
fn backends(snapshot: &Snapshot, frontend: &Adoptable<'_>, failover: bool) -> Backends {
    let backends = frontend.service.backends.iter().filter(|backend| backend.failover == failover);
    let vms = backends.flat_map(|backend| &backend.group).map(|group| {
        if !snapshot.resource(group).is_some_and(|group| snapshot.is_marked(group)) {
            return None;
        }
        snapshot
            .group_vms
            .get(group)?
            .iter()
            .map(|vm| vm.to_string().parse().ok())
            .collect::<Option<Vec<Vm>>>()
    });
    match vms.collect::<Option<Vec<_>>>() {
        Some(vms) => Backends::instances(vms.into_iter().flatten()),
        None => Backends::groups(settings::groups(frontend, failover)),
    }
}

fn with_rule_settings(
    mut builder: SpecBuilder,
    frontends: &[Adoptable<'_>],
    notes: &mut Vec<String>,
) -> SpecBuilder {
    let rules = || frontends.iter().map(|frontend| frontend.rule);
    let is_global = rules().any(|rule| rule.allow_global_access);
    if is_global && !rules().all(|rule| rule.allow_global_access) {
        notes.push("only some of its rules have global access, and the entry gives it to all".into());
    }
    let labels = |rule: &ForwardingRule| {
        let mut labels = rule.labels.clone();
        labels.retain(|key, _| !key.starts_with("goog-") && !key.starts_with("lbaddr-"));
        labels
    };
    if rules().any(|rule| labels(rule) != labels(frontends[0].rule)) {
        notes.push("its rules have different labels, and the entry gives each rule all of them".into());
    }
    builder = rules().rev().flat_map(labels).fold(builder, |builder, (key, value)| builder.label(key, value));
    let mut dns_labels = rules().filter_map(|rule| rule.service_label.as_ref()?.parse().ok());
    if let Some(label) = dns_labels.next() {
        if rules().count() > 1 && !rules().all(|rule| rule.service_label == frontends[0].rule.service_label) {
            notes.push("its rules have different DNS labels, and an entry has only one".into());
        }
        let shares_ip = rules().filter(|rule| rule.ip == frontends[0].rule.ip).count() > 1;
        builder = if shares_ip { builder.shared_address(true) } else { builder }.service_label(label);
    }
    builder.global_access(is_global)
}

fn with_service_settings(
    mut builder: SpecBuilder,
    frontends: &[Adoptable<'_>],
    notes: &mut Vec<String>,
) -> SpecBuilder {
    let first = &frontends[0];
    builder.spec.probe_port = first.check.effective_port();
    builder.spec.probe = settings::probe(first.check);
    builder.spec.balancing = settings::balancing(first);
    let draining = |frontend: &Adoptable<'_>| frontend.service.connection_draining.draining_timeout_sec;
    if frontends.iter().all(|frontend| draining(frontend) == draining(first)) {
        return builder.draining_timeout(settings::seconds(draining(first)));
    }
    notes.push("its backend services drain for different times, which stay as they are".into());
    builder
}

fn with_admission(mut builder: SpecBuilder, admission: &Admission<'_>) -> Result<SpecBuilder, Error> {
    let Admission { sources, model, replaced } = admission;
    let spec = &mut builder.spec;
    spec.adopt_firewalls.extend(replaced.iter().map(|rule| rule.link.name().clone()));
    spec.source_ranges.extend(&sources.ranges);
    spec.firewall.source_tags = each_parsed("sourceTags", &sources.tags)?;
    spec.firewall.source_accounts = each_parsed("sourceServiceAccounts", &sources.accounts)?;
    spec.target_tags = each_parsed("targetTags", &model.target_tags)?;
    if !model.target_service_accounts.is_empty() {
        spec.firewall.target_accounts =
            Some(each_parsed("targetServiceAccounts", &model.target_service_accounts)?);
    }
    // `firewallPriority` also applies to the rule for probes, so it is set only if all the rules agree. Without it,
    // each new rule gets the priority of the one that it replaces.
    let priority = model.effective_priority();
    if priority <= LAST_PRIORITY
        && replaced.iter().all(|rule| ingress::denies(rule) || rule.effective_priority() == priority)
    {
        builder = builder.firewall_priority(priority);
    }
    Ok(if model.log_config.enable { builder.firewall_logging(true) } else { builder })
}

fn parsed<T: FromStr<Err = ParseError>>(key: &'static str, text: &str) -> Result<T, Error> {
    text.parse().map_err(|error| Error::invalid(key, error))
}

fn each_parsed<'t, T: FromStr<Err = ParseError> + Ord>(
    key: &'static str,
    texts: impl IntoIterator<Item = &'t String>,
) -> Result<BTreeSet<T>, Error> {
    texts.into_iter().map(|text| parsed(key, text)).collect()
}
