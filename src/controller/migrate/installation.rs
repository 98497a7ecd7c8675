//! The cluster's controller, running or not, as the commands that work beside it know it.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Namespace, Node, Service},
    },
    jiff::{SignedDuration, Timestamp},
};
use kube::{Api, Client, api::ListParams};
use tokio::sync::OnceCell;

use super::{check::asks_google_for_internal, error::MigrationError};
use crate::{
    address::Owner,
    compute::{ComputeService, Region},
    controller::{
        backends::Nodes,
        election::{LeaderSettings, Leases, SYSTEM_NAMESPACE, find_owner, holder},
        error::Error,
        kube::{ServiceApi, call, each_service},
        service::{
            CLASS, HANDBACK, HANDOVER, Key, Translator, class, find, has_finalizer, is_dns_label,
            is_load_balancer, published_ips, rival_finalizer,
        },
        sync::Balancers,
    },
    ilb::Settings,
};

/// The Lease's times are by the leader's clock.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// Which controller Services are to go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From Google's.
    ToLbaddr,
    /// From lbaddr's.
    ToGoogle,
}

/// A cluster, its cloud, and the settings of its controller.
pub struct Installation {
    pub(super) services: ServiceApi,
    pub(super) cloud: Arc<dyn ComputeService>,
    pub(super) translator: Translator,
    pub(super) balancers: Balancers,
    /// Whether a replica leads that has recorded its settings.
    pub(super) can_adopt: bool,
    leases: Leases,
    nodes: OnceCell<Nodes>,
}

impl Installation {
    /// Takes the project, the region, the owner and the settings that the last leader has recorded on its Lease.
    ///
    /// With no such record it takes `fallback`, and finds the owner as a controller does.
    pub async fn find(
        client: Client,
        cloud: Arc<dyn ComputeService>,
        fallback: Option<(Region, Option<Owner>)>,
    ) -> Result<Arc<Self>, MigrationError> {
        let leases = Leases::open(&client, SYSTEM_NAMESPACE).await?;
        let lease = leases.oldest().await?.unwrap_or_default();
        let settings = LeaderSettings::of(&lease);
        let can_adopt =
            settings.as_ref().is_some_and(|settings| leader(&lease) == Some(settings.replica.as_str()));
        let recorded = settings.and_then(LeaderSettings::translator);
        let is_recorded = recorded.is_some();
        let translator = match (recorded, fallback) {
            (Some(translator), _) => translator,
            (None, Some((region, named))) => {
                let owner = find_owner(&leases, &lease, &*cloud, &region, named.as_ref(), &[]).await?;
                // The controller's default settings are not known, and may have had `protect`.
                let careful =
                    Settings::parse(b"protect: true").map_err(|error| Error::invalid("settings", error))?;
                Translator::new(region, owner).default_settings(careful)
            }
            (None, None) => return Err(MigrationError::NoInstallation),
        };
        let balancers = Balancers::new(cloud.clone(), &translator, leases.cluster.clone());
        let services = ServiceApi { client, serve_annotated: false };
        let can_adopt = can_adopt && is_recorded;
        let found =
            Self { services, cloud, translator, balancers, can_adopt, leases, nodes: OnceCell::new() };
        // Elsewhere no load balancer would be found, which looks like a delete that is done.
        if !is_recorded && found.nodes().await?.are_all_elsewhere() {
            let reason = format!("none of the cluster's Nodes is in {}", found.translator.region);
            return Err(MigrationError::refused(reason, "pass the controller's --project and --region"));
        }
        Ok(Arc::new(found))
    }

    /// The controller's project and region.
    pub fn region(&self) -> &Region {
        &self.translator.region
    }

    /// The controller's owner.
    pub fn owner(&self) -> &Owner {
        &self.translator.owner
    }

    /// The Services that have yet to arrive, as `NAMESPACE/NAME`. Those that an earlier run left with no IP come first.
    pub async fn services_to_move(&self, direction: Direction) -> Result<Vec<String>, MigrationError> {
        let mut found = Vec::new();
        each_service(&self.services.client, |service| {
            let is_under_way = |record| find(service, record).is_some();
            let (is_to_go, is_under_way) = match direction {
                Direction::ToLbaddr => {
                    (asks_google_for_internal(service) && !is_served(service), is_under_way(HANDOVER))
                }
                Direction::ToGoogle => (is_served(service), is_under_way(HANDBACK)),
            };
            if (is_to_go || is_under_way) && service.metadata.deletion_timestamp.is_none() {
                found.push((!is_under_way || !published_ips(service).is_empty(), Key::of(service)));
            }
        })
        .await?;
        found.sort();
        Ok(found.iter().map(|(_, key)| key.to_string()).collect())
    }

    /// Fails if there is no such namespace, in which there would be nothing to move.
    pub async fn check_namespace(&self, name: &str) -> Result<(), Error> {
        let namespaces = Api::<Namespace>::all(self.services.client.clone());
        if is_dns_label(name)
            && call(format!("read namespace {name}"), namespaces.get_opt(name)).await?.is_some()
        {
            return Ok(());
        }
        Err(Error::invalid("--namespace", format!("there is no namespace {name:?}")))
    }

    /// Whether any replica leads now, of whichever release.
    pub(super) async fn is_led(&self) -> Result<bool, Error> {
        Ok(self.leases.oldest().await?.is_some_and(|lease| leader(&lease).is_some()))
    }

    pub(super) async fn nodes(&self) -> Result<&Nodes, Error> {
        let list = async || {
            let (mut nodes, api) = (Nodes::default(), Api::<Node>::all(self.services.client.clone()));
            for node in call("list the Nodes", api.list(&ListParams::default())).await? {
                nodes.put(&node, &self.translator.region);
            }
            Ok(nodes)
        };
        self.nodes.get_or_try_init(list).await
    }
}

/// Whether it is lbaddr's, or was when the controller was uninstalled.
pub(super) fn is_served(service: &Service) -> bool {
    is_load_balancer(service)
        && rival_finalizer(service).is_none()
        && class(service).map_or(has_finalizer(service), |class| class == CLASS)
}

fn leader(lease: &Lease) -> Option<&str> {
    let is_fresh = lease.spec.as_ref().is_some_and(|spec| {
        let duration = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or(0).into());
        let overdue =
            spec.renew_time.as_ref().map(|renewed| Timestamp::now().duration_since(renewed.0) - duration);
        overdue.is_some_and(|overdue| overdue.is_negative() || overdue.unsigned_abs() < CLOCK_SKEW)
    });
    holder(lease).filter(|_| is_fresh)
}
