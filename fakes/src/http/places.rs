//! Projects, regions and zones. All exist; the listings show those that are in use.

use std::collections::BTreeSet;

use lbaddr::compute::{ProjectId, Scope};
use serde_json::{Value, json};

use crate::{
    model::{World, region_of, url},
    sample,
};

/// The first region and each one that the project uses, with zones a, b and c and any other that it uses.
pub(super) fn in_use(world: &World, project: &ProjectId) -> BTreeSet<Scope> {
    let mut places: BTreeSet<Scope> =
        world.scopes_in(project).filter(|scope| *scope != Scope::Global).collect();
    let regions: Vec<_> =
        places.iter().filter_map(region_of).chain([sample::region().name().clone()]).collect();
    for region in regions {
        places.extend(
            ["a", "b", "c"]
                .iter()
                .filter_map(|zone| format!("{region}-{zone}").parse().ok())
                .map(Scope::Zone),
        );
        places.insert(Scope::Region(region));
    }
    places
}

pub(super) fn project(world: &World, project: &ProjectId) -> Value {
    let link = url(format_args!("projects/{project}"));
    json!({ "kind": "compute#project", "name": project, "selfLink": link, "quotas": world.quotas(project, None) })
}

pub(super) fn place(world: &World, project: &ProjectId, scope: &Scope) -> Value {
    let link = |scope: &Scope| url(format_args!("projects/{project}/{scope}"));
    let mut place = match scope {
        Scope::Region(name) => {
            let is_its_zone = |zone: &&Scope| *zone != scope && region_of(zone).as_ref() == Some(name);
            let zones: Vec<String> = in_use(world, project).iter().filter(is_its_zone).map(link).collect();
            let quotas = world.quotas(project, Some(name));
            json!({ "kind": "compute#region", "name": name, "zones": zones, "quotas": quotas })
        }
        Scope::Zone(name) => {
            let region = region_of(scope).map(|region| link(&Scope::Region(region)));
            json!({ "kind": "compute#zone", "name": name, "region": region })
        }
        Scope::Global => json!({}),
    };
    place["selfLink"] = link(scope).into();
    place["status"] = "UP".into();
    place
}

/// `collection` is `regions` or `zones`.
pub(super) fn list(world: &World, project: &ProjectId, collection: &str) -> Value {
    let places = in_use(world, project).into_iter().filter(|scope| scope.to_string().starts_with(collection));
    let items: Vec<Value> = places.map(|scope| place(world, project, &scope)).collect();
    json!({ "kind": format!("compute#{}List", collection.trim_end_matches('s')), "items": items })
}
