//! What is cut for the consumers of a service attachment and for routed traffic, be those parts ours or someone else's.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Assessor;
use crate::{
    compute::{
        ConnectionPreference, Consumer, Firewall, ForwardingRule, Kind, Link, Resource, Route,
        ServiceAttachment, Subnetwork, Typed, ingress,
    },
    ilb::{
        Cut, Warning,
        model::{Admits, family_of, protocol_of},
        observe::{Need, referrer_needs},
        plan::{
            change::{Change, Changes, Purpose},
            desired::DesiredFirewall,
        },
        spec::PortSet,
    },
    text::{first_few, listed},
};

/// `routes` are those that there will be.
pub(super) fn cuts(change: &Change, routes: &[Route]) -> Vec<Cut> {
    match (&change.from, &change.to) {
        (Some(Resource::ServiceAttachment(found)), None) => attachment_deleted(found),
        (Some(Resource::ServiceAttachment(from)), Some(Resource::ServiceAttachment(to))) => {
            attachment_changed(from, to)
        }
        (Some(Resource::Route(old)), None) => {
            let takes_over = |new: &Route| {
                let has_its_vms = new.tags.is_empty()
                    || !old.tags.is_empty() && old.tags.iter().all(|tag| new.tags.contains(tag));
                has_its_vms && new.dest_range.zip(old.dest_range).is_some_and(|(new, old)| new.contains(&old))
            };
            if routes.iter().any(takes_over) {
                return Vec::new();
            }
            vec![Cut::asked(format!("traffic to {} takes another route, or none", listed(old.dest_range)))]
        }
        _ => Vec::new(),
    }
}

/// Their projects, or else their networks.
fn consumers_of(attachment: &ServiceAttachment) -> BTreeSet<String> {
    let places = attachment
        .consumers()
        .map(|connected| connected.endpoint.as_ref().or(connected.consumer_network.as_ref()));
    places.map(|place| place.map_or("an unnamed project".into(), |link| link.project().to_string())).collect()
}

fn attachment_deleted(attachment: &ServiceAttachment) -> Vec<Cut> {
    let consumers = consumers_of(attachment);
    if consumers.is_empty() {
        return Vec::new();
    }
    let (part, consumers) = (attachment.link.describe(), first_few(consumers.iter()));
    let what = format!("the endpoints of {consumers} lose {part} for good, even if it is made again");
    vec![Cut::side_effect(what, "have them disconnect first, or take them off `accept`")]
}

fn attachment_changed(from: &ServiceAttachment, to: &ServiceAttachment) -> Vec<Cut> {
    let (mut cuts, has_consumers) = (Vec::new(), from.consumers().next().is_some());
    if has_consumers && from.target() != to.target() {
        let what = "the connections of its consumers end, as it moves to another forwarding rule";
        cuts.push(Cut::side_effect(what, "keep the IP and the protocol, or apply it at a quiet time"));
    }
    if has_consumers && from.enable_proxy_protocol != to.enable_proxy_protocol {
        let what = "its consumers' connections fail until the backends follow the change of `proxyProtocol`";
        cuts.push(Cut::side_effect(what, "make the backends take both forms first"));
    }
    if to.connection_preference == Some(ConnectionPreference::AcceptAutomatic) {
        return cuts;
    }
    let accepted = |attachment: &ServiceAttachment| -> BTreeSet<Consumer> {
        attachment.consumer_accept_lists.iter().map(|entry| entry.consumer.clone()).collect()
    };
    let dropped = &accepted(from) - &accepted(to);
    if !dropped.is_empty() {
        cuts.push(Cut::asked(format!("any endpoints of {} are disconnected", first_few(dropped.iter()))));
    }
    let is_on = |list: &BTreeSet<Consumer>, connected| {
        list.iter().any(|entry| entry.includes(connected) == Some(true))
    };
    let were_listed = &accepted(from) | &accepted(to);
    if from.connection_preference != to.connection_preference && from.description == to.description {
        cuts.push(Cut::asked("any endpoints that are not on the list are disconnected"));
    } else if (!from.reconcile_connections || from.connection_preference != to.connection_preference)
        && from.consumers().any(|connected| !is_on(&were_listed, connected))
    {
        // Whoever adopts it may not know of them.
        let what =
            "endpoints that were accepted earlier, and are not known to be on the list, are disconnected";
        cuts.push(Cut::side_effect(what, "add their projects to `accept`; `lbaddr ilb status` lists them"));
    }
    cuts
}

