//! Reads and patches Services.

use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::Value;

use super::{
    Error,
    api::call,
    key::Key,
    role::Role,
    status::{Report, set_finalizer},
};

/// How often a patch is worked out again because others wrote first.
const PATCH_ATTEMPTS: usize = 5;

#[derive(Clone, Copy)]
enum Subresource {
    None,
    Status,
}

/// A patch returns the Service as it then is, or `None` if it has gone or taken another role meanwhile.
pub(super) struct ServiceApi {
    pub client: Client,
    pub serve_annotated: bool,
}

impl ServiceApi {
    pub(super) fn role(&self, service: &Service) -> Role {
        Role::of(service, self.serve_annotated)
    }

    pub(super) async fn read(&self, key: &Key) -> Result<Option<Service>, Error> {
        call("read the Service", self.api(key).get_opt(&key.name)).await
    }

    pub(super) async fn set_finalizer(
        &self,
        service: &Service,
        present: bool,
    ) -> Result<Option<Service>, Error> {
        self.patch(service, Subresource::None, |service| set_finalizer(service, present)).await
    }

    pub(super) async fn report(&self, service: &Service, report: &Report) -> Result<Option<Service>, Error> {
        self.patch(service, Subresource::Status, |service| report.patch(service)).await
    }

    /// Patches on condition of the Service's version.
    async fn patch(
        &self,
        service: &Service,
        subresource: Subresource,
        change: impl Fn(&Service) -> Option<Value>,
    ) -> Result<Option<Service>, Error> {
        let (key, uid, role) = (Key::of(service), service.uid(), self.role(service));
        let (api, params, mut service, mut attempts) =
            (self.api(&key), PatchParams::default(), service.clone(), 1);
        loop {
            let Some(mut patch) = change(&service) else { return Ok(Some(service)) };
            patch["metadata"]["resourceVersion"] = service.resource_version().into();
            let patch = Patch::Merge(patch);
            let patched = match subresource {
                Subresource::None => {
                    call("change the finalizers", api.patch(&key.name, &params, &patch)).await
                }
                Subresource::Status => {
                    call("write the status", api.patch_status(&key.name, &params, &patch)).await
                }
            };
            match patched {
                Err(error) if error.has_status(409) && attempts < PATCH_ATTEMPTS => attempts += 1,
                Err(error) if error.has_status(404) => return Ok(None),
                patched => return patched.map(Some),
            }
            match self.read(&key).await? {
                Some(latest) if latest.uid() == uid && self.role(&latest) == role => service = latest,
                _ => return Ok(None),
            }
        }
    }

    fn api(&self, key: &Key) -> Api<Service> {
        Api::namespaced(self.client.clone(), &key.namespace)
    }
}
