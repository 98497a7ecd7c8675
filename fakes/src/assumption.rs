//! The one table of what lbaddr and the fake take to be true of the real cloud, and nobody has seen.
//!
//! The fake's quirks, the probes of `lbaddr selftest` and the table in the manual all come from here.

use std::fmt;

use serde::Deserialize;

/// Something that the fake does by default, and the real cloud is only believed to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assumption {
    /// That the cloud does not have this quirk.
    Quirk(Quirk),
    /// One for which the fake has no switch.
    Guess(Guess),
}

impl From<Quirk> for Assumption {
    fn from(quirk: Quirk) -> Self {
        Self::Quirk(quirk)
    }
}

impl From<Guess> for Assumption {
    fn from(guess: Guess) -> Self {
        Self::Guess(guess)
    }
}

/// Prints the name of the quirk or the guess.
impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quirk(quirk) => write!(f, "{quirk:?}"),
            Self::Guess(guess) => write!(f, "{guess:?}"),
        }
    }
}

macro_rules! assumptions {
    (
        quirks { $($(#[$effect:meta])* $quirk:ident: $usual:literal $(=> $quirk_stake:literal)?,)* }
        guesses { $($guess:ident: $guessed:literal $(=> $guess_stake:literal)?,)* }
    ) => {
        /// A behaviour that Google does not document, or that varies. All are off at first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[non_exhaustive]
        pub enum Quirk {
            $($(#[$effect])* #[doc = concat!("\n Without the quirk: ", $usual, ".")] $quirk,)*
        }

        /// An assumption for which the fake has no switch.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Guess {
            $(#[doc = concat!($guessed, ".")] $guess,)*
        }

        impl Assumption {
            /// Every assumption, the quirks first.
            pub const ALL: &[Self] = &[$(Self::Quirk(Quirk::$quirk),)* $(Self::Guess(Guess::$guess),)*];

            /// What is assumed, as a sentence with no full stop.
            pub fn text(self) -> &'static str {
                match self {
                    $(Self::Quirk(Quirk::$quirk) => $usual,)*
                    $(Self::Guess(Guess::$guess) => $guessed,)*
                }
            }

            /// The promise or the key that fails if the cloud differs. With none, lbaddr works either way.
            pub fn at_stake(self) -> Option<&'static str> {
                let stakes: &[&str] = match self {
                    $(Self::Quirk(Quirk::$quirk) => &[$($quirk_stake)?],)*
                    $(Self::Guess(Guess::$guess) => &[$($guess_stake)?],)*
                };
                stakes.first().copied()
            }
        }
    };
}

// NAME: "what is assumed" => "what is at stake", with a quirk's effect above it.
assumptions! {
    quirks {
        /// Deleting an address that is in use is refused.
        RefuseDeleteInUse: "An address in use can be deleted",
        /// An insert keeps its labels.
        KeepLabelsOnInsert: "An insert drops labels",
        /// A spent quota fails the Operation.
        QuotaInOperation: "A spent quota refuses the request itself",
        /// Deleting what is still referred to fails the Operation.
        InUseInOperation: "Deleting what is referred to is refused at once",
        /// Promoting an IPv6 range refuses `ipVersion` and needs `prefixLength`, and reserving a free one needs
        /// `ipVersion`.
        StrictIpv6Forms: "`ipVersion` or `prefixLength` reserves any IPv6 range",
        /// Reserving an internal IPv6 range twice is refused with 412, as an external one is.
        Ipv6ConflictIs412: "Reserving an IPv6 range twice fails the Operation",
        /// A backend service's protocol may become `UNSPECIFIED` while a rule uses it.
        WidenProtocolInPlace: "A backend service in use keeps its protocol",
        /// Projects default to the Standard tier, so an internal rule must ask for Premium.
        StandardTierByDefault: "The default tier is Premium",
        /// A resource cannot be read until its insert has finished.
        HideUnfinished: "A resource shows while its insert runs",
        /// Listings return everything, whatever their filter.
        IgnoreFilters: "Filters are applied",
        /// Listings are cut into pages before they are filtered, so a page in the middle may be empty.
        SparsePages: "Only the last page is short",
        /// Over HTTP, an empty listing has `items: []`.
        EmptyItems: "An empty listing has no `items`",
        /// Over HTTP, a repeated `requestId` is executed again.
        ForgetRequestIds: "A repeated `requestId` gets its first Operation",
        /// Over HTTP, a write that takes less than a second is answered when it is `DONE`.
        DoneAtOnce: "Only `setLabels` answers `DONE`",
        /// Over HTTP, a wait returns at once, finished or not.
        EarlyWaits: "A wait blocks until its Operation ends",
        /// Over HTTP, links in replies name the `beta` API.
        BetaLinks: "Links name `v1`",
        /// Listings show resources as they were three seconds ago, on tokio's clock, an address's `users` too. A GET
        /// is current, and so are the members of a group.
        LaggingListings: "Listings are current",
        /// Only a TCP backend service may have a draining timeout.
        RefuseUdpDraining: "A UDP backend service may drain" => "`drainingTimeout`",
        /// An IPv6 forwarding rule must be TCP or UDP.
        RefuseL3DefaultOnIpv6: "An IPv6 rule may be `L3_DEFAULT`" => "`allProtocols`",
        /// A backend service with no `localityLbPolicy` reads back with `GCP_RENDEZVOUS`.
        ShowDefaultLocalityPolicy: "An unset `localityLbPolicy` is absent",
        /// A request that has an id in place of a name gets a 404.
        NoIdsInPaths: "An id may stand for a name" => "Promise 7",
        /// `setLabels` is taken while an update or a delete of the resource runs.
        LabelWhileBusy: "A busy resource refuses `setLabels`",
        /// A PUT of a backend service keeps every policy that it leaves out.
        PutKeepsEveryPolicy: "A PUT resets most policies that it omits",
        /// In a PUT, null removes a policy that would be kept.
        NullClearsPolicies: "In a PUT, null is like omitting",
        /// A listing with a filter is refused.
        RefuseFilters: "Filters are accepted",
        /// A VM cannot be in two endpoint groups of one backend service.
        RefuseVmInTwoGroups: "One service's endpoint groups may share a VM" => "Promise 6",
        /// Only a TCP backend service may have `disableConnectionDrainOnFailover`.
        RefuseUdpNoFailoverDrain: "UDP may fail over without draining" => "`failover.drain`",
        /// A backend service's log rate of 0 reads back as 1.
        ZeroLogRateReadsAsOne: "A log rate of 0 is kept",
        /// A service attachment may repeat an entry of its accept list, and have a domain with no final dot.
        LaxAttachmentSyntax: "An attachment's repeated entries, and domains with no final dot, are refused",
    }
    guesses {
        OneInsertWins: "Of two inserts of a name, one wins" => "Promise 7",
        OneLabelWriteWins: "Of two `setLabels` with one fingerprint, one wins" => "Promise 7",
        StaleFingerprint: "A backend service refuses a stale fingerprint" => "Promise 7",
        OldIdMisses: "An old id misses its name's successor" => "Promise 2",
        ReservedIpIsTaken: "A reserved IP cannot be reserved again" => "Promise 5",
        Promotion: "Reserving a rule's IP names that rule in `users`" => "Promise 2",
        FiltersMatch: "Filters hide nothing that matches" => "Promise 3",
        ForeignExternalIp: "A stranger's external IP is refused at once",
        RequestIdDecides: "A `requestId` outweighs a new body or a failure",
        PutKeepsDraining: "A PUT keeps omitted `subsetting` and `connectionDraining`",
        ReferWhileUpdating: "A resource that is being updated can be referred to",
        EmptyFailoverGroup: "A failover group may be empty" => "`backends.failover`",
        SwapGroupKinds: "One update swaps instance groups for endpoint groups" => "Promise 6",
        LabelOnSharedIp: "A rule on a shared IP may have a `serviceLabel`",
        RouteByIp: "A route to an IP does not block deleting its rule",
        RouteHostBits: "A route's range may not have host bits",
        AttachTwice: "Attaching an endpoint twice succeeds",
        DetachStranger: "Detaching a stranger fails",
        HealthWithoutRule: "`getHealth` lists VMs before a rule exists",
        OneHealthEntry: "`getHealth` lists a VM once for several rules",
        DetachOutlastsDrain: "A detach lasts while connections drain" => "`drainingTimeout`",
        RequestIdWindow: "A `requestId` is remembered for an hour",
        OnlyPrivateSubnets: "Only `PRIVATE` subnets take addresses",
        RouteTwins: "Next hops by IP and by URL count as different",
        PublishSharedIp: "A rule on a shared IP can be published" => "`publish`",
        AcceptListAsSent: "An accept list reads back as sent" => "Promise 4",
        NoLimitAcceptsNobody: "An entry with no `connectionLimit` accepts nobody",
        ConnectKeepsFingerprint: "A new consumer keeps the attachment's fingerprint",
        NatSubnetInUse: "A NAT subnet serves only one attachment",
        NatSubnetStays: "A NAT subnet that a consumer uses cannot be removed",
        NatIpsRunOut: "A consumer waits as `NEEDS_ATTENTION` for a NAT IP",
        WritesSpareTraffic: "Writes are atomic, and spare other traffic" => "Promise 6",
        InternalRanges: "Internal ranges do not fence off a subnet's IPs",
    }
}
