//! Reads and swaps a lease, through whichever service the caller has.

use super::lease::{Anchor, Lease};
use crate::compute::{
    self, Address, AddressService, ComputeService, Incarnation, LabelWrite, Priority, Resource, Update,
    if_found,
};

#[derive(Clone, Copy)]
pub(crate) enum Cloud<'a> {
    Addresses(&'a dyn AddressService),
    Compute(&'a dyn ComputeService),
}

impl Cloud<'_> {
    /// `None` if it is gone, whatever has its name now.
    pub(super) async fn read(self, seen: &Anchor) -> compute::Result<Option<Anchor>> {
        let read = async {
            match self {
                Self::Addresses(cloud) => cloud.get_address(&seen.link).await.map(Resource::from),
                Self::Compute(cloud) => cloud.get(&seen.link).await,
            }
        };
        let found = if_found(Priority::Outage.scope(read).await)?;
        Ok(found.and_then(|found| Anchor::of(&found, None)).filter(|found| found.id == seen.id))
    }

    /// Puts `lease` in the place of the one that was `seen`, unless any label has changed since.
    pub(super) async fn swap(self, seen: &Anchor, lease: &Lease) -> compute::Result<LabelWrite> {
        let mut labels = seen.other_labels.clone();
        labels.extend(lease.labels());
        let label_fingerprint = seen.fingerprint.clone();
        let write = async {
            match self {
                Self::Addresses(cloud) => {
                    let address =
                        Address { id: seen.id, label_fingerprint, ..Address::new(seen.link.clone()) };
                    cloud.set_address_labels(&address, &labels).await
                }
                Self::Compute(cloud) => {
                    let update = Update::labels(labels, label_fingerprint);
                    Incarnation::new(&seen.link, seen.id)
                        .update(cloud, &update)
                        .await
                        .map(|()| LabelWrite::Done)
                }
            }
        };
        // A lease that waits behind a batch's other requests would run out.
        Priority::Outage.scope(write).await
    }
}
