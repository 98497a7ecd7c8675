//! Backend services: one for each protocol, or one for all.

use super::Groups;
use crate::{
    compute::{
        Backend, BackendService, ConnectionPersistence, FailoverPolicy, IpProtocol, Link, LocalityPolicy,
        LogConfig, OptionalLogFields, Ratio, Scheme, SessionAffinity, Spillover, SubsettingPolicy,
        TrackingMode,
    },
    ilb::{
        Error,
        model::{Request, SetKeys},
        observe::Owned,
        spec::{Balancing, LogFields, Protocol, Spec, hashes_ports, seconds},
    },
};

pub(crate) const FAILOVER_KEY: &str = "backends.failover";
const TCP_DRAINING_SECONDS: u32 = 30;

pub(super) fn services(
    owned: &Owned<'_>,
    request: &Request<'_>,
    spec: &Spec,
    network: &Link,
    groups: &Groups,
) -> Result<Vec<BackendService>, Error> {
    let service = |protocol: Option<Protocol>| {
        let link = owned.service_for(protocol);
        let found = owned.claim::<BackendService>(&link)?;
        let mut service = found.cloned().unwrap_or_else(|| BackendService::new(link));
        // An adopted one may carry several protocols, and may have left its network to its rules.
        service.protocol.get_or_insert(protocol.map_or(IpProtocol::Unspecified, Protocol::in_api));
        service.network = found.is_none_or(|found| found.network.is_some()).then(|| network.clone());
        with_settings(owned, request, spec, service, groups)
    };
    let mut services = spec.carried().into_iter().map(service).collect::<Result<Vec<_>, Error>>()?;
    services.dedup_by_key(|service| service.link.clone());
    Ok(services)
}

/// The service that the spec would make anew in the place of `wanted`.
pub(crate) fn unedited_service(
    owned: &Owned<'_>,
    request: &Request<'_>,
    spec: &Spec,
    wanted: &BackendService,
    groups: &Groups,
) -> Result<BackendService, Error> {
    let mut service = BackendService::new(wanted.link.clone());
    (service.protocol, service.network) = (wanted.protocol.clone(), wanted.network.clone());
    service = with_settings(owned, request, spec, service, groups)?;
    if groups.are_unmanaged {
        service.backends.clone_from(&wanted.backends);
    }
    Ok(service)
}

/// Whatever the spec does not manage stays as it is in `service`.
fn with_settings(
    owned: &Owned<'_>,
    request: &Request<'_>,
    spec: &Spec,
    mut service: BackendService,
    groups: &Groups,
) -> Result<BackendService, Error> {
    let (settings, is_new) = (&spec.balancing, service.load_balancing_scheme.is_none());
    service.load_balancing_scheme = Some(Scheme::Internal);
    service.health_checks = vec![owned.names.health_check()];
    service.session_affinity = Some(settings.affinity.clone().unwrap_or(SessionAffinity::None));

    let mut keys = SetKeys::of(&service.description);
    // A Service's balancer that is found with no timeout gets that of a new one.
    let is_raised = request.cluster.is_some() && service.connection_draining.draining_timeout_sec == 0;
    if keys.manages("drainingTimeout", settings.draining_timeout.is_some()) || is_new || is_raised {
        let default = if service.protocol == Some(IpProtocol::Tcp) { TCP_DRAINING_SECONDS } else { 0 };
        service.connection_draining.draining_timeout_sec = settings.draining_timeout.map_or(default, seconds);
    }
    set_logging(&mut keys, &mut service.log_config, settings);
    set_steering(&mut keys, &mut service, settings);
    set_failover_policy(&mut keys, &mut service.failover_policy, settings);
    let manages_failover = keys.manages(FAILOVER_KEY, settings.failover.is_some());
    service.description = keys.description(&owned.marker());
    check_combination(&service)?;

    // A new service starts with what the other tool has given its siblings.
    if groups.are_unmanaged && service.groups().any(|one| groups.named.contains(one)) {
        return Ok(service);
    }
    Ok(with_groups(service, groups, manages_failover || groups.are_unmanaged))
}

