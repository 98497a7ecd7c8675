//! Keeps an address that is given up reserved for a while, in case that was an accident.

use super::{change::Changes, write::Write};
use crate::{
    address::{CLUSTER_LABEL, UNUSED_LABEL, unused_since},
    compute::Link,
    ilb::{
        model::{LabelEdit, Request},
        spec::RETAIN_LABEL,
    },
};

/// Turns each release into a label that starts the request's grace period, and drops it until that is over.
pub(super) fn postpone_releases(changes: &mut Changes, request: &Request<'_>) {
    let Some(cluster) = request.cluster.as_ref().filter(|cluster| !cluster.grace.period.is_zero()) else {
        return;
    };
    let grace = cluster.grace;
    let reserves = changes.0.iter().filter(|change| matches!(change.write, Write::Reserve { .. }));
    let names_needed: Vec<Link> = reserves.map(|change| change.link.clone()).collect();
    changes.0.retain_mut(|change| {
        let Write::Release { seen, .. } = &change.write else { return true };
        if names_needed.contains(&change.link) {
            return true;
        }
        if let Some(since) = unused_since(seen) {
            return grace.left(since).is_zero();
        }
        let mut edit = LabelEdit::setting([(UNUSED_LABEL.into(), grace.now.as_millisecond().to_string())]);
        edit.remove.insert(RETAIN_LABEL.into());
        edit.set.insert(CLUSTER_LABEL.into(), cluster.id.to_string());
        change.write = Write::Label(edit);
        true
    });
}
