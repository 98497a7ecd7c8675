//! A load balancer file as plain data. The checks of a wish share no code with the planner.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    ops::RangeInclusive,
    sync::Arc,
};

use lbaddr::{
    compute::{IpFamily, Link},
    ilb::{Applied, Deleted, Error, Forwarding, Provisioner, ProvisionerBuilder, Retention, Spec},
};
use lbaddr_fakes::FakeCloud;
use serde_json::{Value, json};

use crate::{support::parse, wish_settings::Setting};

pub(crate) const MAX_RULE_PORTS: usize = 5;

pub(crate) type Texts = &'static [&'static str];

#[derive(Clone, Copy)]
pub(crate) struct Wish {
    pub name: &'static str,
    pub subnet: Option<&'static str>,
    pub ip: Option<&'static str>,
    pub address: Option<&'static str>,
    pub pool: Option<&'static str>,
    pub families: Texts,
    pub ports: Texts,
    pub forwarding: Forwarding,
    pub all_protocols: bool,
    pub service_label: Option<&'static str>,
    pub shared_address: bool,
    pub instances: Texts,
    pub failover: Texts,
    pub groups: Texts,
    pub probe: Option<(u16, Option<&'static str>)>,
    pub sources: Texts,
    pub source_tags: Texts,
    /// Whether, with no source, the file writes out that it admits everyone.
    pub says_everyone: bool,
    pub tags: Texts,
    pub accounts: Texts,
    pub settings: &'static [Setting],
    pub global_access: bool,
    pub sticky: bool,
    pub retain: bool,
    pub firewall: bool,
    pub labels: &'static [(&'static str, &'static str)],
}

pub(crate) const ORDERS: Wish = Wish {
    name: "orders",
    subnet: None,
    ip: None,
    address: None,
    pool: None,
    families: &[],
    ports: &["80"],
    instances: &["us-central1-a/vm-1", "us-central1-b/vm-2"],
    forwarding: Forwarding::Exact,
    all_protocols: false,
    service_label: None,
    shared_address: true,
    failover: &[],
    groups: &[],
    probe: None,
    sources: &[],
    source_tags: &[],
    says_everyone: true,
    tags: &[],
    accounts: &[],
    settings: &[],
    global_access: false,
    sticky: false,
    retain: false,
    firewall: true,
    labels: &[],
};

/// For a user who consents to every interruption.
pub(crate) fn provisioner(cloud: &FakeCloud) -> ProvisionerBuilder {
    provisioner_with_defaults(cloud).allow_interruption(true)
}

pub(crate) fn provisioner_with_defaults(cloud: &FakeCloud) -> ProvisionerBuilder {
    Provisioner::builder(Arc::new(cloud.clone()), cloud.region())
}

/// The numbers of an entry of `ports`. `None` is all.
pub(crate) fn port_range(entry: &str) -> Option<RangeInclusive<u16>> {
    let numbers = entry.split('/').next().filter(|numbers| *numbers != "all")?;
    let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
    Some(parse(first)..=parse(last))
}

impl Wish {
    fn file(&self) -> Value {
        let mut file = json!({
            "name": self.name, "subnet": self.subnet, "ip": self.ip, "ipFrom": self.pool, "address": self.address,
            "ipFamilies": self.families, "ports": self.ports,
            "backends": {"instances": self.instances, "groups": self.groups},
            "healthCheck": self.probe.map(|(port, path)| json!({"port": port, "path": path})),
            "targetTags": self.tags, "globalAccess": self.global_access,
            "sessionAffinity": if self.sticky { "ClientIP" } else { "None" },
            "retainAddress": self.retain, "manageFirewall": self.firewall,
            "labels": BTreeMap::from_iter(self.labels.iter().copied()),
        });
        if self.forwarding != Forwarding::Additive {
            file["forwarding"] = json!(format!("{:?}", self.forwarding));
        }
        let says_everyone = self.says_everyone && self.admits_everyone();
        let sources = if says_everyone { &["0.0.0.0/0", "::/0"] } else { self.sources };
        for (key, texts) in [
            ("sourceRanges", sources),
            ("sourceTags", self.source_tags),
            ("targetServiceAccounts", self.accounts),
        ] {
            file.as_object_mut().unwrap().extend((!texts.is_empty()).then(|| (key.into(), json!(texts))));
        }
        if self.all_protocols {
            file["allProtocols"] = json!(true);
        }
        if let Some(label) = self.service_label {
            file["serviceLabel"] = json!(label);
        }
        if !self.shared_address {
            file["sharedAddress"] = json!(false);
        }
        if !self.failover.is_empty() {
            file["backends"]["failover"] = json!({"instances": self.failover});
        }
        self.settings.iter().for_each(|setting| setting.write(&mut file));
        file
    }

