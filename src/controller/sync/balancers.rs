//! The controller's requests to the provisioner.

use std::sync::Arc;

use super::decide::Decision;
use crate::{
    compute::ComputeService,
    controller::service::Translator,
    ilb::{
        self, Applied, Balancer, ClusterId, Id, Plan, Provisioner, ProvisionerBuilder, Retention, Shutdown,
        model::{Intent, Removal, Request},
    },
};

pub(crate) struct Balancers {
    /// What all provisioners share, such as the limit on rules that are being made again.
    builder: ProvisionerBuilder,
    provisioner: Provisioner,
    cluster: ClusterId,
    pub shutdown: Shutdown,
}

impl Balancers {
    pub(crate) fn new(cloud: Arc<dyn ComputeService>, translator: &Translator, cluster: ClusterId) -> Self {
        let shutdown = Shutdown::new();
        let builder = Provisioner::builder(cloud, translator.region.clone());
        let builder = builder.owner(translator.owner.clone()).check_quotas(false).shutdown(shutdown.clone());
        Self { provisioner: builder.clone().build(), builder, cluster, shutdown }
    }

    pub(super) fn request<'a>(&self, id: &Id, intent: Intent<'a>) -> Request<'a> {
        let cluster = Some(self.cluster.clone());
        Request { removal: Removal::Nothing, cluster, ..self.provisioner.request(id, intent) }
    }

    pub(super) async fn run(&self, request: &Request<'_>) -> Result<Applied, ilb::Error> {
        self.provisioner.run(request).await
    }

    pub(crate) async fn get(&self, id: &Id) -> Result<Option<Balancer>, ilb::Error> {
        self.provisioner.describe(&self.request(id, Intent::Delete(Retention::ByLabel))).await
    }

    fn request_for<'a>(&self, decision: &'a Decision) -> Request<'a> {
        let Decision { spec, default_subnet, .. } = decision;
        Request {
            removal: decision.removal,
            service_created: decision.service_created,
            move_refusal: decision.move_refusal.clone(),
            raises_zero_draining: true,
            ..self.request(spec.id(), Intent::Ensure { spec, default_subnet: default_subnet.as_ref() })
        }
    }

    /// An adoption is promised to keep the IP and the traffic.
    fn provisioner_for(&self, decisions: &[Decision]) -> Provisioner {
        let may_harm = decisions.iter().all(|decision| decision.spec.adopt.is_empty());
        self.builder.clone().allow_interruption(may_harm).replace(may_harm).build()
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
