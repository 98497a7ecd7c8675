//! Takes lbaddr's parts out of a load balancer that Google's controller has taken back as it was.

use crate::{
    compute::{BackendService, EndpointGroup, ForwardingRule, IpFamily, Kind, Resource, Typed, ingress},
    controller::migrate::Subject,
    ilb::{self, model::Amendment, observe::vms_of},
};

impl Subject {
    /// Returns whether they are gone. They serve until Google's controller has made its own.
    pub(super) async fn remove_own_parts_once_replaced(&self) -> Result<bool, ilb::Error> {
        if !self.are_replaced(&self.balancers.parts(&self.id).await?).await? {
            return Ok(false);
        }
        self.balancers.amend(&self.id, Amendment::HandBack).await.map(|()| true)
    }

    async fn are_replaced(&self, parts: &[Resource]) -> Result<bool, ilb::Error> {
        let links = Vec::from_iter(parts.iter().map(Resource::link).cloned());
        let has_members = parts.iter().filter_map(EndpointGroup::of).any(|group| group.size > 0);
        for service in parts.iter().filter_map(BackendService::of) {
            if service.health_checks.iter().any(|check| links.contains(check)) {
                return Ok(false);
            }
            let mut vms = 0;
            for group in service.groups().filter(|group| !links.contains(group)) {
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
}