fn set_logging(keys: &mut SetKeys, logging: &mut LogConfig, settings: &Balancing) {
    let was_on = logging.enable;
    // The API may take a rate of 0 as 1, so logging is turned off instead, unless it shows that rate already.
    let is_zero = |rate| rate == Some(Ratio::ZERO);
    let turns_off = is_zero(settings.log_sample_rate) && !(was_on && is_zero(logging.sample_rate));
    keys.set("logging", &mut logging.enable, if turns_off { Some(false) } else { settings.logs() });
    if logging.enable != was_on {
        // The API takes the other fields only while it is on, and may show a rate of 0 while it is off.
        *logging = LogConfig { enable: logging.enable, ..LogConfig::default() };
    }
    if logging.enable {
        keys.set("logging.sampleRate", &mut logging.sample_rate, settings.log_sample_rate.map(Some));
        if keys.manages("logging.optionalFields", settings.log_fields.is_some()) {
            (logging.optional_mode, logging.optional_fields) = match &settings.log_fields {
                Some(LogFields::All) => (OptionalLogFields::IncludeAll, Vec::new()),
                Some(LogFields::Listed(fields)) if !fields.is_empty() => {
                    (OptionalLogFields::Custom, fields.iter().cloned().collect())
                }
                _ => Default::default(),
            };
        }
    }
}

fn set_steering(keys: &mut SetKeys, service: &mut BackendService, settings: &Balancing) {
    let tracking = &mut service.connection_tracking_policy;
    keys.set("connectionTracking.mode", &mut tracking.tracking_mode, settings.tracking_mode.clone());
    keys.set(
        "connectionTracking.persistOnUnhealthy",
        &mut tracking.persistence,
        settings.persistence.clone(),
    );
    let idle_timeout = settings.idle_timeout.map(|timeout| Some(seconds(timeout)));
    keys.set("connectionTracking.idleTimeout", &mut tracking.idle_timeout_sec, idle_timeout);

    let zonal = &mut service.traffic_policy.zonal_affinity;
    keys.set("zonalAffinity", &mut zonal.spillover, settings.zonal_affinity());
    keys.set("zonalAffinity.ratio", &mut zonal.spillover_ratio, settings.spillover_ratio);

    let policy = settings.weighted.map(|weighted| weighted.then_some(LocalityPolicy::WeightedRendezvous));
    keys.set("weighted", &mut service.locality_lb_policy, policy);
    let policy = settings
        .subsetting
        .map(|on| if on { SubsettingPolicy::ConsistentHash } else { SubsettingPolicy::None });
    keys.set("subsetting", &mut service.subsetting.policy, policy);
}

/// A spec's own keys fit together, but may not fit a field that was left as it was found.
fn check_combination(service: &BackendService) -> Result<(), Error> {
    let tracking = &service.connection_tracking_policy;
    let per_session = tracking.tracking_mode == TrackingMode::PerSession;
    let hashes_ports = hashes_ports(service.session_affinity.as_ref());
    let keys = if has_subsetting(service) && !hashes_ports {
        "`subsetting` and `sessionAffinity`"
    } else if has_subsetting(service)
        && service.traffic_policy.zonal_affinity.spillover != Spillover::Disabled
    {
        "`subsetting` and `zonalAffinity`"
    } else if per_session && tracking.persistence == ConnectionPersistence::Always {
        "`connectionTracking.mode` and `connectionTracking.persistOnUnhealthy`"
    } else if tracking.idle_timeout_sec > Some(600) && (hashes_ports || !per_session) {
        "`connectionTracking.idleTimeout`, `connectionTracking.mode` and `sessionAffinity`"
    } else {
        return Ok(());
    };
    Err(Error::unusable(
        &service.link,
        format!("a value that was set by hand does not fit the spec; give {keys}"),
    ))
}

fn set_failover_policy(keys: &mut SetKeys, policy: &mut FailoverPolicy, settings: &Balancing) {
    let FailoverPolicy {
        failover_ratio,
        drop_traffic_if_unhealthy,
        disable_connection_drain_on_failover,
        ..
    } = policy;
    keys.set("backends.failover.ratio", failover_ratio, settings.failover_ratio);
    keys.set(
        "backends.failover.dropTrafficIfUnhealthy",
        drop_traffic_if_unhealthy,
        settings.drop_traffic_if_unhealthy,
    );
    keys.set(
        "backends.failover.drain",
        disable_connection_drain_on_failover,
        settings.drain_on_failover.map(|drain| !drain),
    );
}

/// A group that stays keeps its settings.
pub(super) fn with_groups(
    mut service: BackendService,
    groups: &Groups,
    manages_failover: bool,
) -> BackendService {
    let backend = |group: &Link| {
        let found = service.backends.iter().find(|backend| backend.group.as_ref() == Some(group));
        let mut backend = found.cloned().unwrap_or_else(|| Backend::new(group.clone()));
        if manages_failover {
            backend.failover = groups.failover.contains(group);
        }
        backend
    };
    service.backends = groups.links().map(backend).collect();
    service
}

pub(crate) fn has_subsetting(service: &BackendService) -> bool {
    service.subsetting.policy != SubsettingPolicy::None
}
