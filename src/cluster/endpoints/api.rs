//! The two places where Endpoints can live: our registry, and an API server.

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Endpoints;
use kube::{Api, Client, api::PostParams};

use crate::{
    cluster::{
        Error, ErrorKind, FieldError, ObjectName, Registry, Result, Strategy,
        error::{Problems, if_found},
        items, syntax, tidy,
    },
    store::Store,
};

/// What the reconciler needs of Endpoints. [`Registry::endpoints`] and [`kube::Client`] provide it.
#[async_trait]
pub trait EndpointsApi: Send + Sync {
    /// Reads the object. `None` means that it surely does not exist.
    async fn get_endpoints(&self, name: &ObjectName) -> Result<Option<Endpoints>>;

    /// Stores a new object, or fails with [`ErrorKind::AlreadyExists`].
    async fn create_endpoints(&self, endpoints: Endpoints) -> Result<()>;

    /// Replaces the object if it still has the same resource version, or fails with [`ErrorKind::Conflict`].
    async fn update_endpoints(&self, endpoints: Endpoints) -> Result<()>;
}

impl Registry<Endpoints> {
    /// The registry of Endpoints, with Kubernetes' rules for their addresses and ports.
    pub fn endpoints(store: Arc<dyn Store>) -> Self {
        Self::new(store, EndpointsStrategy)
    }
}

struct EndpointsStrategy;

impl Strategy<Endpoints> for EndpointsStrategy {
    fn allows_create_on_update(&self) -> bool {
        true
    }

    fn allows_unconditional_update(&self) -> bool {
        true
    }

    fn prepare_for_create(&self, endpoints: &mut Endpoints) {
        tidy(&mut endpoints.subsets);
        for subset in endpoints.subsets.iter_mut().flatten() {
            tidy(&mut subset.addresses);
            tidy(&mut subset.not_ready_addresses);
            tidy(&mut subset.ports);
            subset.ports.iter_mut().flatten().for_each(super::plan::set_port_defaults);
        }
    }

    fn prepare_for_update(&self, endpoints: &mut Endpoints, _: &Endpoints) {
        self.prepare_for_create(endpoints);
    }

    fn validate(&self, endpoints: &Endpoints) -> Vec<FieldError> {
        let mut problems = Problems::default();
        for (index, subset) in items(&endpoints.subsets).iter().enumerate() {
            let at = format!("subsets[{index}]");
            problems.add_if(
                subset.addresses.is_none() && subset.not_ready_addresses.is_none(),
                &at,
                "has no address",
            );
            for (list, addresses) in
                [("addresses", &subset.addresses), ("notReadyAddresses", &subset.not_ready_addresses)]
            {
                for (index, address) in items(addresses).iter().enumerate() {
                    problems
                        .check(format_args!("{at}.{list}[{index}].ip"), syntax::reachable_ip(&address.ip));
                }
            }
            for (index, port) in items(&subset.ports).iter().enumerate() {
                let field = |name: &str| format!("{at}.ports[{index}].{name}");
                if port.name.is_some() || items(&subset.ports).len() > 1 {
                    problems
                        .check(field("name"), syntax::dns_label(port.name.as_deref().unwrap_or_default()));
                }
                problems.check(field("port"), syntax::port_number(port.port));
                problems
                    .check(field("protocol"), syntax::protocol(port.protocol.as_deref().unwrap_or_default()));
            }
        }
        problems.0
    }
}

#[async_trait]
impl EndpointsApi for Registry<Endpoints> {
    async fn get_endpoints(&self, name: &ObjectName) -> Result<Option<Endpoints>> {
        if_found(self.get(name).await)
    }

    async fn create_endpoints(&self, endpoints: Endpoints) -> Result<()> {
        self.create(endpoints).await.map(drop)
    }

    async fn update_endpoints(&self, endpoints: Endpoints) -> Result<()> {
        self.update(endpoints).await.map(drop)
    }
}

#[async_trait]
impl EndpointsApi for Client {
    async fn get_endpoints(&self, name: &ObjectName) -> Result<Option<Endpoints>> {
        api(self, name)?
            .get_opt(name.name())
            .await
            .map_err(|error| explain(name, error, ErrorKind::Unavailable))
    }

    async fn create_endpoints(&self, endpoints: Endpoints) -> Result<()> {
        let name = ObjectName::of(&endpoints.metadata);
        let created = api(self, &name)?.create(&PostParams::default(), &endpoints).await;
        created.map(drop).map_err(|error| explain(&name, error, ErrorKind::OutcomeUnknown))
    }

    async fn update_endpoints(&self, endpoints: Endpoints) -> Result<()> {
        let name = ObjectName::of(&endpoints.metadata);
        let replaced = api(self, &name)?.replace(name.name(), &PostParams::default(), &endpoints).await;
        replaced.map(drop).map_err(|error| explain(&name, error, ErrorKind::OutcomeUnknown))
    }
}

fn api(client: &Client, name: &ObjectName) -> Result<Api<Endpoints>> {
    name.check().map(|()| Api::namespaced(client.clone(), name.namespace()))
}

/// `without_verdict` is the kind for a call that the server did not clearly refuse.
fn explain(name: &ObjectName, error: kube::Error, without_verdict: ErrorKind) -> Error {
    let explained = match &error {
        kube::Error::Api(status) if status.is_invalid() => {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            Error::invalid(causes.map(|cause| FieldError::new(&cause.field, &cause.message)).collect())
        }
        kube::Error::Api(status) => {
            let kind = match status.code {
                404 => ErrorKind::NotFound,
                409 if status.is_already_exists() => ErrorKind::AlreadyExists,
                409 => ErrorKind::Conflict,
                400..500 => ErrorKind::Unavailable,
                _ => without_verdict,
            };
            Error::new(kind, &status.message)
        }
        error => Error::new(without_verdict, error),
    };
    explained.caused_by(error).about(format_args!("Endpoints {name}"))
}
