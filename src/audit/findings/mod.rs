//! Says what is wrong or idle, and what mends it. No I/O.

mod balancers;
mod completeness;
mod referrers;
mod unprotected;

use std::collections::BTreeMap;

use super::{
    Commands, Expected, Finding, FindingKind, Origin, Remedy,
    owners::{Hold, OwnerIndex},
    survey::RegionSurvey,
};
use crate::{
    address::{Owner, ServiceName, check_only_rules_use},
    compute::{Address, AddressStatus, Link, Purpose, Typed},
    ilb::observe::is_retained,
};

const IF_UNNEEDED: &str = "if nothing needs the IP any more, give it up";

pub(super) struct Checker<'a> {
    pub owners: &'a OwnerIndex<'a>,
    pub expected: Option<&'a Expected>,
    pub survey: &'a RegionSurvey,
    pub commands: Commands<'a>,
}

impl Checker<'_> {
    pub(super) fn findings(&self) -> Vec<Finding> {
        let OwnerIndex { snapshot, balancers, holds, others, .. } = self.owners;
        let damaged: BTreeMap<&Link, &String> =
            snapshot.damaged().iter().map(|(link, why)| (link, why)).collect();
        let mut findings: Vec<Finding> =
            damaged.iter().filter_map(|(link, why)| self.of_damaged(link, why)).collect();
        for owned in balancers {
            // Every command is refused until the record is mended.
            if !damaged.contains_key(&owned.names.health_check())
                && !owned.parts.iter().any(|part| damaged.contains_key(part.link()))
            {
                findings.extend(self.of_balancer(owned));
            }
        }
        findings.extend(holds.iter().filter_map(|hold| self.of_hold(hold)));
        findings
            .extend(others.iter().filter_map(|(origin, other)| self.of_other(origin, Address::of(other)?)));
        findings.extend(self.unprotected());
        findings.extend(self.dropped_routes());
        findings.extend(self.survey.unadmitted.iter().filter_map(|range| self.of_unadmitted(range)));
        findings.sort_by(|one, other| (&one.origin, one.kind).cmp(&(&other.origin, other.kind)));
        findings
    }

    fn finding(
        &self,
        kind: FindingKind,
        origin: Origin,
        resources: Vec<Link>,
        detail: String,
        Remedy { advice, command, alternative }: Remedy,
    ) -> Finding {
        let age = self.owners.age(resources.iter().filter_map(|link| self.owners.snapshot.resource(link)));
        Finding {
            kind,
            needs_action: kind.needs_action(),
            origin,
            resources,
            age,
            detail,
            advice,
            command,
            alternative,
        }
    }

    fn of_damaged(&self, link: &Link, reason: &str) -> Option<Finding> {
        let origin = self.owners.origin(self.owners.snapshot.resource(link)?);
        let detail = format!("the description of {} is damaged: {reason}", link.describe());
        let advice = "put back the JSON that it had before it was edited, which the project's audit log has";
        Some(self.finding(
            FindingKind::DamagedRecord,
            origin,
            vec![link.clone()],
            detail,
            Remedy::advice(advice),
        ))
    }

    fn of_hold(&self, hold: &Hold<'_>) -> Option<Finding> {
        let (identity, first) = (&hold.identity, hold.first.and_then(Address::of));
        let Some(second) = hold.second.and_then(Address::of) else {
            let (kind, why) = if is_retained(first?) {
                (FindingKind::IdleRetained, "it is a retained hold")
            } else {
                (FindingKind::IdleHold, "it is a hold")
            };
            return self.idle(kind, Origin::of(identity), first?, why, self.commands.release(identity));
        };
        let remedy = match (first, self.owners.snapshot.address(&identity.name)) {
            (_, None) => Remedy::new("move the new IP under its name", self.commands.hold(identity)),
            (Some(first), _) if check_only_rules_use(first, true).is_ok() => {
                let advice = format!("repeat the change to finish it; or keep {}", spelled(first));
                Remedy::new(advice, self.commands.hold(identity))
            }
            _ => Remedy::new(
                "its IP was never reported, so drop it",
                self.commands.delete_address(&second.link),
            ),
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
                    Ok(_) => {
                        self.commands.release_unowned(address.link.name(), service, &self.acting_owner())
                    }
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
            self.finding(kind, origin, vec![address.link.clone()], detail, Remedy::new(IF_UNNEEDED, command))
        })
    }

    /// The owner in a command about what nobody owns.
    fn acting_owner(&self) -> Owner {
        self.expected.map(|expected| expected.owner.clone()).unwrap_or_default()
    }

    fn is_idle(&self, address: &Address) -> bool {
        // An address of another purpose, such as a DNS resolver's, can be at work without listing a user.
        matches!(address.purpose, None | Some(Purpose::GceEndpoint | Purpose::SharedLoadBalancerVip))
            && matches!(address.status, None | Some(AddressStatus::Reserved))
            && self.owners.users(&address.link).is_empty()
            && !self.is_asked_for(address)
    }

    fn is_asked_for(&self, address: &Address) -> bool {
        self.expected.is_some_and(|expected| expected.asks_for(address))
    }
}

/// As in `address orders (10.128.0.50)`.
fn spelled(address: &Address) -> String {
    let name = address.link.describe();
    address.ip.map(|ip| format!("{name} ({ip})")).unwrap_or(name)
}
