//! The health check, and the record that it carries.

use super::Frontend;
use crate::{
    compute::{HealthCheck, HealthCheckType, Probe},
    ilb::{Error, FAMILIES, Spec, View, record::Record},
};

pub(in crate::ilb) struct DesiredCheck {
    /// All but its description, which is the marker with one of the records.
    pub check: HealthCheck,
    /// While the plan runs: an address that the balancer leaves is named until it has left.
    pub interim_record: Record,
    pub record: Record,
}

pub(super) fn check(view: &View<'_>, spec: &Spec, frontends: &[Frontend<'_>]) -> Result<DesiredCheck, Error> {
    let link = view.names.health_check();
    let mut check = view.claim(&link)?.cloned().unwrap_or_else(|| HealthCheck::new(link));
    let probe =
        Probe { port: Some(spec.probe_port), request_path: spec.probe_path.clone(), ..Probe::default() };
    check.set_probe(
        if spec.probe_path.is_some() { HealthCheckType::Http } else { HealthCheckType::Tcp },
        probe,
    );

    let mut record = Record { no_firewall: !spec.manage_firewall, ..Record::default() };
    let mut interim_record = record.clone();
    for family in FAMILIES {
        let frontend = frontends.iter().find(|frontend| frontend.family == family);
        let wanted = frontend.map(|frontend| (&frontend.address, frontend.is_own));
        let current = view.current(family).and_then(|current| current.address);
        if let Some((address, is_own)) = current.map(|address| (address, view.owns(&address.link))).or(wanted)
        {
            interim_record.add_address(address, is_own);
        }
        if let Some((address, is_own)) = wanted {
            record.add_address(address, is_own);
        }
    }
    Ok(DesiredCheck { check, interim_record, record })
}
