//! Says what is wrong or idle, and what mends it. No I/O.

use std::{collections::BTreeMap, net::IpAddr};

use super::{
    Expected, Finding, FindingKind, Origin,
    census::{Census, Hold, reservation_of},
    commands::Commands,
    completeness::missing,
    expected::Verdict,
};
use crate::{
    address::{Identity, Owner, ServiceName, check_users, derived_name, listed},
    compute::{Address, AddressStatus, ForwardingRule, Link, Purpose, Resource, Scheme, Typed},
    ilb::{View, is_retained, tenants},
};

const IF_UNNEEDED: &str = "if nothing needs the IP any more, give it up";

pub(super) struct Examiner<'a> {
    pub census: &'a Census<'a>,
    pub expected: Option<&'a Expected>,
    pub commands: Commands<'a>,
}

struct Remedy {
    advice: String,
    command: Option<String>,
}

fn remedy(advice: impl Into<String>, command: String) -> Remedy {
    Remedy { advice: advice.into(), command: Some(command) }
}

impl Examiner<'_> {
    pub(super) fn findings(&self) -> Vec<Finding> {
        let Census { balancers, holds, others, .. } = self.census;
        let mut findings: Vec<Finding> = balancers.iter().flat_map(|view| self.of_balancer(view)).collect();
        findings.extend(holds.iter().filter_map(|hold| self.of_hold(hold)));
        findings
            .extend(others.iter().filter_map(|(origin, other)| self.of_other(origin, Address::of(other)?)));
        findings.extend(self.unprotected());
        findings.sort_by(|one, other| (&one.origin, one.kind).cmp(&(&other.origin, other.kind)));
        findings
    }

    fn finding(
        &self,
        kind: FindingKind,
        origin: Origin,
        resources: Vec<Link>,
        detail: String,
        Remedy { advice, command }: Remedy,
    ) -> Finding {
        let age = self.census.age(resources.iter().filter_map(|link| self.census.inventory.resource(link)));
        Finding { kind, needs_action: kind.needs_action(), origin, resources, age, detail, advice, command }
    }

    fn verdict(&self, view: &View<'_>) -> Verdict<'_> {
        self.expected.map_or(Verdict::Unknown, |expected| expected.verdict(view.identity))
    }

    fn of_balancer(&self, view: &View<'_>) -> Vec<Finding> {
        let name = &view.identity.name;
        let mut findings: Vec<Finding> =
            view.all().filter_map(|own| self.left_by_change(view, own)).collect();
        // All that a delete leaves on purpose.
        let is_remnant = view.parts.iter().all(|part| Address::of(part).is_some_and(is_retained));
        if is_remnant && !self.verdict(view).is_wanted() {
            findings.extend(view.all().filter_map(|retained| self.retained(view, retained)));
            return findings;
        }
        let (kind, detail) = match (self.expected, missing(self.census, view)) {
            (Some(expected), _) if self.verdict(view) == Verdict::Unwanted => {
                (FindingKind::Orphaned, format!("load balancer {name} has no {} any more", expected.item()))
            }
            (_, missing) if missing.is_empty() => return findings,
            (_, missing) => {
                (FindingKind::Incomplete, format!("load balancer {name} has no {}", missing.join(", no ")))
            }
        };
        let remedy = self.by_the_list(view, false).unwrap_or_else(|| self.apply_or_delete(view));
        let parts = view.parts.iter().map(|part| part.link().clone()).collect();
        findings.push(self.finding(kind, Origin::of(view.identity), parts, detail, remedy));
        findings
    }

    /// What mends any fault of a balancer, if the list says whether it is wanted.
    fn by_the_list(&self, view: &View<'_>, changes_ip: bool) -> Option<Remedy> {
        let owner = &view.identity.owner;
        Some(match self.verdict(view) {
            Verdict::InFile(file) => {
                let look =
                    if changes_ip { "see with `lbaddr ilb plan` which IPs it gives up, then " } else { "" };
                let input = if file == "-" { ", from standard input" } else { "" };
                remedy(
                    format!("{look}apply the file again{input}"),
                    self.commands.apply(file, owner, changes_ip),
                )
            }
            Verdict::Listed => Remedy {
                advice: "its controller mends it at the next resync; if not, the Service's events say why"
                    .into(),
                command: None,
            },
            Verdict::Unwanted if *owner == Owner::default() => {
                self.delete(view, "strangers share the owner `default`; if it is yours, delete it")
            }
            Verdict::Unwanted => self.delete(view, "delete it"),
            Verdict::Unknown => return None,
        })
    }

    fn apply_or_delete(&self, view: &View<'_>) -> Remedy {
        self.delete(view, "if it is wanted, apply its file again or start its controller; if not, delete it")
    }

    fn delete(&self, view: &View<'_>, advice: &str) -> Remedy {
        let going = view.parts.iter().filter(|part| !Address::of(part).is_some_and(is_retained));
        let users = self.census.describe(going.flat_map(|part| self.census.outsiders(part.link(), view)));
        let first = (!users.is_empty()).then(|| format!(", once it is no longer used by {}", listed(users)));
        remedy(
            advice.to_owned() + &first.unwrap_or_default(),
            self.commands.delete_balancer(view.identity, false),
        )
    }

    /// An own address beside the one that the balancer is on. One that others rely on was left to them.
    fn left_by_change(&self, view: &View<'_>, own: &Address) -> Option<Finding> {
        let current = view.current(own.family())?;
        let is_borrowed = || {
            let mut outsiders = self.census.outsiders(&own.link, view);
            !tenants(view, own).is_empty() || outsiders.any(|user| !own.users.contains(user))
        };
        if current.address.is_some_and(|current| current.link == own.link) || is_borrowed() {
            return None;
        }
        let remedy = self.by_the_list(view, true).unwrap_or_else(|| {
            if own.users.iter().any(|user| user.as_rule().is_some_and(|rule| view.owns(rule))) {
                return self.apply_or_delete(view);
            }
            let advice =
                "apply its file again to finish the change; or, if no apply is running, drop this address";
            remedy(advice, self.commands.delete_address(&own.link))
        });
        let (name, ip) = (&view.identity.name, current.ip);
        let detail = format!("load balancer {name} is on {ip}, and a change of IP left {}", spelled(own));
        let origin = Origin::of(view.identity);
        Some(self.finding(FindingKind::UnfinishedChange, origin, vec![own.link.clone()], detail, remedy))
    }

    fn retained(&self, view: &View<'_>, address: &Address) -> Option<Finding> {
        let command = match view.all().all(|own| self.is_idle(own)) {
            true => self.commands.delete_balancer(view.identity, true),
            false => self.commands.delete_address(&address.link),
        };
        let why = format!("it was retained for load balancer {}", view.identity.name);
        self.idle(FindingKind::IdleRetained, Origin::of(view.identity), address, &why, command)
    }

    fn of_hold(&self, hold: &Hold<'_>) -> Option<Finding> {
        let (identity, first) = (&hold.identity, hold.first.and_then(Address::of));
        let Some(second) = hold.second.and_then(Address::of) else {
            let (kind, why) = match is_retained(first?) {
                true => (FindingKind::IdleRetained, "it is a retained hold"),
                false => (FindingKind::IdleHold, "it is a hold"),
            };
            return self.idle(kind, Origin::of(identity), first?, why, self.commands.release(identity));
        };
        let remedy = match (first, self.census.inventory.address(&identity.name)) {
            (_, None) => remedy("move the new IP under its name", self.commands.hold(identity)),
            (Some(first), _) if check_users(first, true).is_ok() => {
                let advice = format!("repeat the change to finish it; or keep {}", spelled(first));
                remedy(advice, self.commands.hold(identity))
            }
            _ => remedy("its IP was never reported, so drop it", self.commands.delete_address(&second.link)),
        };
        let detail = format!("a change of the IP of hold {} left {}", identity.name, spelled(second));
        let resources = vec![second.link.clone()];
        Some(self.finding(FindingKind::UnfinishedChange, Origin::of(identity), resources, detail, remedy))
    }

    fn of_other(&self, origin: &Origin, address: &Address) -> Option<Finding> {
        let delete = || self.commands.delete_address(&address.link);
        let (kind, why, command) = match origin {
            _ if is_retained(address) => (FindingKind::IdleRetained, "it is labelled as retained", delete()),
            Origin::Kubernetes { service } => {
                let command = match service.parse::<ServiceName>() {
                    Ok(_) => self.commands.release_unowned(address.link.name(), service),
                    Err(_) => delete(),
                };
                (FindingKind::IdleKubernetes, "one of Kubernetes' own controllers left it", command)
            }
            Origin::Lbaddr { .. } => (FindingKind::IdleHold, "a later release of lbaddr made it", delete()),
            Origin::User => (FindingKind::IdleUser, "it is the user's", delete()),
        };
        self.idle(kind, origin.clone(), address, why, command)
    }

    fn idle(
        &self,
        kind: FindingKind,
        origin: Origin,
        address: &Address,
        why: &str,
        command: String,
    ) -> Option<Finding> {
        self.is_idle(address).then(|| {
            let detail = format!("{} is idle; {why}", spelled(address));
            self.finding(kind, origin, vec![address.link.clone()], detail, remedy(IF_UNNEEDED, command))
        })
    }

    fn is_idle(&self, address: &Address) -> bool {
        // An address of another purpose, such as a DNS resolver's, can be at work without listing a user.
        matches!(address.purpose, None | Some(Purpose::GceEndpoint | Purpose::SharedLoadBalancerVip))
            && matches!(address.status, None | Some(AddressStatus::Reserved))
            && self.census.users(&address.link).is_empty()
    }

    /// One finding for each IP, which several rules may share.
    fn unprotected(&self) -> Vec<Finding> {
        let ours = self
            .census
            .balancers
            .iter()
            .flat_map(|view| view.parts.iter().map(|part| (Origin::of(view.identity), *part)));
        let mut by_ip: BTreeMap<(IpAddr, Option<&Link>), (Origin, Vec<Link>)> = BTreeMap::new();
        for (origin, resource) in ours.chain(self.census.others.iter().cloned()) {
            if let Resource::ForwardingRule(rule) = resource
                && let Some(ip) = rule.ip
                && is_internal(rule)
                && reservation_of(self.census.inventory, rule).is_none()
            {
                let place = (ip, rule.subnetwork.as_ref());
                by_ip.entry(place).or_insert((origin, Vec::new())).1.push(rule.link.clone());
            }
        }
        let finding = |(place @ (ip, _), (origin, rules)): ((IpAddr, _), (Origin, Vec<Link>))| {
            let users = listed(rules.iter().map(Link::describe));
            let detail = format!("no reservation protects {ip}, the IP of {users}");
            let balancer = self.census.balancer_of(&rules[0]);
            let remedy = balancer.and_then(|view| self.by_the_list(view, false));
            let remedy = remedy.unwrap_or_else(|| self.protect(place, &rules, &origin, balancer));
            self.finding(FindingKind::Unprotected, origin, rules, detail, remedy)
        };
        by_ip.into_iter().map(finding).collect()
    }

    fn protect(
        &self,
        place: (IpAddr, Option<&Link>),
        rules: &[Link],
        origin: &Origin,
        balancer: Option<&View<'_>>,
    ) -> Remedy {
        let inventory = self.census.inventory;
        let rule = rules[0].name();
        // Kubernetes' own controllers delete the address that has their rule's name.
        let plain = (!matches!(origin, Origin::Kubernetes { .. })).then(|| rule.clone());
        let derived = (1..).map(|attempt| derived_name(&inventory.region, rule, &format!("vip-{attempt}")));
        let free = plain.into_iter().chain(derived).find(|name| inventory.address(name).is_none());
        let identity: Option<&Identity> = balancer.map(|view| view.identity);
        let advice = match balancer {
            Some(_) => "apply its file again; or hold the IP, which leaves traffic alone",
            None => "hold the IP, which leaves traffic alone",
        };
        remedy(advice, self.commands.protect(free.as_ref().unwrap_or(rule), place, rules, identity))
    }
}

fn is_internal(rule: &ForwardingRule) -> bool {
    matches!(rule.load_balancing_scheme, Some(Scheme::Internal | Scheme::InternalManaged))
}

/// As in `address orders (10.128.0.50)`.
fn spelled(address: &Address) -> String {
    let name = address.link.describe();
    address.ip.map(|ip| format!("{name} ({ip})")).unwrap_or(name)
}
