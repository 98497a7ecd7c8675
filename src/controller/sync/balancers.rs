//! The controller's requests to the provisioner.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::decide::Decision;
use crate::{
    compute::ComputeService,
    controller::service::Translator,
    converge::when_settled,
    ilb::{
        self, Applied, Balancer, ClusterId, Id, Plan, Provisioner, ProvisionerBuilder, Retention, Shutdown,
        model::{Grace, Inheritance, Intent, Removal, Request},
    },
    naming::short_hash,
};

const TOKEN_BYTES: usize = 4;

pub(crate) struct Balancers {
    /// What all provisioners share, such as the limit on rules that are being made again.
    builder: ProvisionerBuilder,
    provisioner: Provisioner,
    cluster: ClusterId,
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
            cluster,
            inherit_from: Vec::new(),
            release_after: Duration::ZERO,
            started: (Timestamp::now(), Instant::now()),
            shutdown,
        }
    }

    pub(super) fn grace(&self) -> Grace {
        let now = self.started.0.checked_add(self.started.1.elapsed()).unwrap_or(Timestamp::MAX);
        Grace { now, period: self.release_after }
    }

    pub(super) fn request<'a>(&self, id: &Id, intent: Intent<'a>) -> Request<'a> {
        let cluster = Some(self.cluster.clone());
        Request {
            removal: Removal::Nothing,
            cluster,
            grace: Some(self.grace()),
            ..self.provisioner.request(id, intent)
        }
    }

    pub(super) async fn run(&self, request: &Request<'_>) -> Result<Applied, ilb::Error> {
        self.provisioner.run(request).await
    }

    /// While a load balancer is being written, its listing and its parts can disagree for a moment.
    pub(crate) async fn get(&self, id: &Id) -> Result<Option<Balancer>, ilb::Error> {
        let request = self.request(id, Intent::Delete(Retention::ByLabel));
        when_settled(|| self.provisioner.describe(&request)).await
    }

    fn request_for<'a>(&self, decision: &'a Decision) -> Request<'a> {
        let Decision { spec, default_subnet, service_uid, .. } = decision;
        let inheritance = |given_by: &str, from: &ClusterId| Inheritance {
            from: from.clone(),
            token: short_hash(&format!("{}/{service_uid}/{given_by}/{from}", self.cluster), TOKEN_BYTES),
        };
        let by_flag = self.inherit_from.iter().map(|from| inheritance("flag", from));
        Request {
            inheritances: by_flag
                .chain(decision.inherit_from.iter().map(|from| inheritance("key", from)))
                .collect(),
            removal: decision.removal,
            service_created: decision.service_created,
            move_refusal: decision.move_refusal.clone(),
            raises_zero_draining: true,
            probes_fast: decision.is_local,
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
