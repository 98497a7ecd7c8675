//! Who may connect to a service attachment, and who has.

use std::{fmt, net::IpAddr, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _, ser::SerializeMap};

use crate::compute::{Kind, Link, ParseError, ProjectId, Scope};

/// An entry of a service attachment's accept list or reject list.
///
/// It parses from a project's ID or number, or from `projects/PROJECT/global/networks/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Consumer {
    /// The endpoints of a project.
    Project(ProjectId),
    /// The same, by the project's number.
    ProjectNumber(u64),
    /// The endpoints in a VPC.
    Network(Link),
    /// One endpoint, by its URL. That ends with an id, and so is no [`Link`].
    Endpoint(Box<str>),
    /// A project or a network in a spelling that this release does not know.
    Other(Box<str>),
}

/// What a [`Consumer`] names. The lists of one attachment name only one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConsumerKind {
    /// A project.
    Project,
    /// A VPC.
    Network,
    /// One endpoint.
    Endpoint,
}

impl Consumer {
    /// What it names.
    pub fn kind(&self) -> ConsumerKind {
        match self {
            Self::Network(_) => ConsumerKind::Network,
            Self::Endpoint(_) => ConsumerKind::Endpoint,
            Self::Other(text) if text.contains("/networks/") => ConsumerKind::Network,
            Self::Project(_) | Self::ProjectNumber(_) | Self::Other(_) => ConsumerKind::Project,
        }
    }

    /// Whether it names `connected`. `None` if the attachment does not tell, as for a project's number.
    pub fn includes(&self, connected: &ConnectedEndpoint) -> Option<bool> {
        match self {
            Self::Project(project) => Some(connected.endpoint.as_ref()?.project() == project),
            Self::Network(network) => Some(connected.consumer_network.as_ref()? == network),
            Self::ProjectNumber(_) | Self::Endpoint(_) | Self::Other(_) => None,
        }
    }
}

impl FromStr for Consumer {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let is_network = |link: &Link| *link.kind() == Kind::Network && *link.scope() == Scope::Global;
        let consumer = if text.contains('/') {
            text.parse().ok().filter(is_network).map(Self::Network)
        } else if text.bytes().all(|byte| byte.is_ascii_digit()) {
            text.parse().ok().map(Self::ProjectNumber)
        } else {
            text.parse().ok().map(Self::Project)
        };
        let rule = "write a project's ID or number, or projects/PROJECT/global/networks/NAME";
        consumer.ok_or_else(|| ParseError::new("consumer", text, rule))
    }
}

impl fmt::Display for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Project(project) => project.fmt(f),
            Self::ProjectNumber(number) => number.fmt(f),
            Self::Network(network) => network.fmt(f),
            Self::Endpoint(text) | Self::Other(text) => text.fmt(f),
        }
    }
}

impl Serialize for Consumer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Network(network) => network.serialize(serializer),
            _ => serializer.collect_str(self),
        }
    }
}

/// Takes any text, so that an update sends back the entries that it does not understand.
impl<'de> Deserialize<'de> for Consumer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(match text.parse() {
            Ok(consumer) => consumer,
            Err(_) if text.contains("/forwardingRules/") => Self::Endpoint(text.into()),
            Err(_) => Self::Other(text.into()),
        })
    }
}

/// An entry of a service attachment's accept list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct AcceptedConsumer {
    /// Who may connect.
    pub consumer: Consumer,
    /// How many endpoints they may connect.
    pub connection_limit: u32,
}

impl AcceptedConsumer {
    /// Lets `consumer` connect this many endpoints.
    pub fn new(consumer: Consumer, connection_limit: u32) -> Self {
        Self { consumer, connection_limit }
    }
}

impl Serialize for AcceptedConsumer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let field = match self.consumer.kind() {
            ConsumerKind::Project => "projectIdOrNum",
            ConsumerKind::Network => "networkUrl",
            ConsumerKind::Endpoint => "endpointUrl",
        };
        let mut entry = serializer.serialize_map(None)?;
        entry.serialize_entry(field, &self.consumer)?;
        if self.connection_limit > 0 {
            entry.serialize_entry("connectionLimit", &self.connection_limit)?;
        }
        entry.end()
    }
}

impl<'de> Deserialize<'de> for AcceptedConsumer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Entry {
            project_id_or_num: Option<Consumer>,
            network_url: Option<Consumer>,
            endpoint_url: Option<Consumer>,
            #[serde(default)]
            connection_limit: u32,
        }

        let entry = Entry::deserialize(deserializer)?;
        let consumer = entry.project_id_or_num.or(entry.network_url).or(entry.endpoint_url);
        let consumer =
            consumer.ok_or_else(|| D::Error::custom("an entry of the accept list names nobody"))?;
        Ok(Self::new(consumer, entry.connection_limit))
    }
}

/// A consumer's endpoint that has asked to connect to a service attachment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConnectedEndpoint {
    /// The consumer's forwarding rule.
    #[serde(deserialize_with = "super::wire::lenient")]
    pub endpoint: Option<Link>,
    /// The consumer's VPC.
    #[serde(deserialize_with = "super::wire::lenient")]
    pub consumer_network: Option<Link>,
    /// Whether it was accepted.
    pub status: Option<ConnectionStatus>,
    /// The IPs of the NAT subnets that its connections arrive from, if the API tells them.
    #[serde(deserialize_with = "super::wire::ips")]
    pub nat_ips: Vec<IpAddr>,
    /// How many further networks reach the attachment through it. Each takes a NAT IP.
    pub propagated_connection_count: u32,
}

impl ConnectedEndpoint {
    /// Whether the attachment has let it in. A status that this release does not know counts as yes.
    pub fn is_accepted(&self) -> bool {
        use ConnectionStatus::*;
        !matches!(self.status, Some(Pending | Rejected | Closed))
    }
}

open_enum! {
    /// What became of an endpoint's request to connect.
    ConnectionStatus {
        /// Its traffic flows.
        Accepted = "ACCEPTED",
        /// It is on neither list, or is over its limit.
        Pending = "PENDING",
        /// It is on the reject list.
        Rejected = "REJECTED",
        /// It was accepted and cannot serve, as when the NAT subnets are full.
        NeedsAttention = "NEEDS_ATTENTION",
        /// Its attachment was deleted. Making one of the same name does not bring it back.
        Closed = "CLOSED",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_accept_list_is_sent_back_as_it_was_read() {
        const API: &str = "https://www.googleapis.com/compute/v1/projects";
        let list = json!([
            { "projectIdOrNum": "partner", "connectionLimit": 5 },
            { "projectIdOrNum": "123456789012", "connectionLimit": 1 },
            { "networkUrl": format!("{API}/partner/global/networks/prod"), "connectionLimit": 2 },
            { "networkUrl": format!("{API}/123456789012/global/networks/prod"), "connectionLimit": 2 },
            { "endpointUrl": format!("{API}/partner/regions/us-central1/forwardingRules/42") },
        ]);
        let read: Vec<AcceptedConsumer> = serde_json::from_value(list.clone()).unwrap();
        assert_eq!(json!(read), list);
    }

    #[test]
    fn a_person_may_name_only_a_project_or_a_network() {
        for good in ["partner", "example.com:partner", "42", "projects/partner/global/networks/prod"] {
            assert_eq!(good.parse::<Consumer>().unwrap().to_string(), good);
        }
        for bad in ["", "+42", "Partner", "global/networks/prod", "projects/partner/global/routes/prod"] {
            assert!(bad.parse::<Consumer>().is_err(), "{bad}");
        }
    }
}
