//! What is wrong with a load balancer of ours.

use super::{Checker, Remedy, completeness::missing, spelled};
use crate::{
    address::{Identity, Owner},
    audit::{CONTROLLER_MENDS, Finding, FindingKind, NEEDS_A_NODE, Origin, expected::Verdict},
    compute::{Address, BackendService, Link, Resource, Typed},
    ilb::{View, is_retained},
    text::listed,
};

impl Checker<'_> {
    fn verdict(&self, view: &View<'_>) -> Verdict<'_> {
        self.expected.map_or(Verdict::Unknown, |expected| expected.verdict(view))
    }

    pub(super) fn of_balancer(&self, view: &View<'_>) -> Vec<Finding> {
        let name = &view.identity.name;
        let mut findings: Vec<Finding> =
            view.all().filter_map(|own| self.left_by_change(view, own)).collect();
        // All that a delete or a sweep leaves on purpose.
        let stays =
            |own: &Address| is_retained(own) || self.is_asked_for(own) || !view.dependents(own).is_empty();
        let is_remnant = view.parts.iter().all(|part| Address::of(part).is_some_and(stays));
        if is_remnant && !self.verdict(view).is_wanted() {
            findings.extend(view.all().filter_map(|retained| self.retained(view, retained)));
            return findings;
        }
        let (kind, detail) = match (self.expected, missing(self.owners, view)) {
            (Some(expected), _) if self.verdict(view) == Verdict::Unwanted => {
                (FindingKind::Orphaned, format!("load balancer {name} has no {} any more", expected.item()))
            }
            (_, missing) if missing.is_empty() => {
                findings.extend(self.without_backends(view));
                return findings;
            }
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
    pub(super) fn by_the_list(&self, view: &View<'_>, changes_ip: bool) -> Option<Remedy> {
        let owner = &view.identity.owner;
        Some(match self.verdict(view) {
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
                view,
                "strangers share the owner `default`; if it is yours and no longer needed, delete it",
            ),
            Verdict::Unwanted => {
                self.delete(view, "if it is still needed, bring that back; if not, delete it")
            }
            Verdict::Unknown => return None,
        })
    }

    fn without_backends(&self, view: &View<'_>) -> Option<Finding> {
        let is_empty = |group: &Link| match self.owners.inventory.resource(group) {
            Some(Resource::EndpointGroup(group)) => group.size == 0,
            Some(Resource::InstanceGroup(group)) => group.size == 0,
            _ => false,
        };
        let has_no_vm =
            |service: &&BackendService| service.backends.iter().flat_map(|one| &one.group).all(is_empty);
        let service = view.all::<BackendService>().find(has_no_vm)?;
        let Identity { name, owner, .. } = view.identity;
        let in_file =
            "give it a VM: in `backends` of its file, or in the group that this names; then apply the file";
        let remedy = match (self.verdict(view), self.commands.describe_service(name, &view.identity.service))
        {
            (Verdict::InFile(files), _) => Remedy::new(in_file, self.commands.apply(files, owner, false)),
            (_, Some(command)) => Remedy::new(NEEDS_A_NODE, command),
            _ => Remedy::new(in_file, self.commands.apply_unknown_file(owner)),
        };
        let detail = format!("load balancer {name} has no backend: {} has no VM", service.link.describe());
        let parts = view.parts.iter().map(|part| part.link().clone()).collect();
        Some(self.finding(FindingKind::NoBackends, Origin::of(view.identity), parts, detail, remedy))
    }

    /// For a balancer of which no list says whether it is wanted.
    fn apply_again(&self, view: &View<'_>) -> Remedy {
        let Identity { name, service, owner, .. } = view.identity;
        match self.commands.describe_service(name, service) {
            Some(command) => Remedy::new(format!("if its Service exists, {CONTROLLER_MENDS}"), command),
            None => {
                Remedy::new("if it is wanted, apply its file again", self.commands.apply_unknown_file(owner))
            }
        }
    }

    fn apply_or_delete(&self, view: &View<'_>) -> Remedy {
        self.apply_again(view).or(self.delete(view, "if it is not wanted, delete it"))
    }

    fn delete(&self, view: &View<'_>, advice: &str) -> Remedy {
        if let Some(files) = self.expected.and_then(|expected| expected.files.as_deref())
            && let Some(wanted) = view.all::<Address>().find(|own| self.is_asked_for(own))
        {
            let owner = &view.identity.owner;
            let can_sweep = self.verdict(view) == Verdict::Unwanted && *owner != Owner::default();
            let advice = format!("{advice}, but keep {}, which the file asks for", spelled(wanted));
            return Remedy {
                command: can_sweep.then(|| self.commands.sweep(files, owner)),
                ..Remedy::advice(advice)
            };
        }
        let going = view.parts.iter().filter(|part| !Address::of(part).is_some_and(is_retained));
        let users = self.owners.describe(going.flat_map(|part| self.owners.outsiders(part.link(), view)));
        let first = (!users.is_empty()).then(|| format!(", once it is no longer used by {}", listed(users)));
        Remedy::new(
            advice.to_owned() + &first.unwrap_or_default(),
            self.commands.delete_balancer(view.identity, false),
        )
    }

    /// An own address beside the one that the balancer is on. One that others rely on was left to them.
    fn left_by_change(&self, view: &View<'_>, own: &Address) -> Option<Finding> {
        let current = view.current(own.family())?;
        let is_borrowed = || {
            let mut outsiders = self.owners.outsiders(&own.link, view);
            !view.dependents(own).is_empty() || outsiders.any(|user| !own.users.contains(user))
        };
        if current.address.is_some_and(|current| current.link == own.link) || is_borrowed() {
            return None;
        }
        let remedy = self.by_the_list(view, true).unwrap_or_else(|| {
            if own.users.iter().any(|user| user.as_rule().is_some_and(|rule| view.owns(rule))) {
                return self.apply_or_delete(view);
            }
            let advice = "or, if no apply is running and the change is not to be finished, drop this address";
            self.apply_again(view).or(Remedy::new(advice, self.commands.delete_address(&own.link)))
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
}
