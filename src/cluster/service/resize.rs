//! Changes the ranges of a registry that is in use.

use std::collections::BTreeMap;

use super::{Services, claims::RangeKind, spec::Family};
use crate::{
    cluster::{Error, ErrorKind, Result},
    range::{self, Holding, Range, RangeName, Resize},
    text::first_few,
};

/// Each change is one compare-and-swap, and returns whether it changed anything. No Service is written, and other
/// replicas follow without a restart.
impl Services {
    /// Widens or shrinks the node ports, or the CIDR that `range` overlaps. If it overlaps several they become
    /// one, and if none it takes the place of its family's first.
    ///
    /// It is [invalid](ErrorKind::Invalid) to leave out a value that is in use; the error names the Services.
    pub async fn resize(&self, range: Range) -> Result<bool> {
        self.ranges().check_addition(range)?;
        self.change_ranges(range, Resize::To).await
    }

    /// Adds a CIDR, of a family that the registry has, that overlaps no other. Picks use it once those before it
    /// have only their static bands left.
    pub async fn add_cidr(&self, cidr: Range) -> Result<bool> {
        self.ranges().check_addition(require_cidr(cidr)?)?;
        self.change_ranges(cidr, Resize::Add).await
    }

    /// Removes a CIDR that is empty, unless it is the last of its family.
    pub async fn remove_cidr(&self, cidr: Range) -> Result<bool> {
        self.change_ranges(require_cidr(cidr)?, Resize::Remove).await
    }

    /// The ranges as the store has them now. The CIDRs of one family share a name.
    pub async fn stored_ranges(&self) -> Result<Vec<(RangeName, Range)>> {
        let mut ranges = Vec::new();
        for (_, name, allocator) in &self.allocators.all {
            ranges
                .extend(allocator.snapshots().await?.iter().map(|snapshot| (name.clone(), snapshot.range())));
        }
        Ok(ranges)
    }

    async fn change_ranges(&self, range: Range, resize: fn(Range) -> Resize) -> Result<bool> {
        self.check_ranges_may_be_written().await?;
        let family = range.cidr().map(|cidr| Family::of(cidr.addr()));
        if let Some(family) = family.filter(|family| !self.ranges().families().contains(family)) {
            let cause = format!("the cluster has no {family} range; initialize it with one first");
            return Err(Error::new(ErrorKind::Invalid, cause));
        }
        let kind = family.map_or(RangeKind::NodePorts, RangeKind::Ips);
        let holdings = Holding::group(self.allocators.holdings(kind).await?);
        let (_, name, allocator) = self.allocators.serving(kind);
        let resized = allocator.resize_with(resize(range), holdings.clone()).await;
        resized.map_err(|error| explain(error, &holdings).about(name))
    }
}

fn require_cidr(range: Range) -> Result<Range> {
    range
        .cidr()
        .map(|_| range)
        .ok_or_else(|| Error::new(ErrorKind::Invalid, format!("{range} is not a CIDR")))
}

fn explain(error: range::Error, holdings: &[Holding]) -> Error {
    match error {
        range::Error::InUse { ref values, .. } => {
            let owners: BTreeMap<_, _> = holdings.iter().map(|held| (held.value, &held.owners)).collect();
            let named = first_few(values.iter().map(|value| match owners.get(value) {
                Some(owners) => format!("{value} ({})", owners.join(", ")),
                None => format!("{value} (no Service yet, or leaked)"),
            }));
            Error::new(ErrorKind::Invalid, format!("values in use would be left out: {named}"))
                .caused_by(error)
        }
        // Here the range itself is what was being written.
        range::Error::Store(error) => error.into(),
        error => error.into(),
    }
}
