//! Reads the target of a write whose outcome is unknown. What a read cannot prove stays unknown.

use std::net::IpAddr;

use super::{
    Client,
    write::{OperationState, Target, WriteError},
};
use crate::compute::{AddressStatus, ComputeService, Error, Resource, ResourceId, Result, Update};

pub(super) async fn insert(
    client: &Client,
    sent: &Resource,
    failed: WriteError,
) -> Result<Option<ResourceId>> {
    // A resource can be read while its insert still runs, and may yet fail.
    if !failed.error.is_outcome_unknown() || failed.state == OperationState::StillRunning {
        return Err(failed.error);
    }
    match (client.get(sent.link()).await, failed.state) {
        (Ok(Resource::Address(found)), _) if found.status == Some(AddressStatus::Reserving) => {
            Err(failed.error)
        }
        (Ok(found), OperationState::Accepted(Some(id))) => {
            (found.id() == Some(id)).then_some(Some(id)).ok_or(failed.error)
        }
        // An equal insert of someone else's looks the same, so the id is not claimed.
        (Ok(found), _) if is_made_from(&found, sent) => Ok(None),
        _ => Err(failed.error),
    }
}

/// The description holds the marker. With none, nothing tells our resource from one that was there before.
fn is_made_from(found: &Resource, sent: &Resource) -> bool {
    let same_marker = !sent.description().is_empty() && found.description() == sent.description();
    same_marker && ip_of(sent).is_none_or(|ip| ip_of(found) == Some(ip))
}

fn ip_of(resource: &Resource) -> Option<IpAddr> {
    match resource {
        Resource::Address(address) => address.ip,
        Resource::ForwardingRule(rule) => rule.ip,
        _ => None,
    }
}

pub(super) async fn update(client: &Client, target: Target<'_>, update: &Update, error: Error) -> Result<()> {
    let has_landed = error.is_outcome_unknown()
        && match update.membership() {
            Some((endpoints, are_members)) => client.list_endpoints(target.link).await.is_ok_and(|members| {
                endpoints.iter().all(|endpoint| members.contains(endpoint) == are_members)
            }),
            None => {
                client.get(target.link).await.is_ok_and(|found| target.is(&found) && update.shows_in(&found))
            }
        };
    if has_landed { Ok(()) } else { Err(error) }
}

pub(super) async fn delete(client: &Client, target: Target<'_>, error: Error) -> Result<()> {
    let is_gone = error.is_outcome_unknown()
        && match client.get(target.link).await {
            Ok(found) => !target.is(&found),
            Err(read) => read.is_not_found(),
        };
    if is_gone { Ok(()) } else { Err(error) }
}
