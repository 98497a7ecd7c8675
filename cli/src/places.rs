//! The regions and projects that a command covers: its own, those that files name, and `--projects`.

use std::{collections::BTreeSet, path::PathBuf};

use clap::Args;
use lbaddr::{
    address::Owner,
    compute::{ProjectId, Region},
};

use crate::{
    cloud::CloudOptions,
    failure::Failure,
    fleet::{Reading, region_of},
};

#[derive(Args)]
#[group(skip)]
pub(crate) struct PlaceArgs {
    /// Also look where these load balancer files are: a file, a folder, or - for standard input; may be repeated
    #[arg(short, long)]
    pub file: Vec<PathBuf>,
    /// Also look in these projects
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    projects: Vec<ProjectId>,
}

pub(crate) struct Places {
    /// Those that the files name.
    named: BTreeSet<Region>,
    more_projects: Vec<ProjectId>,
    /// Those of the command and of the files.
    pub owners: BTreeSet<Owner>,
}

impl PlaceArgs {
    pub(crate) async fn read(&self, cloud: &CloudOptions) -> Result<Places, Failure> {
        let mut reading = Reading::of(&self.file, cloud, None).await?;
        reading.refuse_empty(&self.file);
        reading.check()?;
        let named = reading.entries.iter().map(|entry| region_of(entry, cloud));
        let mut places = Places::new(named.collect::<Result<_, _>>()?, &self.projects);
        places.owners.extend(reading.entries.iter().filter_map(|entry| entry.spec.owner().cloned()));
        places.owners.extend(cloud.given_owner()?);
        Ok(places)
    }

    pub(crate) fn has_projects(&self) -> bool {
        !self.projects.is_empty()
    }
}

impl Places {
    pub(crate) fn new(named: BTreeSet<Region>, more_projects: &[ProjectId]) -> Self {
        Self { named, more_projects: more_projects.into(), owners: BTreeSet::new() }
    }

    /// The command's own region comes first. A further project is covered in all the regions that the others are.
    pub(crate) fn regions(&self, cloud: &CloudOptions) -> Result<Vec<Region>, Failure> {
        let own = self.unless_files_say(cloud.region())?;
        let mut others = self.named.clone();
        for region in self.named.iter().chain(&own) {
            let elsewhere = |project: &ProjectId| Region::new(project.clone(), region.name().clone());
            others.extend(self.more_projects.iter().map(elsewhere));
        }
        others.retain(|region| Some(region) != own.as_ref());
        Ok(own.into_iter().chain(others).collect())
    }

    pub(crate) fn projects(&self, cloud: &CloudOptions) -> Result<BTreeSet<ProjectId>, Failure> {
        let named = self.named.iter().map(Region::project).chain(&self.more_projects);
        Ok(named.cloned().chain(self.unless_files_say(cloud.project())?).collect())
    }

    /// The command needs no place of its own if its files have theirs.
    fn unless_files_say<T>(&self, own: Result<T, Failure>) -> Result<Option<T>, Failure> {
        if self.named.is_empty() { own.map(Some) } else { Ok(own.ok()) }
    }
}
