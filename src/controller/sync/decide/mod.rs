//! What a sync decides before it writes. No I/O.

pub(crate) mod pools;
pub(crate) mod sharing;
pub(crate) mod subnets;
pub(crate) mod transfer;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use self::transfer::Transfer;
use crate::{
    compute::{Link, Region, SubnetRef},
    controller::service::{Moves, is_local},
    ilb::{ClusterId, Spec, model::Removal},
};

/// All that the provisioner is told about a Service.
pub(crate) struct Decision {
    pub spec: Spec,
    pub default_subnet: Option<SubnetRef>,
    pub move_refusal: Option<String>,
    pub service_created: Option<Timestamp>,
    pub service_uid: String,
    pub inherit_from: Option<ClusterId>,
    pub is_local: bool,
    pub removal: Removal,
}

impl Decision {
    pub(crate) fn new(service: &Service, spec: Spec) -> Self {
        Self {
            spec,
            default_subnet: None,
            move_refusal: None,
            service_created: service.creation_timestamp().map(|created| created.0),
            service_uid: service.uid().unwrap_or_default(),
            inherit_from: Moves::of(service).inherit_from,
            is_local: is_local(service),
            removal: Removal::Nothing,
        }
    }

    /// The subnet that a new load balancer would go in.
    pub(crate) fn subnet(&self, region: &Region) -> Option<Link> {
        self.spec.subnet.as_ref().or(self.default_subnet.as_ref())?.resolve(region).ok()
    }

    pub(crate) fn take(&mut self, transfer: Transfer) {
        match transfer {
            Transfer::Adopt(rules) => self.spec.adopt = rules,
            Transfer::From { balancer, refusal } => {
                (self.spec.moved_from, self.move_refusal) = (Some(balancer), refusal)
            }
            Transfer::Back { taker } => {
                self.move_refusal = Some(format!("load balancer {taker} has taken it over meanwhile"));
                self.spec.moved_from = Some(taker);
            }
            Transfer::None | Transfer::Given { .. } => {}
        }
    }
}
