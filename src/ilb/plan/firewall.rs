//! Firewall rules for traffic and for probes, each limited to the balancer's IP.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{
    fields::diff,
    frontend::Front,
    steps::{StepId, Steps},
};
use crate::{
    compute::{Allowed, ErrorKind, Firewall, IpFamily, Link, ProjectId},
    ilb::{
        Action, Error, Spec,
        inventory::View,
        names::Admits,
        step::{Opening, Write, range_of},
    },
};

fn ranges(texts: &[&str]) -> Vec<IpNet> {
    texts.iter().filter_map(|text| text.parse().ok()).collect()
}

fn sources(spec: &Spec, family: IpFamily, admits: Admits) -> Vec<IpNet> {
    match (admits, family) {
        (Admits::Probes, IpFamily::V4) => ranges(&["35.191.0.0/16", "130.211.0.0/22"]),
        (Admits::Probes, IpFamily::V6) => ranges(&["2600:2d00:1:b029::/64"]),
        (Admits::Traffic, IpFamily::V4) if spec.source_ranges.is_empty() => ranges(&["0.0.0.0/0"]),
        (Admits::Traffic, IpFamily::V6) if spec.source_ranges.is_empty() => ranges(&["::/0"]),
        _ => {
            spec.source_ranges.iter().copied().filter(|range| IpFamily::of(range.addr()) == family).collect()
        }
    }
}

/// Fails if firewall rules of ours could be hiding in a project that could not be listed.
pub(super) fn check_listed<'a>(
    view: &View<'_>,
    projects: impl IntoIterator<Item = &'a ProjectId>,
    expects_any: bool,
) -> Result<(), Error> {
    for project in projects {
        if let Some(cause) = view.inventory.unlisted_firewalls.get(project)
            && (expects_any || cause.kind() != ErrorKind::Denied)
        {
            let step = format!("list the firewall rules of project {project}");
            return Err(Error::Cloud { step, cause: cause.clone() });
        }
    }
    Ok(())
}

/// One firewall rule on its way to what it should be.
pub(super) struct Gate {
    pub family: IpFamily,
    pub admits: Admits,
    wanted: Opening,
    /// After the steps so far. `None` if it has to be made.
    now: Option<Opening>,
    last_step: Option<StepId>,
}

pub(super) struct Firewalls<'a> {
    gates: Vec<Gate>,
    in_old_network: Vec<&'a Firewall>,
    unwanted: Vec<&'a Firewall>,
}

