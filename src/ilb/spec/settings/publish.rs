//! The key `publish`: a service attachment, through which other networks reach the load balancer.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    compute::{Consumer, ConsumerKind, SubnetRef},
    ilb::spec::{Forwarding, Protocol, Spec, SpecBuilder, check::Mistakes},
};

/// The API accepts nobody from an entry with no limit.
pub(crate) const DEFAULT_CONNECTION_LIMIT: u32 = 250;
const MAX_NAT_SUBNETS: usize = 50;
const MAX_ACCEPTED: usize = 5000;
const MAX_REJECTED: usize = 64;

/// How a load balancer is published through Private Service Connect.
///
/// ```
/// use lbaddr::{compute::ResourceName, ilb::{Backends, Port, Publish, Spec}};
///
/// let publish = Publish::new(["nat".parse()?]).accept("partner-project".parse()?, Some(10));
/// let builder = Spec::builder("api".parse::<ResourceName>()?, [Port::tcp(443)], Backends::instances([]));
///
/// let file = "{name: api, ports: [443], backends: {instances: []},
///     publish: {natSubnets: [nat], accept: [{project: partner-project, limit: 10}]}}";
/// assert_eq!(Spec::parse(file.as_bytes())?, [builder.publish(publish).build()?]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Publish {
    pub(crate) nat_subnets: BTreeSet<SubnetRef>,
    pub(crate) accept: Accept,
    pub(crate) reject: BTreeSet<Consumer>,
    pub(crate) proxy_protocol: Option<bool>,
    pub(crate) domain: Option<String>,
}

/// Who may connect.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Accept {
    /// Without the key, nobody has said who.
    pub is_given: bool,
    pub everyone: bool,
    /// Each with its limit of endpoints.
    pub consumers: BTreeMap<Consumer, u32>,
}

impl Publish {
    /// Consumers arrive from these subnets of yours, whose purpose is `PRIVATE_SERVICE_CONNECT`. It accepts nobody yet.
    pub fn new(nat_subnets: impl IntoIterator<Item = SubnetRef>) -> Self {
        let accept = Accept { is_given: true, ..Accept::default() };
        Self { nat_subnets: nat_subnets.into_iter().collect(), accept, ..Self::default() }
    }

    /// Accepts a project or a network, with at most `limit` endpoints. The default is 250.
    pub fn accept(mut self, consumer: Consumer, limit: Option<u32>) -> Self {
        self.accept.consumers.insert(consumer, limit.unwrap_or(DEFAULT_CONNECTION_LIMIT));
        self
    }

    /// Accepts everyone who knows the attachment's link, in any organization.
    pub fn accept_everyone(mut self) -> Self {
        self.accept.everyone = true;
        self
    }

    /// Turns a project or a network away, where it would otherwise wait to be accepted.
    pub fn reject(mut self, consumer: Consumer) -> Self {
        self.reject.insert(consumer);
        self
    }

    /// Starts each TCP connection with a PROXY header that names its consumer.
    pub fn proxy_protocol(mut self, send: bool) -> Self {
        self.proxy_protocol = send.then_some(true);
        self
    }

    /// The domain under which consumers get DNS names. It cannot change later.
    pub fn domain(mut self, domain: impl Into<String>) -> Self {
        self.domain = Some(domain.into());
        self
    }
}

impl SpecBuilder {
    /// Publishes it to other networks. It then forwards all ports on one rule, and the firewall admits those listed.
    pub fn publish(mut self, publish: Publish) -> Self {
        self.spec.publish = publish;
        self
    }
}

impl Spec {
    /// `None` if it has no key under `publish`.
    pub(crate) fn publish(&self) -> Option<&Publish> {
        Some(&self.publish).filter(|publish| **publish != Publish::default())
    }
}

/// The API spells a domain in lowercase, with a dot at its end.
pub(super) fn tidy(publish: &mut Publish) {
    publish.proxy_protocol.take_if(|send| !*send);
    if let Some(domain) = &mut publish.domain {
        *domain = format!("{}.", domain.strip_suffix('.').unwrap_or(domain).to_ascii_lowercase());
    }
}

pub(super) fn check(spec: &Spec, mistakes: &mut Mistakes) {
    let Some(publish) = spec.publish() else { return };
    if publish.nat_subnets.is_empty() {
        mistakes.add(
            &["publish.natSubnets", "publish"],
            "name a subnet whose purpose is PRIVATE_SERVICE_CONNECT",
        );
    }
    mistakes.limit("publish.natSubnets", publish.nat_subnets.len(), MAX_NAT_SUBNETS);
    check_lists(publish, mistakes);
    if publish.domain.as_deref().is_some_and(|domain| !is_domain(domain)) {
        mistakes.add(&["publish.domain"], "write a DNS name, like psc.example.com");
    }
    if publish.proxy_protocol.is_some() && spec.ports.protocols().any(|protocol| protocol != Protocol::Tcp) {
        mistakes.add(&["publish.proxyProtocol", "ports"], "it is only for TCP");
    }
    if spec.frontend.has_all_protocols() || spec.ports.protocols().count() > 1 {
        let reason = "it takes one forwarding rule, of TCP or of UDP; serve other protocols from a second load balancer";
        mistakes.add(&["publish", "ports", "allProtocols", "otherProtocols"], reason);
    }
    if spec.forwarding == Forwarding::Exact {
        mistakes.add(
            &["forwarding", "publish"],
            "a published load balancer forwards all ports, so take this key out",
        );
    }
}

fn check_lists(Publish { accept, reject, .. }: &Publish, mistakes: &mut Mistakes) {
    let keys = &["publish.accept", "publish.reject", "publish"];
    if !accept.is_given {
        mistakes.add(keys, "list the projects or networks that may connect, or write `everyone`");
    }
    if accept.everyone && !(accept.consumers.is_empty() && reject.is_empty()) {
        mistakes.add(keys, "`everyone` excludes all other entries, those of `reject` too");
    }
    let has = |kind| accept.consumers.keys().chain(reject).any(|consumer| consumer.kind() == kind);
    if has(ConsumerKind::Endpoint) || has(ConsumerKind::Project) && has(ConsumerKind::Network) {
        mistakes.add(keys, "together with `reject`, it may name either projects or networks");
    }
    if let Some(both) = reject.iter().find(|consumer| accept.consumers.contains_key(consumer)) {
        mistakes.add(keys, format!("{both} is in `reject` too"));
    }
    if let Some((consumer, _)) = accept.consumers.iter().find(|(_, limit)| **limit == 0) {
        mistakes
            .add(keys, format!("a limit of 0 lets {consumer} connect nothing; take it off the list instead"));
    }
    mistakes.limit("publish.accept", accept.consumers.len(), MAX_ACCEPTED);
    mistakes.limit("publish.reject", reject.len(), MAX_REJECTED);
}

fn is_domain(domain: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    domain.len() <= 254 && domain.strip_suffix('.').is_some_and(|name| name.split('.').all(is_label))
}
