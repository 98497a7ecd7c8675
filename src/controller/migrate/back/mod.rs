//! Hands a Service back to Google's controller, on the IPs that it has.

mod check;
mod in_place;
mod pins;

use std::{net::IpAddr, pin::pin};

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    MigrationError, MigrationPlan, MigrationStage, Subject, patches,
    settle::{CLOUD_PERIOD, SERVICE_PERIOD},
    switch::{MAX_PATCHES, changed, gave_up, is_unchanged},
};
use crate::{
    controller::{
        service::{
            CLASS, HANDBACK, Report, SetAside, TYPE, class, find, googles::NOT_CLOUD_PROVIDERS, is_annotated,
            is_load_balancer, our_condition, part_annotations, published_ips,
        },
        sync::deletion_note,
    },
    ilb::{Retention, model::Request},
    text::listed,
};

/// Hands a Service from lbaddr's controller, which need not run, to Google's.
///
/// Forwarding rules that Google's controller once made go back as they are. Any other load balancer is deleted, all but
/// its addresses, and is down until that controller has built its own on them. Either way lbaddr's addresses are retained.
///
/// All that it has done is recorded on the Service, so after an error or a crash a new one finishes the job.
pub struct Handback {
    subject: Subject,
    /// As it was checked.
    service: Service,
    record: Record,
    plan: MigrationPlan,
}

/// The annotation `lbaddr/handback`. While a Service has it, the controller leaves the Service alone.
/// Whoever can edit the Service can write it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    ips: Vec<IpAddr>,
    /// Whether the load balancer is deleted, for Google's controller to build another.
    rebuilds: bool,
    set_aside: SetAside,
    /// See [`MigrationPlan::manifest`].
    manifest: Value,
}

impl Record {
    fn of(service: &Service) -> Result<Option<Self>, MigrationError> {
        let parsed = find(service, HANDBACK).map(|(_, text)| serde_json::from_str(text)).transpose();
        parsed.map_err(|error| {
            let reason = format!("{} is not as lbaddr wrote it: {error}", HANDBACK[0]);
            MigrationError::refused(reason, "take the annotation off, then run again")
        })
    }

    fn annotation(&self) -> String {
        serde_json::to_string(self).expect("text and numbers under fixed keys always serialize")
    }
}

impl Handback {
    /// What [`run`](Self::run) would do. With no `rules` in it, the load balancer is built anew.
    pub fn plan(&self) -> &MigrationPlan {
        &self.plan
    }

