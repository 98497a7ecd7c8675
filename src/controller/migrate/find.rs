//! Finds in the cloud what is a Service's.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::api::core::v1::Service;

use super::{MigrationStage, Subject, error::MigrationError, patches};
use crate::{
    compute::{Address, BackendService, Filter, ForwardingRule, Kind, Link, Region, ResourceName},
    controller::{
        reads::list,
        service::{AnnotationChanges, Handover, part_annotations, verify_rules},
    },
    ilb::{
        self,
        observe::{kubernetes_service, vms_of},
    },
};

impl Subject {
    /// Those of lbaddr's load balancer for the Service.
    pub(super) async fn parts(&self) -> Result<Vec<Link>, ilb::Error> {
        Ok(self.balancers.get(&self.id).await?.map(|balancer| balancer.parts).unwrap_or_default())
    }

    /// Whether Google's controller made `rule` for the Service.
    pub(super) fn is_googles(&self, rule: &ForwardingRule) -> bool {
        kubernetes_service(&rule.description) == Some(self.key.to_string())
    }

    pub(super) async fn googles_rules_on(&self, ips: &[IpAddr]) -> Result<Vec<ForwardingRule>, ilb::Error> {
        let on_ips = Filter::all().ips(ips.iter().copied());
        let mut rules: Vec<ForwardingRule> = list(&*self.cloud, &self.translator.region, &on_ips).await?;
        rules.retain(|rule| rule.ip.is_some_and(|ip| ips.contains(&ip)) && self.is_googles(rule));
        Ok(rules)
    }

    /// The record's IPs go into the status only if the cloud says that they are this Service's.
    pub(super) async fn confirm_ips(
        &self,
        handover: &mut Handover,
        stage: MigrationStage,
    ) -> Result<(), MigrationError> {
        let adopted = self.balancers.get(&self.id).await?.filter(|balancer| !balancer.frontends.is_empty());
        let ips: Vec<IpAddr> = match adopted {
            Some(balancer) => balancer.ips,
            None => {
                let region = &self.translator.region;
                let rules =
                    verify_rules(&*self.cloud, region, &self.key, &handover.rules, &handover.ips).await?;
                // With no status to vouch for them, they may be those of a namesake in another cluster.
                match stage == MigrationStage::HandedOver || self.lead_to_our_nodes(&rules).await? {
                    true => rules.iter().filter_map(|(rule, _)| rule.ip).collect(),
                    false => Vec::new(),
                }
            }
        };
        handover.ips.retain(|ip| ips.contains(ip));
        if handover.ips.is_empty() {
            let reason = "the annotation lbaddr/handover names no IP of its load balancer";
            return Err(MigrationError::refused(
                reason,
                "take the annotation off, and put the IP in the status yourself",
            ));
        }
        Ok(())
    }

    async fn lead_to_our_nodes(
        &self,
        rules: &[(ForwardingRule, BackendService)],
    ) -> Result<bool, MigrationError> {
        let ours = self.nodes().await?.oldest(usize::MAX);
        for (_, service) in rules {
            let mut vms = Vec::new();
            for group in service.backends.iter().flat_map(|backend| &backend.group) {
                let members = vms_of(&*self.cloud, group).await;
                vms.extend(members.map_err(|cause| ilb::Error::cloud("read", group, cause))?);
            }
            if !vms.iter().any(|vm| ours.contains(vm)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Finds what Google's controller has made for the Service on `ips`, and the annotations that name its rules.
    pub(super) async fn describe(
        &self,
        service: &Service,
        ips: Vec<IpAddr>,
    ) -> Result<(Handover, AnnotationChanges), MigrationError> {
        const WAIT: &str = "wait until Google's controller has served it, then run again";
        let region = &self.translator.region;
        if ips.is_empty() {
            return Err(MigrationError::refused("it has no IP in its status", WAIT));
        }
        if self.parts().await?.iter().any(|part| *part.kind() == Kind::BackendService) {
            let reason = format!("lbaddr has load balancer {} for it already", self.id.name());
            return Err(MigrationError::refused(
                reason,
                "see what that serves with `lbaddr ilb status`, and delete it",
            ));
        }
        let rules = self.googles_rules_on(&ips).await?;
        if let Some(ip) = ips.iter().find(|ip| rules.iter().all(|rule| rule.ip != Some(**ip))) {
            let reason = format!("no forwarding rule in {region} that was made for it has {ip}");
            return Err(MigrationError::refused(reason, WAIT));
        }
        let names = BTreeSet::from_iter(rules.iter().map(|rule| rule.link.name().clone()));
        self.check_no_passing_address(&names).await?;
        let verified = verify_rules(&*self.cloud, region, &self.key, &names, &ips).await?;
        let old_parts = self.parts_around(&verified).await;
        let handover =
            Handover { rules: names, ips, old_parts, set_aside: patches::set_aside(service), syncs_asked: 0 };
        Ok((handover, part_annotations::of_rules(service, &rules)))
    }

    /// Google's controllers hold the IP under the rule's name during a sync, and delete any address of that name.
    async fn check_no_passing_address(&self, rules: &BTreeSet<ResourceName>) -> Result<(), MigrationError> {
        let named = Filter::all().names(rules.iter().cloned());
        let addresses: Vec<Address> = list(&*self.cloud, &self.translator.region, &named).await?;
        match addresses.iter().find(|address| rules.contains(address.link.name())) {
            Some(address) => Err(MigrationError::refused(
                format!(
                    "Google's controller is syncing it, and is about to delete {}",
                    address.link.describe()
                ),
                "run again in a minute; if the address stays, see the Service's events",
            )),
            None => Ok(()),
        }
    }

    /// The groups, the health checks, and the firewall rules that are named after a backend service or a check.
    async fn parts_around(&self, rules: &[(ForwardingRule, BackendService)]) -> BTreeSet<Link> {
        let services = || rules.iter().map(|(_, service)| service);
        let checks = || services().flat_map(|service| &service.health_checks);
        let groups = services().flat_map(|service| &service.backends).flat_map(|backend| &backend.group);
        let mut parts = BTreeSet::from_iter(groups.chain(checks()).cloned());
        // Where lbaddr makes no firewall rules, Google's are still needed.
        if !self.translator.manage_firewall {
            return parts;
        }
        let stems = Vec::from_iter(
            services().map(|service| &service.link).chain(checks()).map(|link| link.name().as_str()),
        );
        for host in BTreeSet::from_iter(rules.iter().flat_map(|(rule, _)| &rule.network).map(Link::project)) {
            let region = Region::new(host.clone(), self.translator.region.name().clone());
            // The plan fails if it needs this listing too.
            let firewalls =
                self.cloud.list(&Kind::Firewall, &region, &Filter::all()).await.unwrap_or_default();
            let links = firewalls.iter().map(|firewall| firewall.link());
            parts.extend(
                links.filter(|link| stems.iter().any(|stem| link.name().as_str().contains(stem))).cloned(),
            );
        }
        parts
    }
}
