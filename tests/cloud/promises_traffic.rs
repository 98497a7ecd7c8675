//! The sixth promise. Traces connections after every change, and holds each cut against the step that made it.
//!
//! What is served comes from the fake, and what is wanted from the test's wish. A plan is asked only for its flags.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use lbaddr::{
    compute::{ForwardingRule, Kind, Link},
    ilb::{Action, Event, Step},
};
use lbaddr_fakes::{Change, FakeCloud, Origin, Verb};

use crate::{
    promises::Broken,
    wish::{Wish, port_range},
    wish_cuts::{has_all_protocols, is_udp},
    wish_parts::parts_of,
    wish_traffic::{Flow, UNLISTED_PORT},
};

/// A connection that was served when an edit was planned, and that a change took from some or all of its VMs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cut {
    pub flow: Flow,
    pub by: (Verb, Link),
    /// No VM is left, and the wish wants the connection.
    pub is_still_wanted: bool,
    /// The wish could have been met with no such cut.
    pub is_avoidable: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Traffic {
    runs: Vec<Run>,
    plans: Vec<Progress>,
    balancers: BTreeMap<String, Watched>,
    pub cuts: Vec<Cut>,
}

/// What one provisioner was given.
#[derive(Clone)]
pub(crate) struct Run {
    pub wishes: Vec<Wish>,
    pub may_interrupt: bool,
}

/// How far a plan has come.
#[derive(Clone)]
struct Progress {
    run: usize,
    balancer: String,
    steps: Vec<Step>,
    succeeded: Vec<bool>,
}

/// The connections that a balancer served when its latest plan was made.
#[derive(Clone, Default)]
struct Watched {
    wish: Option<Wish>,
    /// Every port of its wishes so far, to try on a rule for all ports.
    ports: BTreeSet<u16>,
    flows: Vec<WatchedFlow>,
}

#[derive(Clone)]
struct WatchedFlow {
    flow: Flow,
    is_wanted: bool,
    must_lose_its_rule: bool,
    /// The wish's own firewall rules will open no backend to it.
    must_lose_its_vms: bool,
    /// The rule of its own that took it last.
    rule: Link,
    vms: BTreeSet<Link>,
}

impl Traffic {
    pub(crate) fn start_run(&mut self, run: Run) -> usize {
        self.runs.push(run);
        self.runs.len() - 1
    }

    pub(crate) fn hear(&mut self, cloud: &FakeCloud, run: usize, event: Event<'_>) {
        match event {
            Event::Planned(plan) if !plan.is_empty() => {
                let balancer = plan.name.to_string();
                let wish = self.runs[run].wishes.iter().copied().find(|wish| wish.name == balancer);
                self.watch(cloud, &balancer, wish, &plan.ips);
                let succeeded = vec![false; plan.steps.len()];
                self.plans.push(Progress { run, balancer, steps: plan.steps.clone(), succeeded });
            }
            Event::Finished { balancer, step, error: None, .. } => {
                let is_it = |plan: &&mut Progress| plan.run == run && plan.balancer == balancer.as_str();
                self.plans.iter_mut().rfind(is_it).unwrap().succeed(step);
            }
            _ => {}
        }
    }

    /// The wanted connections that have no forwarding rule of its own now.
    pub(crate) fn without_a_rule(&self, cloud: &FakeCloud, balancer: &str) -> Vec<Flow> {
        let flows = self.balancers.get(balancer).into_iter().flat_map(|watched| &watched.flows);
        let own = Vec::from_iter(
            parts_of::<ForwardingRule>(cloud, balancer).into_iter().map(|rule| Some(rule.link)),
        );
        let lost =
            flows.filter(|watched| watched.is_wanted && !own.contains(&watched.flow.trace(cloud).rule));
        lost.map(|watched| watched.flow).collect()
    }

    pub(crate) fn watch_nothing_of(&mut self, balancer: &str) {
        self.balancers.remove(balancer);
    }

    pub(crate) fn forget_plans(&mut self) {
        self.plans.clear();
    }

