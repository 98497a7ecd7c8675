//! All that is checked before a Service is touched.

use std::sync::Arc;

use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;

use super::{
    Installation, Migration, MigrationStage, Subject, error::MigrationError, patches, switch::Position,
};
use crate::{
    compute::Kind,
    controller::{
        backends::{Endpoints, Incumbents, MAX_VMS, Machines, NODES_FOR_CLUSTER, SERVICE_LABEL, as_backends},
        error::Error,
        kube::{call, logging_config},
        service::{
            AnnotationChanges, CLASS, HANDBACK, Handover, Moves, class, find, has_finalizer, is_annotated,
            is_load_balancer, is_local, published_ips, rival_finalizer,
        },
        sync::{Decision, Transfer},
    },
    ilb::{Action, Backends, Plan, Step},
    text::listed,
};

const GOOGLES_CLASSES: [&str; 2] =
    ["networking.gke.io/l4-regional-internal", "networking.gke.io/l4-regional-internal-legacy"];
/// ingress-gce still has an external load balancer to delete. `l4-netlb-v1` is only ever left over, and is taken off.
const EXTERNAL_FINALIZERS: [&str; 2] = ["gke.networking.io/l4-netlb-v2", "gke.networking.io/l4-netlb-v3"];
const START_A_POD: &str = "start a pod of the Service, then run again";
const CHECK_NODES: &str = "check the Nodes' providerID, and the controller's project and region";
const START_CONTROLLER: &str = "run this release of `lbaddr controller` in the cluster, on every replica";

impl Migration {
    /// Checks the Service `NAMESPACE/NAME`, the controller and the cloud, plans the adoption, and writes nothing.
    /// It fails if the Service cannot be handed over as it is, or the adoption would change its IP or cut what it still wants.
    pub async fn check(installation: &Arc<Installation>, service: &str) -> Result<Self, MigrationError> {
        let subject = Subject::new(installation, service)?;
        let service = subject.read().await?;
        let recorded = Handover::of(&service).map_err(MigrationError::invalid)?;
        let stage = stage(&service, recorded.is_some())?;
        let mut handover = recorded.unwrap_or_default();
        if !published_ips(&service).is_empty() {
            handover.ips = published_ips(&service);
        }
        let (mut decision, mut rule_annotations, mut plan) =
            (None, AnnotationChanges::new(), subject.empty_plan(stage));
        match stage {
            // An earlier release would take the Service's change of type as its cue to delete.
            MigrationStage::NotStarted if !subject.can_adopt => return Err(no_controller()),
            MigrationStage::NotStarted => {
                (handover, rule_annotations) = subject.describe(&service, handover.ips).await?;
                let mut handed_over = service.clone();
                handed_over.annotations_mut().retain(|key, _| !rule_annotations.contains_key(key.as_str()));
                let named =
                    rule_annotations.iter().filter_map(|(key, name)| Some(((*key).into(), name.clone()?)));
                handed_over.annotations_mut().extend(named);
                let (adopting, adoption) =
                    subject.plan_adoption(&handed_over, &handover, &mut plan.warnings).await?;
                subject.try_patches(&service, &handover).await?;
                (decision, plan.steps) = (Some(adopting), as_side_effects(adoption.steps));
            }
            // The IP goes back into the status even while no controller leads.
            MigrationStage::Interrupted | MigrationStage::HandedOver => {
                subject.confirm_ips(&mut handover, stage).await?;
                if !subject.can_adopt {
                    plan.warnings.push(format!("no controller leads; {START_CONTROLLER}"));
                }
            }
            MigrationStage::Done => {}
        }
        plan.ips = handover.ips.clone();
        plan.rules = Vec::from_iter(handover.rules.iter().cloned());
        plan.manifest = json!({"spec": {"loadBalancerClass": CLASS}});
        Ok(Self { subject, service, handover, decision, rule_annotations, plan })
    }
}

/// Marks every cut as a side effect. The engine takes the removal of groups that a spec leaves out as asked for, but
/// whoever moves a Service asks for no cut.
pub(super) fn as_side_effects(mut steps: Vec<Step>) -> Vec<Step> {
    steps.iter_mut().flat_map(|step| &mut step.cuts).for_each(|cut| cut.still_wanted = true);
    steps
}

fn no_controller() -> MigrationError {
    MigrationError::refused("no lbaddr controller that can adopt it leads in this cluster", START_CONTROLLER)
}

fn stage(service: &Service, has_record: bool) -> Result<MigrationStage, MigrationError> {
    if find(service, HANDBACK).is_some() {
        let reason = "it is on its way back to Google's controller";
        return Err(MigrationError::refused(reason, "finish that with --back, then run again"));
    }
    let rival = rival_finalizer(service);
    if let Some(finalizer) = rival.filter(|_| class(service) == Some(CLASS)) {
        let reason = format!("it has lbaddr's class already, and another controller's finalizer {finalizer}");
        return Err(MigrationError::refused(reason, "take that finalizer off, then run again"));
    }
    match (Position::of(service), has_record) {
        (Position::Ours, true) => Ok(MigrationStage::HandedOver),
        (Position::NodePort | Position::Unpublished, true) => Ok(MigrationStage::Interrupted),
        (Position::Googles, false) if has_finalizer(service) && rival.is_none() => Ok(MigrationStage::Done),
        (Position::Googles, _) => check_is_googles(service).map(|()| MigrationStage::NotStarted),
        (_, false) => Ok(MigrationStage::Done),
    }
}

