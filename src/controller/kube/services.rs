//! Reads and patches Services.

use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::Value;

use super::call::call;
use crate::controller::{
    error::Error,
    service::{
        AnnotationChanges, Key, Report, Role, part_annotations, role::has_another_controller,
        set_annotations, set_finalizer,
    },
};

/// How often a patch is worked out again because others wrote first.
const PATCH_ATTEMPTS: usize = 5;

/// A patch returns the Service as it then is, or `None` if it has gone or taken another role meanwhile.
pub(crate) struct ServiceApi {
    pub client: Client,
    pub serve_annotated: bool,
}

impl ServiceApi {
    pub(crate) fn role(&self, service: &Service) -> Role {
        Role::of(service, self.serve_annotated)
    }

    pub(crate) async fn read(&self, key: &Key) -> Result<Option<Service>, Error> {
        call("read the Service", self.api(key).get_opt(&key.name)).await
    }

    pub(crate) async fn set_finalizer(
        &self,
        service: &Service,
        present: bool,
    ) -> Result<Option<Service>, Error> {
        self.patch(service, |service| set_finalizer(service, present)).await
    }

    pub(crate) async fn report(&self, service: &Service, report: &Report) -> Result<Option<Service>, Error> {
        self.patch(service, |service| report.patch(service)).await
    }

    pub(crate) async fn annotate(
        &self,
        service: &Service,
        changes: &AnnotationChanges,
    ) -> Result<Option<Service>, Error> {
        self.patch(service, |service| set_annotations(service, changes)).await
    }

    /// Takes off all that says that the Service has a load balancer of ours, and the finalizer last.
    pub(crate) async fn clear(&self, service: &Service) -> Result<(), Error> {
        let Some(mut service) = self.report(service, &Report::gone()).await? else { return Ok(()) };
        if service.metadata.deletion_timestamp.is_none() && !has_another_controller(&service) {
            let Some(bare) = self.annotate(&service, &part_annotations::without_parts()).await? else {
                return Ok(());
            };
            service = bare;
        }
        self.set_finalizer(&service, false).await.map(drop)
    }

    /// Patches on condition of the Service's version.
    async fn patch(
        &self,
        service: &Service,
        change: impl Fn(&Service) -> Option<Value>,
    ) -> Result<Option<Service>, Error> {
        let (key, uid, role) = (Key::of(service), service.uid(), self.role(service));
        let (mut service, mut attempts) = (service.clone(), 1);
        loop {
            let Some(mut patch) = change(&service) else { return Ok(Some(service)) };
            patch["metadata"]["resourceVersion"] = service.resource_version().into();
            match self.send(&key, &patch, false).await {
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

    /// Sends a merge patch, which has either the status or other fields. A dry run is checked, and not stored.
    pub(crate) async fn send(&self, key: &Key, patch: &Value, dry_run: bool) -> Result<Service, Error> {
        let (api, params) = (self.api(key), PatchParams { dry_run, ..PatchParams::default() });
        match patch.get("status") {
            Some(_) => {
                call("write the status", api.patch_status(&key.name, &params, &Patch::Merge(patch))).await
            }
            None => call("change the Service", api.patch(&key.name, &params, &Patch::Merge(patch))).await,
        }
    }

    fn api(&self, key: &Key) -> Api<Service> {
        Api::namespaced(self.client.clone(), &key.namespace)
    }
}

/// Shows `see` every Service of the cluster, a page at a time.
pub(crate) async fn each_service(client: &Client, mut see: impl FnMut(&Service)) -> Result<(), Error> {
    const PAGE_SIZE: u32 = 500;
    let (services, mut params) =
        (Api::<Service>::all(client.clone()), ListParams::default().limit(PAGE_SIZE));
    loop {
        let page = call("list the cluster's Services", services.list(&params)).await?;
        page.items.iter().for_each(&mut see);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
