//! Whom the firewall admits, and to which VMs, besides ranges and target tags.

use std::collections::BTreeSet;

use crate::{
    compute::{ParseError, ResourceName, checked_text},
    ilb::spec::{Spec, SpecBuilder, check::Mistakes},
};

const MAX_SOURCE_TAGS: usize = 30;
const MAX_ACCOUNTS: usize = 10;
/// The last priority at which a rule still comes before the network's implied denial.
pub(crate) const LAST_PRIORITY: u16 = 65534;

checked_text! {
    /// The email address of a service account, such as `db@demo.iam.gserviceaccount.com`.
    AccountEmail, check_email
}

fn check_email(text: &str) -> Result<(), ParseError> {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-._".contains(&b))
    };
    match text.split_once('@') {
        Some((name, domain)) if text.len() <= 254 && is_part(name) && is_part(domain) => Ok(()),
        _ => Err(ParseError::new(
            "service account",
            text,
            "write its email, like db@demo.iam.gserviceaccount.com",
        )),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FirewallSettings {
    /// Sources are always managed: with `sourceRanges` they say who is admitted, and nobody else is.
    pub source_tags: BTreeSet<ResourceName>,
    pub source_accounts: BTreeSet<AccountEmail>,
    pub target_accounts: Option<BTreeSet<AccountEmail>>,
    pub priority: Option<u32>,
    pub logging: Option<bool>,
}

impl FirewallSettings {
    pub(crate) fn has_sources(&self) -> bool {
        !self.source_tags.is_empty() || !self.source_accounts.is_empty()
    }
}

impl SpecBuilder {
    /// Adds a network tag of VMs that the firewall admits, besides the source ranges.
    pub fn source_tag(mut self, tag: ResourceName) -> Self {
        self.spec.firewall.source_tags.insert(tag);
        self
    }

    /// Adds a service account of VMs that the firewall admits, besides the source ranges. It excludes all tags.
    pub fn source_service_account(mut self, account: AccountEmail) -> Self {
        self.spec.firewall.source_accounts.insert(account);
        self
    }

    /// Adds a service account of the VMs that the firewall rules apply to. It excludes all tags.
    pub fn target_service_account(mut self, account: AccountEmail) -> Self {
        self.spec.firewall.target_accounts.get_or_insert_default().insert(account);
        self
    }

    /// The priority of the firewall rules that admit, up to 65534. The default is 1000; a rule that admits everyone
    /// gets 65534, and so gives way to the network's deny rules.
    pub fn firewall_priority(mut self, priority: u16) -> Self {
        self.spec.firewall.priority = Some(priority.into());
        self
    }

    /// Logs the connections that the firewall admits, and those to ports that are not listed.
    pub fn firewall_logging(mut self, logging: bool) -> Self {
        self.spec.firewall.logging = Some(logging);
        self
    }
}

pub(super) fn check(spec: &Spec, mistakes: &mut Mistakes) {
    let FirewallSettings { source_tags, source_accounts, target_accounts, priority, .. } = &spec.firewall;
    if *priority > Some(LAST_PRIORITY.into()) {
        mistakes.add(&["firewallPriority"], format!("it must be from 0 to {LAST_PRIORITY}"));
    }
    mistakes.limit("sourceTags", source_tags.len(), MAX_SOURCE_TAGS);
    let tags = [("sourceTags", source_tags), ("targetTags", &spec.target_tags)];
    let tags = tags.into_iter().find(|(_, tags)| !tags.is_empty());
    for (key, accounts) in [
        ("sourceServiceAccounts", source_accounts.len()),
        ("targetServiceAccounts", target_accounts.as_ref().map_or(0, BTreeSet::len)),
    ] {
        mistakes.limit(key, accounts, MAX_ACCOUNTS);
        if let Some((tags, _)) = tags
            && accounts > 0
        {
            mistakes.add(&[key, tags], format!("a firewall rule cannot mix service accounts with `{tags}`"));
        }
    }
}
