//! What a `ComputeService` must do for the parts of a load balancer.

use std::net::IpAddr;

use lbaddr::compute::{
    AddressStatus, Allowed, Backend, ComputeService, Endpoint, ErrorKind, ForwardingRule, HealthCheckType,
    IpProtocol, Kind, Labels, Link, Purpose, Resource, SessionAffinity, Subnetwork, Update, User,
};

use super::{Run, addresses, checks::Checks, refused};
use crate::sample;

pub(super) async fn check(run: &Run, service: &(impl ComputeService + ?Sized), vm: &Link) {
    let checks = Checks { run, service };
    let network = checks.read::<Subnetwork>(&run.subnet).await.network.expect("a subnet names its network");
    let health_check = checks.health_check().await;
    let group = checks.endpoint_group(&network, vm).await;
    let backend = checks.backend_service(&health_check, &group).await;
    checks.shared_ip(&backend).await;
    checks.promotion(&backend).await;
    checks.firewall(&network).await;

    let health = service.backend_health(&backend, &group).await.expect("reading health");
    assert!(health.iter().all(|each| each.instance.as_ref() == Some(vm)), "{health:?} is not of {vm}");
    for used in [&backend, &health_check, &group] {
        refused(service.delete(used).await, ErrorKind::InUse, "deleting what is referred to");
    }
    checks.update(&group, Update::detach(vec![Endpoint::new(vm.name().clone())])).await;
    assert_eq!(service.list_endpoints(&group).await, Ok(Vec::new()));

    let quotas = service.quotas(&run.region).await.expect("reading quotas");
    let counts_ours = quotas.iter().any(|quota| quota.metric == "INTERNAL_ADDRESSES" && quota.usage >= 1.0);
    assert!(counts_ours, "{quotas:?} counts no internal address");
}

