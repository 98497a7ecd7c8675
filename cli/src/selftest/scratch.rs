//! The names, markers and bodies of what a run makes, and how to tell them from everything else.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
};

use lbaddr::{
    address::{Marker, Owner},
    compute::{Error, ErrorKind, Kind, Link, Region, Resource, ResourceName, Result, Scope, parse_ip},
    internal::{PartNames, RawRequest},
};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{
    permissions::{self, Projects},
    report::Finding,
    site::Site,
    wire::Wire,
};

pub(super) const PREFIX: &str = "lbaddr-selftest";

/// Reserved for documentation, so no client or destination is there.
pub(super) const NOBODY: [&str; 2] = ["192.0.2.0/24", "2001:db8::/32"];

/// What tells a probe's routes apart: the one for no VM, and the two twins.
const ROUTE_IDS: [&str; 3] = ["00000000", "00000001", "00000002"];

/// One run. It prints as the start of every name that the run makes, which is also their owner.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RunId(pub u32);

impl RunId {
    pub(super) fn random() -> Self {
        Self(uuid::Uuid::new_v4().as_fields().0)
    }

    /// The run that a name claims to be of.
    pub(super) fn in_name(name: &str) -> Option<Self> {
        let digits = name.strip_prefix(PREFIX)?.get(1..9)?;
        let run = Self(u32::from_str_radix(digits, 16).ok()?);
        name.starts_with(&format!("{run}-")).then_some(run)
    }

    /// The run that made `resource` for `region`. A name alone is not enough: the description must agree.
    pub(super) fn that_made(resource: &Resource, region: &Region) -> Option<Self> {
        let run = Self::in_name(resource.link().name().as_str())?;
        // Firewall rules and routes are global, and may be those of a run in another region or project.
        let is_its_own = match Marker::parse(resource.description()) {
            Some(marker) => {
                let is_here = region.covers(resource.link().scope()) || marker.balancer_in(region).is_some();
                is_here && marker.owner() == Some(&run.to_string())
            }
            None => resource.description() == run.plain_description(region),
        };
        is_its_own.then_some(run)
    }

    /// For what stands in for the user's own resources, such as a load balancer that is to be adopted.
    fn plain_description(self, region: &Region) -> String {
        format!("Made by {self} in {region}. `lbaddr selftest --clean-up` deletes it.")
    }

    pub(super) fn name(self, suffix: &str) -> ResourceName {
        format!("{self}-{suffix}").parse().expect("suffixes are short lowercase words")
    }

    pub(super) fn owner(self) -> Owner {
        self.to_string().parse().expect("a name is a valid owner")
    }

    /// The address whose label shows that the run is alive.
    pub(super) fn anchor(self, region: &Region) -> Link {
        region.link(Kind::Address, &self.name("alive"))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}-{:08x}", self.0)
    }
}

impl Serialize for RunId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A resource that is yet to be inserted.
#[derive(Clone)]
pub(super) struct Draft {
    pub link: Link,
    body: Value,
}

impl Draft {
    fn new(link: Link, description: String, fields: Value) -> Self {
        let body = json!({ "name": link.name(), "description": description });
        Self { link, body }.with(fields)
    }

    /// Sets these fields, and removes those that are null.
    pub(super) fn with(mut self, fields: Value) -> Self {
        overlay(&mut self.body, fields);
        self
    }

    pub(super) fn insert(&self) -> RawRequest {
        RawRequest::new("POST", collection_of(&self.link), self.body.clone())
    }
}

/// The path at which a resource is inserted and listed.
pub(super) fn collection_of(link: &Link) -> String {
    format!("projects/{}/{}/{}", link.project(), link.scope(), link.kind())
}

/// Sets the top-level fields of `changes` in `object`, and removes those that are null.
pub(super) fn overlay(object: &mut Value, changes: Value) {
    let (Some(object), Value::Object(changes)) = (object.as_object_mut(), changes) else { return };
    for (field, value) in changes {
        if value.is_null() {
            object.remove(&field);
        } else {
            object.insert(field, value);
        }
    }
}

