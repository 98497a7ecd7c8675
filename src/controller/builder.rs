//! The controller's settings.

use std::{net::SocketAddr, ops::RangeInclusive, sync::Arc, time::Duration};

use kube::Client;

use super::{
    election::SYSTEM_NAMESPACE,
    error::Error,
    run::Controller,
    schedule::Options,
    service::{Translator, is_dns_label},
};
use crate::{
    address::Owner,
    compute::{ComputeService, Region, ResourceName, SubnetRef},
    ilb::{ClusterId, Settings},
};

const LONGEST_GRACE: Duration = Duration::from_hours(30 * 24);
const LEASE_SECONDS: RangeInclusive<u64> = 1..=3600;

/// The settings of a [`Controller`].
#[derive(Debug)]
#[must_use]
pub struct ControllerBuilder(Controller);

impl Controller {
    /// Starts on a controller for a cluster whose Nodes are in `region`.
    pub fn builder(client: Client, cloud: Arc<dyn ComputeService>, region: Region) -> ControllerBuilder {
        ControllerBuilder(Self {
            client,
            cloud,
            translator: Translator::new(region, Owner::default()),
            owner: None,
            inherit_from: Vec::new(),
            options: Options {
                workers: 64,
                resync_period: Duration::from_secs(10 * 60),
                serve_annotated: false,
            },
            sync_timeout: Duration::from_secs(10 * 60),
            release_after: Duration::from_secs(5 * 60),
            lease_duration: Duration::from_secs(15),
            lease_namespace: SYSTEM_NAMESPACE.into(),
            listen: None,
        })
    }
}

impl ControllerBuilder {
    /// The installation that owns the load balancers. The default is the one that the Lease records, or else
    /// the UID of `kube-system`. Name one to keep IPs across a rebuild of the cluster.
    pub fn owner(mut self, owner: Owner) -> Self {
        self.0.owner = Some(owner);
        self
    }

    /// Adds a cluster of the same owner, whose load balancers Services of the same names may take over.
    pub fn inherit_from(mut self, cluster: ClusterId) -> Self {
        self.0.inherit_from.push(cluster);
        self
    }

    /// The subnet of a new load balancer whose Service names none. The default is the Nodes'.
    pub fn default_subnet(mut self, subnet: SubnetRef) -> Self {
        self.0.translator = self.0.translator.default_subnet(subnet);
        self
    }

    /// Adds a subnet that Services may name. With none, they may name any.
    pub fn allow_subnet(mut self, subnet: SubnetRef) -> Self {
        self.0.translator.allowed_subnets.push(subnet);
        self
    }

    /// Lets the Services of a namespace, or with `*` of all, have the key `publish`. By default none may.
    pub fn allow_publish(mut self, namespace: impl Into<String>) -> Self {
        self.0.translator = self.0.translator.allow_publish(namespace);
        self
    }

    /// Also serves Services with GKE's internal annotation and no class. Only for a cluster whose stock service
    /// controller is off.
    pub fn serve_annotated(mut self, serve: bool) -> Self {
        self.0.options.serve_annotated = serve;
        self
    }

    /// Adds a network tag of the Nodes. With none, firewall rules apply to every VM of the network.
    pub fn node_tag(mut self, tag: ResourceName) -> Self {
        self.0.translator = self.0.translator.node_tag(tag);
        self
    }

    /// Whether to have firewall rules for traffic and probes. The default is yes; no deletes those that exist.
    pub fn manage_firewall(mut self, manage: bool) -> Self {
        self.0.translator = self.0.translator.manage_firewall(manage);
        self
    }

    /// The cluster's defaults, for the keys that a Service does not set. Keys that name one load balancer's IP,
    /// ports, place or backends are refused.
    pub fn default_settings(mut self, settings: Settings) -> Self {
        self.0.translator = self.0.translator.default_settings(settings);
        self
    }

    /// How many Services are synced at once at each priority. The default is 64.
    pub fn workers(mut self, workers: usize) -> Self {
        self.0.options.workers = workers;
        self
    }

    /// How long a sync may wait for the cloud. The default is 10 minutes.
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.0.sync_timeout = timeout;
        self
    }

    /// For how long an address that a Service gives up stays reserved for it, up to 30 days. The default is 5 minutes.
    pub fn release_after(mut self, period: Duration) -> Self {
        self.0.release_after = period;
        self
    }

    /// The pause between checks for drift, and the longest before a retry if under 5 minutes. Each check costs
    /// one listing of each kind, and one read for every twelfth endpoint group. The default is 10 minutes.
    pub fn resync_period(mut self, period: Duration) -> Self {
        self.0.options.resync_period = period;
        self
    }

    /// How long replicas wait for a silent leader, from a second to an hour. A leader that cannot renew stops
    /// after two thirds of it. The default is 15 seconds.
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.0.lease_duration = duration;
        self
    }

    /// The namespace of the Lease. The default is `kube-system`. Any other needs the right to list Leases in all
    /// namespaces, by which a second installation finds the first and refuses to start.
    pub fn lease_namespace(mut self, namespace: impl Into<String>) -> Self {
        self.0.lease_namespace = namespace.into();
        self
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` there, to anyone. By default nothing listens.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.0.listen = Some(address);
        self
    }

    /// Checks the settings, and sends nothing.
    ///
    /// # Errors
    /// [`Error::Invalid`], naming the setting.
    pub fn build(self) -> Result<Controller, Error> {
        let Controller { translator, options, sync_timeout, lease_duration, lease_namespace, .. } = &self.0;
        let require =
            |holds: bool, setting, rule| if holds { Ok(()) } else { Err(Error::invalid(setting, rule)) };
        let label = "write 1 to 63 lowercase letters, digits and hyphens";
        require(is_dns_label(lease_namespace), "lease namespace", label)?;
        require(options.workers > 0, "workers", "there must be at least one")?;
        require(!sync_timeout.is_zero(), "timeout", "it must be more than zero")?;
        require(options.resync_period.as_secs() > 0, "resync period", "it must be at least a second")?;
        require(
            LEASE_SECONDS.contains(&lease_duration.as_secs()),
            "lease duration",
            "it must be from 1s to 1h",
        )?;
        require(self.0.release_after <= LONGEST_GRACE, "release-after", "it must be at most 30 days")?;
        translator.check()?;
        Ok(self.0)
    }
}
