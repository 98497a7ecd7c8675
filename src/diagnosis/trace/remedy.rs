//! What mends each failure. No command here gives up an IP, cuts traffic, or opens more than the one way.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

use super::{
    Connection, Tracer, Vip,
    firewall::{Obstacle, Traffic},
};
use crate::{
    address::Owner,
    audit::{CONTROLLER_MENDS, NEEDS_A_NODE, Origin, Remedy, SEVERAL_RULES},
    compute::{
        BackendService, Direction, Firewall, ForwardingRule, HealthCheck, Instance, IpFamily, Kind, Link,
        ResourceName, Scope, ingress,
    },
    diagnosis::{Check, Hop},
    ilb::model::protocol_of,
    naming::{derived_name, short_hash},
    text::listed,
};

const AHEAD_OF_DENIAL: &str = "unless the denial is meant to cover this, allow only this ahead of it";

impl Check {
    pub(super) fn with(self, Remedy { advice, command, .. }: Remedy) -> Self {
        Self { advice: Some(advice), command, ..self }
    }
}

impl Tracer<'_> {
    /// What lbaddr made is changed at its source, or else the next apply undoes the change.
    fn at_source(&self, in_file: &str, in_service: &str) -> Option<Remedy> {
        let Origin::Lbaddr { owner, service } = &self.summary.origin else { return None };
        Some(match self.commands.describe_service(&self.summary.balancer.name, service) {
            Some(command) => Remedy::new(in_service, command),
            None => Remedy::new(in_file, self.commands.apply_unknown_file(owner)),
        })
    }

    fn as_specified(&self) -> Option<Remedy> {
        self.at_source("apply its file again", CONTROLLER_MENDS)
    }

    pub(super) fn restore(&self) -> Remedy {
        self.as_specified().unwrap_or_else(|| Remedy::advice("make its forwarding rule again"))
    }

    pub(super) fn look_at(&self, ip: IpAddr) -> Remedy {
        let owner = match &self.summary.origin {
            Origin::Lbaddr { owner, .. } => owner.clone(),
            _ => Owner::default(),
        };
        Remedy::new("see whose that is", self.commands.who(ip, &owner))
    }

    pub(super) fn reserve(&self, vip: &Vip<'_>) -> Remedy {
        if vip.rules.len() > 1 {
            return Remedy::advice(SEVERAL_RULES);
        }
        self.as_specified().unwrap_or_else(|| {
            let command =
                self.commands.reserve(&self.new_name("vip", &vip.ip.to_string()), (vip.ip, vip.subnet));
            Remedy::new("reserve the IP, which leaves traffic alone", command)
        })
    }

    fn add_port_at_source(&self) -> Option<Remedy> {
        self.at_source(
            "if its file lacks the port, add it; then apply the file",
            "if the Service lacks the port, add it; if not, the Service's events say why it is not served",
        )
    }

    pub(super) fn add_port(&self, connection: &Connection<'_>, beside: &ForwardingRule) -> Remedy {
        self.add_port_at_source().unwrap_or_else(|| {
            let Connection { vip, protocol, ports, .. } = connection;
            if self.summary.origin != Origin::User {
                return Remedy::advice(
                    "add the port to the Service; its controller then cuts the other ports briefly",
                );
            }
            let is_shared = self.reservation_of(vip.ip).is_some_and(|address| address.is_shared());
            if !is_shared {
                return Remedy::advice(
                    "an IP that is not shared has one rule, and making that again cuts its traffic",
                );
            }
            let fits =
                connection.is_wanted && ports.first() == ports.last() && protocol_of(beside) == *protocol;
            let (true, Some(service)) = (fits, &beside.backend_service) else {
                return Remedy::advice(
                    "add a forwarding rule on the same IP, with a backend service of that protocol",
                );
            };
            let rule = self
                .commands
                .region
                .link(Kind::ForwardingRule, &self.new_name("port", &format!("{protocol} {ports}")));
            let flags = [
                ("load-balancing-scheme", "INTERNAL".into()),
                ("address", vip.ip.to_string()),
                ("ip-protocol", protocol.to_string()),
                ("ports", ports.to_string()),
                ("backend-service", service.to_string()),
            ];
            let flags = flags.into_iter().chain(vip.subnet.map(|subnet| ("subnet", subnet.to_string())));
            let global = if beside.allow_global_access { " --allow-global-access" } else { "" };
            let command = self.commands.gcloud("forwarding-rules create", &rule, flags) + global;
            Remedy::new("add a rule for the port, which leaves the others up", command)
        })
    }

    pub(super) fn allow_global_access(&self, rule: &ForwardingRule) -> Remedy {
        let annotate =
            "annotate the Service with networking.gke.io/internal-load-balancer-allow-global-access=true";
        self.at_source("set `globalAccess: true` in its file, and apply that", annotate).unwrap_or_else(
            || {
                if self.summary.origin != Origin::User {
                    return Remedy::advice(annotate);
                }
                let command = self.commands.gcloud("forwarding-rules update", &rule.link, []);
                Remedy::new("let in the clients of every region", command + " --allow-global-access")
            },
        )
    }

    pub(super) fn add_backends(&self, service: &BackendService) -> Remedy {
        let group = service.backends.iter().find_map(|backend| backend.group.as_ref());
        let in_file = "if its file has no VM in `backends`, add one; then apply the file";
        let is_users_group = group.is_some_and(|group| !self.owns(group)) && !self.is_for_cluster();
        if !is_users_group && let Some(remedy) = self.at_source(in_file, NEEDS_A_NODE) {
            return remedy;
        }
        let (verb, link, flags): (_, _, &[_]) = match group {
            _ if self.is_for_cluster() => return Remedy::advice(NEEDS_A_NODE),
            Some(group) if *group.kind() == Kind::EndpointGroup => {
                ("network-endpoint-groups update", group, &[("add-endpoint", "instance=VM")])
            }
            Some(group) if matches!(group.scope(), Scope::Zone(_)) => {
                ("instance-groups unmanaged add-instances", group, &[("instances", "VM")])
            }
            Some(group) => ("instance-groups managed resize", group, &[("size", "COUNT")]),
            None => {
                let flags = &[("instance-group", "GROUP"), ("instance-group-zone", "ZONE")];
                ("backend-services add-backend", &service.link, flags)
            }
        };
        let flags = flags.iter().map(|(name, value)| (*name, value.to_string()));
        Remedy::new(format!("give {} a VM", link.describe()), self.commands.gcloud(verb, link, flags))
    }

    fn is_for_cluster(&self) -> bool {
        self.summary.origin.service().is_some_and(|service| service.contains('/'))
    }

    pub(super) fn answer_probes(&self, vip: &Vip<'_>, check: Option<&HealthCheck>) -> Remedy {
        let probe = check.and_then(|check| {
            let path = check.probe()?.request_path.as_ref().map(|path| format!(", path {path}"));
            let (kind, port) = (check.check_type.as_ref()?, check.effective_port()?);
            Some(format!("{kind} on port {port}{}", path.unwrap_or_default()))
        });
        let (probe, ip) = (probe.unwrap_or("the health check".into()), vip.ip);
        Remedy::advice(format!(
            "have the VMs answer {probe}; probes are addressed to {ip}, so a server must listen on that IP or on all"
        ))
    }

    pub(super) fn admit(&self, traffic: &Traffic<'_>, obstacle: Obstacle<'_>, vms: &[&Instance]) -> Remedy {
        // Changing any other rule would open more than this load balancer.
        let is_only_for_it = |rule: &Firewall| {
            self.owns(&rule.link) || rule.destination_ranges == [ingress::only(traffic.vip.ip)]
        };
        let has_own_rules = self.summary.balancer.parts.iter().any(|part| *part.kind() == Kind::Firewall);
        let at_source = match obstacle {
            Obstacle::Disabled(rule) if is_only_for_it(rule) => {
                let command =
                    self.commands.gcloud("firewall-rules update", &rule.link, []) + " --no-disabled";
                Some(Remedy::new("unless it was switched off on purpose, enable it", command))
            }
            Obstacle::OtherTargets(rule) if self.owns(&rule.link) => self.at_source(
                "correct the firewall's targets in its file, and apply that; or give the VMs one of them",
                "give the Nodes one of those tags, or correct the controller's",
            ),
            Obstacle::OtherSources(rule) if self.owns(&rule.link) && traffic.hop == Hop::Consumers => self
                .at_source(
                    "unless its file has `publish`, add the NAT range to `sourceRanges`; then apply the file",
                    "add the NAT range to the Service's loadBalancerSourceRanges",
                ),
            Obstacle::OtherSources(rule) if self.owns(&rule.link) => self.at_source(
                "if the client is to be served, add it to `sourceRanges` in the file, and apply that",
                "if the client is to be served, add it to the Service's loadBalancerSourceRanges",
            ),
            // Our own deny rule closes only the ports that the file does not list.
            Obstacle::Denied(rule) if !self.owns(&rule.link) => None,
            _ if has_own_rules && traffic.hop == Hop::Clients && self.question.port.is_some() => {
                self.add_port_at_source()
            }
            _ if has_own_rules => self.as_specified(),
            _ => None,
        };
        at_source.unwrap_or_else(|| self.admit_only_this(traffic, obstacle, vms))
    }

    fn admit_only_this(&self, traffic: &Traffic<'_>, obstacle: Obstacle<'_>, vms: &[&Instance]) -> Remedy {
        let Traffic { vip, protocol, ports, is_wanted, .. } = *traffic;
        let denials = vms.iter().flat_map(|vm| traffic.verdicts(vm)).filter_map(ingress::Verdict::denial);
        let denial = denials.min_by_key(|rule| rule.effective_priority());
        let sources = match traffic.hop {
            Hop::Probes => [ingress::probe_range(IpFamily::of(vip.ip))].into(),
            _ => traffic.meant_for(vms).collect(),
        };
        let advice = match obstacle {
            Obstacle::Denied(_) => AHEAD_OF_DENIAL,
            _ if traffic.hop == Hop::Probes => "admit the probes",
            _ => "if these clients are to be served, admit them",
        };
        let allow = is_wanted.then(|| format!("{protocol}:{ports}"));
        self.add_firewall_rule(advice, vip, (Direction::Ingress, allow, sources), denial)
    }

    pub(super) fn let_out(&self, connection: &Connection<'_>, client: IpAddr, denial: &Firewall) -> Remedy {
        let allow = connection.is_wanted.then(|| format!("{}:{}", connection.protocol, connection.ports));
        let rule = (Direction::Egress, allow, [client.into()].into());
        self.add_firewall_rule(AHEAD_OF_DENIAL, connection.vip, rule, Some(denial))
    }

    fn add_firewall_rule(
        &self,
        advice: &str,
        vip: &Vip<'_>,
        (direction, allow, sources): (Direction, Option<String>, BTreeSet<IpNet>),
        denial: Option<&Firewall>,
    ) -> Remedy {
        if let Some(first) = denial.filter(|denial| denial.effective_priority() == 0) {
            return Remedy::advice(format!(
                "unless it is meant to cover this, narrow {}",
                first.link.describe()
            ));
        }
        let (Some(network), Some(allow), false) = (vip.network, allow, sources.is_empty()) else {
            return Remedy::advice(format!("{advice}; name a client and a port to get the command"));
        };
        let mut flags = vec![
            ("network", network.name().to_string()),
            ("direction", direction.to_string()),
            ("allow", allow.to_ascii_lowercase()),
            ("source-ranges", listed(sources).replace(' ', "")),
            ("destination-ranges", ingress::only(vip.ip).to_string()),
        ];
        flags.extend(denial.map(|denial| ("priority", (denial.effective_priority() - 1).to_string())));
        let name = self.new_name("allow", &format!("{flags:?}"));
        let rule = Link::new(network.project().clone(), Scope::Global, Kind::Firewall, name);
        Remedy::new(advice, self.commands.gcloud("firewall-rules create", &rule, flags))
    }

    /// A name that no part of ours has, and that differs for each `purpose`.
    fn new_name(&self, role: &str, purpose: &str) -> ResourceName {
        derived_name(
            self.commands.region,
            &self.summary.balancer.name,
            &format!("{role}-{}", short_hash(purpose, 2)),
        )
    }
}
