//! Lets a caller choose the type in which resources are returned.

use lbaddr::compute::{self, Resource};

/// [`Resource`], or one of the structs that it can hold.
pub trait ResourceType: Clone + Into<Resource> + sealed::Sealed {
    /// The resource as this type, if it is one.
    fn of(resource: &Resource) -> Option<&Self>;
}

mod sealed {
    pub trait Sealed {}
}

impl sealed::Sealed for Resource {}

impl ResourceType for Resource {
    fn of(resource: &Resource) -> Option<&Self> {
        Some(resource)
    }
}

macro_rules! resource_types {
    ($($name:ident),*) => {$(
        impl sealed::Sealed for compute::$name {}

        impl ResourceType for compute::$name {
            fn of(resource: &Resource) -> Option<&Self> {
                if let Resource::$name(inner) = resource { Some(inner) } else { None }
            }
        }
    )*};
}

resource_types!(Address, ForwardingRule, BackendService, HealthCheck, Firewall);
resource_types!(EndpointGroup, InstanceGroup, Instance, Network, Subnetwork, Route, ServiceAttachment);
