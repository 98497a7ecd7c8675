//! What can be adopted. An import and an adoption both ask here, so each refuses what the other does. No I/O.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{
    catalog::{Catalog, Key},
    snapshot::Snapshot,
    strangers::{are_apart, kubernetes_service},
};
use crate::{
    address::{Holder, Identity, Marker},
    compute::{
        BackendService, Direction, Firewall, ForwardingRule, HealthCheck, IpProtocol, Link, OtherFields,
        Scheme, ingress,
    },
    ilb::{Error, model::HeldBy},
};

/// The fields that have no key and would not survive an edit. Any other field with no key is carried over.
const REFUSED_ON_A_RULE: &[&str] =
    &["IPAddresses", "ipCollection", "isMirroringCollector", "portRange", "target"];
const REFUSED_ON_A_SERVICE: &[&str] = &["haPolicy"];
const REFUSED_ON_A_CHECK: &[&str] = &["sourceRegions"];

/// A forwarding rule that can be adopted, and what is behind it.
pub(crate) struct Adoptable<'a> {
    pub rule: &'a ForwardingRule,
    pub ip: IpAddr,
    pub service: &'a BackendService,
    pub check: &'a HealthCheck,
}

impl<'a> Adoptable<'a> {
    /// An `adopter` may take again what it has begun to take.
    pub(crate) fn new(
        snapshot: &'a Snapshot,
        link: &Link,
        adopter: Option<&Identity>,
    ) -> Result<Self, Error> {
        let rule: &ForwardingRule = snapshot.require(link)?;
        check_is_nobodys(snapshot, rule, adopter)?;
        let (Some(Scheme::Internal), Some(service), Some(ip)) =
            (&rule.load_balancing_scheme, &rule.backend_service, rule.ip)
        else {
            return Err(Error::unusable(link, "it is not the rule of an internal passthrough load balancer"));
        };
        refuse_fields(link, &rule.other, REFUSED_ON_A_RULE)?;
        let service: &BackendService = snapshot.require(service)?;
        refuse_fields(&service.link, &service.other, REFUSED_ON_A_SERVICE)?;
        let check = service
            .health_checks
            .first()
            .ok_or_else(|| Error::unusable(&service.link, "it has no health check"))?;
        let check: &HealthCheck = snapshot.require(check)?;
        refuse_fields(&check.link, &check.other, REFUSED_ON_A_CHECK)?;
        if let Some(probe) = check.probe().filter(|probe| probe.port.is_none()) {
            let is_fixed =
                probe.other.to_map().get("portSpecification").is_some_and(|how| how == "USE_FIXED_PORT");
            refuse_fields(
                &check.link,
                &probe.other,
                if is_fixed { &[] } else { &["portName", "portSpecification"] },
            )?;
        }
        Ok(Self { rule, ip, service, check })
    }

    pub(crate) fn has_all_protocols(&self) -> bool {
        self.rule.protocol == Some(IpProtocol::L3Default)
    }
}

fn check_is_nobodys(
    snapshot: &Snapshot,
    rule: &ForwardingRule,
    adopter: Option<&Identity>,
) -> Result<(), Error> {
    let resource = rule.clone().into();
    let not_ours = |description| {
        Err(Error::NotOurs {
            resource: rule.link.clone(),
            holder: Holder::of(Marker::parse(description).as_ref()),
        })
    };
    let mut claimants = snapshot.claimants(&resource).filter(|check| HeldBy::of(check).is_none());
    match (claimants.next(), HeldBy::of(&resource)) {
        (Some(check), _) => not_ours(check.description()),
        (None, None) if snapshot.is_marked(&resource) => not_ours(&rule.description),
        (None, Some(holder))
            if holder != HeldBy::nobody() && Some(&holder) != adopter.map(HeldBy::balancer).as_ref() =>
        {
            Err(Error::unusable(&rule.link, format!("it {holder}")))
        }
        _ => Ok(()),
    }
}

fn refuse_fields(part: &Link, fields: &OtherFields, refused: &[&str]) -> Result<(), Error> {
    match fields.to_map().iter().find(|(name, value)| refused.contains(&name.as_str()) && !is_unset(value)) {
        Some((name, _)) => {
            Err(Error::unusable(part, format!("lbaddr has no key for its `{name}`, and could not keep it")))
        }
        None => Ok(()),
    }
}

/// Whether a field has the value that the API leaves out.
pub(crate) fn is_unset(value: &Value) -> bool {
    [json!(null), json!(false), json!(0), json!(0.0), json!(""), json!([]), json!({})].contains(value)
}

