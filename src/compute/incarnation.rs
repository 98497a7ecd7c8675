//! Writes that name their target by id, so that a late one cannot hit a successor of the same name.

use super::{
    Address, AddressService, ComputeService, Error, ErrorKind, Kind, Link, Resource, ResourceId, Result,
    Update, if_found,
};

/// One resource among those that have had its name.
///
/// Writes go by name, unchecked, if its id is not known or the API takes none for its kind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Incarnation<'a> {
    link: &'a Link,
    id: Option<ResourceId>,
}

impl<'a> Incarnation<'a> {
    pub(crate) fn new(link: &'a Link, id: Option<ResourceId>) -> Self {
        use Kind::*;
        let takes_id = matches!(
            link.kind(),
            Address | ForwardingRule | BackendService | HealthCheck | Firewall | Route | ServiceAttachment
        );
        Self { link, id: if takes_id { id } else { None } }
    }

    /// Succeeds if it is gone already, whatever has its name now.
    pub(crate) async fn delete(self, cloud: &(impl ComputeService + ?Sized)) -> Result<()> {
        let by_id = |id| cloud.delete_by_id(self.link, id);
        let read = || id_of(cloud, self.link);
        if_found(self.write(by_id, read, || cloud.delete(self.link)).await).map(drop)
    }

    /// [`Self::delete`], for a service that has only addresses.
    pub(crate) async fn delete_address(self, cloud: &(impl AddressService + ?Sized)) -> Result<()> {
        let by_id = |id| cloud.delete_address_by_id(self.link, id);
        let read = || id_of_address(cloud, self.link);
        if_found(self.write(by_id, read, || cloud.delete_address(self.link)).await).map(drop)
    }

    /// Fails with `NotFound` if it is gone, whatever has its name now.
    pub(crate) async fn update(self, cloud: &(impl ComputeService + ?Sized), update: &Update) -> Result<()> {
        let by_id = |id| cloud.update_by_id(self.link, id, update);
        self.write(by_id, || id_of(cloud, self.link), || cloud.update(self.link, update)).await
    }

    /// A 404 by id may come from a cloud that takes no ids, so the name is read before it is believed.
    async fn write<ById, Read, ByName>(
        self,
        by_id: impl FnOnce(ResourceId) -> ById,
        read: impl FnOnce() -> Read,
        by_name: impl FnOnce() -> ByName,
    ) -> Result<()>
    where
        ById: Future<Output = Result<()>>,
        Read: Future<Output = Result<Option<ResourceId>>>,
        ByName: Future<Output = Result<()>>,
    {
        if let Some(id) = self.id {
            match by_id(id).await {
                Err(error) if error.is_not_found() => expect_id(self.link, id, read().await?)?,
                written => return written,
            }
        }
        by_name().await
    }
}

pub(super) async fn id_of(cloud: &(impl ComputeService + ?Sized), link: &Link) -> Result<Option<ResourceId>> {
    cloud.get(link).await.map(|found: Resource| found.id())
}

pub(super) async fn id_of_address(
    cloud: &(impl AddressService + ?Sized),
    link: &Link,
) -> Result<Option<ResourceId>> {
    cloud.get_address(link).await.map(|found: Address| found.id)
}

/// Fails with `NotFound` if the resource under the name is another one. One that shows no id passes.
pub(super) fn expect_id(link: &Link, expected: ResourceId, found: Option<ResourceId>) -> Result<()> {
    if found.is_none_or(|found| found == expected) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::NotFound, format!("{} was deleted, and another has its name", link.describe())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compute::mock::MockCloud;

    const OURS: ResourceId = ResourceId(1);
    const SUCCESSOR: ResourceId = ResourceId(2);

    fn link() -> Link {
        "projects/demo/regions/us-central1/addresses/orders".parse().unwrap()
    }

    #[tokio::test]
    async fn a_404_by_id_leads_to_a_delete_by_name_only_if_the_name_still_has_the_id() {
        for (under_the_name, deletes_by_name, expected) in [
            (Ok(OURS), 1, Ok(())),
            (Ok(SUCCESSOR), 0, Ok(())),
            (Err(ErrorKind::NotFound), 0, Ok(())),
            (Err(ErrorKind::Denied), 0, Err(ErrorKind::Denied)),
        ] {
            let mut cloud = MockCloud::new();
            cloud
                .expect_delete_address_by_id()
                .once()
                .returning(|_, _| Err(Error::new(ErrorKind::NotFound, "")));
            cloud.expect_get_address().once().returning(move |link| match under_the_name {
                Ok(id) => Ok(Address { id: Some(id), ..Address::new(link.clone()) }),
                Err(kind) => Err(Error::new(kind, "")),
            });
            cloud.expect_delete_address().times(deletes_by_name).returning(|_| Ok(()));
            let deleted = Incarnation::new(&link(), Some(OURS)).delete_address(&cloud).await;
            assert_eq!(deleted.map_err(|error| error.kind()), expected);
        }
    }

    #[test]
    fn an_endpoint_group_goes_by_name() {
        let group = "projects/demo/zones/us-central1-a/networkEndpointGroups/web".parse().unwrap();
        assert_eq!(Incarnation::new(&group, Some(OURS)).id, None);
    }
}