    pub(crate) fn spec(&self) -> Spec {
        Spec::parse(self.file().to_string().as_bytes()).unwrap().remove(0)
    }

    pub(crate) async fn try_apply(&self, cloud: &FakeCloud) -> Result<Applied, Error> {
        provisioner(cloud).build().ensure(&self.spec()).await
    }

    /// Applies it, checks the result and that the next plan is empty, and returns the first IP.
    pub(crate) async fn apply(&self, cloud: &FakeCloud) -> IpAddr {
        let applied = self.try_apply(cloud).await.unwrap();
        self.assert_served(cloud, &applied.ips);
        let next = provisioner(cloud).build().plan(&self.spec()).await.unwrap();
        assert!(next.is_empty() && next.ips == applied.ips, "{next:#?}");
        applied.ips[0]
    }

    pub(crate) async fn delete(&self, cloud: &FakeCloud) -> Result<Deleted, Error> {
        provisioner(cloud).build().delete(self.spec().id(), Retention::ByLabel).await
    }

    /// Each protocol's ports. `None` is all.
    pub(crate) fn ports_by_protocol(&self) -> BTreeMap<String, Option<BTreeSet<String>>> {
        let mut protocols = BTreeMap::new();
        for port in self.ports {
            let (number, protocol) = port.split_once('/').unwrap_or((port, "tcp"));
            let ports = protocols.entry(protocol.to_owned()).or_insert(Some(BTreeSet::new()));
            ports.take_if(|_| number == "all");
            ports.iter_mut().for_each(|ports| ports.extend([number.to_owned()]));
        }
        protocols
    }

    /// One protocol's ports. `None` is all.
    pub(crate) fn port_numbers(&self, is_udp: bool) -> Option<BTreeSet<u16>> {
        let entries = self.ports.iter().filter(|entry| entry.ends_with("/udp") == is_udp);
        let ranges: Option<Vec<_>> = entries.map(|entry| port_range(entry)).collect();
        ranges.map(|ranges| ranges.into_iter().flatten().collect())
    }

    pub(crate) fn is_in_default_network(&self) -> bool {
        !self.instances.iter().any(|vm| vm.ends_with("lab-1") || vm.ends_with("shared-1"))
    }

    pub(crate) fn allows_family(&self, family: IpFamily) -> bool {
        self.families.is_empty()
            || self.families.contains(&if family == IpFamily::V4 { "IPv4" } else { "IPv6" })
    }

    pub(crate) fn allows_subnet(&self, subnet: &Link) -> bool {
        self.subnet.is_none_or(|named| named.rsplit('/').next() == Some(subnet.name().as_str()))
    }
}

/// Prints the name, and the keys that differ from those of [`ORDERS`].
impl fmt::Debug for Wish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut file, usual) = (self.file(), Wish { name: self.name, ..ORDERS }.file());
        file.as_object_mut().unwrap().retain(|key, value| usual[key] != *value);
        write!(f, "{} {file}", self.name)
    }
}
