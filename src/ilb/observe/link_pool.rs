//! Keeps a whole region small in memory. Much of a listed resource is links that others have too.

use std::collections::HashSet;

use crate::compute::{Link, ProjectId, Resource, Scope, User};

/// Makes equal links one allocation, and likewise their projects and scopes.
#[derive(Default)]
pub(crate) struct LinkPool {
    links: HashSet<Link>,
    places: HashSet<(ProjectId, Scope)>,
}

impl LinkPool {
    pub(super) fn share_links(&mut self, resource: &mut Resource) {
        for link in links_of(resource) {
            *link = self.shared(link);
        }
    }

    fn shared(&mut self, link: &Link) -> Link {
        if let Some(known) = self.links.get(link) {
            return known.clone();
        }
        let place = (link.project().clone(), link.scope().clone());
        let (project, scope) = self.places.get(&place).unwrap_or(&place).clone();
        self.places.insert(place);
        let link = Link::new(project, scope, link.kind().clone(), link.name().clone());
        self.links.insert(link.clone());
        link
    }
}

fn links_of(resource: &mut Resource) -> Vec<&mut Link> {
    let (own, others): (_, Vec<_>) = match resource {
        Resource::Address(address) => {
            let users = address.users.iter_mut().filter_map(|user| match user {
                User::Resource(link) => Some(link),
                User::Other(_) => None,
            });
            (&mut address.link, users.chain(&mut address.subnetwork).collect())
        }
        Resource::ForwardingRule(rule) => {
            let others = [&mut rule.backend_service, &mut rule.network, &mut rule.subnetwork];
            (&mut rule.link, others.into_iter().flatten().collect())
        }
        Resource::BackendService(service) => {
            let groups = service.backends.iter_mut().flat_map(|backend| &mut backend.group);
            (
                &mut service.link,
                groups.chain(&mut service.health_checks).chain(&mut service.network).collect(),
            )
        }
        Resource::HealthCheck(check) => (&mut check.link, Vec::new()),
        Resource::Firewall(rule) => (&mut rule.link, rule.network.iter_mut().collect()),
        Resource::EndpointGroup(group) => {
            (&mut group.link, group.network.iter_mut().chain(&mut group.subnetwork).collect())
        }
        Resource::Instance(vm) => {
            let places =
                vm.network_interfaces.iter_mut().flat_map(|nic| [&mut nic.network, &mut nic.subnetwork]);
            (&mut vm.link, places.flatten().collect())
        }
        _ => return Vec::new(),
    };
    others.into_iter().chain([own]).collect()
}