pub(super) fn asks_google_for_internal(service: &Service) -> bool {
    is_load_balancer(service)
        && class(service).map_or_else(|| is_annotated(service), |class| GOOGLES_CLASSES.contains(&class))
}

fn check_is_googles(service: &Service) -> Result<(), MigrationError> {
    if !asks_google_for_internal(service) {
        let reason =
            "it is not a Service of type LoadBalancer that Google's controller serves as an internal one";
        return Err(MigrationError::refused(
            reason,
            "for a new load balancer, create it with loadBalancerClass: lbaddr/internal",
        ));
    }
    if let Some(finalizer) =
        service.finalizers().iter().find(|name| EXTERNAL_FINALIZERS.contains(&name.as_str()))
    {
        let reason = format!("its finalizer {finalizer} says that it still has an external load balancer");
        return Err(MigrationError::refused(
            reason,
            "wait until Google's controller has deleted that, then run again",
        ));
    }
    if Moves::of(service) != Moves::default() {
        return Err(MigrationError::refused(
            "it says movedFrom, movedTo or inheritFrom",
            "take that out until it is lbaddr's",
        ));
    }
    Ok(())
}

impl Subject {
    /// Plans what the controller will, and refuses all but an adoption in place.
    async fn plan_adoption(
        &self,
        service: &Service,
        handover: &Handover,
        warnings: &mut Vec<String>,
    ) -> Result<(Decision, Plan), MigrationError> {
        let backends = self.backends(service).await?;
        let spec = self.translator.builder(service, backends).map_err(MigrationError::invalid)?;
        let (spec, ignored) = logging_config::apply(&self.services.client, service, spec).await?;
        let spec = spec.build().map_err(|error| MigrationError::invalid(error.into()))?;
        let mut decision = Decision::new(service, spec);
        decision.take(Transfer::Adopt(handover.rules.clone()));
        let plan = self.balancers.plan(std::slice::from_ref(&decision)).await.swap_remove(0)?;

        const ALIGN: &str = "make the Service, or its lbaddr/settings, say what the load balancer has now";
        if !plan.gives_up.is_empty() {
            return Err(MigrationError::refused(
                format!("lbaddr would take it off {}", listed(&plan.gives_up)),
                ALIGN,
            ));
        }
        let mut deleted =
            plan.steps.iter().filter(|step| step.action == Action::Delete).map(|step| &step.resource);
        if let Some(rule) = deleted.find(|link| *link.kind() == Kind::ForwardingRule) {
            return Err(MigrationError::refused(format!("lbaddr would delete {}", rule.describe()), ALIGN));
        }
        warnings.extend(self.translator.warnings(service).into_iter().chain(ignored));
        warnings.extend(plan.warnings.iter().map(ToString::to_string));
        if handover.old_parts.iter().any(|part| *part.kind() == Kind::InstanceGroup) {
            warnings.push(
                "endpoint groups replace its instance groups in one update, which Google does not document; if the \
                 cloud refuses it, the instance groups serve on and the Service says so"
                    .into(),
            );
        }
        Ok((decision, plan))
    }

    /// The VMs that the controller will choose.
    async fn backends(&self, service: &Service) -> Result<Backends, MigrationError> {
        let (nodes, mut endpoints) = (self.nodes().await?, Endpoints::default());
        let (candidates, limit, next_step) = if is_local(service) {
            let api = Api::<EndpointSlice>::namespaced(self.services.client.clone(), &self.key.namespace);
            let own = ListParams::default().labels(&format!("{SERVICE_LABEL}={}", self.key.name));
            for slice in call("list the Service's endpoints", api.list(&own)).await? {
                endpoints.put(slice);
            }
            (nodes.for_local(&endpoints.nodes(&self.key)), MAX_VMS, START_A_POD)
        } else {
            (nodes.for_cluster(), NODES_FOR_CLUSTER, CHECK_NODES)
        };
        let none = Incumbents { attached: Vec::new(), chosen_earlier: &Machines::new() };
        let chosen = candidates.choose(&self.key, limit, &none, |_| true);
        if chosen.is_empty() {
            return Err(MigrationError::refused("no Node can be a backend of it", next_step));
        }
        Ok(as_backends(&chosen))
    }

    /// Shows that the account may make the patches, and that nothing in the cluster refuses what can be tried.
    async fn try_patches(&self, service: &Service, handover: &Handover) -> Result<(), Error> {
        let mut any_version = service.clone();
        any_version.metadata.resource_version = None;
        for patch in [
            patches::leave(&any_version, handover, &AnnotationChanges::new()),
            patches::annotate(handover),
            patches::publish(service, &handover.ips),
        ] {
            self.services.send(&self.key, &patch, true).await?;
        }
        Ok(())
    }
}
