//! Takes a controller that has stopped out of its cluster.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use k8s_openapi::api::core::v1::Service;
use serde::Serialize;

use super::{Installation, MigrationError};
use crate::{
    address::{CLUSTER_LABEL, unused_since},
    compute::{Address, Filter},
    controller::{
        kube::each_service,
        reads::list,
        service::{
            CLASS, HANDBACK, HANDOVER, Key, Problem, Report, class, find, has_finalizer, published_ips,
            rival_finalizer,
        },
        sync::deletion_note,
    },
    ilb::{self, Id, Retention, model::Request},
};

/// Takes lbaddr's finalizer off every Service, and either deletes the load balancers or leaves them serving.
///
/// Those that stay keep their owner, so a controller that is installed later goes on with them. After an error or a
/// crash, a new one finishes the job.
pub struct Uninstall {
    installation: Arc<Installation>,
    subjects: Vec<Leaving>,
    plan: Vec<Departure>,
}

struct Leaving {
    id: Id,
    /// `None` if it has gone, and only an address still waits for its release.
    service: Option<Service>,
    deletes: bool,
}

/// What an [`Uninstall`] does for one Service.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Departure {
    /// The Service, as `NAMESPACE/NAME`.
    pub service: String,
    /// The IPs in its status.
    pub ips: Vec<IpAddr>,
    /// Whether its load balancer is deleted.
    pub deletes: bool,
    /// The IPs whose reservations are deleted.
    pub releases: Vec<IpAddr>,
    /// Why that cannot be done, or has failed.
    pub error: Option<String>,
}

impl Uninstall {
    /// Checks every Service, and writes nothing. It fails while a controller leads, which would undo it all.
    pub async fn check(installation: &Arc<Installation>, deletes: bool) -> Result<Self, MigrationError> {
        check_is_stopped(installation).await?;
        let mut services = BTreeMap::new();
        each_service(&installation.services.client, |service| {
            if has_finalizer(service) || class(service) == Some(CLASS) || find(service, HANDBACK).is_some() {
                services.insert(Key::of(service), Some(service.clone()));
            }
        })
        .await?;
        if deletes {
            for key in keys_of_waiting_addresses(installation).await? {
                services.entry(key).or_default();
            }
        }

        let mut uninstall =
            Self { installation: installation.clone(), subjects: Vec::new(), plan: Vec::new() };
        for (key, service) in services {
            // Google's controller may be serving on the same parts.
            let deletes = deletes && service.as_ref().and_then(rival_finalizer).is_none();
            let is_migrating =
                service.iter().any(|service| find(service, HANDOVER).or(find(service, HANDBACK)).is_some());
            uninstall.plan.push(Departure {
                service: key.to_string(),
                ips: service.iter().flat_map(published_ips).collect(),
                deletes,
                releases: Vec::new(),
                error: is_migrating.then(|| "`lbaddr migrate` has yet to finish with it".into()),
            });
            let id = installation.translator.id(&key).map_err(MigrationError::invalid)?;
            uninstall.subjects.push(Leaving { id, service, deletes });
        }
        let positions = uninstall.to_delete();
        let plans = installation.balancers.provisioner.plan_requests(&uninstall.requests(&positions)).await;
        for (position, plan) in positions.into_iter().zip(plans) {
            let departure = &mut uninstall.plan[position];
            match plan {
                Ok(plan) => {
                    let cuts =
                        Vec::from_iter(plan.side_effects().into_iter().filter(|cut| cut.needs_consent));
                    if !cuts.is_empty() {
                        departure.error = Some(Problem::from(ilb::Error::WouldInterrupt { cuts }).message);
                    }
                    departure.releases = plan.gives_up;
                }
                Err(ilb::Error::OtherCluster { .. } | ilb::Error::NotOurs { .. }) => {
                    (departure.deletes, uninstall.subjects[position].deletes) = (false, false);
                }
                Err(error) => departure.error = Some(Problem::from(error).message),
            }
        }
        Ok(uninstall)
    }

    /// What [`run`](Self::run) would do.
    pub fn plan(&self) -> &[Departure] {
        &self.plan
    }

