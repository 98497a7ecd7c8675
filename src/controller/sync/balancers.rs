//! The controller's requests to the provisioner.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use tokio::time::Instant;

use super::decide::Decision;
use crate::{
    compute::{ComputeService, Region, Resource},
    controller::service::Translator,
    converge::when_settled,
    ilb::{
        self, Applied, Balancer, ClusterId, Id, Plan, Provisioner, ProvisionerBuilder, Retention, Shutdown,
        model::{Amendment, FromCluster, Grace, Inheritance, Intent, Removal, Request},
        observe::Survey,
        plan::check_cluster,
    },
    naming::short_hash,
    text::listed,
};

const TOKEN_BYTES: usize = 4;

pub(crate) struct Balancers {
    /// What all provisioners share, such as the limit on rules that are being made again.
    builder: ProvisionerBuilder,
    pub provisioner: Provisioner,
    pub region: Region,
    pub cluster: ClusterId,
    /// The clusters that every Service may inherit from.
    pub inherit_from: Vec<ClusterId>,
    /// For how long an address that is given up stays reserved.
    pub release_after: Duration,
    /// One moment by both clocks. The time of day is counted from it, so that it cannot jump.
    started: (Timestamp, Instant),
    pub shutdown: Shutdown,
}

impl Balancers {
    pub(crate) fn new(cloud: Arc<dyn ComputeService>, translator: &Translator, cluster: ClusterId) -> Self {
        let shutdown = Shutdown::new();
        let builder = Provisioner::builder(cloud, translator.region.clone());
        let builder = builder
            .owner(translator.owner.clone())
            .check_quotas(false)
            .shutdown(shutdown.clone())
            .replace(true);
        Self {
            provisioner: builder.clone().build(),
            builder,
            region: translator.region.clone(),
            cluster,
            inherit_from: Vec::new(),
            release_after: Duration::ZERO,
            started: (Timestamp::now(), Instant::now()),
            shutdown,
        }
    }

    pub(super) fn cloud(&self) -> &dyn ComputeService {
        &*self.provisioner.driver.cloud
    }

    pub(super) fn grace(&self) -> Grace {
        let now = self.started.0.checked_add(self.started.1.elapsed()).unwrap_or(Timestamp::MAX);
        Grace { now, period: self.release_after }
    }

    /// What every request says, before anything is known of its Service.
    fn as_caller(&self) -> FromCluster {
        FromCluster {
            id: self.cluster.clone(),
            grace: self.grace(),
            service_created: None,
            inheritances: Vec::new(),
            move_refusal: None,
            probes_fast: false,
        }
    }

