//! What the cloud would refuse in a spec, as far as that shows without asking it.

use std::collections::BTreeSet;

use super::{Backends, RETAIN_LABEL, Spec, SpecBuilder, ports::MAX_PORTS, settings};
use crate::{
    address::{MAX_SHARES, Pool, Wanted, is_share_label},
    compute::IpFamily,
    ilb::Error,
};

const MAX_SOURCE_RANGES: usize = 5000;
/// Ten forwarding rules on each of two addresses. It also limits the adopted firewall rules.
const MAX_ADOPTED_RULES: usize = 20;
const MAX_TARGET_TAGS: usize = 70;
/// The API takes 64. We need two for the lock, four to note the keys, one to retain and one for an adoption.
const MAX_LABELS: usize = 56;

pub(crate) struct Mistake {
    /// The keys that it follows from, spelled like `healthCheck.port`. The first is the one to change.
    pub keys: Vec<&'static str>,
    reason: String,
}

impl Mistake {
    pub(crate) fn into_error(self) -> Error {
        let key = self.keys.first().unwrap_or(&"name");
        match key.split_once('.') {
            Some((field, inner)) => Error::invalid(field, format!("{inner}: {}", self.reason)),
            None => Error::invalid(key, self.reason),
        }
    }
}

#[derive(Default)]
pub(crate) struct Mistakes(Vec<Mistake>);

impl Mistakes {
    pub(crate) fn add(&mut self, keys: &[&'static str], reason: impl ToString) {
        self.0.push(Mistake { keys: keys.to_vec(), reason: reason.to_string() });
    }

    pub(crate) fn limit(&mut self, key: &'static str, count: usize, limit: usize) {
        if count > limit {
            self.add(&[key], format!("{count} are listed; the limit is {limit}"));
        }
    }
}

impl SpecBuilder {
    /// The spec with its defaults filled in, and all that is wrong with it.
    pub(crate) fn check(self) -> (Spec, Vec<Mistake>) {
        let Self { mut spec } = self;
        settings::tidy(&mut spec);

        let mut mistakes = Mistakes::default();
        check_ports(&mut spec, &mut mistakes);
        check_ips(&spec, &mut mistakes);
        check_probe_port(&spec, &mut mistakes);
        if spec.abandon && spec.moved_to.is_some() {
            mistakes.add(&["abandon", "movedTo"], "give `abandon` or `movedTo`, not both");
        }
        if spec.backends == Backends::Unmanaged && spec.balancing.failover.is_some() {
            mistakes.add(
                &["backends.failover"],
                "backends that are `unmanaged` cannot have others to fail over to",
            );
        }
        settings::check(&spec, &mut mistakes);
        mistakes.limit("sourceRanges", spec.source_ranges.len(), MAX_SOURCE_RANGES);
        mistakes.limit("adopt", spec.adopt.len(), MAX_ADOPTED_RULES);
        mistakes.limit("adoptFirewallRules", spec.adopt_firewalls.len(), MAX_ADOPTED_RULES);
        mistakes.limit("ipFrom", spec.pools.iter().map(Pool::blocks).sum(), Pool::MAX_BLOCKS);
        mistakes.limit("targetTags", spec.target_tags.len(), MAX_TARGET_TAGS);
        mistakes.limit("shareWith", spec.share_with.len(), MAX_SHARES);
        mistakes.limit("labels", spec.labels.len(), MAX_LABELS.saturating_sub(spec.share_with.len()));
        for reason in spec.labels.iter().filter_map(|(key, value)| check_label(key, value).err()) {
            mistakes.add(&["labels"], reason);
        }
        (spec, mistakes.0)
    }
}

fn check_ports(spec: &mut Spec, mistakes: &mut Mistakes) {
    if spec.ports.0.is_empty() || !spec.ports.0.iter().all(|port| port.is_valid()) {
        return mistakes
            .add(&["ports"], "list at least one port, each from 1 to 65535, and no range backwards");
    }
    spec.ports = spec.ports.tidied();
    let runs = spec.ports.0.len();
    if runs > MAX_PORTS {
        mistakes
            .add(&["ports"], format!("{runs} are listed, counting a run as one; the limit is {MAX_PORTS}"));
    }
}

fn check_ips(spec: &Spec, mistakes: &mut Mistakes) {
    if !spec.ips.is_empty() && !spec.addresses.is_empty() {
        mistakes.add(&["address"], "give `ip` or `address`, not both");
    }
    mistakes.limit("address", spec.addresses.len(), 2);
    let mut families = BTreeSet::new();
    for ip in &spec.ips {
        let family = IpFamily::of(*ip);
        if !families.insert(family) {
            return mistakes.add(&["ip"], format!("more than one {family} address is given"));
        }
        if !spec.families.is_empty() && !spec.families.contains(&family) {
            mistakes.add(&["ip", "ipFamilies"], format!("{ip} is {family}, which `ipFamilies` leaves out"));
        }
        if let Err(error) = (Wanted { ip: Some(*ip), ..Wanted::default() }).check() {
            mistakes.add(&["ip"], error);
        }
    }
}

fn check_probe_port(spec: &Spec, mistakes: &mut Mistakes) {
    match spec.probe_port.or(spec.ports.lowest_tcp()) {
        Some(0) => mistakes.add(&["healthCheck.port"], "it must be from 1 to 65535"),
        None if !spec.ports.0.is_empty() => {
            mistakes.add(&["healthCheck", "ports"], "no TCP port is listed, so give the port to probe");
        }
        _ => {}
    }
}

pub(crate) fn check_label(key: &str, value: &str) -> Result<(), String> {
    let is_letter = |character: char| character.is_alphabetic() && !character.is_uppercase();
    let fits = |text: &str| {
        text.chars().count() <= 63
            && text.chars().all(|c| is_letter(c) || c.is_numeric() || matches!(c, '_' | '-'))
    };
    let rule = if key == RETAIN_LABEL {
        "is ours; set `retainAddress` instead"
    } else if is_share_label(key) {
        "is ours; set `shareWith` instead"
    } else if crate::address::lock::is_lock_label(key) {
        "is ours, and lets runs take turns"
    } else if key.starts_with("lbaddr-set-") {
        "is ours, and notes which labels lbaddr has set"
    } else if key == crate::address::HOLDER_LABEL {
        "is ours, and marks what has been adopted"
    } else if !key.starts_with(is_letter) || !fits(key) {
        "must start with a letter, and have at most 63 lowercase letters, digits, _ and -"
    } else if !fits(value) {
        "must have a value of at most 63 lowercase letters, digits, _ and -"
    } else {
        return Ok(());
    };
    Err(format!("the key {:?} {rule}", key.chars().take(80).collect::<String>()))
}
