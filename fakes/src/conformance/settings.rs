//! What a `ComputeService` must do for settings, instance groups and whole projects.

use lbaddr::compute::{
    Backend, BackendService, ComputeService, ErrorKind, Filter, Firewall, HealthCheck, HealthCheckType, Kind,
    Link, Probe, Subnetwork, Update,
};

use super::{Run, checks::Checks, refused};
use crate::sample;

pub(super) async fn check(run: &Run, service: &(impl ComputeService + ?Sized), vm: &Link) {
    let checks = Checks { run, service };
    let network = checks.read::<Subnetwork>(&run.subnet).await.network.expect("a subnet names its network");
    let health_check = checks.replace_health_check().await;
    let mut group = sample::instance_group("any");
    (group.link, group.network) = (run.link_beside(vm, Kind::InstanceGroup, "group"), Some(network.clone()));
    let group = checks.create(group).await.link;
    assert_eq!(service.list_instances(&group).await, Ok(Vec::new()));
    checks.replace_backend_service(&health_check, &group).await;
    checks.replace_firewall(&network).await;

    let ours = Filter::all().prefix(run.prefix.clone());
    let everywhere =
        service.list_in_project(&Kind::HealthCheck, run.region.project(), &ours).await.expect("listing");
    assert!(everywhere.iter().any(|check| *check.link() == health_check), "{health_check} must be listed");
    let reachable = service.list_reachable(&Kind::InstanceGroup, &run.region, &ours).await.expect("listing");
    assert!(reachable.resources.iter().any(|each| *each.link() == group), "{group} must be listed");
    let quotas = service.project_quotas(run.region.project()).await.expect("reading quotas");
    let counts_ours = quotas.iter().any(|quota| quota.metric == "HEALTH_CHECKS" && quota.usage >= 1.0);
    assert!(counts_ours, "{quotas:?} counts no health check");
}

impl<S: ComputeService + ?Sized> Checks<'_, S> {
    async fn replace_health_check(&self) -> Link {
        let mut probe = Probe::default();
        (probe.port, probe.host) = (Some(8443), Some("db.internal".into()));
        let mut check = HealthCheck::new(self.run.link(Kind::HealthCheck, "check"));
        check.set_probe(HealthCheckType::Https, probe);
        check.check_interval_sec = Some(30);
        let found = self.create(check).await;

        let mut wanted = found.clone();
        wanted.set_probe(HealthCheckType::Tcp, Probe::default());
        (wanted.check_interval_sec, wanted.timeout_sec) = (None, Some(6));
        let slow = self.service.update(&found.link, &Update::replace_health_check(&found, &wanted)).await;
        refused(slow, ErrorKind::Invalid, "a timeout above the interval");
        wanted.timeout_sec = None;
        self.update(&found.link, Update::replace_health_check(&found, &wanted)).await;
        let check: HealthCheck = self.read(&found.link).await;
        assert_eq!(
            (check.effective_port(), check.check_interval_sec, check.https_health_check),
            (Some(80), Some(5), None)
        );
        check.link
    }

    async fn replace_backend_service(&self, health_check: &Link, group: &Link) {
        let mut service = sample::backend_service("any", "any");
        service.link = self.run.link(Kind::BackendService, "service");
        (service.health_checks, service.backends) =
            (vec![health_check.clone()], vec![Backend::new(group.clone())]);
        service.connection_draining.draining_timeout_sec = 30;
        let found = self.create(service).await;

        let mut wanted = found.clone();
        wanted.connection_draining.draining_timeout_sec = 0;
        (wanted.log_config.enable, wanted.log_config.sample_rate) = (true, Some(sample::parsed("0.1")));
        let update = Update::replace_backend_service(&found, &wanted);
        self.update(&found.link, update.clone()).await;
        refused(
            self.service.update(&found.link, &update).await,
            ErrorKind::ConditionNotMet,
            "a stale fingerprint",
        );
        let service: BackendService = self.read(&found.link).await;
        wanted.fingerprint.clone_from(&service.fingerprint);
        assert_eq!(service, wanted);
    }

    async fn replace_firewall(&self, network: &Link) {
        let mut firewall = sample::firewall("any");
        firewall.link = self.run.link_beside(network, Kind::Firewall, "firewall");
        // No VM has this tag, so the rule opens nothing.
        (firewall.network, firewall.target_tags) = (Some(network.clone()), vec![self.run.prefix.to_string()]);
        (firewall.description, firewall.priority) = ("old".into(), Some(900));
        let found = self.create(firewall).await;

        let mut wanted = found.clone();
        (wanted.description, wanted.priority) = ("new".into(), None);
        self.update(&found.link, Update::replace_firewall(&found, &wanted)).await;
        wanted.priority = Some(1000);
        assert_eq!(self.read::<Firewall>(&found.link).await, wanted);
    }
}
