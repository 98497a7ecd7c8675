//! What is cut when backends leave, or connections are spread over them anew.

use crate::{
    compute::{Backend, BackendService, EndpointGroup, InstanceGroup, IpProtocol, Link, Resource},
    ilb::{
        Cut,
        observe::Owned,
        plan::{
            change::{Change, Purpose},
            desired::{DesiredBackends, has_subsetting},
            write::Write,
        },
        spec::Maker,
    },
    text::listed,
};

/// The groups that a change drops from a service while they may have VMs.
fn dropped<'c>(change: &'c Change, owned: &Owned<'_>) -> Vec<&'c Link> {
    let (Some(Resource::BackendService(from)), Some(Resource::BackendService(to))) =
        (&change.from, &change.to)
    else {
        return Vec::new();
    };
    let is_empty = |group: &Link| {
        owned.owns(group) && (change.purpose == Purpose::DropGroups || owned.members(group).is_empty())
    };
    from.groups().filter(|group| to.groups().all(|kept| kept != *group) && !is_empty(group)).collect()
}

pub(in crate::ilb::plan) fn removes_backends(change: &Change, owned: &Owned<'_>) -> bool {
    matches!(change.write, Write::Detach(_)) || !dropped(change, owned).is_empty()
}

fn respread(from: &BackendService, to: &BackendService) -> Option<Cut> {
    let is_demoted =
        |old: &Backend| !old.failover && to.backends.iter().any(|new| new.group == old.group && new.failover);
    if has_subsetting(from) != has_subsetting(to) {
        Some(Cut::side_effect(
            "open connections may end, as clients get other VMs",
            "leave `subsetting` as it was, or apply it at a quiet time",
        ))
    } else {
        let ends =
            to.failover_policy.disable_connection_drain_on_failover && from.backends.iter().any(is_demoted);
        ends.then(|| {
            Cut::asked(
                "connections to VMs that are no longer primary end at once, as `failover.drain` is false",
            )
        })
    }
}

pub(super) fn cuts(change: &Change, owned: &Owned<'_>, maker: Maker, desired: &DesiredBackends) -> Vec<Cut> {
    let mut cuts = Vec::new();
    if let Write::Detach(vms) = &change.write {
        // A group in several services gets the longest of their times. UDP has no connections to end.
        let found = owned.services().filter(|service| service.groups().any(|group| *group == change.link));
        let services: Vec<&BackendService> = match change.purpose {
            Purpose::MakeRoom => found.collect(),
            _ => desired.services.iter().filter(|wanted| owned.owns(&wanted.link)).collect(),
        };
        if services.iter().all(|service| service.connection_draining.draining_timeout_sec == 0)
            && services.iter().any(|service| service.protocol != Some(IpProtocol::Udp))
        {
            cuts.push(Cut::asked(format!(
                "connections to {} end at once, as `drainingTimeout` is 0",
                listed(vms)
            )));
        }
    }
    if let (Some(Resource::BackendService(from)), Some(Resource::BackendService(to))) =
        (&change.from, &change.to)
    {
        cuts.extend(respread(from, to));
    }
    let dropped = dropped(change, owned);
    if !dropped.is_empty() {
        let dropped = listed(dropped.into_iter().map(Link::describe));
        cuts.push(Cut::asked(format!(
            "connections to {dropped} end at once, as a dropped group is never drained"
        )));
    }
    let size = |group| {
        let snapshot = owned.snapshot;
        snapshot
            .get::<InstanceGroup>(group)
            .map(|group| group.size)
            .or(snapshot.get::<EndpointGroup>(group).map(|group| group.size))
    };
    let is_empty = desired.groups.own.values().all(|(_, members)| members.is_empty())
        && desired.groups.named.iter().all(|group| size(group) == Some(0));
    if is_empty && removes_backends(change, owned) {
        cuts.push(match desired.groups.named.is_empty() {
            // A cluster's Nodes come and go, whatever its Services say.
            true if maker == Maker::Controller => Cut::asked("no backend is left"),
            true => Cut::side_effect(
                "no backend is left",
                "name the VMs that take over, or delete the load balancer",
            ),
            false => Cut::side_effect("no backend is left, as the groups are empty", "add VMs to them first"),
        });
    }
    cuts
}
