//! The load balancers that `-f` names, each in its region.

mod folders;
mod naming;
mod reading;

use std::{collections::BTreeMap, path::PathBuf};

use lbaddr::{compute::Region, ilb::Spec};

pub(crate) use self::{
    naming::{Naming, Subject},
    reading::Reading,
};
use crate::{cloud::CloudOptions, failure::Failure};

/// The help of `-f`.
pub(crate) const FILE_HELP: &str =
    "A load balancer file, a folder of them, or - for standard input; may be repeated";

pub(crate) struct Fleet {
    pub regions: BTreeMap<Region, Vec<Spec>>,
    pub naming: Naming,
}

impl Fleet {
    /// Fails, having reported every mistake, unless all of the input is right.
    pub(crate) async fn read(paths: &[PathBuf], cloud: &CloudOptions) -> Result<Self, Failure> {
        // A default that is missing or wrong matters only to an entry that needs it.
        let (project, region) = (cloud.project(), cloud.region_name());
        let reading = Reading::of(paths, project.clone().ok(), region.clone().ok()).await?;
        reading.check()?;
        let names_places =
            reading.specs.iter().any(|spec| spec.project().is_some() || spec.region().is_some());
        let mut regions: BTreeMap<Region, Vec<Spec>> = BTreeMap::new();
        for spec in reading.specs {
            let project = spec.project().cloned().map_or_else(|| project.clone(), Ok)?;
            let region = spec.region().cloned().map_or_else(|| region.clone(), Ok)?;
            regions.entry(Region::new(project, region)).or_default().push(spec);
        }
        Ok(Self { naming: Naming::new(regions.keys(), names_places), regions })
    }
}