/// Refuses rules that are not one whole load balancer. `around` has every forwarding rule of the region.
pub(crate) fn check_one_balancer(rules: &[Adoptable<'_>], around: &Catalog) -> Result<(), Error> {
    for Adoptable { rule, service, .. } in rules {
        // A rule cannot change its backend service, so one that others use too cannot be left to them.
        for sharer in around.find_typed::<ForwardingRule>(&Key::RefersTo(service.link.clone())) {
            let other = sharer.link.describe();
            if are_apart(rule, sharer) {
                let reason = format!(
                    "{other} uses it too, on another IP. An entry has one IP of each family, so first reserve that IP, \
                     copy this backend service, and make {other} again with the copy; that cuts only its traffic, for \
                     a moment"
                );
                return Err(Error::unusable(&service.link, reason));
            }
            if rules.iter().all(|adopted| adopted.rule.link != sharer.link) {
                let reason = format!(
                    "{other} uses it too; adopt that as well, or give it a backend service of its own"
                );
                return Err(Error::unusable(&service.link, reason));
            }
        }
        if let Some(other) = rules.iter().find(|other| are_apart(rule, other.rule)) {
            let other = other.rule.link.describe();
            let reason = format!(
                "it and {other} differ in subnet, IP or backend service, so they are two load balancers"
            );
            return Err(Error::unusable(&rule.link, reason));
        }
    }
    Ok(())
}

/// Refuses a firewall rule whose place one of ours cannot take.
pub(crate) fn check_firewall(
    firewall: &Firewall,
    rules: &[Adoptable<'_>],
    around: &Catalog,
) -> Result<(), Error> {
    let applies = |Adoptable { rule, ip, .. }: &Adoptable<'_>| {
        rule.network.as_ref().is_some_and(|network| ingress::covers_destination(firewall, network, *ip))
    };
    let is_this_balancers_ip = |range| {
        rules.iter().any(|Adoptable { ip, .. }| {
            let mut on_ip = around.find_typed::<ForwardingRule>(&Key::Ip(*ip));
            ingress::only(*ip) == range
                && on_ip.all(|other| rules.iter().any(|own| own.rule.link == other.link))
        })
    };
    let is_limited = !firewall.destination_ranges.is_empty()
        && firewall.destination_ranges.iter().copied().all(is_this_balancers_ip);
    let is_lbaddrs =
        rules.iter().any(|rule| was_made_with(firewall, rule) && is_abandoned(&firewall.description));
    let is_made_for_it =
        is_limited || is_lbaddrs || rules.iter().any(|rule| is_for_its_service(firewall, rule));
    let reason = if firewall.direction != Direction::Ingress {
        "its `direction` is not INGRESS"
    } else if !is_made_for_it || !rules.iter().any(applies) {
        "its `destinationRanges` are not only this load balancer's"
    } else if ingress::denies(firewall) && !is_lbaddrs {
        "it has `denied`"
    } else if firewall.disabled {
        "it is `disabled`"
    } else {
        return Ok(());
    };
    Err(Error::unusable(
        &firewall.link,
        format!("{reason}, so it must stay yours; take it out of `adoptFirewallRules`"),
    ))
}

/// Whether one of Google's controllers made it for the rule's Service alone.
pub(super) fn is_for_its_service(
    firewall: &Firewall,
    Adoptable { rule, service, .. }: &Adoptable<'_>,
) -> bool {
    let (name, made_for) = (firewall.link.name().as_str(), kubernetes_service(&rule.description));
    // cloud-provider-gcp gives the one for probes no description.
    made_for.is_some()
        && (made_for == kubernetes_service(&firewall.description)
            || name.strip_suffix("-hc") == Some(rule.link.name().as_str()))
        && name.contains(service.link.name().as_str())
}

/// Whether lbaddr made it for the same load balancer as the rule's backend service.
pub(crate) fn was_made_with(firewall: &Firewall, rule: &Adoptable<'_>) -> bool {
    // After a move to another owner, a part that needed no write still names the first.
    let balancer = |description: &str| {
        let marker = Marker::parse(description)?;
        let region = marker.place()?;
        Some((marker.balancer_in(&region)?.clone(), region))
    };
    let made_for = balancer(&firewall.description);
    made_for.is_some() && made_for == balancer(&rule.service.description)
}

pub(super) fn is_abandoned(description: &str) -> bool {
    HeldBy::in_description(description) == Some(HeldBy::nobody())
}