    /// Hands the Service over, and waits until Google's controller serves it.
    ///
    /// It ends when `stop` completes, but not between the calls that take the class off.
    ///
    /// # Errors
    /// After any, run a new one at once: the Service may be down.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<(), MigrationError> {
        if self.plan.stage == MigrationStage::Done {
            return Ok(());
        }
        let mut stop = pin!(stop);
        let service = tokio::select! {
            biased;
            () = &mut stop => return Err(MigrationError::Stopped),
            service = self.let_go() => service?,
        };
        self.switch(service).await?;
        tokio::select! {
            () = stop => Err(MigrationError::Stopped),
            served = self.wait_for_google() => served,
        }
    }

    /// Takes the record off the Service, once [`run`](Self::run) has succeeded and its result has been shown.
    pub async fn finish(&self) -> Result<(), MigrationError> {
        if self.plan.stage != MigrationStage::Done {
            let patch = json!({"metadata": {"uid": self.service.uid(), "annotations": {HANDBACK[0]: null}}});
            self.subject.patch(&patch).await?;
        }
        Ok(())
    }

    async fn read(&self) -> Result<Service, MigrationError> {
        let service = self.subject.read().await?;
        if service.uid() == self.service.uid() { Ok(service) } else { Err(changed()) }
    }

    /// Takes the Service from our controller, and clears the way for Google's.
    async fn let_go(&self) -> Result<Service, MigrationError> {
        let subject = &self.subject;
        let mut service = self.read().await?;
        let mut patch = json!({});
        if self.plan.stage == MigrationStage::NotStarted {
            if !is_unchanged(&self.service, &service) {
                return Err(changed());
            }
            patch = pins::first_patch(&self.record.manifest);
        }
        patch["metadata"]["uid"] = service.uid().into();
        patch["metadata"]["annotations"][HANDBACK[0]] = self.record.annotation().into();
        service = subject.patch(&patch).await?;

        // A leader takes its condition off once its last sync of the Service has ended.
        while our_condition(&service).is_some() {
            if subject.is_led().await? {
                sleep(SERVICE_PERIOD).await;
            } else {
                subject.services.report(&service, &Report::withdrawn()).await?;
            }
            service = self.read().await?;
        }
        if self.plan.stage == MigrationStage::NotStarted {
            self.check_cloud_is_as_planned().await?;
        }
        if self.record.rebuilds {
            deletion_note(&subject.id, subject.balancers.provisioner.run(&subject.teardown(&service)).await)?;
        }
        subject.services.set_finalizer(&self.read().await?, false).await?.ok_or_else(changed)
    }

    /// Only a change of type takes a class off. Each reply says what comes next, so nothing is read in between.
    async fn switch(&self, mut service: Service) -> Result<(), MigrationError> {
        let (mut record, mut failure) = (self.record.clone(), None);
        for _ in 0..MAX_PATCHES {
            let patch = if class(&service) == Some(CLASS) {
                record.set_aside = patches::set_aside(&service);
                let mut annotations = json!({HANDBACK[0]: record.annotation()});
                if record.rebuilds {
                    part_annotations::without_parts().keys().for_each(|key| annotations[key] = Value::Null);
                }
                patches::as_node_port(&service, annotations)
            } else if !is_load_balancer(&service) {
                // Without the annotation in this very patch, Google's controller would make a public load balancer.
                let mut patch = patches::as_load_balancer(&service, None, &record.set_aside);
                patch["metadata"]["annotations"][TYPE[0]] = "Internal".into();
                patch["metadata"]["annotations"][NOT_CLOUD_PROVIDERS.0] = Value::Null;
                patch
            } else if !record.rebuilds && published_ips(&service).is_empty() && !self.plan.rules.is_empty() {
                patches::publish(&service, &self.plan.ips)
            } else {
                return Ok(());
            };
            match self.subject.patch(&patch).await {
                Ok(patched) => service = patched,
                Err(error) => {
                    let now = self.subject.after_failure(&error, &mut record.set_aside).await;
                    service = now.filter(|now| now.uid() == service.uid()).unwrap_or(service);
                    failure = Some(error);
                }
            }
        }
        Err(gave_up(failure))
    }

    async fn wait_for_google(&self) -> Result<(), MigrationError> {
        loop {
            let service = self.read().await?;
            if !is_annotated(&service) {
                let reason = "something has taken off its load-balancer-type annotation, so Google's controller makes it public";
                return Err(MigrationError::refused(
                    reason,
                    "put that back at once, and pause whatever applies the manifest",
                ));
            }
            let published = published_ips(&service);
            if let Some(other) = published.iter().find(|ip| !self.plan.ips.contains(ip)) {
                let reason = format!(
                    "Google's controller has put it on {other}, though {} is reserved for it",
                    listed(&self.plan.ips)
                );
                return Err(MigrationError::refused(
                    reason,
                    "name that IP in loadBalancerIP again, and pause whatever applies the manifest",
                ));
            }
            if published.len() == self.plan.ips.len()
                && self.subject.has_googles_rules_on(&self.plan.ips).await?
                && (self.record.rebuilds || self.subject.remove_own_parts_once_replaced().await?)
            {
                return Ok(());
            }
            sleep(if published.is_empty() { SERVICE_PERIOD } else { CLOUD_PERIOD }).await;
        }
    }
}

impl Subject {
    fn teardown(&self, service: &Service) -> Request<'static> {
        self.balancers.delete_request(&self.translator, Some(service), &self.id, Retention::Keep)
    }
}
