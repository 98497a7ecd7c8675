//! The policies of a backend service.

use super::Ratio;

block! {
    /// What becomes of the connections of a VM that leaves its group.
    ConnectionDraining {
        /// How long they last, at most 3,600.
        draining_timeout_sec: u32,
    }
}

block! {
    /// Which connections are logged. The API takes the other fields only with `enable`.
    LogConfig {
        /// Whether any are.
        enable: bool,
        /// The share that is. The API takes `None` as all.
        sample_rate: Option<Ratio>,
        /// Which optional fields an entry has.
        optional_mode: OptionalLogFields,
        /// The fields, for [`OptionalLogFields::Custom`].
        optional_fields: Vec<String>,
    }
}

open_enum! {
    /// Which optional fields a log entry has.
    OptionalLogFields {
        /// None, which is the default.
        ExcludeAll = "EXCLUDE_ALL_OPTIONAL",
        /// All.
        IncludeAll = "INCLUDE_ALL_OPTIONAL",
        /// Those that are listed.
        Custom = "CUSTOM",
    }
}

block! {
    /// How the balancer remembers which VM a connection goes to.
    ConnectionTracking {
        /// What it remembers.
        tracking_mode: TrackingMode,
        /// Whether a connection stays on a VM that turns unhealthy.
        #[serde(rename = "connectionPersistenceOnUnhealthyBackends")]
        persistence: ConnectionPersistence,
        /// When it forgets an idle connection. The API takes `None` as 600.
        idle_timeout_sec: Option<u32>,
    }
}

open_enum! {
    /// What a balancer tracks.
    TrackingMode {
        /// Each connection, which is the default.
        PerConnection = "PER_CONNECTION",
        /// Whatever the session affinity hashes.
        PerSession = "PER_SESSION",
    }
}

open_enum! {
    /// Whether a connection stays on a VM that turns unhealthy.
    ConnectionPersistence {
        /// TCP stays and UDP moves, which is the default.
        DefaultForProtocol = "DEFAULT_FOR_PROTOCOL",
        /// It moves.
        Never = "NEVER_PERSIST",
        /// It stays.
        Always = "ALWAYS_PERSIST",
    }
}

block! {
    /// When traffic moves to the failover groups. Any but the default needs such a group.
    FailoverPolicy {
        /// It moves when the healthy share of the primary VMs is below this, or is none.
        failover_ratio: Ratio,
        /// With no healthy VM at all, traffic is dropped. Otherwise the primary VMs get it.
        drop_traffic_if_unhealthy: bool,
        /// Connections end when traffic moves.
        disable_connection_drain_on_failover: bool,
    }
}

block! {
    /// How a passthrough load balancer steers traffic.
    TrafficPolicy {
        /// Whether it prefers the client's zone.
        zonal_affinity: ZonalAffinity,
    }
}

block! {
    /// Whether new connections go to VMs in the client's zone.
    ZonalAffinity {
        /// Whether they may leave the zone.
        spillover: Spillover,
        /// They leave when the healthy share of the zone's VMs is below this, or is none.
        spillover_ratio: Ratio,
    }
}

open_enum! {
    /// Whether new connections may leave the client's zone.
    Spillover {
        /// Zones play no part, which is the default.
        Disabled = "ZONAL_AFFINITY_DISABLED",
        /// They stay, even if every VM there is unhealthy.
        StayWithinZone = "ZONAL_AFFINITY_STAY_WITHIN_ZONE",
        /// They leave when too few VMs there are healthy.
        SpillCrossZone = "ZONAL_AFFINITY_SPILL_CROSS_ZONE",
    }
}

open_enum! {
    /// How a VM is picked for a new connection.
    LocalityPolicy {
        /// By hash. A service with no policy may read as this.
        Rendezvous = "GCP_RENDEZVOUS",
        /// By the weights that the VMs give in their replies to an HTTP probe.
        WeightedRendezvous = "WEIGHTED_GCP_RENDEZVOUS",
    }
}

block! {
    /// Whether each client reaches only some of the VMs.
    Subsetting {
        /// How those are chosen.
        policy: SubsettingPolicy,
    }
}

open_enum! {
    /// How a client's share of the VMs is chosen.
    SubsettingPolicy {
        /// It reaches all, which is the default. A service can have 250.
        None = "NONE",
        /// By hash. A service can have 2,000.
        ConsistentHash = "CONSISTENT_HASH_SUBSETTING",
    }
}

defaults!(
    OptionalLogFields::ExcludeAll,
    TrackingMode::PerConnection,
    ConnectionPersistence::DefaultForProtocol,
    Spillover::Disabled,
    SubsettingPolicy::None
);
