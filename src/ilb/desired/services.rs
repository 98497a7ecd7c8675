//! Backend services: one for each protocol.

use super::Groups;
use crate::{
    compute::{Backend, BackendService, Link, Scheme, SessionAffinity},
    ilb::{Error, Spec, View},
};

pub(super) fn services(
    view: &View<'_>,
    spec: &Spec,
    network: &Link,
    groups: &Groups,
) -> Result<Vec<BackendService>, Error> {
    let service = |protocol| {
        let link = view.names.backend_service(protocol);
        // Whatever we do not manage stays as it is found.
        let mut service = view.claim(&link)?.cloned().unwrap_or_else(|| BackendService::new(link));
        service.description = view.marker().description();
        service.load_balancing_scheme = Some(Scheme::Internal);
        service.protocol = Some(protocol.in_api());
        service.network = Some(network.clone());
        service.health_checks = vec![view.names.health_check()];
        service.session_affinity =
            Some(if spec.client_ip_affinity { SessionAffinity::ClientIp } else { SessionAffinity::None });
        Ok(with_groups(service, groups))
    };
    spec.ports.protocols().map(service).collect()
}

/// A group that stays keeps its settings.
pub(super) fn with_groups(mut service: BackendService, groups: &Groups) -> BackendService {
    let found =
        |group| service.backends.iter().find(|backend| backend.group.as_ref() == Some(group)).cloned();
    let backends = groups.links().map(|group| found(group).unwrap_or_else(|| Backend::new(group.clone())));
    service.backends = backends.collect();
    service
}
