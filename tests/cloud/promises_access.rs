//! What a balancer shuts out stays shut out, after every change, until a wish asks for it in so many words.

use std::{collections::BTreeMap, net::IpAddr};

use lbaddr::compute::{Firewall, ForwardingRule, Kind, Link};
use lbaddr_fakes::{Change, FakeCloud, Origin, Verdict};

use crate::{
    promises::Broken,
    wish::Wish,
    wish_parts::parts_of,
    wish_traffic::{Flow, UNLISTED_PORT},
};

#[derive(Clone, Default)]
pub(crate) struct Access(BTreeMap<String, Shut>);

/// What one balancer kept out when it was last reported to match its wish.
#[derive(Clone, Default)]
struct Shut {
    /// Connections to ports that it did not list.
    ports: Vec<Flow>,
    /// Connections from clients that it did not name.
    clients: Vec<Flow>,
}

impl Access {
    /// The balancer is reported to match `wish`. Returns a promise that it breaks already.
    pub(crate) fn shut(&mut self, cloud: &FakeCloud, wish: Wish, ips: &[IpAddr]) -> Option<Broken> {
        let mut shut = Shut::default();
        if wish.firewall {
            let rules = parts_of::<ForwardingRule>(cloud, wish.name);
            let forwarded = rules.iter().flat_map(|rule| &rule.ports).map(|ports| ports.first());
            for (ip, port) in
                forwarded.chain([UNLISTED_PORT]).flat_map(|port| ips.iter().map(move |ip| (*ip, port)))
            {
                let flows = [false, true].map(|is_udp| Flow { port, is_udp, ..Flow::to(ip, "all") });
                shut.ports.extend(flows.into_iter().filter(|flow| !wish.lists(flow)));
            }
            let listed = ips.iter().flat_map(|ip| Flow::to(*ip, wish.ports[0]).by_each_client());
            shut.clients.extend(listed.filter(|flow| !wish.admits(flow)));
        }
        let broken = shut.breach(cloud, wish.name);
        self.0.insert(wish.name.into(), shut);
        broken
    }

    /// An apply of `wish` begins. A key that is left out asks for nothing.
    pub(crate) fn ask(&mut self, wish: Wish) {
        let Some(shut) = self.0.get_mut(wish.name) else { return };
        let names = |flow: &Flow| wish.admits(flow) && (wish.says_everyone || !wish.admits_everyone());
        shut.ports.retain(|flow| wish.firewall && !wish.lists(flow));
        shut.clients.retain(|flow| !names(flow));
    }

    /// The balancer is to go, so whatever has its name next is a new one.
    pub(crate) fn forget_clients(&mut self, balancer: &str) {
        self.0.entry(balancer.into()).or_default().clients.clear();
    }

    /// Returns a promise that `change` has broken.
    pub(crate) fn see(&mut self, cloud: &FakeCloud, change: &Change) -> Option<Broken> {
        match (change.origin(), change.link().kind()) {
            // A deny rule that the user deletes opens its ports. No deleted rule lets us admit new clients.
            (Origin::Direct, Kind::Firewall) => {
                let is_its = |balancer: &String| change.link().name().as_str().starts_with(balancer);
                self.0
                    .iter_mut()
                    .filter(|(balancer, _)| is_its(balancer))
                    .for_each(|(_, shut)| shut.ports.clear());
                None
            }
            (Origin::Api, Kind::Firewall | Kind::ForwardingRule) => {
                self.0.iter().find_map(|(balancer, shut)| shut.breach(cloud, balancer))
            }
            _ => None,
        }
    }
}

impl Shut {
    /// Only the balancer's own rules count: a neighbour may serve the port, and the user may admit the client.
    fn breach(&self, cloud: &FakeCloud, balancer: &str) -> Option<Broken> {
        let forwards =
            |rule: &Link| parts_of::<ForwardingRule>(cloud, balancer).iter().any(|own| own.link == *rule);
        let admits = |verdict: &Verdict| {
            matches!(verdict, Verdict::AllowedBy(rule)
                if parts_of::<Firewall>(cloud, balancer).iter().any(|own| own.link == *rule))
        };
        let answers = |flow: &&Flow| {
            let trace = flow.trace(cloud);
            trace.members.iter().any(|member| member.client.is_allowed())
                && trace.rule.as_ref().is_some_and(forwards)
        };
        let is_admitted =
            |flow: &&Flow| flow.trace(cloud).members.iter().any(|member| admits(&member.client));
        let port = self.ports.iter().find(answers).copied().map(Broken::UnlistedPortAnswers);
        port.or_else(|| self.clients.iter().find(is_admitted).copied().map(Broken::AdmittedUnasked))
    }
}