    /// Returns the plan, with an error for each Service that failed. That one keeps its finalizer.
    ///
    /// # Errors
    /// Before any write, if the plan has an error or a controller has begun to lead.
    pub async fn run(&self) -> Result<Vec<Departure>, MigrationError> {
        if let Some((service, error)) =
            self.plan.iter().find_map(|each| Some((&each.service, each.error.as_ref()?)))
        {
            return Err(MigrationError::refused(format!("{service}: {error}"), "mend that, then run again"));
        }
        check_is_stopped(&self.installation).await?;
        let mut errors = self.delete_balancers().await;
        let mut done = self.plan.clone();
        for (position, subject) in self.subjects.iter().enumerate() {
            if !errors.contains_key(&position)
                && let Err(problem) = self.let_go(subject).await
            {
                errors.insert(position, problem);
            }
            done[position].error = errors.remove(&position).map(|problem| problem.message);
        }
        Ok(done)
    }

    fn to_delete(&self) -> Vec<usize> {
        (0..self.subjects.len()).filter(|position| self.subjects[*position].deletes).collect()
    }

    fn requests(&self, positions: &[usize]) -> Vec<Request<'static>> {
        let Installation { balancers, translator, .. } = &*self.installation;
        let request = |position: &usize| {
            let Leaving { id, service, .. } = &self.subjects[*position];
            let retention =
                service.as_ref().map_or(Retention::ByLabel, |service| translator.retention(service).0);
            balancers.delete_request(translator, service.as_ref(), id, retention)
        };
        positions.iter().map(request).collect()
    }

    /// Returns the failures, by position.
    async fn delete_balancers(&self) -> BTreeMap<usize, Problem> {
        let (balancers, mut errors, mut positions) =
            (&self.installation.balancers, BTreeMap::new(), self.to_delete());
        for (position, Leaving { id, service, .. }) in
            positions.iter().map(|position| (*position, &self.subjects[*position]))
        {
            if let Some(service) = service
                && let Err(error) = balancers.remove_late_firewalls_of(service, id).await
            {
                errors.insert(position, error.into());
            }
        }
        positions.retain(|position| !errors.contains_key(position));
        // An address that was shared can go only after its guests.
        for _ in 0..2 {
            let results = balancers.provisioner.run_all(&self.requests(&positions)).await;
            for (position, result) in std::mem::take(&mut positions).into_iter().zip(results) {
                if matches!(result, Err(ilb::Error::Remains { .. })) {
                    positions.push(position);
                } else if let Err(error) = deletion_note(&self.subjects[position].id, result) {
                    errors.insert(position, error.into());
                }
            }
        }
        errors
    }

    async fn let_go(&self, subject: &Leaving) -> Result<(), Problem> {
        let (services, Some(service)) = (&self.installation.services, &subject.service) else {
            return Ok(());
        };
        // The IP of one that serves on stays in the status, since kube-proxy takes its traffic only while it is there.
        if subject.deletes {
            services.clear(service).await?;
        } else if let Some(service) = services.report(service, &Report::withdrawn()).await? {
            services.set_finalizer(&service, false).await?;
        }
        match services.read(&Key::of(service)).await? {
            Some(now) if has_finalizer(&now) => {
                Err(Problem::invalid("the Service", "it has changed since it was checked"))
            }
            _ => Ok(()),
        }
    }
}

async fn check_is_stopped(installation: &Installation) -> Result<(), MigrationError> {
    if !installation.is_led().await? {
        return Ok(());
    }
    Err(MigrationError::refused(
        "a controller still leads in this cluster, and would serve the Services again",
        "stop it with `helm uninstall` or `kubectl delete -k deploy`, wait until its pods are gone, then run again",
    ))
}

/// The Services of this cluster that have given up an address which is still reserved.
async fn keys_of_waiting_addresses(installation: &Installation) -> Result<Vec<Key>, ilb::Error> {
    let Installation { cloud, translator, balancers, .. } = installation;
    let mut addresses: Vec<Address> = list(&**cloud, &translator.region, &Filter::all()).await?;
    addresses.retain(|address| {
        unused_since(address).is_some()
            && address.labels.get(CLUSTER_LABEL).is_some_and(|holder| holder == balancers.cluster.as_str())
    });
    Ok(addresses.into_iter().filter_map(|address| translator.service_of(&address.into())).collect())
}
