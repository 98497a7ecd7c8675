//! What runs would leave if they came one after another. It shares no code with the engine.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use lbaddr::compute::{BackendService, ForwardingRule};
use lbaddr_fakes::{Connection, FakeCloud};
use tokio::time::Instant;

use crate::support::*;

pub(super) const PORTS: [u16; 5] = [80, 81, 82, 443, 444];
pub(super) const HOLD: &str = "z";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Ensure {
        name: &'static str,
        ports: BTreeSet<u16>,
        vms: BTreeSet<&'static str>,
        ip: Option<IpAddr>,
        keys: &'static str,
    },
    SetBackends {
        name: &'static str,
        vms: BTreeSet<&'static str>,
    },
    Delete(&'static str, Way),
    /// Narrows the sources of `a` to its subnet, with no spec.
    Narrow,
    Hold(Option<IpAddr>),
    Release,
}

/// How a balancer is deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Way {
    ByName,
    Prune,
    Sweep,
}

#[derive(Clone, Debug)]
pub(super) enum Ending {
    /// With the IP that it reported.
    Succeeded(Option<IpAddr>),
    /// It was killed, or failed, and may have taken effect or not.
    InDoubt(String),
}

#[derive(Clone, Debug)]
pub(super) struct Run {
    pub action: Action,
    pub ending: Ending,
    pub started: Instant,
    pub ended: Instant,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct State {
    /// The open ports and the VMs of each balancer.
    serving: BTreeMap<&'static str, (BTreeSet<u16>, BTreeSet<String>)>,
    /// Of balancers and of the hold. `None` is an IP that nobody was told of.
    ips: BTreeMap<&'static str, Option<IpAddr>>,
    /// The balancers that serve their subnet, and no client beyond it.
    narrowed: BTreeSet<&'static str>,
}

impl State {
    pub(super) fn of(cloud: &FakeCloud) -> Self {
        let mut state = Self::default();
        for name in ["a", "b"] {
            let is_its = |description: &str| description.contains(&format!(r#""lbaddr/balancer":"{name}""#));
            let rules: Vec<ForwardingRule> =
                cloud.all().into_iter().filter(|rule: &ForwardingRule| is_its(&rule.description)).collect();
            let services =
                cloud.all::<BackendService>().into_iter().filter(|service| is_its(&service.description));
            let groups: Vec<_> =
                services.flat_map(|service| service.backends).flat_map(|backend| backend.group).collect();
            if rules.is_empty() && groups.is_empty() {
                continue;
            }
            let vms =
                groups.iter().flat_map(|group| cloud.endpoints(group)).map(|vm| vm.instance.to_string());
            let open = open_ports(cloud, &rules, ip("10.128.0.200"));
            if !open.is_empty() && open_ports(cloud, &rules, ip("10.2.0.9")).is_empty() {
                state.narrowed.insert(name);
            }
            let ips = BTreeSet::from_iter(rules.iter().flat_map(|rule| rule.ip));
            state.serving.insert(name, (open, vms.collect()));
            state.ips.insert(name, ips.first().copied().filter(|_| ips.len() == 1));
        }
        state.ips.extend(address(cloud, HOLD).map(|held| (HOLD, held.ip)));
        state
    }

    /// Whether some order of `runs` leads from here to `end`. One that ended before another began comes before it.
    pub(super) fn can_become(&self, end: &Self, runs: &[Run]) -> bool {
        if runs.is_empty() {
            let agrees = |(ours, theirs): (&Option<IpAddr>, &Option<IpAddr>)| {
                theirs.is_some() && (ours.is_none() || ours == theirs)
            };
            return (&self.serving, &self.narrowed) == (&end.serving, &end.narrowed)
                && self.ips.keys().eq(end.ips.keys())
                && self.ips.values().zip(end.ips.values()).all(agrees);
        }
        (0..runs.len()).any(|first| {
            let mut rest = runs.to_vec();
            let run = rest.remove(first);
            rest.iter().all(|other| other.ended >= run.started)
                && self.after(&run).iter().any(|next| next.can_become(end, &rest))
        })
    }

    /// The states that the run may leave. None if it could not have reported what it did.
    fn after(&self, run: &Run) -> Vec<Self> {
        let mut next = self.clone();
        let names =
            |vms: &BTreeSet<&str>| vms.iter().map(|vm| vm.rsplit('/').next().unwrap().to_owned()).collect();
        let (subject, asked) = match &run.action {
            Action::Ensure { name, ports, vms, ip, keys } => {
                next.serving.insert(name, (ports.clone(), names(vms)));
                next.narrowed.remove(name);
                // A named address may be anyone's, and have any IP.
                if !keys.is_empty() {
                    next.ips.remove(name);
                }
                (Some(*name), *ip)
            }
            Action::SetBackends { name, vms } => {
                match next.serving.get_mut(name) {
                    Some(serving) => serving.1 = names(vms),
                    None if matches!(run.ending, Ending::Succeeded(_)) => return Vec::new(),
                    None => return vec![next],
                }
                (Some(*name), None)
            }
            Action::Hold(ip) => (Some(HOLD), *ip),
            Action::Delete(name, _) => {
                next.serving.remove(name);
                next.narrowed.remove(name);
                next.ips.remove(name);
                (None, None)
            }
            Action::Narrow => {
                next.narrowed.extend(self.serving.keys());
                (None, None)
            }
            Action::Release => {
                next.ips.remove(HOLD);
                (None, None)
            }
        };
        let expected = subject.and_then(|name| asked.or(next.ips.get(name).copied().flatten()));
        match run.ending {
            Ending::Succeeded(reported) if expected.is_some() && reported != expected => Vec::new(),
            Ending::Succeeded(reported) => {
                next.ips.extend(subject.map(|name| (name, reported)));
                vec![next]
            }
            Ending::InDoubt(_) => {
                next.ips.extend(subject.map(|name| (name, expected)));
                let mut states = vec![self.clone(), next];
                // A hold that changes its IP has none for a moment.
                if matches!(run.action, Action::Hold(Some(_))) {
                    states.push(self.clone());
                    states[2].ips.remove(HOLD);
                }
                states
            }
        }
    }
}

fn open_ports(cloud: &FakeCloud, rules: &[ForwardingRule], client: IpAddr) -> BTreeSet<u16> {
    let mut open = BTreeSet::new();
    for (rule, port) in rules.iter().flat_map(|rule| PORTS.map(|port| (rule, port))) {
        let trace = cloud.trace(&Connection::tcp(client, rule.ip.unwrap(), port));
        if trace.is_served() && trace.rule.as_ref() == Some(&rule.link) {
            open.insert(port);
        }
    }
    open
}
