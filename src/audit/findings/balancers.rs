//! What is wrong with a load balancer of ours.

use super::{Checker, Remedy, completeness::missing, spelled};
use crate::{
    address::{Identity, Owner, unused_since},
    audit::{
        CONTROLLER_MENDS, Finding, FindingKind, NEEDS_A_NODE, Origin, expected::Verdict, owners::link_of,
        referrers::with_consumers, transfers::Unfinished,
    },
    compute::{Address, BackendService, Firewall, Kind, Link, Resource, Typed},
    ilb::observe::{Owned, is_retained},
    text::listed,
};

impl Checker<'_> {
    fn verdict(&self, owned: &Owned<'_>) -> Verdict<'_> {
        self.expected.map_or(Verdict::Unknown, |expected| expected.verdict(owned))
    }

    pub(super) fn of_balancer(&self, owned: &Owned<'_>) -> Vec<Finding> {
        let name = &owned.identity.name;
        if let Some(transfer) = Unfinished::of(owned) {
            return vec![self.unfinished_transfer(owned, &transfer)];
        }
        let mut findings: Vec<Finding> =
            owned.all().filter_map(|own| self.left_by_change(owned, own)).collect();
        findings.extend(owned.all().filter_map(|rule| self.overriding(owned, rule)));
        // Whether a delete or a sweep leaves this address on purpose.
        let stays = |own: &Address| {
            is_retained(own)
                || unused_since(own).is_some()
                || self.is_asked_for(own)
                || !owned.dependents(own).is_empty()
        };
        let is_remnant = owned.parts.iter().all(|part| Address::of(part).is_some_and(stays));
        if is_remnant && !self.verdict(owned).is_wanted() {
            findings.extend(owned.all().filter_map(|retained| self.retained(owned, retained)));
            return findings;
        }
        let (kind, detail) = match (self.expected, missing(self.owners, owned, &self.survey.unclosed)) {
            (Some(expected), _) if self.verdict(owned) == Verdict::Unwanted => {
                (FindingKind::Orphaned, format!("load balancer {name} has no {} any more", expected.item()))
            }
            (_, missing) if missing.is_empty() => {
                findings.extend(self.without_backends(owned));
                return findings;
            }
            (_, missing) => {
                (FindingKind::Incomplete, format!("load balancer {name} has no {}", missing.join(", no ")))
            }
        };
        let remedy = self.by_the_list(owned, false).unwrap_or_else(|| self.apply_or_delete(owned));
        findings.push(self.finding(kind, Origin::of(owned.identity), links_of(owned), detail, remedy));
        findings
    }

    /// What mends any fault of a balancer, if the list says whether it is wanted.
    pub(super) fn by_the_list(&self, owned: &Owned<'_>, changes_ip: bool) -> Option<Remedy> {
        let owner = &owned.identity.owner;
        Some(match self.verdict(owned) {
            _ if let Some(transfer) = Unfinished::of(owned) => self.finish_transfer(owned, &transfer),
            Verdict::InFile(files) => {
                let look =
                    if changes_ip { "see with `lbaddr ilb plan` which IPs it gives up, then " } else { "" };
                let input = if files.iter().any(|file| file == "-") { ", from standard input" } else { "" };
                Remedy::new(
                    format!("{look}apply the file again{input}"),
                    self.commands.apply(files, owner, changes_ip),
                )
            }
            Verdict::Listed => Remedy::advice(CONTROLLER_MENDS),
            Verdict::Unwanted if *owner == Owner::default() => self.delete(
                owned,
                "strangers share the owner `default`; if it is yours and no longer needed, delete it",
            ),
            Verdict::Unwanted => {
                self.delete(owned, "if it is still needed, bring that back; if not, delete it")
            }
            Verdict::Unknown => return None,
        })
    }

    fn unfinished_transfer(&self, owned: &Owned<'_>, transfer: &Unfinished) -> Finding {
        let detail = format!("the {transfer} of load balancer {} is unfinished", owned.identity.name);
        let (origin, remedy) = (Origin::of(owned.identity), self.finish_transfer(owned, transfer));
        self.finding(FindingKind::UnfinishedTransfer, origin, links_of(owned), detail, remedy)
    }

    fn finish_transfer(&self, owned: &Owned<'_>, transfer: &Unfinished) -> Remedy {
        let name = &owned.identity.name;
        let in_file = match transfer {
            Unfinished::Adoption => format!("to finish it, apply a file that has the entry {name}"),
            Unfinished::MoveFrom(former) => {
                format!("to finish it, apply the entry {name}; to go back, that of {former}")
            }
            Unfinished::MoveTo(taker) => {
                format!("to go back, apply the entry {name}; to finish it, that of {taker}")
            }
        };
        let remedy = self.at_source(owned, &in_file, CONTROLLER_MENDS);
        if *transfer != Unfinished::Adoption {
            return remedy;
        }
        remedy
            .or(Remedy::new("or hand it back, which deletes nothing", self.commands.abandon(owned.identity)))
    }

    fn overriding(&self, owned: &Owned<'_>, rule: &Firewall) -> Option<Finding> {
        let denial = self.survey.overrides.get(&rule.link)?;
        let detail =
            format!("{} admits everyone, ahead of the deny in {}", rule.link.describe(), denial.describe());
        let priority =
            "or set `firewallPriority`: 65534 lets every deny win, and 1000 keeps things as they are";
        let remedy = self.at_source(
            owned,
            &format!("list its clients in `sourceRanges`, {priority}; then apply the file"),
            &format!("list the Service's clients in loadBalancerSourceRanges, {priority}"),
        );
        let resources = vec![rule.link.clone(), denial.clone()];
        Some(self.finding(FindingKind::OverridesDeny, Origin::of(owned.identity), resources, detail, remedy))
    }

    /// The advice for whichever the balancer comes from, with the command that applies the file or shows the Service.
    pub(super) fn at_source(&self, owned: &Owned<'_>, in_file: &str, in_service: &str) -> Remedy {
        let Identity { name, owner, service, .. } = owned.identity;
        match (self.verdict(owned), self.commands.describe_service(name, service)) {
            (Verdict::InFile(files), _) => Remedy::new(in_file, self.commands.apply(files, owner, false)),
            (_, Some(command)) => Remedy::new(in_service, command),
            _ => Remedy::new(in_file, self.commands.apply_unknown_file(owner)),
        }
    }

    fn without_backends(&self, owned: &Owned<'_>) -> Option<Finding> {
        let is_empty = |group: &Link| match self.owners.snapshot.resource(group) {
            Some(Resource::EndpointGroup(group)) => group.size == 0,
            Some(Resource::InstanceGroup(group)) => group.size == 0,
            _ => false,
        };
        let has_no_vm =
            |service: &&BackendService| service.backends.iter().flat_map(|one| &one.group).all(is_empty);
        let service = owned.all::<BackendService>().find(has_no_vm)?;
        let name = &owned.identity.name;
        let in_file =
            "give it a VM: in `backends` of its file, or in the group that this names; then apply the file";
        let remedy = self.at_source(owned, in_file, NEEDS_A_NODE);
        let detail = format!("load balancer {name} has no backend: {} has no VM", service.link.describe());
        Some(self.finding(
            FindingKind::NoBackends,
            Origin::of(owned.identity),
            links_of(owned),
            detail,
            remedy,
        ))
    }

    /// For a balancer of which no list says whether it is wanted.
    pub(super) fn apply_again(&self, owned: &Owned<'_>) -> Remedy {
        self.at_source(
            owned,
            "if it is wanted, apply its file again",
            &format!("if its Service exists, {CONTROLLER_MENDS}"),
        )
    }

    fn apply_or_delete(&self, owned: &Owned<'_>) -> Remedy {
        self.apply_again(owned).or(self.delete(owned, "if it is not wanted, delete it"))
    }

    fn delete(&self, owned: &Owned<'_>, advice: &str) -> Remedy {
        if let Some(files) = self.expected.and_then(|expected| expected.files.as_deref())
            && let Some(wanted) = owned.all::<Address>().find(|own| self.is_asked_for(own))
        {
            let owner = &owned.identity.owner;
            let can_sweep = self.verdict(owned) == Verdict::Unwanted && *owner != Owner::default();
            let advice = format!("{advice}, but keep {}, which the file asks for", spelled(wanted));
            return Remedy {
                command: can_sweep.then(|| self.commands.sweep(files, owner)),
                ..Remedy::advice(advice)
            };
        }
        let going = owned.parts.iter().filter(|part| !Address::of(part).is_some_and(is_retained));
        let users: Vec<_> = going.flat_map(|part| self.owners.outsiders(part.link(), owned)).collect();
        let command = self.commands.delete_balancer(owned.identity, false);
        if let Some(published) = with_consumers(owned) {
            return Remedy::advice(format!(
                "{advice}, once the consumers of {} have disconnected",
                published.describe()
            ));
        }
        if users.is_empty() {
            return Remedy::new(advice, command);
        }
        let is_referrer = |link: &Link| matches!(link.kind(), Kind::Route | Kind::ServiceAttachment);
        let is_refused = users.iter().copied().filter_map(link_of).any(is_referrer);
        let advice =
            format!("{advice}, once it is no longer used by {}", listed(self.owners.describe(users)));
        if is_refused { Remedy::advice(advice) } else { Remedy::new(advice, command) }
    }

    /// An own address beside the one that the balancer is on. One that others rely on was left to them.
    fn left_by_change(&self, owned: &Owned<'_>, own: &Address) -> Option<Finding> {
        let current = owned.current(own.family())?;
        if unused_since(own).is_some() && !owned.is_current(own) {
            return self.retained(owned, own);
        }
        let is_borrowed = || {
            let mut outsiders = self.owners.outsiders(&own.link, owned);
            !owned.dependents(own).is_empty() || outsiders.any(|user| !own.users.contains(user))
        };
        if current.address.is_some_and(|current| current.link == own.link) || is_borrowed() {
            return None;
        }
        let remedy = self.by_the_list(owned, true).unwrap_or_else(|| {
            if own.users.iter().any(|user| user.as_rule().is_some_and(|rule| owned.owns(rule))) {
                return self.apply_or_delete(owned);
            }
            let advice = "or, if no apply is running and the change is not to be finished, drop this address";
            self.apply_again(owned).or(Remedy::new(advice, self.commands.delete_address(&own.link)))
        });
        let (name, ip) = (&owned.identity.name, current.ip);
        let detail = format!("load balancer {name} is on {ip}, and a change of IP left {}", spelled(own));
        let origin = Origin::of(owned.identity);
        Some(self.finding(FindingKind::UnfinishedChange, origin, vec![own.link.clone()], detail, remedy))
    }

    fn retained(&self, owned: &Owned<'_>, address: &Address) -> Option<Finding> {
        let command = if owned.all().all(|own| self.is_idle(own)) {
            self.commands.delete_balancer(owned.identity, true)
        } else {
            self.commands.delete_address(&address.link)
        };
        let Identity { name, service, .. } = owned.identity;
        let why = match unused_since(address) {
            Some(since) => format!(
                "Service {service} gave it up at {since:.0}, and its controller releases it after --release-after"
            ),
            None => format!("it was retained for load balancer {name}"),
        };
        self.idle(FindingKind::IdleRetained, Origin::of(owned.identity), address, &why, command)
    }
}

fn links_of(owned: &Owned<'_>) -> Vec<Link> {
    owned.parts.iter().map(|part| part.link().clone()).collect()
}
