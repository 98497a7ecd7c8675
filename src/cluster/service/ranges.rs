//! The ranges that Services take their values from.

use std::sync::Arc;

use super::{claims::Pool, spec::Family};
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
                return refuse(format!("{range} is too narrow: the first CIDR needs at least 8 addresses"));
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
        self.pools().map(|(_, name, range)| (name, range)).collect()
    }

    /// Whether Services keep a range under this name. Nothing else should write to it.
    pub fn is_reserved(name: &RangeName) -> bool {
        CIDR_NAMES.into_iter().chain([NODE_PORTS_NAME]).any(|reserved| RangeName::built_in(reserved) == *name)
    }

    pub(super) fn pools(&self) -> impl Iterator<Item = (Pool, RangeName, Range)> {
        let cidrs = self
            .cidrs
            .iter()
            .zip(CIDR_NAMES)
            .map(|(&(family, range), name)| (Pool::Ips(family), name, range));
        let all = cidrs.chain([(Pool::NodePorts, NODE_PORTS_NAME, self.node_ports)]);
        all.map(|(pool, name, range)| (pool, RangeName::built_in(name), range))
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

    /// Fails if the store has a range that is not one of these.
    pub(super) async fn check_stored(&self, store: &Arc<dyn Store>) -> Result<()> {
        let cidr = |index: usize| (CIDR_NAMES[index], self.cidrs.get(index).map(|(_, range)| *range));
        for (name, wanted) in [cidr(0), cidr(1), (NODE_PORTS_NAME, Some(self.node_ports))] {
            if let Some(found) =
                if_initialized(stored_range(store, name).await)?.filter(|found| Some(*found) != wanted)
            {
                let wanted = wanted.map_or("none".into(), |range| range.to_string());
                return Err(Error::new(
                    ErrorKind::MismatchedRange,
                    format!("the range {name} is {found}, not {wanted}"),
                ));
            }
        }
        Ok(())
    }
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
