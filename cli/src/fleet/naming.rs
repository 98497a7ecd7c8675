//! Names a load balancer with as much of its place as it takes to tell it from the others.

use std::fmt;

use lbaddr::compute::{ProjectId, Region, ResourceName};
use serde::Serialize;

#[derive(Clone)]
pub(crate) struct Naming {
    /// The input's regions.
    regions: Vec<Region>,
    /// Whether any entry has `project` or `region`.
    names_places: bool,
}

impl Naming {
    pub(crate) fn new<'a>(regions: impl IntoIterator<Item = &'a Region>, names_places: bool) -> Self {
        Self { regions: regions.into_iter().cloned().collect(), names_places }
    }

    /// `NAME`, `REGION/NAME` or `PROJECT/REGION/NAME`.
    pub(crate) fn label(&self, region: &Region, name: impl fmt::Display) -> String {
        if self.is_only(region) {
            name.to_string()
        } else if self.regions.iter().all(|other| other.project() == region.project()) {
            format!("{}/{name}", region.name())
        } else {
            format!("{}/{}/{name}", region.project(), region.name())
        }
    }

    pub(crate) fn subject(&self, region: &Region, name: &ResourceName) -> Subject {
        let place = || Place { project: region.project().clone(), region: region.name().clone() };
        Subject {
            name: name.clone(),
            label: self.label(region, name),
            place: (self.names_places || !self.is_only(region)).then(place),
        }
    }

    fn is_only(&self, region: &Region) -> bool {
        self.regions.iter().all(|other| other == region)
    }
}

/// Which load balancer a result is about. It prints as its label, and adds its place to a JSON object.
#[derive(Serialize)]
pub(crate) struct Subject {
    #[serde(skip)]
    pub name: ResourceName,
    #[serde(skip)]
    label: String,
    #[serde(flatten)]
    place: Option<Place>,
}

#[derive(Serialize)]
struct Place {
    project: ProjectId,
    region: ResourceName,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
