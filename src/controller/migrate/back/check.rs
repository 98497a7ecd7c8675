//! All that is checked before a Service goes back.

use std::{net::IpAddr, sync::Arc};

use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use super::{Handback, Record, pins};
use crate::{
    address::Marker,
    compute::{Address, ForwardingRule, Kind, Resource, Typed},
    controller::{
        migrate::{
            Installation, MigrationError, MigrationStage, Subject,
            check::{as_side_effects, asks_google_for_internal},
            installation::is_served,
            patches,
            switch::changed,
        },
        reads::read,
        service::{HANDOVER, Moves, SETTINGS, find, is_load_balancer, is_udp, ports, published_ips},
    },
    ilb::{self, observe::is_retained},
};

impl Handback {
    /// Checks the Service `NAMESPACE/NAME` and the cloud, and writes nothing. With `rebuild`, even rules that Google's
    /// controller made are deleted.
    pub async fn check(
        installation: &Arc<Installation>,
        service: &str,
        rebuild: bool,
    ) -> Result<Self, MigrationError> {
        let subject = Subject::new(installation, service)?;
        let service = subject.read().await?;
        let recorded = Record::of(&service)?;
        let stage = stage(&service, recorded.is_some())?;
        let (mut record, mut plan) = (recorded.unwrap_or_default(), subject.empty_plan(stage));
        if stage == MigrationStage::Done {
            plan.ips = published_ips(&service);
            return Ok(Self { subject, service, record, plan });
        }

        let parts = subject.balancers.parts(&subject.id).await?;
        let rules = Vec::from_iter(parts.iter().filter_map(ForwardingRule::of));
        // An earlier run has checked all this, and may have deleted what it went by.
        let is_coming_down =
            record.rebuilds && rules.iter().all(|rule| rule.ip.is_some_and(|ip| record.ips.contains(&ip)));
        record.rebuilds |= rebuild;
        if stage == MigrationStage::NotStarted && !is_coming_down {
            let addresses = subject.addresses_to_keep(&parts).await?;
            record.ips = addresses.iter().filter_map(|address| address.ip).collect();
            record.rebuilds |= !rules.iter().all(|rule| subject.is_googles(rule));
            record.manifest = pins::manifest(&service, &parts, &addresses)?;
            subject.try_patches_back(&service, &record).await?;
        }
        if record.rebuilds {
            check_one_protocol(&service)?;
            let teardown = [subject.teardown(&service)];
            plan.steps = as_side_effects(
                subject.balancers.provisioner.plan_requests(&teardown).await.swap_remove(0)?.steps,
            );
        } else if !rules.is_empty() {
            // Only what the cloud says goes into the status.
            record.ips.retain(|ip| rules.iter().any(|rule| rule.ip == Some(*ip)));
            plan.rules = rules.iter().map(|rule| rule.link.name().clone()).collect();
        }
        if record.ips.is_empty() {
            let reason = "the annotation lbaddr/handback names no IP of its load balancer";
            return Err(MigrationError::refused(reason, "take the annotation off, then run again"));
        }
        if find(&service, SETTINGS).is_some() {
            plan.warnings.push(format!("Google's controller does not read {}", SETTINGS[0]));
        }
        (plan.ips, plan.manifest) = (record.ips.clone(), record.manifest.clone());
        Ok(Self { subject, service, record, plan })
    }

    /// The controller may have been carrying out an edit during the check.
    pub(super) async fn check_cloud_is_as_planned(&self) -> Result<(), MigrationError> {
        let parts = self.subject.balancers.parts(&self.subject.id).await?;
        let is_planned = |rule: &ForwardingRule| {
            rule.ip.is_some_and(|ip| self.plan.ips.contains(&ip))
                && (self.record.rebuilds || self.plan.rules.contains(rule.link.name()))
        };
        if parts.iter().filter_map(ForwardingRule::of).all(is_planned) { Ok(()) } else { Err(changed()) }
    }
}

fn stage(service: &Service, has_record: bool) -> Result<MigrationStage, MigrationError> {
    if find(service, HANDOVER).is_some() {
        let reason = "it is still on its way from Google's controller";
        return Err(MigrationError::refused(reason, "finish that without --back, then run again"));
    }
    if is_served(service) {
        if Moves::of(service).to.is_some() {
            return Err(MigrationError::refused("it says movedTo", "finish the move, or take the key out"));
        }
        return Ok(MigrationStage::NotStarted);
    }
    match (has_record, is_load_balancer(service)) {
        (true, false) => Ok(MigrationStage::Interrupted),
        (true, true) => Ok(MigrationStage::HandedOver),
        (false, _) if asks_google_for_internal(service) => Ok(MigrationStage::Done),
        (false, _) => Err(MigrationError::refused(
            "lbaddr does not serve it",
            "check the name, and the kubeconfig's context",
        )),
    }
}

fn check_one_protocol(service: &Service) -> Result<(), MigrationError> {
    if ports(service).all(is_udp) || !ports(service).any(is_udp) {
        return Ok(());
    }
    Err(MigrationError::refused(
        "it has TCP and UDP, which not all of Google's controllers can serve, so it might stay down",
        "move one protocol to a second Service that shares its IP, then run again",
    ))
}

impl Subject {
    pub(super) async fn has_googles_rules_on(&self, ips: &[IpAddr]) -> Result<bool, ilb::Error> {
        let rules = self.googles_rules_on(ips).await?;
        Ok(ips.iter().all(|ip| rules.iter().any(|rule| rule.ip == Some(*ip))))
    }

    /// The reservation of each IP. It fails unless all are sure to outlast the handback.
    async fn addresses_to_keep(&self, parts: &[Resource]) -> Result<Vec<Address>, MigrationError> {
        if let Some(attachment) =
            parts.iter().map(Resource::link).find(|part| *part.kind() == Kind::ServiceAttachment)
        {
            let reason = format!("Google's controller cannot keep {}", attachment.describe());
            return Err(MigrationError::refused(
                reason,
                "take `publish` out of its settings first, which disconnects its consumers",
            ));
        }
        let balancer = self.balancers.get(&self.id).await?;
        let Some(balancer) =
            balancer.filter(|found| !found.frontends.is_empty() && found.addresses.len() == found.ips.len())
        else {
            return Err(MigrationError::refused(
                "it has no load balancer on a reserved IP",
                "let lbaddr's controller serve it first, or create it again without the class",
            ));
        };
        let mut addresses = Vec::new();
        for link in &balancer.addresses {
            let address: Address = read(&*self.cloud, link).await?.ok_or_else(changed)?;
            let is_a_balancers = Marker::parse(&address.description)
                .is_some_and(|marker| marker.balancer_in(&self.translator.region).is_some());
            if is_a_balancers && !balancer.parts.contains(link) && !is_retained(&address) {
                return Err(MigrationError::refused(
                    format!("it borrows {}, which its holder could release meanwhile", link.describe()),
                    "hand the holder back first, or have it retain its address",
                ));
            }
            addresses.push(address);
        }
        Ok(addresses)
    }

    /// Shows that the account may make the patches, and that nothing in the cluster refuses what can be tried.
    async fn try_patches_back(&self, service: &Service, record: &Record) -> Result<(), MigrationError> {
        let mut any_version = service.clone();
        any_version.metadata.resource_version = None;
        for patch in [
            pins::first_patch(&record.manifest),
            patches::as_node_port(&any_version, json!({})),
            patches::publish(service, &record.ips),
        ] {
            self.services.send(&self.key, &patch, true).await?;
        }
        Ok(())
    }
}
