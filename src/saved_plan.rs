//! A reviewed plan as a file. It holds its input, so that it can be applied with no other file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    address::Owner,
    audit::prune::candidates::Candidate,
    compute::{ProjectId, Region, ResourceName},
    ilb::{
        Spec,
        plan::{Approval, Approvals},
        spec::{Defaults, Expansion},
    },
    text::excerpt,
};

const FORMAT: &str = "lbaddr plan";
const VERSION: u64 = 1;

/// One owner's specs, what was planned for each, and what a prune was to delete.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the type's own text explains the fields")]
pub struct SavedPlan {
    pub owner: Owner,
    pub specs: BTreeMap<Region, Vec<Spec>>,
    pub approvals: Approvals,
    pub prunes: Vec<Candidate>,
}

/// Why a saved plan cannot be read or written. It completes "the plan …".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum SavedPlanError {
    #[error("is not a file that `lbaddr ilb plan --out` wrote")]
    NotAPlan,
    #[error("has format {0}, and this lbaddr reads only format {VERSION}")]
    OtherVersion(u64),
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("is larger than {} MiB", SavedPlan::MAX_BYTES >> 20)]
    TooLarge,
    #[error("cannot hold load balancer {0}, which has no plan or a setting that no file can say")]
    CannotHold(ResourceName),
}

/// What every version of the file has.
#[derive(Deserialize)]
struct Header {
    format: Option<String>,
    version: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: String,
    version: u64,
    /// Of the content as compact JSON. It shows an accident, and is no signature.
    sha256: String,
    content: Content,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Content {
    owner: String,
    balancers: Vec<Balancer>,
    prunes: Vec<Candidate>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Balancer {
    project: ProjectId,
    region: ResourceName,
    /// As YAML, with its folder's defaults written out.
    entry: String,
    plan: Approval,
}

impl SavedPlan {
    /// The largest file that is read or written.
    pub const MAX_BYTES: usize = 64 << 20;

    /// # Errors
    /// If it is too large, or a spec has no approval or would not read back the same.
    pub fn to_bytes(&self) -> Result<Vec<u8>, SavedPlanError> {
        let mut balancers = Vec::new();
        for (region, specs) in &self.specs {
            for spec in specs {
                let (name, entry) = (spec.id().name(), spec.to_yaml());
                let reads_back =
                    Spec::parse(entry.as_bytes()).is_ok_and(|read| read == std::slice::from_ref(spec));
                let plan = match self.approvals.0.get(&(region.clone(), name.clone())) {
                    Some(plan) if reads_back => plan.clone(),
                    _ => return Err(SavedPlanError::CannotHold(name.clone())),
                };
                balancers.push(Balancer {
                    project: region.project().clone(),
                    region: region.name().clone(),
                    entry,
                    plan,
                });
            }
        }
        let content = Content { owner: self.owner.to_string(), balancers, prunes: self.prunes.clone() };
        let file = File { format: FORMAT.into(), version: VERSION, sha256: checksum(&content), content };
        let mut bytes = json(&file);
        bytes.push(b'\n');
        if bytes.len() > Self::MAX_BYTES { Err(SavedPlanError::TooLarge) } else { Ok(bytes) }
    }

    /// # Errors
    /// If the bytes are anything but a whole plan of this version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, SavedPlanError> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(SavedPlanError::TooLarge);
        }
        check_header(bytes)?;
        let File { sha256, content, .. } = serde_json::from_slice(bytes).map_err(damaged)?;
        let is_intact = sha256 == checksum(&content);
        let plan = Self::of(content)?;
        if is_intact { Ok(plan) } else { Err(damaged("its checksum does not match")) }
    }

    fn of(Content { owner, balancers, prunes }: Content) -> Result<Self, SavedPlanError> {
        let (mut specs, mut approvals) = (BTreeMap::<_, Vec<Spec>>::new(), Approvals::default());
        let mut expansion = Expansion::default();
        for Balancer { project, region, entry, plan } in balancers {
            let file = Defaults::default().read(entry.as_bytes(), &mut expansion);
            file.mistakes().first().map_or(Ok(()), |mistake| Err(damaged(mistake)))?;
            let Ok([(_, spec)]) = <[_; 1]>::try_from(Vec::from_iter(file.into_specs())) else {
                return Err(damaged("an entry is not one load balancer"));
            };
            let (region, name) = (Region::new(project, region), spec.id().name().clone());
            if approvals.0.insert((region.clone(), name.clone()), plan).is_some() {
                return Err(damaged(format_args!("it has load balancer {name} twice")));
            }
            specs.entry(region).or_default().push(spec);
        }
        Ok(Self { owner: owner.parse().map_err(damaged)?, specs, approvals, prunes })
    }
}

fn check_header(bytes: &[u8]) -> Result<(), SavedPlanError> {
    match serde_json::from_slice(bytes) {
        Ok(Header { format: Some(format), version: Some(version) }) if format == FORMAT => {
            if version == VERSION { Ok(()) } else { Err(SavedPlanError::OtherVersion(version)) }
        }
        Err(error) if bytes.starts_with(format!(r#"{{"format":"{FORMAT}""#).as_bytes()) => {
            Err(damaged(error))
        }
        _ => Err(SavedPlanError::NotAPlan),
    }
}

fn damaged(cause: impl ToString) -> SavedPlanError {
    SavedPlanError::Damaged(excerpt(cause))
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("text, numbers and lists under fixed keys always serialize")
}

fn checksum(content: &Content) -> String {
    hex::encode(Sha256::digest(json(content)))
}
