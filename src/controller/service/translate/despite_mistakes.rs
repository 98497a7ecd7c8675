//! What must be read from a Service whatever is wrong with the rest of it: who may reach it, and what a delete does.

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    Translator, trial,
    values::{source_ranges, switch},
};
use crate::{
    controller::service::{
        annotations::{RETAIN, SETTINGS, find, misspelt},
        problem::Problem,
        settings::own_settings,
    },
    ilb::{Retention, Settings},
};

impl Translator {
    /// The namespaces and owners that the Service lets onto its IP.
    pub(crate) fn share_with(service: &Service) -> Vec<String> {
        let settings = own_settings(service).unwrap_or_default().only("shareWith");
        trial().settings(&settings).spec.share_with.iter().map(ToString::to_string).collect()
    }

    /// The sources that the Service names itself, whatever is wrong with the rest of it.
    pub(crate) fn own_sources(service: &Service) -> Vec<IpNet> {
        match source_ranges(service) {
            Ok(ranges) if ranges.is_empty() => {
                let settings = own_settings(service).unwrap_or_default().only("sourceRanges");
                Vec::from_iter(trial().settings(&settings).spec.source_ranges)
            }
            ranges => ranges.unwrap_or_default(),
        }
    }

    /// Whether its settings say `protect`, or cannot be read.
    pub(crate) fn may_protect(&self, service: &Service) -> bool {
        own_settings(service).map_or(true, |own| trial().settings(&self.defaults).settings(&own).spec.protect)
    }

    /// Whether a delete may disconnect its consumers. That is for good, so no default of the cluster says so.
    pub(crate) fn allows_interruption(service: &Service) -> bool {
        own_settings(service).is_ok_and(|own| trial().settings(&own).spec.allow_interruption)
    }

    /// What a delete does with the IP. A value that cannot be read keeps it, and is a problem to report.
    pub(crate) fn retention(&self, service: &Service) -> (Retention, Option<Problem>) {
        let retains = |settings: &Settings| {
            let spec = trial().settings(&settings.only("retainAddress")).build();
            settings.sets("retainAddress").then(|| spec.is_ok_and(|spec| spec.retains_address()))
        };
        if find(service, RETAIN).is_none()
            && let Some(problem) = unreadable_retention(service)
        {
            return (Retention::Keep, Some(problem));
        }
        // Other settings that cannot be read leave it to the label, which is that of the last ones that could.
        let own = own_settings(service).ok();
        let default = own.as_ref().and_then(|_| retains(&self.defaults)).filter(|retains| *retains);
        match switch(service, RETAIN)
            .map(|annotated| annotated.or_else(|| retains(own.as_ref()?)).or(default))
        {
            Ok(Some(true)) => (Retention::Keep, None),
            Ok(Some(false)) => (Retention::Delete, None),
            Ok(None) => (Retention::ByLabel, None),
            Err(problem) => (Retention::Keep, Some(problem)),
        }
    }
}

/// A mistake in an annotation that may have been meant to retain the address.
fn unreadable_retention(service: &Service) -> Option<Problem> {
    let mentions_it =
        |key: &str| service.annotations().get(key).is_some_and(|text| text.to_lowercase().contains("retain"));
    if let Some((key, _)) = misspelt(service).find(|(key, meant)| *meant == RETAIN[0] || mentions_it(key)) {
        return Some(Problem::invalid(key, "there is no such annotation"));
    }
    own_settings(service).err().filter(|_| mentions_it(SETTINGS[0]))
}
