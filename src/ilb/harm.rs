//! The harm that a plan can do, and what else its reader should know.

use std::{fmt, net::IpAddr};

use serde::Serialize;

use crate::compute::Link;

/// Something that a plan does, and that only a [`Policy`](super::Policy) can consent to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Harm {
    /// An edit takes the load balancer off these IPs.
    GivesUpIps(Vec<IpAddr>),
    /// It gets a new IP, since this address is gone and nothing tells the old one.
    ReplacesLostIp(Link),
    /// An edit lets go of IPs that the spec retains. Only taking that key out consents.
    GivesUpRetainedIps(Vec<IpAddr>),
    /// Everyone is admitted in the place of these sources, though the spec names none. Only naming everyone consents.
    AdmitsEveryone(Vec<String>),
    /// Traffic that the spec still wants is cut.
    Interrupts(Vec<Cut>),
    /// Whole load balancers go, because an input that has `kept` others lacks them.
    Deletes { deleted: usize, kept: usize },
}

/// Connections that a step ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cut {
    /// Whether the new spec wants them. If so the cut is a side effect; if not, it was asked for.
    pub still_wanted: bool,
    /// Which they are, for people.
    pub description: String,
    /// How to do without a cut that is a side effect.
    pub remedy: Option<&'static str>,
    /// Whether it is a side effect that the spec's own keys do not consent to.
    pub needs_consent: bool,
}

impl Cut {
    pub(crate) fn asked(description: impl Into<String>) -> Self {
        Self { still_wanted: false, description: description.into(), remedy: None, needs_consent: false }
    }

    pub(crate) fn side_effect(description: impl Into<String>, remedy: &'static str) -> Self {
        Self {
            still_wanted: true,
            description: description.into(),
            remedy: Some(remedy),
            needs_consent: true,
        }
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, " ({remedy})"))
    }
}

/// Something that the user should know, and that does not stop an apply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Warning(pub(crate) String);

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
