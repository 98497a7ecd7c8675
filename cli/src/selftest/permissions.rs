//! The permissions that each command needs. A test holds the manual's table equal to this one.

use std::collections::BTreeSet;

use lbaddr::compute::{Client, ProjectId, Result};
use serde::Serialize;

pub(super) const SELFTEST: &str = "selftest --yes";

/// What a self-test needs for a route. Without these it leaves routes out.
pub(super) const FOR_A_ROUTE: &[&str] = &["routes.create", "routes.get", "routes.delete"];

/// The same for a service attachment.
pub(super) const FOR_AN_ATTACHMENT: &[&str] = &[
    "serviceAttachments.create",
    "serviceAttachments.get",
    "serviceAttachments.update",
    "serviceAttachments.delete",
];

/// The same for an endpoint that connects to one.
pub(super) const FOR_AN_ENDPOINT: &[&str] = &["forwardingRules.pscCreate", "forwardingRules.pscDelete"];

/// The collections of a load balancer's parts.
const PARTS: &[&str] = &[
    "addresses",
    "forwardingRules",
    "regionBackendServices",
    "regionHealthChecks",
    "networkEndpointGroups",
    "firewalls",
];

struct Row {
    /// Or a flag or a key, which needs these besides its command's.
    commands: &'static [&'static str],
    /// The first command of an earlier row, whose permissions are needed too.
    includes: Option<&'static str>,
    /// Each verb on each collection.
    adds: &'static [(&'static [&'static str], &'static [&'static str])],
}

const TABLE: &[Row] = &[
    Row { commands: &["list"], includes: None, adds: &[(&["addresses"], &["list"])] },
    Row {
        commands: &["release"],
        includes: None,
        adds: &[
            (&["addresses"], &["list", "get", "delete", "deleteInternal", "setLabels"]),
            (&["forwardingRules", "regionHealthChecks"], &["list", "get"]),
            (&["routes", "globalOperations"], &["list"]),
            (&["regionOperations"], &["get"]),
        ],
    },
    Row {
        commands: &["hold"],
        includes: Some("release"),
        adds: &[(&["addresses"], &["create", "createInternal"]), (&["subnetworks"], &["get", "use"])],
    },
    Row {
        commands: &["audit"],
        includes: None,
        adds: &[
            (PARTS, &["list"]),
            (&["instances", "instanceGroups", "subnetworks"], &["list"]),
            (&["regions", "projects"], &["get"]),
        ],
    },
    Row {
        commands: &["ilb plan", "ilb export"],
        includes: None,
        adds: &[
            (PARTS, &["list", "get"]),
            (&["instances", "instanceGroups", "routes", "serviceAttachments"], &["list"]),
            (&["subnetworks"], &["get"]),
        ],
    },
    Row {
        commands: &["ilb status", "ilb list", "ilb import", "who"],
        includes: Some("ilb plan"),
        adds: &[(&["subnetworks"], &["list"]), (&["healthChecks"], &["get"])],
    },
    Row {
        commands: &["ilb delete", "sweep"],
        includes: Some("ilb plan"),
        adds: &[
            (PARTS, &["delete"]),
            (&["addresses"], &["deleteInternal"]),
            (&["addresses", "forwardingRules"], &["setLabels"]),
            (&["networks"], &["updatePolicy"]),
            (&["instances"], &["use"]),
            (&["regionOperations", "zoneOperations", "globalOperations"], &["get"]),
            (&["globalOperations"], &["list"]),
        ],
    },
    Row {
        commands: &["ilb apply", "ilb abandon"],
        includes: Some("ilb delete"),
        adds: &[
            (PARTS, &["create"]),
            (&["forwardingRules", "regionBackendServices", "regionHealthChecks", "firewalls"], &["update"]),
            (&["addresses"], &["createInternal", "useInternal"]),
            (
                &[
                    "regionBackendServices",
                    "networkEndpointGroups",
                    "networks",
                    "subnetworks",
                    "instanceGroups",
                ],
                &["use"],
            ),
            (&["regionHealthChecks"], &["useReadOnly"]),
            (&["networkEndpointGroups"], &["attachNetworkEndpoints", "detachNetworkEndpoints"]),
        ],
    },
    Row {
        commands: &["--prune"],
        includes: None,
        adds: &[(&["healthChecks", "backendServices"], &["list"])],
    },
    Row { commands: &["routes"], includes: None, adds: &[(&["routes"], &["get", "create", "delete"])] },
    Row {
        commands: &["publish"],
        includes: None,
        adds: &[(&["serviceAttachments"], &["get", "create", "update", "delete"])],
    },
    Row {
        commands: &["controller"],
        includes: Some("ilb apply"),
        adds: &[(&["healthChecks"], &["get", "delete"]), (&["backendServices", "subnetworks"], &["list"])],
    },
    Row {
        commands: &["migrate"],
        includes: Some("ilb plan"),
        adds: &[
            (&["healthChecks", "regionOperations"], &["get"]),
            (&["addresses"], &["create", "createInternal"]),
            (&["subnetworks"], &["use"]),
        ],
    },
    Row { commands: &[SELFTEST], includes: Some("ilb apply"), adds: &[(&["regions", "projects"], &["get"])] },
];

/// What some commands need, and what of that the caller lacks.
#[derive(Serialize)]
pub(super) struct Access {
    pub commands: &'static [&'static str],
    pub needs: BTreeSet<String>,
    pub missing: BTreeSet<String>,
}

impl Row {
    fn needs(&self) -> BTreeSet<String> {
        let included = TABLE.iter().find(|row| Some(row.commands[0]) == self.includes);
        let mut needs = included.map(Self::needs).unwrap_or_default();
        for (collections, verbs) in self.adds {
            for collection in *collections {
                needs.extend(verbs.iter().map(|verb| format!("compute.{collection}.{verb}")));
            }
        }
        needs
    }
}

/// The project of the load balancers, and that of their network, which differ in a Shared VPC.
#[derive(Clone, Copy)]
pub(super) struct Projects<'a> {
    pub own: &'a ProjectId,
    pub host: &'a ProjectId,
}

/// Whether the caller has all of `permissions`, which lack their prefix.
pub(super) async fn has(client: &Client, projects: Projects<'_>, permissions: &[&str]) -> Result<bool> {
    let asked = permissions.iter().map(|name| format!("compute.{name}")).collect();
    Ok(missing(client, projects, asked).await?.is_empty())
}

pub(super) async fn test(client: &Client, projects: Projects<'_>) -> Result<Vec<Access>> {
    let missing = missing(client, projects, TABLE.iter().flat_map(Row::needs).collect()).await?;
    let access =
        |row: &Row| Access { commands: row.commands, missing: &row.needs() & &missing, needs: row.needs() };
    Ok(TABLE.iter().map(access).collect())
}

async fn missing(
    client: &Client,
    projects: Projects<'_>,
    asked: BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let names = Vec::from_iter(asked.iter().cloned());
    let own = client.test_permissions(projects.own, &names).await?;
    if projects.host == projects.own {
        return Ok(&asked - &own);
    }
    let hosts = client.test_permissions(projects.host, &names).await?;
    let is_granted = |name: &String| match name.split('.').nth(1) {
        Some("subnetworks" | "networks" | "firewalls" | "routes") => hosts.contains(name),
        Some("globalOperations") => hosts.contains(name) && own.contains(name),
        _ => own.contains(name),
    };
    Ok(asked.into_iter().filter(|name| !is_granted(name)).collect())
}