/// The IP of an address or a forwarding rule.
pub(super) fn ip_of(resource: &Value) -> Result<IpAddr> {
    let text = resource["address"].as_str().or(resource["IPAddress"].as_str());
    let ip = text.and_then(|text| parse_ip(text).ok());
    ip.ok_or_else(|| Error::new(ErrorKind::Other, format!("{} has no IP", resource["name"])))
}

/// What the life cycle and the probes work with.
pub(super) struct Scratch {
    pub site: Site,
    pub run: RunId,
    pub wire: Wire,
}

impl Scratch {
    /// Why a test is left out that needs more than a full run does. Nothing is made that might not be deleted.
    pub(super) async fn unless_permitted(&self, needed: &[&str]) -> Option<Finding> {
        let projects = Projects { own: self.site.region.project(), host: self.site.host() };
        let is_permitted = permissions::has(&self.wire.client, projects, needed).await.unwrap_or(false);
        (!is_permitted).then(|| Finding::not_probed(format!("it needs {}", needed.join(", "))))
    }

    /// The parts of the load balancer `suffix`, as a sweep expects them.
    pub(super) fn parts(&self, suffix: &str) -> Parts<'_> {
        let names = PartNames {
            region: self.site.region.clone(),
            owner: self.run.owner(),
            name: self.run.name(suffix),
        };
        Parts { scratch: self, description: names.part_marker(), names }
    }

    /// The same with no marker, as if the user had made them. A sweep leaves these.
    ///
    /// They cannot have one: the engine takes what is marked for a part of another load balancer, and so would not
    /// adopt it or use it as a backend. So nothing that admits, denies or routes may be made this way.
    pub(super) fn unmarked_parts(&self, suffix: &str) -> Parts<'_> {
        Parts { description: self.run.plain_description(&self.site.region), ..self.parts(suffix) }
    }

    /// An internal IPv4 address, marked as a hold.
    pub(super) fn address(&self, suffix: &str) -> Draft {
        let names = self.parts(suffix).names;
        let fields = json!({ "addressType": "INTERNAL", "subnetwork": self.site.subnet });
        Draft::new(self.site.region.link(Kind::Address, &names.name), names.hold_marker(), fields)
    }
}

pub(super) struct Parts<'a> {
    scratch: &'a Scratch,
    pub names: PartNames,
    description: String,
}