impl<'a> Firewalls<'a> {
    pub(super) fn compare(
        view: &View<'a>,
        spec: &Spec,
        network: &Link,
        fronts: &[Front<'_>],
    ) -> Result<Self, Error> {
        check_listed(view, view.firewall_projects().iter().chain([network.project()]), spec.manage_firewall)?;
        let in_network = |firewall: &&Firewall| firewall.network.as_ref() == Some(network);
        let mut gates = Vec::new();
        for front in fronts.iter().filter(|_| spec.manage_firewall) {
            for admits in [Admits::Traffic, Admits::Probes] {
                let wanted = opening(view, spec, network, front, admits);
                // To the API no sources mean all, so a family that is given none gets no rule.
                if !wanted.firewall.source_ranges.is_empty() {
                    let found = view.claim::<Firewall>(&wanted.firewall.link)?.filter(in_network);
                    let now = found.map(|found| Opening { firewall: found.clone(), awaits: None });
                    gates.push(Gate { family: front.family, admits, wanted, now, last_step: None });
                }
            }
        }
        let (mut unwanted, in_old_network): (Vec<_>, _) = view.firewalls().partition(in_network);
        unwanted.retain(|found| gates.iter().all(|gate| gate.wanted.firewall.link != found.link));
        Ok(Self { gates, in_old_network, unwanted })
    }

    /// Has the chosen rules admit both what they did and what they will, until [`finish`](Self::finish).
    pub(super) fn widen(
        &mut self,
        steps: &mut Steps,
        chosen: impl Fn(&Gate) -> bool,
        after: &[StepId],
    ) -> Vec<StepId> {
        let gates = self.gates.iter_mut().filter(|gate| chosen(gate));
        let widen = |gate: &mut Gate| {
            let now = gate.now.as_mut()?;
            let both = union(&now.firewall, &gate.wanted);
            gate.last_step =
                Some(steps.update(now, &both, Write::Firewall(Box::new(both.clone())), after)?);
            *now = both;
            gate.last_step
        };
        gates.filter_map(widen).collect()
    }

    pub(super) fn leave_old_network(&self, steps: &mut Steps, after: &[StepId]) -> Vec<StepId> {
        self.in_old_network.iter().map(|firewall| steps.cut(&firewall.link, after)).collect()
    }

    /// `to_make` gates inserts, `to_narrow` says what a patch waits for, and `to_delete` gates deletes. Returns the steps.
    pub(super) fn finish(
        self,
        steps: &mut Steps,
        to_make: &[StepId],
        to_narrow: impl Fn(&Gate) -> Vec<StepId>,
        to_delete: &[StepId],
    ) -> Vec<StepId> {
        let first = steps.0.len();
        for gate in &self.gates {
            let write = Write::Firewall(Box::new(gate.wanted.clone()));
            match &gate.now {
                Some(now) => {
                    steps.update(
                        now,
                        &gate.wanted,
                        write,
                        &[to_narrow(gate).as_slice(), gate.last_step.as_slice()].concat(),
                    );
                }
                None => {
                    steps.push(
                        Action::Create,
                        &gate.wanted.firewall.link,
                        diff(None, &gate.wanted),
                        write,
                        to_make,
                    );
                }
            }
        }
        for firewall in self.unwanted {
            steps.cut(&firewall.link, to_delete);
        }
        (first..steps.0.len()).collect()
    }
}

fn opening(view: &View<'_>, spec: &Spec, network: &Link, front: &Front<'_>, admits: Admits) -> Opening {
    let mut firewall = Firewall::new(view.names.firewall(network.project(), front.family, admits));
    firewall.description = view.marker().description();
    firewall.network = Some(network.clone());
    firewall.allowed = match admits {
        Admits::Traffic => {
            spec.ports.protocols().map(|p| Allowed::new(p.as_str(), spec.ports.of(p))).collect()
        }
        Admits::Probes => vec![Allowed::new("tcp", vec![spec.probe_port.into()])],
    };
    firewall.source_ranges = sources(spec, front.family, admits);
    firewall.destination_ranges = front.address.ip.map(range_of).into_iter().collect();
    firewall.target_tags = spec.target_tags.iter().map(ToString::to_string).collect();
    Opening { firewall, awaits: front.address.ip.is_none().then_some(front.family) }
}

/// `wanted`, with the destinations of `old` as well, and its ports unless that would open them to others.
fn union(old: &Firewall, wanted: &Opening) -> Opening {
    let mut both = wanted.clone();
    let Firewall { allowed, destination_ranges, source_ranges, target_tags, .. } = &mut both.firewall;
    let same_peers = BTreeSet::from_iter(&old.source_ranges) == BTreeSet::from_iter(&*source_ranges)
        && BTreeSet::from_iter(&old.target_tags) == BTreeSet::from_iter(&*target_tags);
    for old in old.allowed.iter().filter(|_| same_peers) {
        match allowed.iter_mut().find(|new| new.protocol == old.protocol) {
            Some(new) if new.ports.is_empty() || old.ports.is_empty() => new.ports.clear(),
            Some(new) => {
                new.ports =
                    new.ports.iter().chain(&old.ports).copied().collect::<BTreeSet<_>>().into_iter().collect()
            }
            None => allowed.push(old.clone()),
        }
    }
    destination_ranges.extend(&old.destination_ranges);
    destination_ranges.sort();
    destination_ranges.dedup();
    both
}
