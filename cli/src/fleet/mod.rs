//! The load balancers that `-f` names, each in its region.

mod defaults;
mod folders;
mod mistake;
mod naming;
mod reading;

use std::{collections::BTreeMap, path::PathBuf};

use lbaddr::{address::Owner, compute::Region, ilb::Spec};

pub(crate) use self::{
    mistake::Mistake,
    naming::{Naming, Subject},
    reading::{Entry, Reading, is_handover},
};
use crate::{
    cloud::{CloudOptions, no_owner},
    failure::Failure,
};

/// The help of `-f`.
pub(crate) const FILE_HELP: &str =
    "A load balancer file, a folder of them, or - for standard input; may be repeated";

/// One owner's load balancers.
pub(crate) struct Fleet {
    pub owner: Owner,
    /// Whether the flag or every entry names the owner. A variable is too easily left over to delete by.
    pub is_owner_written: bool,
    pub regions: BTreeMap<Region, Vec<Spec>>,
    pub naming: Naming,
}

impl Fleet {
    /// Fails, having reported every mistake, unless all of the input is right.
    pub(crate) async fn read(paths: &[PathBuf], cloud: &CloudOptions) -> Result<Self, Failure> {
        let mut reading = Reading::of(paths, cloud, cloud.named_owner()?).await?;
        reading.refuse_empty(paths);
        Self::of(reading, cloud)
    }

    pub(crate) fn of(reading: Reading, cloud: &CloudOptions) -> Result<Self, Failure> {
        reading.check()?;
        let entries = reading.entries;
        let owner = only_owner(&entries, cloud)?;
        let are_all_keyed = !entries.is_empty() && entries.iter().all(|entry| entry.spec.owner().is_some());
        let mut regions: BTreeMap<Region, Vec<Spec>> = BTreeMap::new();
        for entry in entries {
            regions.entry(region_of(&entry, cloud)?).or_default().push(entry.spec);
        }
        Ok(Self::new(owner, cloud.owner.is_some() || are_all_keyed, regions))
    }

    pub(crate) fn new(owner: Owner, is_owner_written: bool, regions: BTreeMap<Region, Vec<Spec>>) -> Self {
        let names_places =
            regions.values().flatten().any(|spec| spec.project().is_some() || spec.region().is_some());
        Self { owner, is_owner_written, naming: Naming::new(regions.keys(), names_places), regions }
    }

    /// By region, and then in the order of the input.
    pub(crate) fn specs(&self) -> impl Iterator<Item = (&Region, &Spec)> {
        self.regions.iter().flat_map(|(region, specs)| specs.iter().map(move |spec| (region, spec)))
    }

    /// In the order of [`Self::specs`].
    pub(crate) fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.specs().map(|(region, spec)| self.naming.subject(region, spec.id().name()))
    }
}

pub(crate) fn region_of(entry: &Entry, cloud: &CloudOptions) -> Result<Region, Failure> {
    let project = entry.project.clone().map_or_else(|| cloud.project(), Ok)?;
    Ok(Region::new(project, entry.region.clone().map_or_else(|| cloud.region_name(), Ok)?))
}

fn only_owner(entries: &[Entry], cloud: &CloudOptions) -> Result<Owner, Failure> {
    let given = cloud.given_owner()?;
    let owner_of = |entry: &Entry| {
        let ways =
            "pass --owner NAME, set LBADDR_OWNER, or write `owner: NAME` in the entry or in _defaults.yaml";
        let missing = || no_owner(ways).about(format_args!("{entry}: {}", entry.spec.id().name()));
        entry.spec.owner().or(given.as_ref()).cloned().ok_or_else(missing)
    };
    let Some((first, rest)) = entries.split_first() else { return cloud.owner() };
    let owner = owner_of(first)?;
    for entry in rest {
        let other = owner_of(entry)?;
        if other != owner {
            let cause = format!("{first} is for owner {owner:?}, and {entry} for {other:?}");
            return Err(
                Failure::usage(cause).hint("a command works for one owner, so run it on each owner's files")
            );
        }
    }
    Ok(owner)
}
