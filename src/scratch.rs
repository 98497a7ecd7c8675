//! The names and markers of a load balancer's parts, for the self-test. It makes parts by hand, and a sweep takes
//! only what is named and marked as the engine would have done it.

use crate::{
    address::{Marker, Owner, ServiceName},
    compute::{Filter, Link, Region, ResourceName, Scope},
    ilb::model::Names,
    naming::derived_name,
};

/// One load balancer or hold.
#[derive(Clone, Debug)]
pub struct PartNames {
    /// Where it is.
    pub region: Region,
    /// Whose it is.
    pub owner: Owner,
    /// Its name.
    pub name: ResourceName,
}

impl PartNames {
    /// The name of its part in `role`, such as `hc`.
    pub fn of_role(&self, role: &str) -> ResourceName {
        derived_name(&self.region, &self.name, role)
    }

    /// The two endpoint groups that it may have in a zone.
    pub fn endpoint_groups(&self, zone: &Scope, subnet: &Link) -> [Link; 2] {
        Names { region: &self.region, balancer: &self.name }.endpoint_groups(zone, subnet)
    }

    /// The description of its parts.
    pub fn part_marker(&self) -> String {
        Marker::part(&self.owner, &ServiceName::from(&self.name), &self.region, &self.name).description()
    }

    /// The description of a bare hold of its name.
    pub fn hold_marker(&self) -> String {
        Marker::hold(&self.owner, &ServiceName::from(&self.name)).description()
    }

    /// The filter with which a plan looks for its parts.
    pub fn filter(&self) -> Filter {
        Filter::mentioning([self.name.clone()])
    }
}
