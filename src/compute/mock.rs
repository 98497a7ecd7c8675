//! An `AddressService` whose calls a unit test scripts.

use async_trait::async_trait;

use super::{Address, AddressService, Filter, ForwardingRule, Link, Region, ResourceId, Result, Subnetwork};

mockall::mock! {
    pub(crate) Cloud {}

    #[async_trait]
    impl AddressService for Cloud {
        async fn get_address(&self, address: &Link) -> Result<Address>;
        async fn list_addresses(&self, region: &Region, filter: &Filter) -> Result<Vec<Address>>;
        async fn insert_address(&self, address: &Address) -> Result<Option<ResourceId>>;
        async fn delete_address(&self, address: &Link) -> Result<()>;
        async fn delete_address_by_id(&self, address: &Link, id: ResourceId) -> Result<()>;
        async fn get_subnetwork(&self, subnetwork: &Link) -> Result<Subnetwork>;
        async fn get_forwarding_rule(&self, rule: &Link) -> Result<ForwardingRule>;
    }
}
