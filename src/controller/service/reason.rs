//! The reasons of conditions and events. They are stored, and people's alerts match on them.

macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name { $($(#[$note])* $variant,)* }

        impl $name {
            #[cfg(test)]
            const ALL: &[&str] = &[$($text,)*];

            pub(crate) fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

reasons! {
    /// Why a Service is ready, or is not.
    Reason {
        Serving = "Serving",
        ServingWithWarnings = "ServingWithWarnings",
        InvalidService = "InvalidService",
        ConsentNeeded = "ConsentNeeded",
        NoBackends = "NoBackends",
        ResourceMissing = "ResourceMissing",
        ResourceUnusable = "ResourceUnusable",
        AddressUnavailable = "AddressUnavailable",
        FirewallDenied = "FirewallDenied",
        PermissionDenied = "PermissionDenied",
        QuotaExceeded = "QuotaExceeded",
        CloudRefused = "CloudRefused",
        CloudUnavailable = "CloudUnavailable",
        KubernetesFailed = "KubernetesFailed",
        TimedOut = "TimedOut",
        OtherController = "OtherController",
        OtherCluster = "OtherCluster",
        /// Its load balancer has gone to the Service that its `movedTo` names.
        Moved = "Moved",
        /// It is deleted, and that Service has yet to take its load balancer.
        MovePending = "MovePending",
        HandoverPending = "HandoverPending",
        /// This replica is ending. It is never shown, since the next leader goes on.
        Stopped = "Stopped",
    }
}

reasons! {
    /// The first five are those of Kubernetes' own controllers.
    EventReason {
        EnsuringLoadBalancer = "EnsuringLoadBalancer",
        EnsuredLoadBalancer = "EnsuredLoadBalancer",
        DeletingLoadBalancer = "DeletingLoadBalancer",
        DeletedLoadBalancer = "DeletedLoadBalancer",
        SyncLoadBalancerFailed = "SyncLoadBalancerFailed",
        SettingIgnored = "SettingIgnored",
        NotServed = "NotServed",
        NoBackends = "NoBackends",
        ZoneUnreachable = "ZoneUnreachable",
        AddressDropped = "AddressDropped",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasons_are_spelled_as_the_manual_has_them() {
        let manual = include_str!("../../../docs/controller.md");
        for reason in Reason::ALL.iter().chain(EventReason::ALL).filter(|reason| **reason != "Stopped") {
            assert!(manual.contains(&format!("`{reason}`")), "{reason}");
        }
    }
}
