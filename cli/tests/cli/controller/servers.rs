//! An API server takes long to start, so a test that ends lends its own to the next.

use std::{
    ops::{Deref, DerefMut},
    process::{Child, Command, Stdio},
    sync::Mutex,
    thread,
};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Event, Namespace, Node, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde_json::json;

use crate::loopback::ApiServer;

/// Room for 1,000 Services, both families, and the chart's admission policy.
const USUAL: [&str; 3] = [
    "--service-cluster-ip-range=10.0.0.0/20,fd00::/112",
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
];

/// Those that no test has, each with its flags and its reaper.
static IDLE: Mutex<Vec<(String, ApiServer, Child)>> = Mutex::new(Vec::new());

pub(crate) struct Lent {
    server: Option<ApiServer>,
    flags: String,
}

impl Lent {
    /// What an earlier test has left is still there; see [`clear`].
    pub(crate) fn with_flags(flags: &[&str]) -> Self {
        let flags = if flags.is_empty() { &USUAL } else { flags };
        let (text, mut idle) = (flags.join(" "), IDLE.lock().unwrap());
        let found =
            idle.iter().position(|(its_flags, ..)| *its_flags == text).map(|index| idle.remove(index));
        drop(idle);
        let server = match found {
            Some((_, server, mut reaper)) => {
                reaper.kill().and_then(|()| reaper.wait()).unwrap();
                server
            }
            None => ApiServer::start(flags),
        };
        Self { server: Some(server), flags: text }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let Some(server) = self.server.take().filter(|_| !thread::panicking()) else { return };
        // Nothing drops a static. The reaper's input ends when this process does, and it then ends the server.
        let (ids, folders) = server.traces();
        let ids = Vec::from_iter(ids.iter().map(u32::to_string)).join(" ");
        let mut reaper = Command::new("sh");
        reaper.args(["-c", &format!(r#"read -r _; kill -9 {ids}; rm -rf "$@""#), "reaper"]).args(folders);
        let reaper =
            reaper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        IDLE.lock().unwrap().push((self.flags.clone(), server, reaper));
    }
}

impl Deref for Lent {
    type Target = ApiServer;

    fn deref(&self) -> &ApiServer {
        self.server.as_ref().unwrap()
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut ApiServer {
        self.server.as_mut().unwrap()
    }
}

/// Takes away all that a controller would act on.
pub(crate) async fn clear(client: &Client) -> kube::Result<()> {
    let (all, delete, patch) = (ListParams::default(), DeleteParams::default(), PatchParams::default());
    let bare = Patch::Merge(json!({"metadata": {"finalizers": null, "annotations": null}}));
    for service in Api::<Service>::all(client.clone()).list(&all).await? {
        let api = Api::<Service>::namespaced(client.clone(), &service.namespace().unwrap());
        let name = service.name_any();
        if name != "kubernetes"
            && api.patch(&name, &patch, &bare).await?.metadata.deletion_timestamp.is_none()
        {
            api.delete(&name, &delete).await?;
        }
    }
    let named = all.clone().fields("metadata.name=lbaddr-controller");
    for namespace in ["default", "kube-system"] {
        Api::<Namespace>::all(client.clone()).patch(namespace, &patch, &bare).await?;
        Api::<Lease>::namespaced(client.clone(), namespace).delete_collection(&delete, &named).await?;
    }
    Api::<Node>::all(client.clone()).delete_collection(&delete, &all).await?;
    Api::<EndpointSlice>::namespaced(client.clone(), "default").delete_collection(&delete, &all).await?;
    Api::<Event>::namespaced(client.clone(), "default").delete_collection(&delete, &all).await.map(drop)
}