impl<S: ComputeService + ?Sized> Checks<'_, S> {
    async fn health_check(&self) -> Link {
        let mut check = sample::health_check("any");
        check.link = self.run.link(Kind::HealthCheck, "check");
        let found = self.create(check).await;
        let mut check = found.clone();
        check.check_type = Some(HealthCheckType::Http);
        let mismatch = self.service.update(&check.link, &Update::replace_health_check(&found, &check)).await;
        refused(mismatch, ErrorKind::Invalid, "a probe of another type");

        check.http_health_check = check.tcp_health_check.take();
        self.update(&check.link, Update::replace_health_check(&found, &check)).await;
        check = self.read(&check.link).await;
        let path = check.http_health_check.and_then(|probe| probe.request_path);
        assert_eq!((check.tcp_health_check, path.as_deref()), (None, Some("/")));
        check.link
    }

    async fn endpoint_group(&self, network: &Link, vm: &Link) -> Link {
        let mut group = sample::endpoint_group("any");
        group.link = self.run.link_beside(vm, Kind::EndpointGroup, "group");
        (group.network, group.subnetwork) = (Some(network.clone()), Some(self.run.subnet.clone()));
        let group = self.create(group).await.link;
        let members = vec![Endpoint::new(vm.name().clone())];
        self.update(&group, Update::attach(members.clone())).await;
        assert_eq!(self.service.list_endpoints(&group).await, Ok(members));
        group
    }

    async fn backend_service(&self, health_check: &Link, group: &Link) -> Link {
        let mut backend = sample::backend_service("any", "any");
        backend.link = self.run.link(Kind::BackendService, "service");
        backend.health_checks = vec![self.run.region.link(Kind::HealthCheck, &self.run.prefix)];
        refused(
            self.service.insert(&backend.clone().into()).await,
            ErrorKind::NotFound,
            "a missing reference",
        );

        backend.health_checks = vec![health_check.clone()];
        let found = self.create(backend).await;
        let mut backend = found.clone();
        assert_eq!(backend.session_affinity, Some(SessionAffinity::None), "the default affinity");
        backend.backends = vec![Backend::new(group.clone())];
        backend.session_affinity = Some(SessionAffinity::ClientIp);
        let update = Update::replace_backend_service(&found, &backend);
        self.update(&backend.link, update.clone()).await;
        refused(
            self.service.update(&backend.link, &update).await,
            ErrorKind::ConditionNotMet,
            "a stale fingerprint",
        );
        let updated: lbaddr::compute::BackendService = self.read(&backend.link).await;
        assert_eq!(
            (updated.backends, updated.session_affinity),
            (backend.backends, backend.session_affinity)
        );
        backend.link
    }

    fn rule(&self, role: &str, backend: &Link, ip: Option<IpAddr>, ports: &[u16]) -> ForwardingRule {
        let mut rule = sample::forwarding_rule("any", "any", None);
        rule.link = self.run.link(Kind::ForwardingRule, role);
        (rule.backend_service, rule.subnetwork) = (Some(backend.clone()), Some(self.run.subnet.clone()));
        (rule.ip, rule.ports) = (ip, ports.iter().map(|port| (*port).into()).collect());
        rule
    }

    async fn shared_ip(&self, backend: &Link) {
        let mut address = addresses::internal(self.run, "vip", None);
        address.purpose = Some(Purpose::SharedLoadBalancerVip);
        address = addresses::reserve(self.service, &address).await;
        let mut first = self.create(self.rule("web", backend, address.ip, &[80, 443])).await;
        first.ports.sort();
        assert_eq!((first.ip, first.ports.as_slice()), (address.ip, [80.into(), 443.into()].as_slice()));
        let second = self.create(self.rule("admin", backend, address.ip, &[8080])).await;

        let mut udp = self.rule("udp", backend, address.ip, &[53]);
        udp.protocol = Some(IpProtocol::Udp);
        for (rule, what) in [
            (self.rule("overlap", backend, address.ip, &[443]), "ports that overlap on one IP"),
            (self.rule("six", backend, address.ip, &[1, 2, 3, 4, 5, 6]), "six ports"),
            (udp, "a protocol that the backend service does not carry"),
        ] {
            refused(self.service.insert(&rule.into()).await, ErrorKind::Invalid, what);
        }
        self.service.delete(&second.link).await.expect("deleting a rule");
        address = self.read(&address.link).await;
        assert_eq!(
            (address.status, address.users),
            (Some(AddressStatus::InUse), vec![User::Resource(first.link.clone())])
        );
        self.in_place(first).await;
    }

    async fn in_place(&self, mut rule: ForwardingRule) {
        let labels = Labels::from([("team".into(), "ledger".into())]);
        let relabel = Update::labels(labels.clone(), rule.label_fingerprint.clone());
        self.update(&rule.link, relabel.clone()).await;
        refused(self.service.update(&rule.link, &relabel).await, ErrorKind::ConditionNotMet, "stale labels");
        let id = rule.id;
        for allow in [true, false] {
            self.update(&rule.link, Update::global_access(allow)).await;
            rule = self.read(&rule.link).await;
            assert_eq!((rule.id, rule.allow_global_access, &rule.labels), (id, allow, &labels));
        }
    }

    async fn promotion(&self, backend: &Link) {
        let rule = self.create(self.rule("ephemeral", backend, None, &[80])).await;
        assert!(rule.ip.is_some(), "a rule with no IP gets one");
        let rival = self.rule("rival", backend, rule.ip, &[81]);
        refused(
            self.service.insert(&rival.into()).await,
            ErrorKind::IpInUse,
            "a second rule on an unshared IP",
        );
        let mut address = addresses::internal(self.run, "promoted", rule.ip);
        address.purpose = Some(Purpose::SharedLoadBalancerVip);
        refused(
            self.service.insert(&address.clone().into()).await,
            ErrorKind::IpInUse,
            "promoting as shared",
        );

        address.purpose = None;
        address = self.create(address).await;
        assert_eq!(address.users, [User::Resource(rule.link.clone())], "a promoted address names its user");
        self.service.delete(&rule.link).await.expect("deleting a rule");
        address = self.read(&address.link).await;
        assert_eq!(
            (address.ip, address.status),
            (rule.ip, Some(AddressStatus::Reserved)),
            "it outlives its rule"
        );
    }

    async fn firewall(&self, network: &Link) {
        let mut firewall = sample::firewall("any");
        firewall.link = self.run.link_beside(network, Kind::Firewall, "firewall");
        firewall.network = Some(network.clone());
        // No VM has this tag, so the rule opens nothing.
        firewall.target_tags = vec![self.run.prefix.to_string()];
        let found = self.create(firewall).await;
        let mut firewall = found.clone();
        firewall.allowed = vec![Allowed::new("udp", vec![53.into()])];
        self.update(&firewall.link, Update::replace_firewall(&found, &firewall)).await;
        assert_eq!(
            self.read::<Resource>(&firewall.link).await,
            firewall.clone().into(),
            "an update replaces lists whole"
        );

        firewall.source_ranges.push(sample::parsed("fd20::/20"));
        let mixed = self.service.update(&firewall.link, &Update::replace_firewall(&found, &firewall)).await;
        refused(mixed, ErrorKind::Invalid, "two IP families in one firewall rule");
    }
}
