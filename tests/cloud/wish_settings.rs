//! Optional keys that each set one field of a health check or a backend service.

use lbaddr::compute::{
    BackendService, HealthCheck, HealthCheckType, IpProtocol, LocalityPolicy, Spillover, SubsettingPolicy,
    TrackingMode,
};
use serde_json::{Value, json};

use crate::wish::Wish;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Setting {
    HttpsProbe,
    QuickProbe,
    Thresholds,
    ProbeLogging,
    Weighted,
    Draining(u32),
    Logging,
    PerSession,
    ZonalAffinity,
    Subsetting,
}

use Setting::*;

impl Setting {
    /// Adds its keys to a file.
    pub(crate) fn write(self, file: &mut Value) {
        match self {
            HttpsProbe => file["healthCheck"]["protocol"] = json!("HTTPS"),
            QuickProbe => file["healthCheck"]["interval"] = json!("2s"),
            Thresholds => file["healthCheck"]["unhealthyThreshold"] = json!(3),
            ProbeLogging => file["healthCheck"]["logging"] = json!(true),
            Weighted => file["weighted"] = json!(true),
            Draining(seconds) => file["drainingTimeout"] = json!(seconds),
            Logging => file["logging"] = json!({"sampleRate": 0.5}),
            PerSession => file["connectionTracking"] = json!("PerSession"),
            ZonalAffinity => file["zonalAffinity"] = json!("StayWithinZone"),
            Subsetting => file["subsetting"] = json!(true),
        }
    }
}

impl Wish {
    /// Each field is as its key says, or at its default if the wish lacks that key.
    pub(crate) fn assert_settings(&self, service: &BackendService, check: &HealthCheck) {
        let has = |setting| self.settings.contains(&setting);
        let path = self.probe.and_then(|(_, path)| path);
        let (check_type, path) = match path {
            _ if has(HttpsProbe) => (HealthCheckType::Https, path.or(Some("/"))),
            Some(_) => (HealthCheckType::Http, path),
            None => (HealthCheckType::Tcp, None),
        };
        assert_eq!(
            (check.check_type.as_ref(), check.probe().unwrap().request_path.as_deref()),
            (Some(&check_type), path)
        );
        let seconds = Some(if has(QuickProbe) { 2 } else { 5 });
        assert_eq!([check.check_interval_sec, check.timeout_sec], [seconds; 2]);
        assert_eq!(check.unhealthy_threshold, Some(if has(Thresholds) { 3 } else { 2 }));

        let usual = if service.protocol == Some(IpProtocol::Tcp) { 30 } else { 0 };
        let given = self
            .settings
            .iter()
            .find_map(|setting| if let Draining(seconds) = setting { Some(*seconds) } else { None });
        assert_eq!(service.connection_draining.draining_timeout_sec, given.unwrap_or(usual));
        for (setting, is_on) in [
            (ProbeLogging, check.log_config.enable),
            (Weighted, service.locality_lb_policy == Some(LocalityPolicy::WeightedRendezvous)),
            (Logging, service.log_config.enable),
            (PerSession, service.connection_tracking_policy.tracking_mode == TrackingMode::PerSession),
            (ZonalAffinity, service.traffic_policy.zonal_affinity.spillover == Spillover::StayWithinZone),
            (Subsetting, service.subsetting.policy == SubsettingPolicy::ConsistentHash),
        ] {
            assert_eq!(is_on, has(setting), "{setting:?}");
        }
    }
}