impl Parts<'_> {
    fn draft(&self, link: Link, fields: Value) -> Draft {
        Draft::new(link, self.description.clone(), fields)
    }

    fn regional(&self, kind: Kind, role: &str, fields: Value) -> Draft {
        self.draft(self.names.region.link(kind, &self.names.of_role(role)), fields)
    }

    fn global(&self, kind: Kind, role: &str, fields: Value) -> Draft {
        let site = &self.scratch.site;
        let link = Link::new(site.host().clone(), Scope::Global, kind, self.names.of_role(role));
        self.draft(link, fields).with(json!({ "network": site.network }))
    }

    pub(super) fn health_check(&self) -> Draft {
        self.regional(Kind::HealthCheck, "hc", json!({ "type": "TCP", "tcpHealthCheck": { "port": 80 } }))
    }

    /// A health check whose record names the routes below. A sweep finds one that has lost its rule only there.
    pub(super) fn health_check_for_routes(&self) -> Draft {
        let mut record: Value = serde_json::from_str(&self.description).unwrap_or_default();
        overlay(&mut record, json!({ "lbaddr/routes": ROUTE_IDS }));
        self.health_check().with(json!({ "description": record.to_string() }))
    }

    /// `protocol` is `TCP`, `UDP` or `UNSPECIFIED`.
    pub(super) fn service(&self, protocol: &str) -> Draft {
        let role = match protocol {
            "TCP" => "be-tcp",
            "UDP" => "be-udp",
            _ => "be-l3",
        };
        let fields = json!({
            "loadBalancingScheme": "INTERNAL",
            "protocol": protocol,
            "network": self.scratch.site.network,
            "healthChecks": [self.health_check().link],
        });
        self.regional(Kind::BackendService, role, fields)
    }

    /// A rule for TCP port 80 on an ephemeral IP. `role` is such as `tcp-2`.
    pub(super) fn rule(&self, role: &str) -> Draft {
        let fields = json!({
            "loadBalancingScheme": "INTERNAL",
            "IPProtocol": "TCP",
            "ports": ["80"],
            "networkTier": "PREMIUM",
            "subnetwork": self.scratch.site.subnet,
            "backendService": self.service("TCP").link,
        });
        self.regional(Kind::ForwardingRule, role, fields)
    }

    pub(super) fn endpoint_groups(&self) -> [Draft; 2] {
        let site = &self.scratch.site;
        let fields =
            json!({ "networkEndpointType": "GCE_VM_IP", "network": site.network, "subnetwork": site.subnet });
        self.names.endpoint_groups(&site.zone(), &site.subnet).map(|link| self.draft(link, fields.clone()))
    }

    pub(super) fn instance_group(&self) -> Draft {
        let site = &self.scratch.site;
        let link = Link::new(
            site.region.project().clone(),
            site.zone(),
            Kind::InstanceGroup,
            self.names.name.clone(),
        );
        self.draft(link, json!({ "network": site.network }))
    }

    /// A firewall rule that shuts everyone out of these TCP ports of `ip`, whatever else the network admits.
    pub(super) fn denial(&self, ip: IpAddr, ports: &[u16]) -> Draft {
        let fields = json!({
            "priority": 0,
            "sourceRanges": ["0.0.0.0/0"],
            "destinationRanges": [format!("{ip}/32")],
            "denied": [{ "IPProtocol": "tcp", "ports": Vec::from_iter(ports.iter().map(u16::to_string)) }],
        });
        self.global(Kind::Firewall, "deny", fields)
    }

    /// A service attachment that publishes `rule` and accepts nobody.
    pub(super) fn attachment(&self, rule: &Link, nat_subnet: &Link) -> Draft {
        let fields = json!({
            "targetService": rule,
            "natSubnets": [nat_subnet],
            "connectionPreference": "ACCEPT_MANUAL",
        });
        self.draft(self.attachment_link(), fields)
    }

    pub(super) fn attachment_link(&self) -> Link {
        self.names.region.link(Kind::ServiceAttachment, &self.names.of_role("psc"))
    }

    /// A forwarding rule on `address` that asks to connect to `attachment`. `role` is such as `tcp-2`.
    pub(super) fn endpoint(&self, role: &str, address: &Link, attachment: &Link) -> Draft {
        let fields = json!({
            "target": attachment,
            "IPAddress": address,
            "network": self.scratch.site.network,
            "noAutomateDnsZone": true,
        });
        self.regional(Kind::ForwardingRule, role, fields)
    }

    /// Two routes for every VM, to one IP. The first names `rule` by its URL, and the second by its `ip`.
    pub(super) fn twin_routes(&self, to: Ipv4Addr, rule: &Link, ip: IpAddr) -> [Draft; 2] {
        [(ROUTE_IDS[1], json!(rule)), (ROUTE_IDS[2], json!(ip))].map(|(id, next_hop)| {
            let fields =
                json!({ "destRange": format!("{to}/32"), "priority": u16::MAX, "nextHopIlb": next_hop });
            self.global(Kind::Route, &format!("route-{id}"), fields)
        })
    }

    /// A route for no VM, and to where nothing is.
    pub(super) fn route(&self, next_hop: IpAddr) -> Draft {
        let fields = json!({ "destRange": NOBODY[0], "tags": [self.scratch.run], "nextHopIlb": next_hop });
        self.global(Kind::Route, &format!("route-{}", ROUTE_IDS[0]), fields)
    }
}
