//! The way of the packets that a route leads to the load balancer.

use ipnet::IpNet;

use super::{Tracer, Vip, firewall::Obstacle, named};
use crate::{
    audit::{DroppedRoute, Remedy},
    compute::{Firewall, ForwardingRule, Instance, Kind, Route, Typed, ingress},
    diagnosis::{Check, Hop, IncomingRoute, State},
    ilb::observe::Need,
};

impl Tracer<'_> {
    pub(super) fn routes(&self, vip: &Vip<'_>) -> Vec<IncomingRoute> {
        let mut routes: Vec<IncomingRoute> = Vec::new();
        for rule in vip.rules.iter().filter(|rule| self.owns(&rule.link)) {
            for route in self.snapshot.referring::<Route>(rule) {
                // A route that names a shared IP leads to every rule on it.
                if routes.iter().any(|known| known.link == route.link) {
                    continue;
                }
                let checks = match self.question.client {
                    None => vec![self.follow_route(vip, rule, route)],
                    Some(_) => Vec::new(),
                };
                let (link, tags) = (route.link.clone(), route.tags.clone());
                routes.push(IncomingRoute {
                    link,
                    to: route.dest_range,
                    priority: route.effective_priority(),
                    tags,
                    checks,
                });
            }
        }
        routes
    }

    fn follow_route(&self, vip: &Vip<'_>, rule: &ForwardingRule, route: &Route) -> Check {
        let check = |state, detail: String| Check::new(Hop::Route, state, detail);
        if let Some(dropped) = DroppedRoute::of(self.snapshot, rule, route) {
            return check(State::Failed, dropped.to_string()).stopping(true).with(dropped.remedy());
        }
        let members = self.members_up(vip, rule);
        let Some(vms) = members.iter().map(|member| member.vm).collect::<Option<Vec<&Instance>>>() else {
            return check(State::Unknown, "it depends on VMs that could not be read".into());
        };
        let name = route.link.describe();
        let unable: Vec<_> = vms.iter().filter(|vm| !vm.can_ip_forward).map(|vm| &vm.link).collect();
        if !unable.is_empty() {
            let stops_all = unable.len() == vms.len();
            let detail =
                format!("the packets of {name} are dropped where IP forwarding is off: {}", named(unable));
            return check(State::Failed, detail)
                .stopping(stops_all)
                .with(Remedy::advice("give the VMs `canIpForward`"));
        }
        let is_read = vip
            .network
            .is_some_and(|network| self.snapshot.has_read(&Need::all(Kind::Firewall, network.project())));
        let (true, Some(to)) = (is_read, route.dest_range) else {
            return check(State::Unknown, "the firewall rules could not be read".into());
        };
        let firewalls = self.snapshot.resources().filter_map(Firewall::of);
        let for_range: Vec<&Firewall> = firewalls.filter(|firewall| admits_some(firewall, vip, to)).collect();
        let is_for_all = |firewall: &&&Firewall| vms.iter().all(|vm| ingress::covers_vm(firewall, vm));
        let mut admitting: Vec<_> =
            for_range.iter().filter(is_for_all).map(|firewall| &firewall.link).collect();
        admitting.sort_unstable();
        if admitting.is_empty()
            && let Some(own) = for_range.iter().find(|firewall| self.owns(&firewall.link))
        {
            let detail = format!("the packets of {name} miss some VMs: {}", Obstacle::OtherTargets(own));
            let stops_all = !vms.iter().any(|vm| ingress::covers_vm(own, vm));
            let advice =
                Remedy::advice("correct the firewall's targets in its file, or give the VMs one of them");
            return check(State::Failed, detail).stopping(stops_all).with(advice);
        }
        if admitting.is_empty() {
            let detail = format!(
                "the packets of {name} keep their destination in {to}, and no firewall rule admits that"
            );
            let advice = format!(
                "list {to} under `routes` in its file, or admit the clients to that range with a firewall rule"
            );
            return check(State::Failed, detail).stopping(true).with(Remedy::advice(advice));
        }
        check(
            State::Ok,
            format!("{} takes its packets; some are admitted by {}", rule.link.describe(), named(admitting)),
        )
    }
}

/// Whether it admits any client to any IP in `to` but that of the load balancer itself.
fn admits_some(firewall: &Firewall, vip: &Vip<'_>, to: IpNet) -> bool {
    let within = firewall
        .destination_ranges
        .iter()
        .filter(|range| to.contains(*range) && **range != ingress::only(vip.ip));
    let mut destinations = within.map(IpNet::network).chain([to.network()]);
    !firewall.disabled
        && ingress::admits_clients(firewall)
        && vip
            .network
            .is_some_and(|network| destinations.any(|ip| ingress::covers_destination(firewall, network, ip)))
}
