//! What holds, deletes, prunes and sweeps spare when no flag is passed.

mod adoption;
mod fields;
mod findings;
mod growth;
mod holds;
mod imported_referrers;
mod own_referrers;
mod referrers;
mod transfers;

use std::sync::Arc;

use lbaddr::{
    audit::{Error, Item, Outcome, Prune, Pruner, Reason, Selection, Sweep},
    ilb::Spec,
};
use lbaddr_fakes::FakeCloud;

use crate::{audit_support::sweeper, support::parse};

const OWNER: &str = "team";

fn entry(keys: &str) -> Spec {
    let backends =
        if keys.contains("backends") { "" } else { ", backends: {instances: [us-central1-a/vm-1]}" };
    Spec::parse(format!("{{{keys}{backends}}}").as_bytes()).unwrap().remove(0)
}

/// What `apply --prune --replace` does after it has applied a file that has only another entry.
async fn prune(cloud: &FakeCloud) -> Result<Prune, Error> {
    let wanted = [(cloud.region(), entry("name: other, ports: [80]"))];
    let pruner = Pruner::new(Arc::new(cloud.clone()), parse(OWNER), wanted)?;
    pruner.run(&pruner.plan().await?).await
}

async fn sweep(cloud: &FakeCloud) -> Result<Sweep, Error> {
    let sweeper = sweeper(cloud, OWNER);
    sweeper.run(&Selection::All, &sweeper.plan(&Selection::All).await?).await
}

#[track_caller]
fn assert_all_in_use(items: &[Item], words: &str) {
    assert!(!items.is_empty());
    for item in items {
        let is_it = matches!(&item.outcome, Outcome::Spared { reason: Reason::InUse, detail, .. } if detail.contains(words));
        assert!(is_it, "{item:?}");
    }
}
