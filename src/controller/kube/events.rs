//! The events that `kubectl describe service` shows.

use k8s_openapi::{
    api::{core::v1::Service, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{Api, Client, Resource, api::PostParams};
use tracing::warn;

use super::call::call;
use crate::controller::service::{EventReason, Key};

const LONGEST_NOTE: usize = 1024;

/// Not kube's recorder, which folds events by reason and so would go on showing the first failure's message.
pub(crate) struct Events {
    pub client: Client,
    pub replica: String,
}

impl Events {
    /// A lost event is logged, and fails nothing.
    pub(crate) async fn publish(&self, service: &Service, reason: EventReason, note: &str) {
        use EventReason::*;
        let is_warning = !matches!(
            reason,
            EnsuringLoadBalancer | EnsuredLoadBalancer | DeletingLoadBalancer | DeletedLoadBalancer
        );
        let key = Key::of(service);
        let event = Event {
            metadata: ObjectMeta {
                name: Some(format!("{}.{:016x}", key.name, rand::random::<u64>())),
                ..ObjectMeta::default()
            },
            regarding: Some(service.object_ref(&())),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.as_str().into()),
            action: Some("Sync".into()),
            note: Some(note[..note.floor_char_boundary(LONGEST_NOTE)].into()),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some("lbaddr/controller".into()),
            reporting_instance: Some(self.replica.clone()),
            ..Event::default()
        };
        let events = Api::namespaced(self.client.clone(), &key.namespace);
        if let Err(error) = call("record an event", events.create(&PostParams::default(), &event)).await {
            warn!(service = %key, error = error.to_string(), "an event was lost");
        }
    }
}