    /// Notes what `balancer` serves now. An unfinished move leaves it on two IPs of a family; if the wish allows
    /// both, `chosen` says which one stays.
    pub(crate) fn watch(&mut self, cloud: &FakeCloud, balancer: &str, wish: Option<Wish>, chosen: &[IpAddr]) {
        let watched = self.balancers.entry(balancer.into()).or_default();
        let listed =
            wish.iter().flat_map(|wish| wish.ports).filter_map(|entry| Some(*port_range(entry)?.end()));
        watched.ports.extend(listed.chain([UNLISTED_PORT]));
        watched.wish = wish;
        watched.flows.clear();

        let rules: Vec<ForwardingRule> = parts_of(cloud, balancer);
        let may_stay = rules.iter().filter(|rule| wish.is_some_and(|wish| wish.may_stay_on(cloud, rule)));
        let may_stay: BTreeSet<IpAddr> = may_stay.filter_map(|rule| rule.ip).collect();
        for rule in &rules {
            let ip = rule.ip.unwrap();
            let is_passed_over = chosen
                .iter()
                .any(|other| *other != ip && other.is_ipv4() == ip.is_ipv4() && may_stay.contains(other));
            let stays = may_stay.contains(&ip) && !is_passed_over;
            let must_lose_its_rule = stays && wish.is_some_and(|wish| wish.must_replace(cloud, rule, &rules));
            let must_lose_its_vms =
                stays && wish.is_some_and(|wish| wish.open_backends(cloud, ip).is_empty());
            for flow in flows_through(rule, &watched.ports) {
                let trace = flow.trace(cloud);
                if trace.is_served() && trace.rule.as_ref() == Some(&rule.link) {
                    let vms = trace.served_by().into_iter().cloned().collect();
                    let is_wanted = stays && wish.is_some_and(|wish| wish.wants(&flow));
                    watched.flows.push(WatchedFlow {
                        flow,
                        is_wanted,
                        must_lose_its_rule,
                        must_lose_its_vms,
                        rule: rule.link.clone(),
                        vms,
                    });
                }
            }
        }
    }

    /// Returns the promises that `change` has broken.
    pub(crate) fn see(&mut self, cloud: &FakeCloud, change: &Change) -> Vec<Broken> {
        let mut broken = Vec::new();
        for (balancer, watched) in &mut self.balancers {
            for cut in watched.trace_again(cloud, balancer, change) {
                let steps = self.plans.iter().flat_map(|plan| plan.running().map(move |step| (plan, step)));
                let (own, others): (Vec<_>, Vec<_>) = steps
                    .filter(|(_, step)| makes(step, &cut))
                    .partition(|(plan, _)| plan.balancer == *balancer);
                // On a shared IP, a neighbour's firewall rule may admit traffic by chance. It owes that to nobody.
                if own.is_empty() && !others.is_empty() && *cut.by.1.kind() == Kind::Firewall {
                    continue;
                }
                let own: Vec<_> = own.into_iter().map(|(plan, step)| (&self.runs[plan.run], step)).collect();
                broken.extend(judge(cut.clone(), &own));
                self.cuts.push(cut);
            }
        }
        // One connection is example enough.
        broken.truncate(1);
        broken
    }
}

/// `steps` are those that can have made the cut.
fn judge(cut: Cut, steps: &[(&Run, &Step)]) -> Option<Broken> {
    let calls_it_wanted = |step: &Step| step.cuts.iter().any(|said| said.still_wanted);
    if steps.is_empty() {
        Some(Broken::UnplannedCut(cut))
    } else if !steps.iter().any(|(_, step)| step.interrupts_traffic) {
        Some(Broken::UnflaggedCut(cut))
    } else if !cut.is_still_wanted {
        None
    } else if !steps.iter().any(|(run, _)| run.may_interrupt) {
        Some(Broken::ForbiddenCut(cut))
    } else if !steps.iter().any(|(_, step)| calls_it_wanted(step)) {
        Some(Broken::UnderstatedCut(cut))
    } else {
        cut.is_avoidable.then_some(Broken::AvoidableCut(cut))
    }
}

