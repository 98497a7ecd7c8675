//! Calls that must succeed.

use lbaddr::compute::{ComputeService, Filter, Link, Resource, Update};

use super::Run;
use crate::ResourceType;

pub(super) struct Checks<'a, S: ?Sized> {
    pub run: &'a Run,
    pub service: &'a S,
}

impl<S: ComputeService + ?Sized> Checks<'_, S> {
    pub(super) async fn read<T: ResourceType>(&self, link: &Link) -> T {
        let resource = self.service.get(link).await.unwrap_or_else(|error| panic!("reading {link}: {error}"));
        T::of(&resource).unwrap_or_else(|| panic!("{link} reads as {resource:?}")).clone()
    }

    /// Inserts a resource, and checks that it is read and listed.
    pub(super) async fn create<T: ResourceType>(&self, resource: T) -> T {
        let resource: Resource = resource.into();
        let link = resource.link();
        self.service.insert(&resource).await.unwrap_or_else(|error| panic!("creating {link}: {error}"));
        let region = lbaddr::compute::Region::new(link.project().clone(), self.run.region.name().clone());
        let filter = Filter::all().prefix(self.run.prefix.clone());
        let listed = self.service.list(link.kind(), &region, &filter).await.expect("listing");
        assert_eq!(listed.iter().filter(|each| each.link() == link).count(), 1, "{link} must be listed once");
        self.read(link).await
    }

    pub(super) async fn update(&self, link: &Link, update: Update) {
        self.service.update(link, &update).await.unwrap_or_else(|error| panic!("updating {link}: {error}"));
    }
}
