//! Spells the commands that mend findings. Each names all that it needs, so that it works in any shell.

use std::{net::IpAddr, path::Path};

use crate::{
    address::{Identity, Owner, ServiceName},
    compute::{BaseUrl, Link, Region, ResourceName, Scope},
    ilb::shell_word,
};

/// What to do about a fault, and the command that does it.
pub(crate) struct Remedy {
    pub advice: String,
    pub command: Option<String>,
}

impl Remedy {
    pub(crate) fn new(advice: impl Into<String>, command: String) -> Self {
        Self { advice: advice.into(), command: Some(command) }
    }

    pub(crate) fn advice(advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), command: None }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Commands<'a> {
    pub region: &'a Region,
    pub endpoint: Option<&'a BaseUrl>,
}

impl Commands<'_> {
    pub(super) fn apply(self, file: &Path, owner: &Owner, replace: bool) -> String {
        let replace = if replace { " --replace" } else { "" };
        let file = flag("file", &file.to_string_lossy());
        self.lbaddr(format!("ilb apply{file}{replace}{}", flag("owner", owner.as_str())))
    }

    /// The user fills in `FILE`.
    pub(crate) fn apply_unknown_file(self, owner: &Owner) -> String {
        self.apply(Path::new("FILE"), owner, false)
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

    pub(crate) fn who(self, ip: IpAddr) -> String {
        self.lbaddr(format!("who {ip}"))
    }

    pub(super) fn sweep(self, file: &Path, owner: &Owner) -> String {
        self.lbaddr(format!(
            "sweep{}{}",
            flag("file", &file.to_string_lossy()),
            flag("owner", owner.as_str())
        ))
    }

    pub(super) fn delete_balancer(self, balancer: &Identity, include_retained: bool) -> String {
        let retained = if include_retained { " --include-retained" } else { "" };
        self.lbaddr(format!("ilb delete {}{retained}{}", balancer.name, flags_of(balancer)))
    }

    pub(super) fn hold(self, hold: &Identity) -> String {
        self.lbaddr(format!("hold {}{}", hold.name, flags_of(hold)))
    }

    /// Promotes the IP that `rules` are using, for `balancer` if they are its parts.
    pub(super) fn protect(
        self,
        name: &ResourceName,
        (ip, subnet): (IpAddr, Option<&Link>),
        rules: &[Link],
        balancer: Option<&Identity>,
    ) -> String {
        let subnet = subnet.map(|subnet| flag("subnet", &subnet.to_string())).unwrap_or_default();
        let users: String = rules.iter().map(|rule| flag("used-by", rule.name().as_str())).collect();
        let identity = balancer.map(flags_of).unwrap_or_default();
        self.lbaddr(format!("hold {name} --ip={ip}{subnet}{users}{identity}"))
    }

    pub(super) fn release(self, hold: &Identity) -> String {
        self.lbaddr(format!("release {}{}", hold.name, flags_of(hold)))
    }

    /// An address that names no owner is released by any.
    pub(super) fn release_unowned(self, name: &ResourceName, service: &str) -> String {
        self.lbaddr(format!("release {name}{}", flag("service", service)))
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

    fn lbaddr(self, words: String) -> String {
        let endpoint = self.endpoint.map(|url| flag("endpoint", &url.to_string())).unwrap_or_default();
        format!("lbaddr {words}{}{endpoint}", self.place())
    }

    fn place(self) -> String {
        flag("project", self.region.project().as_str()) + &flag("region", self.region.name().as_str())
    }
}

fn flags_of(identity: &Identity) -> String {
    flag("owner", identity.owner.as_str()) + &flag("service", identity.service.as_str())
}

/// With `=`, a value that starts with a hyphen is still a value.
fn flag(name: &str, value: &str) -> String {
    format!(" --{name}={}", shell_word(value))
}
