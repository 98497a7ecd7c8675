//! How one address's ports are spread over forwarding rules, whose ports cannot change.

use crate::{
    compute::{ForwardingRule, PortRange},
    ilb::spec::{Forwarding, PortSet, Protocol},
};

const MAX_RULE_PORTS: usize = 5;

/// One protocol on one address.
pub(super) struct Demand<'a> {
    pub protocol: Protocol,
    pub wanted: PortSet,
    /// Our rules that serve it now.
    pub live: Vec<&'a ForwardingRule>,
    /// Whether another balancer has a rule of this protocol there, beside which none can have all ports.
    pub has_neighbour: bool,
}

/// The rules for one protocol.
pub(super) struct Layout<'a> {
    pub protocol: Protocol,
    pub kept: Vec<&'a ForwardingRule>,
    /// The ports of each new rule. Empty means all.
    pub new: Vec<Vec<PortRange>>,
}

impl Layout<'_> {
    pub(super) fn len(&self) -> usize {
        self.kept.len() + self.new.len()
    }
}

/// `room` is how many rules the address has for us. The result may need more, if nothing else would do.
pub(super) fn lay_out<'a>(
    forwarding: Forwarding,
    demands: &[Demand<'a>],
    room: usize,
    is_shared: bool,
) -> Vec<Layout<'a>> {
    let mut layouts: Vec<_> = demands.iter().map(|demand| demand.preferred(forwarding, is_shared)).collect();
    loop {
        let excess = layouts.iter().map(Layout::len).sum::<usize>().saturating_sub(room);
        if excess == 0 {
            return layouts;
        }
        let smaller = demands.iter().zip(&layouts).enumerate().filter_map(|(index, (demand, now))| {
            let smaller = demand.compacted(now.len().saturating_sub(excess));
            // What cuts no rule comes first, and then what frees the most.
            (smaller.len() < now.len())
                .then(|| ((smaller.kept.len() < now.kept.len(), usize::MAX - now.len()), index, smaller))
        });
        match smaller.min_by_key(|(cost, ..)| *cost) {
            Some((_, index, smaller)) => layouts[index] = smaller,
            None => return layouts,
        }
    }
}

impl<'a> Demand<'a> {
    fn preferred(&self, forwarding: Forwarding, is_shared: bool) -> Layout<'a> {
        let is_all = self.wanted == PortSet::of(&[]);
        match forwarding {
            Forwarding::Exact if self.wanted.ports().nth(MAX_RULE_PORTS).is_none() => {
                self.single(self.wanted.ports().map(PortRange::from).collect())
            }
            // Where there can be only one rule, it starts with all ports, so that it never has to be made again.
            Forwarding::Additive if !is_all && (is_shared || !self.serving().is_empty()) => {
                self.beside(self.serving())
            }
            _ => self.single(Vec::new()),
        }
    }

    /// The live rules that have a wanted port, those with the most first.
    pub(super) fn serving(&self) -> Vec<&'a ForwardingRule> {
        let wanted_of = |rule: &ForwardingRule| {
            PortSet::of(&rule.ports).and(&self.wanted).ports().take(MAX_RULE_PORTS).count()
        };
        let mut serving: Vec<_> = self.live.iter().copied().filter(|rule| wanted_of(rule) > 0).collect();
        serving.sort_by_key(|rule| std::cmp::Reverse(wanted_of(rule)));
        serving
    }

    fn single(&self, ports: Vec<PortRange>) -> Layout<'a> {
        match self.live.iter().find(|rule| PortSet::of(&rule.ports) == PortSet::of(&ports)) {
            Some(rule) => Layout { protocol: self.protocol, kept: vec![rule], new: Vec::new() },
            None => Layout { protocol: self.protocol, kept: Vec::new(), new: vec![ports] },
        }
    }

    /// `kept`, and further rules for the ports that they lack.
    fn beside(&self, kept: Vec<&'a ForwardingRule>) -> Layout<'a> {
        let missing = self.wanted.without(&PortSet::union(kept.iter().map(|rule| PortSet::of(&rule.ports))));
        let missing: Vec<_> = missing.ports().map(PortRange::from).collect();
        Layout {
            protocol: self.protocol,
            kept,
            new: missing.chunks(MAX_RULE_PORTS).map(<[_]>::to_vec).collect(),
        }
    }

    /// One rule for all ports, so that this is the last cut. Beside a neighbour, the fewest rules are made again.
    fn compacted(&self, most: usize) -> Layout<'a> {
        if !self.has_neighbour {
            return self.single(Vec::new());
        }
        let serving = self.serving();
        let mut layouts = (0..=serving.len()).rev().map(|kept| self.beside(serving[..kept].to_vec()));
        layouts.find(|layout| layout.len() <= most).unwrap_or_else(|| self.beside(Vec::new()))
    }
}
