//! Spells the commands that mend findings. Each names all that it needs, so that it works in any shell.

use std::{net::IpAddr, path::PathBuf};

use super::Alternative;
use crate::{
    address::{Identity, Owner, ServiceName},
    compute::{BaseUrl, IPV6_PREFIX_LEN, Kind, Link, Region, ResourceName, Scope},
    ilb::execute::shell_word,
};

pub(crate) const CONTROLLER_MENDS: &str =
    "its controller mends it at the next resync; if not, the Service's events say why";
pub(crate) const SEVERAL_RULES: &str = "the IP is safe while one of its rules stays; it can be reserved under only one rule, \
    so in a quiet hour take the others off it, which cuts their ports";
pub(crate) const NEEDS_A_NODE: &str =
    "check that the cluster has a ready Node, and under the policy Local one with a pod";

/// What to do about a fault, and the command that does it.
pub(crate) struct Remedy {
    pub advice: String,
    pub command: Option<String>,
    pub alternative: Option<Alternative>,
}

impl Remedy {
    pub(crate) fn new(advice: impl Into<String>, command: String) -> Self {
        Self { advice: advice.into(), command: Some(command), alternative: None }
    }

    pub(crate) fn advice(advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), command: None, alternative: None }
    }

    pub(super) fn or(self, Self { advice, command, .. }: Self) -> Self {
        Self { alternative: Some(Alternative { advice, command }), ..self }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Commands<'a> {
    pub region: &'a Region,
    /// Where the entries of files are that name no place.
    pub files_default: &'a Region,
    pub endpoint: Option<&'a BaseUrl>,
}

impl Commands<'_> {
    pub(super) fn apply(self, files: &[PathBuf], owner: &Owner, replace: bool) -> String {
        let replace = if replace { " --replace" } else { "" };
        self.on_files().lbaddr(format!("ilb apply{}{replace}", file_flags(files)), owner)
    }

    /// The user fills in `FILE`.
    pub(crate) fn apply_unknown_file(self, owner: &Owner) -> String {
        self.apply(&["FILE".into()], owner, false)
    }

    /// Shows the events of the Service that a controller made this load balancer for, if one did.
    pub(crate) fn describe_service(self, balancer: &ResourceName, service: &ServiceName) -> Option<String> {
        let (namespace, name) =
            service.as_str().split_once('/').filter(|_| balancer.as_str().starts_with("k8s-"))?;
        Some(format!(
            "kubectl describe{} {}",
            flag("namespace", namespace),
            shell_word(&format!("service/{name}"))
        ))
    }

    pub(super) fn import(self, rule: &ResourceName, owner: &Owner) -> String {
        self.lbaddr(format!("ilb import {rule}"), owner)
    }

    pub(crate) fn who(self, ip: IpAddr, owner: &Owner) -> String {
        self.lbaddr(format!("who {ip}"), owner)
    }

    pub(super) fn sweep(self, files: &[PathBuf], owner: &Owner) -> String {
        self.on_files().lbaddr(format!("sweep{}", file_flags(files)), owner)
    }

    pub(super) fn delete_balancer(self, balancer: &Identity, include_retained: bool) -> String {
        let retained = if include_retained { " --include-retained" } else { "" };
        self.lbaddr_for(format!("ilb delete {}{retained}", balancer.name), balancer)
    }

    pub(super) fn abandon(self, balancer: &Identity) -> String {
        self.lbaddr_for(format!("ilb abandon {} --yes", balancer.name), balancer)
    }

    pub(super) fn hold(self, hold: &Identity) -> String {
        self.lbaddr_for(format!("hold {}", hold.name), hold)
    }

    /// Promotes the IP that a rule of `balancer` is using.
    pub(super) fn protect(
        self,
        name: &ResourceName,
        (ip, subnet): (IpAddr, Option<&Link>),
        rule: &Link,
        balancer: &Identity,
    ) -> String {
        let subnet = subnet.map(|subnet| flag("subnet", &subnet.to_string())).unwrap_or_default();
        let used_by = flag("used-by", rule.name().as_str());
        self.lbaddr_for(format!("hold {name} --ip={ip}{subnet}{used_by}"), balancer)
    }

    /// Promotes a stranger's IP to a reservation of the user's. Unlike a hold, that lets anyone adopt the rule.
    pub(crate) fn reserve(self, name: &ResourceName, (ip, subnet): (IpAddr, Option<&Link>)) -> String {
        let prefix = ip.is_ipv6().then(|| ("prefix-length", IPV6_PREFIX_LEN.to_string()));
        let subnet = subnet.map(|subnet| ("subnet", subnet.to_string()));
        let flags = [("addresses", ip.to_string())].into_iter().chain(prefix).chain(subnet);
        self.gcloud("addresses create", &self.region.link(Kind::Address, name), flags)
    }

    pub(super) fn release(self, hold: &Identity) -> String {
        self.lbaddr_for(format!("release {}", hold.name), hold)
    }

    /// An address that names no owner is released by any.
    pub(super) fn release_unowned(self, name: &ResourceName, service: &str, owner: &Owner) -> String {
        self.lbaddr(format!("release {name}{}", flag("service", service)), owner)
    }

    /// For an address that no command of ours would delete by itself.
    pub(super) fn delete_address(self, address: &Link) -> String {
        self.gcloud("addresses delete", address, [])
    }

    /// `gcloud compute VERB` on one resource.
    pub(crate) fn gcloud<'f>(
        self,
        verb: &str,
        resource: &Link,
        flags: impl IntoIterator<Item = (&'f str, String)>,
    ) -> String {
        let variable = |url: &BaseUrl| {
            format!("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE={} ", shell_word(&url.to_string()))
        };
        let endpoint = self.endpoint.map(variable).unwrap_or_default();
        let flags: String = flags.into_iter().map(|(name, value)| flag(name, &value)).collect();
        let scope = match resource.scope() {
            Scope::Global => String::new(),
            Scope::Region(region) => flag("region", region.as_str()),
            Scope::Zone(zone) => flag("zone", zone.as_str()),
        };
        let project = flag("project", resource.project().as_str());
        format!("{endpoint}gcloud compute {verb} {}{flags}{project}{scope}", resource.name())
    }

    fn on_files(self) -> Self {
        Self { region: self.files_default, ..self }
    }

    fn lbaddr(self, words: String, owner: &Owner) -> String {
        self.with_place(words + &flag("owner", owner.as_str()))
    }

    fn lbaddr_for(self, words: String, Identity { owner, service, .. }: &Identity) -> String {
        self.with_place(words + &flag("owner", owner.as_str()) + &flag("service", service.as_str()))
    }

    fn with_place(self, words: String) -> String {
        let place =
            flag("project", self.region.project().as_str()) + &flag("region", self.region.name().as_str());
        let endpoint = self.endpoint.map(|url| flag("endpoint", &url.to_string())).unwrap_or_default();
        format!("lbaddr {words}{place}{endpoint}")
    }
}

fn file_flags(files: &[PathBuf]) -> String {
    files.iter().map(|file| flag("file", &file.to_string_lossy())).collect()
}

/// With `=`, a value that starts with a hyphen is still a value.
fn flag(name: &str, value: &str) -> String {
    format!(" --{name}={}", shell_word(value))
}
