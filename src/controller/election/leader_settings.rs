//! What the leader says of itself on the Lease, so that `lbaddr migrate` can plan what it would do.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::{
    address::Owner,
    compute::{Link, ProjectId, Region, ResourceName},
    controller::service::Translator,
    ilb::Settings,
};

pub(crate) const ANNOTATION: &str = "lbaddr/leader-settings";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LeaderSettings {
    /// A leader of an earlier release leaves the annotation as it finds it.
    pub replica: String,
    owner: Owner,
    project: ProjectId,
    region: ResourceName,
    subnet: Option<Link>,
    #[serde(default)]
    allowed_subnets: Vec<String>,
    #[serde(default)]
    publishers: Vec<String>,
    node_tags: Vec<ResourceName>,
    manage_firewall: bool,
    /// Keys of a load balancer file.
    defaults: serde_json::Value,
}

impl LeaderSettings {
    pub(crate) fn annotation(replica: &str, translator: &Translator) -> String {
        let Translator {
            region,
            owner,
            subnet,
            allowed_subnets,
            publishers,
            node_tags,
            manage_firewall,
            defaults,
        } = translator;
        let settings = Self {
            replica: replica.into(),
            owner: owner.clone(),
            project: region.project().clone(),
            region: region.name().clone(),
            subnet: subnet.as_ref().and_then(|subnet| subnet.resolve(region).ok()),
            allowed_subnets: allowed_subnets.iter().map(ToString::to_string).collect(),
            publishers: publishers.clone(),
            node_tags: node_tags.clone(),
            manage_firewall: *manage_firewall,
            defaults: defaults.to_json(),
        };
        serde_json::to_string(&settings).expect("text and flags under fixed keys always serialize")
    }

    pub(crate) fn of(lease: &Lease) -> Option<Self> {
        serde_json::from_str(lease.annotations().get(ANNOTATION)?).ok()
    }

    /// `None` if it has a setting that this release does not know.
    pub(crate) fn translator(self) -> Option<Translator> {
        Some(Translator {
            region: Region::new(self.project, self.region),
            owner: self.owner,
            subnet: self.subnet.map(|subnet| subnet.to_string().parse()).transpose().ok()?,
            allowed_subnets: self
                .allowed_subnets
                .iter()
                .map(|subnet| subnet.parse().ok())
                .collect::<Option<_>>()?,
            publishers: self.publishers,
            node_tags: self.node_tags,
            manage_firewall: self.manage_firewall,
            defaults: Settings::parse(self.defaults.to_string().as_bytes()).ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        controller::samples::{service, translator},
        ilb::Backends,
    };

    #[test]
    fn the_settings_that_are_read_back_give_the_same_spec() {
        let defaults = "{forwarding: additive, healthCheck: {port: 8080, path: /ready}, logging: true, \
                        labels: {team: 007}, sourceRanges: [10.0.0.0/8]}";
        let leaders = translator()
            .default_settings(Settings::parse(defaults.as_bytes()).unwrap())
            .default_subnet("projects/host/regions/us-central1/subnetworks/a".parse().unwrap())
            .node_tag("nodes".parse().unwrap());
        let mut lease = Lease::default();
        lease.annotations_mut().insert(ANNOTATION.into(), LeaderSettings::annotation("one", &leaders));
        let read = LeaderSettings::of(&lease).unwrap().translator().unwrap();

        let service =
            service(json!({"metadata": {"annotations": {"networking.gke.io/load-balancer-subnet": "b"}}}));
        let spec = |translator: &Translator| translator.spec(&service, Backends::instances([])).unwrap();
        assert_eq!(spec(&read), spec(&leaders));
    }
}
