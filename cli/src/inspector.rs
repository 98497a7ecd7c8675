//! What `who`, `ilb list` and `ilb status` share.

use lbaddr::{
    audit::Origin,
    compute::{ProjectId, Region},
    diagnosis::Inspector,
};

use crate::{failure::Failure, options::Options};

/// An alert does not name a region, so only the flag narrows the search, and gcloud's default does not.
pub(crate) fn inspector(options: &Options, project: ProjectId) -> Result<Inspector, Failure> {
    let inspector = Inspector::new(options.cloud.client()?, project);
    let inspector = options.cloud.region.iter().cloned().fold(inspector, Inspector::region);
    Ok(options.cloud.endpoint.iter().cloned().fold(inspector, Inspector::commands_endpoint))
}

pub(crate) fn inspector_of(options: &Options, region: &Region) -> Result<Inspector, Failure> {
    Ok(inspector(options, region.project().clone())?.region(region.name().clone()))
}

/// The cells OWNER and SERVICE of a table.
pub(crate) fn owner_and_service(origin: &Origin) -> (String, String) {
    let owner = match origin {
        Origin::Lbaddr { owner, .. } => owner.as_str(),
        Origin::Kubernetes { .. } => "(Kubernetes)",
        _ => "(user)",
    };
    (owner.into(), shortened(origin.service().unwrap_or("-")))
}

/// Other people's text, cut to fit a cell.
pub(crate) fn shortened(text: &str) -> String {
    const WIDTH: usize = 60;
    match text.char_indices().nth(WIDTH) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
