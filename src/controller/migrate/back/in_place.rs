//! Takes lbaddr's parts out of a load balancer that Google's controller has taken back as it was.

use crate::{
    address::HOLDER_LABEL,
    compute::{
        BackendService, EndpointGroup, ForwardingRule, Incarnation, IpFamily, Kind, Link, Resource, Typed,
        Update, ingress,
    },
    controller::{migrate::Subject, reads::relabel},
    ilb::{self, RETAIN_LABEL, observe::vms_of},
};

impl Subject {
    /// Returns whether they are gone. They serve until Google's controller has made its own.
    pub(super) async fn remove_own_parts_once_replaced(&self) -> Result<bool, ilb::Error> {
        if !self.are_replaced(&self.balancers.parts(&self.id).await?).await? {
            return Ok(false);
        }
        self.balancers.locked(&self.id, self.remove_own_parts()).await.map(|()| true)
    }

    async fn are_replaced(&self, parts: &[Resource]) -> Result<bool, ilb::Error> {
        let links = Vec::from_iter(parts.iter().map(Resource::link).cloned());
        let has_members = parts.iter().filter_map(EndpointGroup::of).any(|group| group.size > 0);
        for service in parts.iter().filter_map(BackendService::of) {
            if service.health_checks.iter().any(|check| links.contains(check)) {
                return Ok(false);
            }
            let mut vms = 0;
            for group in groups(service).filter(|group| !links.contains(group)) {
                vms += vms_of(&*self.cloud, group)
                    .await
                    .map_err(|cause| ilb::Error::cloud("read", group, cause))?
                    .len();
            }
            if vms == 0 && has_members {
                return Ok(false);
            }
        }
        if links.iter().all(|part| *part.kind() != Kind::Firewall) {
            return Ok(true);
        }
        let googles = self.balancers.googles_firewalls(&[(&self.id, &links)]).await?.concat();
        let has_googles = |ip| {
            googles
                .iter()
                .any(|rule| ingress::admits_clients(rule) && ingress::family(rule) == IpFamily::of(ip))
        };
        Ok(parts.iter().filter_map(ForwardingRule::of).filter_map(|rule| rule.ip).all(has_googles))
    }

    /// The health check has the record of what is ours, so it goes last.
    async fn remove_own_parts(&self) -> Result<(), ilb::Error> {
        let (cloud, parts) = (&*self.cloud, self.balancers.parts(&self.id).await?);
        let of_kind = |kind: Kind| Vec::from_iter(parts.iter().filter(|part| *part.link().kind() == kind));
        let is_ours = |group: &Link| parts.iter().any(|part| part.link() == group);
        for address in of_kind(Kind::Address) {
            relabel(cloud, address.link(), |labels| drop(labels.insert(RETAIN_LABEL.into(), "true".into())))
                .await?;
        }
        // ingress-gce adds its groups to those that it finds.
        for found in parts.iter().filter_map(BackendService::of).filter(|found| groups(found).any(is_ours)) {
            let mut wanted = found.clone();
            wanted.backends.retain(|backend| !backend.group.as_ref().is_some_and(is_ours));
            let update = Update::replace_backend_service(found, &wanted);
            let updated = Incarnation::new(&found.link, found.id).update(cloud, &update).await;
            updated.map_err(|cause| ilb::Error::cloud("update", &found.link, cause))?;
        }
        for rule in of_kind(Kind::ForwardingRule) {
            relabel(cloud, rule.link(), |labels| drop(labels.remove(HOLDER_LABEL))).await?;
        }
        for part in [Kind::Firewall, Kind::EndpointGroup, Kind::HealthCheck].map(of_kind).concat() {
            let deleted = Incarnation::new(part.link(), part.id()).delete(cloud).await;
            deleted.map_err(|cause| ilb::Error::cloud("delete", part.link(), cause))?;
        }
        Ok(())
    }
}

fn groups(service: &BackendService) -> impl Iterator<Item = &Link> {
    service.backends.iter().flat_map(|backend| &backend.group)
}