impl Assessor<'_> {
    /// Names the attachments and routes of others that the plan hurts. Only such an edit is worth their listing.
    pub(super) fn strangers_hurt(&self, changes: &Changes) -> Vec<Warning> {
        let mut texts = BTreeSet::new();
        for rule in self.owned.all::<ForwardingRule>() {
            let Some(wanted) = self.desired.rules.iter().find(|wanted| wanted.link == rule.link) else {
                continue;
            };
            let ends_global_access = rule.allow_global_access && !wanted.allow_global_access;
            let (further, narrowed) =
                (self.ports_on_further_rules(changes, rule), self.narrowed(changes, rule));
            if !ends_global_access && further.is_empty() && narrowed.is_none() {
                continue;
            }
            self.lookup.has(referrer_needs(rule));
            for link in self.lookup.strangers(self.owned, self.owned.snapshot.referrers_of(rule)) {
                let (part, is_route) = (link.describe(), *link.kind() == Kind::Route);
                if ends_global_access && is_route {
                    texts.insert(format!(
                        "without `globalAccess`, the cloud drops what {part} brings from other regions"
                    ));
                } else if ends_global_access {
                    texts.insert(format!(
                        "without `globalAccess`, consumers of {part} behind global load balancers are cut"
                    ));
                }
                if !is_route && !further.is_empty() {
                    texts.insert(format!(
                        "{further} will not reach the consumers of {part}, which publishes only {}",
                        rule.link.describe()
                    ));
                }
                for range in narrowed.iter().flat_map(|(from, to)| self.nat_ranges_lost(link, from, to)) {
                    texts.insert(format!("the consumers of {part} are shut out, since the sources leave out its NAT range {range}"));
                }
            }
        }
        texts.into_iter().map(Warning).collect()
    }

    /// The listed ports that new rules serve on the IP of `rule`.
    fn ports_on_further_rules(&self, changes: &Changes, rule: &ForwardingRule) -> PortSet {
        let new = changes.0.iter().filter(|change| change.purpose == Purpose::CreateRule);
        let new = new.filter_map(|change| ForwardingRule::of(change.to.as_ref()?));
        let beside = new.filter(|new| {
            new.ip == rule.ip && protocol_of(new) == protocol_of(rule) && new.link != rule.link
        });
        PortSet::union(beside.map(|new| PortSet::of(&new.ports)))
    }

    /// Our firewall rule for the clients of `rule`, before and after, if it loses a source range.
    fn narrowed(&self, changes: &Changes, rule: &ForwardingRule) -> Option<(&Firewall, &Firewall)> {
        let is_its =
            |wanted: &&DesiredFirewall| (wanted.family, wanted.admits) == (family_of(rule), Admits::Traffic);
        let to = &self.desired.firewalls.iter().find(is_its)?.rule.firewall;
        let from: &Firewall =
            self.owned.snapshot.get(&to.link).filter(|_| changes.any(|change| change.link == to.link))?;
        ingress::source_ranges(from).any(|range| !has_range(to, range)).then_some((from, to))
    }

    fn nat_ranges_lost(&self, attachment: &Link, from: &Firewall, to: &Firewall) -> Vec<IpNet> {
        let snapshot = self.owned.snapshot;
        let subnets =
            snapshot.get::<ServiceAttachment>(attachment).map_or(&[][..], |found| &found.nat_subnets);
        self.lookup.has(subnets.iter().cloned().map(Need::Get));
        let ranges = subnets
            .iter()
            .filter_map(|subnet| snapshot.get::<Subnetwork>(subnet)?.internal_range(ingress::family(to)));
        ranges.filter(|range| has_range(from, *range) && !has_range(to, *range)).collect()
    }
}

fn has_range(rule: &Firewall, range: IpNet) -> bool {
    IpNet::aggregate(&ingress::source_ranges(rule).collect()).iter().any(|source| source.contains(&range))
}
