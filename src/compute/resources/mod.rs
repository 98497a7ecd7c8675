//! The fields of Compute Engine's resources that the library reads or writes.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use super::{Kind, Link, Typed};

/// Defines a resource with the fields that all of them share.
macro_rules! resource {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        ///
        /// It deserializes from the API's reply, and serializes as the body of an insert.
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name {
            /// Its project, place and name.
            #[serde(rename(serialize = "name", deserialize = "selfLink"), serialize_with = "super::wire::name")]
            pub link: $crate::compute::Link,
            /// Set by the cloud, anew each time the name is used.
            #[serde(default, skip_serializing)]
            pub id: Option<super::ResourceId>,
            /// Set by the cloud.
            #[serde(default, rename = "creationTimestamp", skip_serializing, deserialize_with = "super::wire::lenient")]
            pub created: Option<jiff::Timestamp>,
            /// Free text, where the ownership marker goes.
            #[serde(default, skip_serializing_if = "String::is_empty")]
            pub description: String,
            $(
                $(#[$attribute])*
                #[serde(default, skip_serializing_if = "super::wire::is_default")]
                pub $field: $type,
            )*
        }

        impl $name {
            /// One at `link` with no other field set.
            pub fn new(link: $crate::compute::Link) -> Self {
                Self { link, id: None, created: None, description: String::new(), $($field: Default::default(),)* }
            }
        }
    };
}

/// Defines an object inside a resource. Its default is the API's, so an absent one equals one that is spelled out.
macro_rules! block {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name {
            $(
                $(#[$attribute])*
                #[serde(default, skip_serializing_if = "super::wire::is_default")]
                pub $field: $type,
            )*
            /// What else the API returned here.
            #[serde(flatten)]
            pub other: super::OtherFields,
        }
    };
}

/// Makes each of these variants the `Default` of its enum.
macro_rules! defaults {
    ($($name:ident::$variant:ident),*) => {$(
        impl Default for $name {
            fn default() -> Self {
                Self::$variant
            }
        }
    )*};
}

mod address;
mod backend;
mod backend_policy;
mod consumer;
mod firewall;
mod forwarding_rule;
mod health_check;
mod instance;
mod network;
mod other_fields;
mod ratio;
mod route;
mod service_attachment;
pub(crate) mod wire;

pub use address::{Address, AddressStatus, AddressType, IpFamily, NetworkTier, Purpose, User};
pub use backend::{
    Backend, BackendHealth, BackendService, Endpoint, EndpointGroup, EndpointType, HealthState,
    InstanceGroup, SessionAffinity,
};
pub use backend_policy::{
    ConnectionDraining, ConnectionPersistence, ConnectionTracking, FailoverPolicy, LocalityPolicy, LogConfig,
    OptionalLogFields, Spillover, Subsetting, SubsettingPolicy, TrackingMode, TrafficPolicy, ZonalAffinity,
};
pub use consumer::{AcceptedConsumer, ConnectedEndpoint, ConnectionStatus, Consumer, ConsumerKind};
pub use firewall::{Allowed, Direction, Firewall, FirewallLogConfig};
pub use forwarding_rule::{ForwardingRule, IpProtocol, PortRange, Scheme};
pub use health_check::{HealthCheck, HealthCheckLogConfig, HealthCheckType, Probe, ProxyHeader};
pub use instance::{
    AliasRange, GroupMember, Instance, InstanceStatus, NetworkInterface, ServiceAccount, StackType, Tags,
};
pub use network::{Network, Quota, SubnetPurpose, Subnetwork};
pub use other_fields::OtherFields;
pub use ratio::Ratio;
pub use route::{NextHop, Route};
pub use service_attachment::{ConnectionPreference, ServiceAttachment};
pub use wire::parse_ip;
pub(crate) use wire::{IPV6_PREFIX_LEN, parse_cidr, parse_cidr_with_host_bits, refuse_host_bits};

/// The labels of a resource.
pub type Labels = BTreeMap<String, String>;

/// Tells apart the resources that have had one name over time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceId(pub u64);

impl<'de> Deserialize<'de> for ResourceId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

macro_rules! any_resource {
    ($($name:ident),*) => {
        /// A resource of any kind that the library knows. It serializes as the body of an insert.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[non_exhaustive]
        pub enum Resource {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name(Box<$name>),)*
        }

        impl Resource {
            /// Reads a resource of the given kind from the API's reply.
            ///
            /// # Errors
            /// If the reply is not such a resource, or the kind is unknown.
            pub fn from_reply<'de, D: Deserializer<'de>>(kind: &Kind, reply: D) -> Result<Self, D::Error> {
                match kind {
                    $(Kind::$name => Deserialize::deserialize(reply).map(Self::$name),)*
                    Kind::Other(kind) => Err(serde::de::Error::custom(format!("unknown kind of resource {kind:?}"))),
                }
            }

            /// Its project, place and name.
            pub fn link(&self) -> &Link {
                match self { $(Self::$name(inner) => &inner.link,)* }
            }

            /// Its id, if it was read from the cloud.
            pub fn id(&self) -> Option<ResourceId> {
                match self { $(Self::$name(inner) => inner.id,)* }
            }

            /// When it was created, if it was read from the cloud.
            pub fn created(&self) -> Option<jiff::Timestamp> {
                match self { $(Self::$name(inner) => inner.created,)* }
            }

            /// Its description.
            pub fn description(&self) -> &str {
                match self { $(Self::$name(inner) => &inner.description,)* }
            }
        }

        $(
            impl From<$name> for Resource {
                fn from(inner: $name) -> Self {
                    Self::$name(Box::new(inner))
                }
            }

            impl TryFrom<Resource> for $name {
                type Error = Resource;

                fn try_from(resource: Resource) -> Result<Self, Resource> {
                    match resource {
                        Resource::$name(inner) => Ok(*inner),
                        other => Err(other),
                    }
                }
            }

            impl Typed for $name {
                const KIND: Kind = Kind::$name;

                fn of(resource: &Resource) -> Option<&Self> {
                    if let Resource::$name(inner) = resource { Some(inner) } else { None }
                }
            }
        )*
    };
}

any_resource!(
    Address,
    ForwardingRule,
    BackendService,
    HealthCheck,
    Firewall,
    EndpointGroup,
    InstanceGroup,
    Instance,
    Network,
    Subnetwork,
    Route,
    ServiceAttachment
);
