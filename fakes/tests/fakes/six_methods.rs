//! An `AddressService` as the manual has users write one.

use lbaddr::compute::{
    self, Address, AddressService, Filter, ForwardingRule, Link, Region, ResourceId, Subnetwork,
};
use lbaddr_fakes::FakeCloud;

/// A user's own service, with only the required methods.
pub(crate) struct SixMethods(pub FakeCloud);

#[lbaddr::async_trait]
impl AddressService for SixMethods {
    async fn get_address(&self, address: &Link) -> compute::Result<Address> {
        self.0.get_address(address).await
    }

    async fn list_addresses(&self, region: &Region, filter: &Filter) -> compute::Result<Vec<Address>> {
        self.0.list_addresses(region, filter).await
    }

    async fn insert_address(&self, address: &Address) -> compute::Result<Option<ResourceId>> {
        self.0.insert_address(address).await
    }

    async fn delete_address(&self, address: &Link) -> compute::Result<()> {
        self.0.delete_address(address).await
    }

    async fn get_subnetwork(&self, subnetwork: &Link) -> compute::Result<Subnetwork> {
        self.0.get_subnetwork(subnetwork).await
    }

    async fn get_forwarding_rule(&self, rule: &Link) -> compute::Result<ForwardingRule> {
        self.0.get_forwarding_rule(rule).await
    }
}
