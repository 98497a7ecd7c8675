//! A load balancer as other networks see it, through Private Service Connect.

use super::{AcceptedConsumer, ConnectedEndpoint, Consumer, OtherFields};
use crate::compute::Link;

resource! {
    /// Publishes a load balancer through Private Service Connect.
    ServiceAttachment {
        /// What it publishes. See [`Self::target`].
        #[serde(deserialize_with = "super::wire::lenient")]
        target_service: Option<Link>,
        /// The older name of `target_service`.
        #[serde(deserialize_with = "super::wire::lenient")]
        producer_forwarding_rule: Option<Link>,
        /// The subnets that its clients arrive from. Each belongs to one attachment.
        nat_subnets: Vec<Link>,
        /// Whether everyone may connect, or only those on the accept list.
        connection_preference: Option<ConnectionPreference>,
        /// Who may connect. It must be empty if everyone may.
        consumer_accept_lists: Vec<AcceptedConsumer>,
        /// Who may not connect. It must be empty if everyone may.
        consumer_reject_lists: Vec<Consumer>,
        /// Whether each TCP connection starts with a PROXY header that names its consumer.
        enable_proxy_protocol: bool,
        /// At most one domain, ending with a dot, under which consumers get DNS names. It cannot change.
        domain_names: Vec<String>,
        /// Whether a change of the lists also applies to endpoints that were accepted or rejected before.
        reconcile_connections: bool,
        /// Set by the cloud.
        #[serde(skip_serializing)]
        fingerprint: Option<String>,
        /// The endpoints that have asked to connect. Set by the cloud.
        #[serde(skip_serializing)]
        connected_endpoints: Vec<ConnectedEndpoint>,
        /// What else the API returned, apart from what only it sets.
        #[serde(flatten, deserialize_with = "OtherFields::writable")]
        other: OtherFields,
    }
}

impl ServiceAttachment {
    /// The forwarding rule that it publishes, under either name. That rule cannot be deleted.
    pub fn target(&self) -> Option<&Link> {
        self.target_service.as_ref().or(self.producer_forwarding_rule.as_ref())
    }

    /// The endpoints that it has accepted. Deleting it cuts them for good.
    pub fn consumers(&self) -> impl Iterator<Item = &ConnectedEndpoint> {
        self.connected_endpoints.iter().filter(|connected| connected.is_accepted())
    }
}

open_enum! {
    /// Whom a service attachment accepts.
    ConnectionPreference {
        /// Everyone who knows its link.
        AcceptAutomatic = "ACCEPT_AUTOMATIC",
        /// Those on its accept list.
        AcceptManual = "ACCEPT_MANUAL",
    }
}