    pub(super) fn request<'a>(&self, id: &Id, intent: Intent<'a>) -> Request<'a> {
        Request {
            removal: Removal::Nothing,
            cluster: Some(self.as_caller()),
            ..self.provisioner.request(id, intent)
        }
    }

    /// Reads a load balancer. While one is being written its listing and its parts can disagree, so this tries again.
    pub(crate) async fn get(&self, id: &Id) -> Result<Option<Balancer>, ilb::Error> {
        let request = self.request(id, Intent::Delete(Retention::ByLabel));
        when_settled(|| self.provisioner.describe(&request)).await
    }

    /// The same, but `None` too if another cluster holds it.
    pub(super) async fn get_if_held(&self, id: &Id) -> Result<Option<Balancer>, ilb::Error> {
        match self.get(id).await {
            Err(ilb::Error::OtherCluster { .. }) => Ok(None),
            found => found,
        }
    }

    /// The resources that the load balancer owns.
    pub(crate) async fn parts(&self, id: &Id) -> Result<Vec<Resource>, ilb::Error> {
        let request = self.request(id, Intent::Delete(Retention::ByLabel));
        let snapshot = Survey::snapshot_of(self.cloud(), &request).await?;
        let owned = snapshot.owned(&request.identity);
        owned.check_records(&request)?;
        check_cluster(&request, &owned)?;
        Ok(owned.parts.into_iter().cloned().collect())
    }

    pub(crate) async fn amend(&self, id: &Id, amendment: Amendment<'_>) -> Result<(), ilb::Error> {
        self.provisioner.run(&self.request(id, Intent::Amend(amendment))).await.map(drop)
    }

    /// With no Service, whatever the record says to protect stays.
    pub(crate) fn delete_request(
        &self,
        translator: &Translator,
        service: Option<&Service>,
        id: &Id,
        retention: Retention,
    ) -> Request<'static> {
        let service_created = service.and_then(Service::creation_timestamp).map(|created| created.0);
        Request {
            cluster: Some(FromCluster { service_created, ..self.as_caller() }),
            allows_interruption: service.is_some_and(Translator::allows_interruption),
            lifts_protection: service.is_some_and(|service| !translator.may_protect(service)),
            ..self.request(id, Intent::Delete(retention))
        }
    }

    fn request_for<'a>(&self, decision: &'a Decision) -> Request<'a> {
        let Decision { spec, default_subnet, service_uid, .. } = decision;
        let inheritance = |given_by: &str, from: &ClusterId| Inheritance {
            from: from.clone(),
            token: short_hash(&format!("{}/{service_uid}/{given_by}/{from}", self.cluster), TOKEN_BYTES),
        };
        let by_flag = self.inherit_from.iter().map(|from| inheritance("flag", from));
        let by_key = decision.inherit_from.iter().map(|from| inheritance("key", from));
        let cluster = FromCluster {
            service_created: decision.service_created,
            inheritances: by_flag.chain(by_key).collect(),
            move_refusal: decision.move_refusal.clone(),
            probes_fast: decision.is_local,
            ..self.as_caller()
        };
        Request {
            cluster: Some(cluster),
            removal: decision.removal,
            ..self.request(spec.id(), Intent::Ensure { spec, default_subnet: default_subnet.as_ref() })
        }
    }

    /// An adoption is promised to keep the IP and the traffic.
    fn provisioner_for(&self, decisions: &[Decision]) -> Provisioner {
        match decisions.iter().any(|decision| !decision.spec.adopt.is_empty()) {
            true => self.builder.clone().allow_interruption(false).replace(false).build(),
            false => self.provisioner.clone(),
        }
    }

    pub(crate) async fn plan(&self, decisions: &[Decision]) -> Vec<Result<Plan, ilb::Error>> {
        let requests = Vec::from_iter(decisions.iter().map(|decision| self.request_for(decision)));
        self.provisioner_for(decisions).plan_requests(&requests).await
    }

    pub(super) async fn ensure(&self, decision: &Decision) -> Result<Applied, ilb::Error> {
        self.provisioner_for(std::slice::from_ref(decision)).run(&self.request_for(decision)).await
    }

    /// Makes the reservations that [`Self::ensure`] would, and nothing else.
    pub(crate) async fn reserve(&self, decision: &Decision) -> Result<(), ilb::Error> {
        let request = Request { only_reserves: true, ..self.request_for(decision) };
        self.provisioner_for(std::slice::from_ref(decision)).run(&request).await.map(drop)
    }
}

/// What a delete has done, or the error by which the load balancer is still there.
pub(crate) fn deletion_note(id: &Id, result: Result<Applied, ilb::Error>) -> Result<String, ilb::Error> {
    let name = id.name();
    Ok(match result {
        Ok(deleted) if !deleted.ips.is_empty() => {
            format!("Deleted load balancer {name}, and kept {}", listed(deleted.ips))
        }
        Ok(_) | Err(ilb::Error::NotOurs { .. }) => format!("Deleted load balancer {name}"),
        Err(ilb::Error::Remains { address, .. }) => {
            format!("Deleted load balancer {name}, and kept {}, which others use", address.describe())
        }
        Err(ilb::Error::OtherCluster { cluster, .. }) => {
            format!("Left load balancer {name} to cluster {cluster}")
        }
        Err(error) => return Err(error),
    })
}
