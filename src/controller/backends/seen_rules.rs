//! The forwarding rules that a leader has read or made, so that naming them on a Service costs no request.

use std::{
    collections::{HashMap, HashSet},
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::compute::{ForwardingRule, Link, Resource};

#[derive(Default)]
pub(crate) struct SeenRules(Mutex<HashMap<Link, ForwardingRule>>);

impl SeenRules {
    pub(crate) fn get(&self, link: &Link) -> Option<ForwardingRule> {
        self.lock().get(link).cloned()
    }

    pub(super) fn see(&self, rule: &ForwardingRule) {
        self.lock().insert(rule.link.clone(), rule.clone());
    }

    /// A listing that lags may lack a new rule, which must then be read again.
    pub(super) fn forget_unlisted(&self, listed: &[Resource]) {
        let listed: HashSet<&Link> = listed.iter().map(Resource::link).collect();
        self.lock().retain(|link, _| listed.contains(link));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Link, ForwardingRule>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
