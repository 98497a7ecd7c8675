//! Switches for what the real cloud may do either way.

use std::str::FromStr;

use serde::{Deserialize, de::IntoDeserializer};

use crate::ApiError;

/// A behaviour that Google does not document, or that varies. All are off at first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub enum Quirk {
    /// Deleting an address that is in use is refused. Otherwise its IP stays on its user, as an ephemeral one.
    RefuseDeleteInUse,
    /// An insert keeps its labels. Otherwise it drops them, and only `setLabels` sets them.
    KeepLabelsOnInsert,
    /// A spent quota fails the Operation. Otherwise it refuses the request.
    QuotaInOperation,
    /// Deleting what is still referred to fails the Operation. Otherwise it refuses the request.
    InUseInOperation,
    /// Promoting an IPv6 range refuses `ipVersion` and needs `prefixLength`, and reserving a free one needs
    /// `ipVersion`. Otherwise either field serves for both.
    StrictIpv6Forms,
    /// Reserving an internal IPv6 range twice is refused with 412, as an external one is. Otherwise the
    /// Operation fails, as it does for IPv4.
    Ipv6ConflictIs412,
    /// A backend service's protocol may become `UNSPECIFIED` while a rule uses it.
    WidenProtocolInPlace,
    /// Projects default to the Standard tier, so an internal rule must ask for Premium.
    StandardTierByDefault,
    /// A resource cannot be read until its insert has finished. Otherwise it shows at once, and an address as
    /// `RESERVING`.
    HideUnfinished,
    /// Listings return everything, whatever their filter.
    IgnoreFilters,
    /// Listings are cut into pages before they are filtered, so a page in the middle may be empty.
    SparsePages,
    /// Over HTTP, an empty listing has `items: []`. Otherwise it has no `items`.
    EmptyItems,
    /// Over HTTP, a repeated `requestId` is executed again.
    ForgetRequestIds,
    /// Over HTTP, a write with no delay answers with a `DONE` Operation. Otherwise it takes a wait to see that.
    DoneAtOnce,
    /// Over HTTP, a wait returns at once, finished or not.
    EarlyWaits,
    /// Over HTTP, links in replies name the `beta` API.
    BetaLinks,
    /// Listings show resources as they were three seconds ago, on tokio's clock, an address's `users` too. A GET
    /// is current, and so are the members of a group.
    LaggingListings,
    /// Only a TCP backend service may have a draining timeout.
    RefuseUdpDraining,
    /// An IPv6 forwarding rule must be TCP or UDP. Otherwise it may be `L3_DEFAULT`.
    RefuseL3DefaultOnIpv6,
    /// A backend service with no `localityLbPolicy` reads back with `GCP_RENDEZVOUS`.
    ShowDefaultLocalityPolicy,
    /// A request that has an id in place of a name gets a 404.
    NoIdsInPaths,
    /// `setLabels` is taken while an update or a delete of the resource runs. Otherwise the resource is not ready.
    LabelWhileBusy,
    /// A PUT of a backend service keeps every policy that it leaves out. Otherwise it keeps only `subsetting` and
    /// `connectionDraining`.
    PutKeepsEveryPolicy,
    /// In a PUT, null removes a policy that would be kept. Otherwise it is the same as leaving the policy out.
    NullClearsPolicies,
    /// A listing with a filter is refused.
    RefuseFilters,
    /// A VM cannot be in two endpoint groups of one backend service.
    RefuseVmInTwoGroups,
    /// Only a TCP backend service may have `disableConnectionDrainOnFailover`.
    RefuseUdpNoFailoverDrain,
    /// A backend service's log rate of 0 reads back as 1.
    ZeroLogRateReadsAsOne,
}

/// Reads the name of a variant.
impl FromStr for Quirk {
    type Err = ApiError;

    fn from_str(name: &str) -> Result<Self, ApiError> {
        Self::deserialize(name.into_deserializer())
            .map_err(|error: serde::de::value::Error| ApiError::invalid(error.to_string()))
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Quirks(u64);

impl Quirks {
    pub(crate) fn has(self, quirk: Quirk) -> bool {
        self.0 & (1 << quirk as u32) != 0
    }

    pub(crate) fn set(&mut self, quirk: Quirk, on: bool) {
        self.0 = self.0 & !(1 << quirk as u32) | u64::from(on) << quirk as u32;
    }
}
