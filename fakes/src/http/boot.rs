//! What clients read as they make a VM. None of it is stored: no VM boots here.

use lbaddr::compute::{Kind, Link, ProjectId, Scope};
use serde_json::{Value, json};

use crate::{
    error::{ApiError, Result},
    model::{World, url},
};

pub(super) enum Part {
    /// Every image of a public project such as `debian-cloud` exists, and is a family of its own.
    Image(Link),
    ImageFamilyView(Link),
    /// Every machine type and disk type exists.
    Type(Link),
    /// Each VM has a boot disk with its own name.
    Disk(Link),
}

impl Part {
    /// `path` is what follows the scope.
    pub(super) fn at(project: &ProjectId, scope: &Scope, path: &[&str]) -> Option<Self> {
        let link = |scope: &Scope, kind: &str, name: &str| {
            Some(Link::new(project.clone(), scope.clone(), kind.into(), name.parse().ok()?))
        };
        let image = |name| {
            if project.as_str().ends_with("-cloud") { link(&Scope::Global, "images", name) } else { None }
        };
        match (scope, path) {
            (Scope::Global, ["images", name] | ["images", "family", name]) => image(name).map(Self::Image),
            (Scope::Zone(_), ["imageFamilyViews", name]) => image(name).map(Self::ImageFamilyView),
            (Scope::Zone(_), [kind @ ("machineTypes" | "diskTypes"), name]) => {
                link(scope, kind, name).map(Self::Type)
            }
            (Scope::Zone(_), ["disks", name]) => link(scope, "disks", name).map(Self::Disk),
            _ => None,
        }
    }
}

pub(super) fn get(world: &World, part: &Part) -> Result<Value> {
    let image = |link: &Link| json!({ "name": link.name(), "selfLink": link, "family": link.name(), "status": "READY", "diskSizeGb": "10" });
    Ok(match part {
        Part::Image(link) => image(link),
        Part::ImageFamilyView(link) => json!({ "image": image(link) }),
        Part::Type(link) => json!({ "name": link.name(), "selfLink": link }),
        Part::Disk(link) => {
            let vm =
                Link::new(link.project().clone(), link.scope().clone(), Kind::Instance, link.name().clone());
            let asked = &world.get(&vm).map_err(|_| ApiError::not_found(link))?.document["disks"][0]["initializeParams"];
            let image = asked["sourceImage"]
                .as_str()
                .and_then(|image| image.replace("/family/", "/").parse::<Link>().ok());
            let standard =
                url(format_args!("projects/{}/{}/diskTypes/pd-standard", link.project(), link.scope()));
            json!({
                "name": link.name(),
                "selfLink": link,
                "users": [vm],
                "sourceImage": image,
                "sizeGb": asked["diskSizeGb"].as_str().unwrap_or("10"),
                "type": asked["diskType"].as_str().unwrap_or(&standard),
            })
        }
    })
}