impl Watched {
    /// Returns what has been cut since the change before.
    fn trace_again(&mut self, cloud: &FakeCloud, balancer: &str, change: &Change) -> Vec<Cut> {
        let kind = change.link().kind();
        // With `manageFirewall: false` the user asks for our firewall rules to go, and admits the probes.
        let is_users_firewall = self.wish.is_some_and(|wish| !wish.firewall);
        let is_users_doing =
            change.origin() == Origin::Direct || is_users_firewall && *kind == Kind::HealthCheck;
        let is_asked_for = is_users_firewall && *kind == Kind::Firewall;
        let mut cuts = Vec::new();
        for WatchedFlow { flow, is_wanted, must_lose_its_rule, must_lose_its_vms, rule, vms } in
            &mut self.flows
        {
            let trace = flow.trace(cloud);
            let mut now = trace.served_by();
            if let Some(taker) = trace.rule.as_ref().filter(|taker| *taker != rule) {
                // What a neighbour on the IP takes is not served by this balancer.
                match parts_of::<ForwardingRule>(cloud, balancer).iter().any(|own| own.link == *taker) {
                    true => rule.clone_from(taker),
                    false => now.clear(),
                }
            }
            // A VM takes no new connection from the start of its detach, which is before this change.
            for draining in
                trace.members.iter().filter(|member| member.is_draining && !now.contains(&&member.vm))
            {
                if vms.remove(&draining.vm) && vms.is_empty() {
                    cuts.push(Cut {
                        flow: *flow,
                        by: (Verb::Detach, draining.group.clone()),
                        is_still_wanted: *is_wanted,
                        is_avoidable: !*must_lose_its_vms,
                    });
                }
            }
            if now.iter().copied().eq(vms.iter()) {
                continue;
            }
            let only_drains = change.verb() == Verb::Detach && !now.is_empty();
            if vms.iter().any(|vm| !now.contains(&vm)) && !only_drains && !is_users_doing {
                let is_still_wanted = *is_wanted && now.is_empty() && !is_asked_for;
                let has_lost_its_rule = *kind == Kind::ForwardingRule && trace.rule.as_ref() != Some(rule);
                let is_avoidable = !if has_lost_its_rule { *must_lose_its_rule } else { *must_lose_its_vms };
                cuts.push(Cut {
                    flow: *flow,
                    by: (change.verb(), change.link().clone()),
                    is_still_wanted,
                    is_avoidable,
                });
            }
            *vms = now.into_iter().cloned().collect();
        }
        cuts
    }
}

impl Progress {
    /// The steps that may have started and have not succeeded. A failed one may still take effect.
    fn running(&self) -> impl Iterator<Item = &Step> {
        let may_start = |step: &Step| step.after.iter().all(|first| self.succeeded[*first]);
        let steps = self.steps.iter().zip(&self.succeeded);
        steps.filter(move |(step, has_succeeded)| !**has_succeeded && may_start(step)).map(|(step, _)| step)
    }

    fn succeed(&mut self, done: &Step) {
        let is_it = |step: &Step| {
            (step.action, &step.resource, &step.after) == (done.action, &done.resource, &done.after)
        };
        let index = (0..self.steps.len()).find(|index| !self.succeeded[*index] && is_it(&self.steps[*index]));
        self.succeeded[index.unwrap()] = true;
    }
}

fn makes(step: &Step, cut: &Cut) -> bool {
    let action = match cut.by.0 {
        Verb::Insert => Action::Create,
        Verb::Delete => Action::Delete,
        _ => Action::Update,
    };
    step.action == action && step.resource == cut.by.1
}

fn flows_through(rule: &ForwardingRule, for_all_ports: &BTreeSet<u16>) -> Vec<Flow> {
    let listed = rule.ports.iter().map(|port| port.first());
    let ports = listed.chain(for_all_ports.iter().copied().filter(|_| rule.all_ports));
    let protocols = if has_all_protocols(rule) { &[false, true][..] } else { &[is_udp(rule)] };
    let base = Flow::to(rule.ip.unwrap(), "all");
    let flows =
        ports.flat_map(|port| protocols.iter().map(move |is_udp| Flow { port, is_udp: *is_udp, ..base }));
    flows.flat_map(Flow::by_each_client).collect()
}
