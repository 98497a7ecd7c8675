//! The ranges that Services take their values from.

use std::{fmt::Display, sync::Arc};

use super::{claims::RangeKind, spec::Family};
use crate::{
    cluster::{Error, ErrorKind, Result},
    range::{self, Range, RangeName, StoredAllocator},
    store::Store,
};

/// Kubernetes' own names.
const CIDR_NAMES: [&str; 2] = ["serviceips", "secondaryserviceips"];
const NODE_PORTS_NAME: &str = "servicenodeports";
const MIN_PRIMARY_HOST_BITS: u8 = 3;

/// One or two CIDRs for cluster IPs, and the node ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceRanges {
    cidrs: Vec<(Family, Range)>,
    node_ports: Range,
}

impl ServiceRanges {
    /// The first CIDR is the primary one, and has at least 8 addresses. A second is of the other family.
    pub fn new(cidrs: &[Range], node_ports: Range) -> Result<Self> {
        let refuse = |cause: String| Err(Error::new(ErrorKind::Invalid, cause));
        let mut checked: Vec<(Family, Range)> = Vec::new();
        for &range in cidrs {
            let Some(cidr) = range.cidr() else { return refuse(format!("{range} is not a CIDR")) };
            let family = Family::of(cidr.addr());
            if checked.iter().any(|(earlier, _)| *earlier == family) {
                return refuse(format!("{range} is a second {family} CIDR; there may be one of each family"));
            }
            if checked.is_empty() && cidr.max_prefix_len() - cidr.prefix_len() < MIN_PRIMARY_HOST_BITS {
                return refuse(format!(
                    "{range} is too narrow: a CIDR of the primary family needs at least 8 addresses"
                ));
            }
            checked.push((family, range));
        }
        if checked.is_empty() {
            return refuse("a CIDR for cluster IPs is required".into());
        }
        if node_ports.cidr().is_some() || node_ports.contains(0) {
            return refuse(format!("the node ports must be from 1 to 65535, not {node_ports}"));
        }
        Ok(Self { cidrs: checked, node_ports })
    }

    /// Each range with the name that it is stored under: the CIDRs in order, and then the node ports.
    pub fn named(&self) -> Vec<(RangeName, Range)> {
        self.kinds().map(|(_, name, range)| (name, range)).collect()
    }

    /// Whether Services keep a range under this name. Nothing else should write to it.
    pub fn is_reserved(name: &RangeName) -> bool {
        CIDR_NAMES.into_iter().chain([NODE_PORTS_NAME]).any(|reserved| RangeName::built_in(reserved) == *name)
    }

    pub(super) fn kinds(&self) -> impl Iterator<Item = (RangeKind, RangeName, Range)> {
        let cidrs = self
            .cidrs
            .iter()
            .zip(CIDR_NAMES)
            .map(|(&(family, range), name)| (RangeKind::Ips(family), name, range));
        let all = cidrs.chain([(RangeKind::NodePorts, NODE_PORTS_NAME, self.node_ports)]);
        all.map(|(kind, name, range)| (kind, RangeName::built_in(name), range))
    }

    pub(super) fn families(&self) -> Vec<Family> {
        self.cidrs.iter().map(|(family, _)| *family).collect()
    }

    pub(super) async fn load(store: &Arc<dyn Store>) -> Result<Self> {
        let mut cidrs = vec![stored_range(store, CIDR_NAMES[0]).await?];
        cidrs.extend(if_initialized(stored_range(store, CIDR_NAMES[1]).await)?);
        let ranges = Self::new(&cidrs, stored_range(store, NODE_PORTS_NAME).await?);
        ranges.map_err(|error| {
            Error::new(ErrorKind::Damaged, format!("the stored Service ranges are wrong: {error}"))
        })
    }

    /// Fails unless `range` could stand in for the one of its kind.
    pub(super) fn check_addition(&self, range: Range) -> Result<()> {
        let (primary_family, primary) = self.cidrs[0];
        match range.cidr() {
            None => Self::new(&[primary], range).map(drop),
            Some(cidr) if Family::of(cidr.addr()) == primary_family => {
                Self::new(&[range], self.node_ports).map(drop)
            }
            Some(_) => Ok(()),
        }
    }

    /// Fails if the store is dual-stack and these ranges are not.
    pub(super) async fn check_no_other_family(&self, store: &Arc<dyn Store>) -> Result<()> {
        if self.cidrs.len() == 1
            && let Some(found) = if_initialized(stored_range(store, CIDR_NAMES[1]).await)?
        {
            return Err(mismatch(CIDR_NAMES[1], found, "none"));
        }
        Ok(())
    }
}

pub(super) fn mismatch(name: impl Display, found: Range, expected: impl Display) -> Error {
    Error::new(ErrorKind::MismatchedRange, format!("the range {name} is {found}, not {expected}"))
}

async fn stored_range(store: &Arc<dyn Store>, name: &'static str) -> range::Result<Range> {
    Ok(StoredAllocator::open(store.clone(), RangeName::built_in(name).key()).await?.range())
}

pub(super) fn if_initialized<T>(result: range::Result<T>) -> range::Result<Option<T>> {
    match result {
        Err(range::Error::NotInitialized { .. }) => Ok(None),
        result => result.map(Some),
    }
}
