//! What is wrong with a load balancer of ours.

use super::{Examiner, Remedy, completeness::missing, remedy, spelled};
use crate::{
    address::Owner,
    audit::{Finding, FindingKind, Origin, expected::Verdict},
    compute::{Address, Typed},
    ilb::{View, is_retained},
    text::listed,
};

impl Examiner<'_> {
    fn verdict(&self, view: &View<'_>) -> Verdict<'_> {
        self.expected.map_or(Verdict::Unknown, |expected| expected.verdict(view.identity))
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
    pub(super) fn by_the_list(&self, view: &View<'_>, changes_ip: bool) -> Option<Remedy> {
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
        if let Some(file) = self.expected.and_then(|expected| expected.file.as_deref())
            && let Some(wanted) = view.all::<Address>().find(|own| self.is_asked_for(own))
        {
            let owner = &view.identity.owner;
            let can_sweep = self.verdict(view) == Verdict::Unwanted && *owner != Owner::default();
            let advice = format!("{advice}, but keep {}, which the file asks for", spelled(wanted));
            return Remedy { advice, command: can_sweep.then(|| self.commands.sweep(file, owner)) };
        }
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
            !view.dependents(own).is_empty() || outsiders.any(|user| !own.users.contains(user))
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
}
