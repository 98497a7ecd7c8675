//! The single values of a file: how each type is read, written and described to an editor.

use std::{fmt::Display, net::IpAddr, str::FromStr, time::Duration};

use ipnet::IpNet;
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::keys::Unmanaged;
use crate::{
    address::{Owner, Pool},
    compute::{
        ConnectionPersistence, Consumer, HealthCheckType, IpFamily, ProjectId, Ratio, ResourceName,
        SessionAffinity, Spillover, SubnetRef, TrackingMode, parse_cidr, parse_ip,
    },
    ilb::spec::{
        backends::{Group, Vm},
        ports::{Forwarding, Port, parse_number},
        settings::{AccountEmail, OtherProtocol},
    },
};

pub(super) trait Scalar: Sized {
    /// `text` has no blanks around it.
    fn parse(text: &str) -> Result<Self, String>;

    fn write(&self) -> Value;

    /// A JSON Schema that admits all that [`parse`](Self::parse) does.
    fn schema() -> Value;
}

/// The start of what a user wrote, in quotes.
pub(super) fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(80).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}

fn parsed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

/// Some tools write every number with a point, and JSON Schema takes that for an integer.
fn whole(number: &str) -> &str {
    number.strip_suffix(".0").unwrap_or(number)
}

/// Text that matches `pattern`, with any blanks around it.
fn matching(pattern: &str) -> Value {
    json!({"type": "string", "pattern": format!(r"^\s*({pattern})\s*$")})
}

/// A pattern for `word` in either case. JSON Schema has no flag for that.
fn any_case(word: &str) -> String {
    let either = |c: char| match c.is_ascii_alphabetic() {
        true => format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()),
        false => c.to_string(),
    };
    word.chars().map(either).collect()
}

/// Types that are written as they print.
macro_rules! as_text {
    ($($name:ty: $parse:expr, $pattern:expr;)*) => {$(
        impl Scalar for $name {
            fn parse(text: &str) -> Result<Self, String> {
                $parse(text).map_err(|error| error.to_string())
            }

            fn write(&self) -> Value {
                self.to_string().into()
            }

            fn schema() -> Value {
                matching($pattern)
            }
        }
    )*};
}

as_text! {
    ResourceName: parsed::<Self>, "[a-z]([-a-z0-9]{0,61}[a-z0-9])?";
    ProjectId: parsed::<Self>, "([-.a-z0-9]+:)?[a-z]([-a-z0-9]{0,61}[a-z0-9])?";
    SubnetRef: parsed::<Self>, r"[a-z][-a-z0-9]*|.*/subnetworks/[a-z][-a-z0-9]*";
    Vm: parsed::<Self>, r".+/[a-z][-a-z0-9]*";
    Group: parsed::<Self>, r".+/[a-z][-a-z0-9]*";
    AccountEmail: parsed::<Self>, "[-._a-z0-9]+@[-._a-z0-9]+";
    Pool: parsed::<Self>, r"[.:0-9a-fA-F][-+,./:0-9a-fA-F\s]*";
    IpAddr: parse_ip, "[.:0-9a-fA-F]+(/96)?";
    IpNet: parse_cidr, r"[.:0-9a-fA-F]+(/\+?[0-9]+)?";
}

impl Scalar for Consumer {
    fn parse(text: &str) -> Result<Self, String> {
        parsed(text)
    }

    fn write(&self) -> Value {
        self.to_string().into()
    }

    fn schema() -> Value {
        json!({"type": ["string", "integer"]})
    }
}

impl Scalar for Owner {
    fn parse(text: &str) -> Result<Self, String> {
        parsed(text)
    }

    fn write(&self) -> Value {
        self.as_str().into()
    }

    fn schema() -> Value {
        <String as Scalar>::schema()
    }
}

impl Scalar for Unmanaged {
    fn parse(text: &str) -> Result<Self, String> {
        match folded(text).as_str() {
            "unmanaged" => Ok(Self),
            _ => {
                Err(format!("expected `unmanaged`, or the key `instances` or `groups`, not {}", quoted(text)))
            }
        }
    }

    fn write(&self) -> Value {
        "unmanaged".into()
    }

    fn schema() -> Value {
        matching(&any_case("unmanaged"))
    }
}

impl Scalar for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }

    fn write(&self) -> Value {
        self.as_str().into()
    }

    fn schema() -> Value {
        json!({"type": ["string", "number", "boolean"]})
    }
}

/// A port's number.
impl Scalar for u16 {
    fn parse(text: &str) -> Result<Self, String> {
        parse_number(whole(text)).ok_or_else(|| format!("{} is not a port from 1 to 65535", quoted(text)))
    }

    fn write(&self) -> Value {
        (*self).into()
    }

    fn schema() -> Value {
        json!({"anyOf": [{"type": "integer", "minimum": 1, "maximum": 65535}, matching("[1-9][0-9]{0,4}")]})
    }
}

/// A count.
impl Scalar for u32 {
    fn parse(text: &str) -> Result<Self, String> {
        whole(text).parse().map_err(|_| format!("expected a whole number, not {}", quoted(text)))
    }

    fn write(&self) -> Value {
        (*self).into()
    }

    fn schema() -> Value {
        json!({"anyOf": [{"type": "integer", "minimum": 0}, matching(r"\+?[0-9]+")]})
    }
}

impl Scalar for Ratio {
    fn parse(text: &str) -> Result<Self, String> {
        parsed(text)
    }

    fn write(&self) -> Value {
        self.get().into()
    }

    fn schema() -> Value {
        json!({"anyOf": [{"type": "number", "minimum": 0, "maximum": 1}, matching("[-+.0-9eE]+")]})
    }
}

/// With units, or a bare number of seconds.
impl Scalar for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        let unit =
            if text.ends_with(|last: char| last.is_ascii_digit()) && !text.contains(':') { "s" } else { "" };
        let signed = format!("{}{unit}", text.to_ascii_lowercase()).parse::<SignedDuration>().ok();
        let duration = signed.and_then(|signed| signed.try_into().ok());
        duration.ok_or_else(|| format!("expected a time like 30s, 2m or 1h, not {}", quoted(text)))
    }

    fn write(&self) -> Value {
        match self.as_secs() {
            seconds if seconds == 0 || seconds % 60 != 0 => format!("{seconds}s"),
            seconds if seconds % 3600 != 0 => format!("{}m", seconds / 60),
            seconds => format!("{}h", seconds / 3600),
        }
        .into()
    }

    fn schema() -> Value {
        json!({"anyOf": [{"type": "number", "minimum": 0}, matching(r"\+?([pP][tT])?[0-9][ ,.:0-9a-zA-Zµ]*")]})
    }
}

impl Scalar for Port {
    fn parse(text: &str) -> Result<Self, String> {
        parsed(whole(text))
    }

    fn write(&self) -> Value {
        let text = self.to_string();
        let short = text.trim_end_matches("/tcp");
        short.parse::<u16>().map_or(short.into(), Value::from)
    }

    fn schema() -> Value {
        let [all, tcp, udp] = ["all", "tcp", "udp"].map(any_case);
        let text = matching(&format!(
            r"({all}|[1-9][0-9]{{0,4}}(\s*-\s*[1-9][0-9]{{0,4}})?)(\s*/\s*({tcp}|{udp}))?"
        ));
        json!({"anyOf": [{"type": "integer", "minimum": 1, "maximum": 65535}, text]})
    }
}

impl Scalar for bool {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(format!("expected true or false, not {}", quoted(text))),
        }
    }

    fn write(&self) -> Value {
        (*self).into()
    }

    fn schema() -> Value {
        let words = ["true", "yes", "on", "false", "no", "off"].map(any_case).join("|");
        json!({"anyOf": [{"type": "boolean"}, matching(&words)]})
    }
}

/// One of a few words. Case, `_` and `-` do not count, so the API's `CLIENT_IP` is `ClientIP`.
pub(super) trait Choice: Clone + PartialEq + 'static {
    /// Each value's name, and then the other names that it goes by.
    const NAMES: &[(Self, &[&str])];
}

fn first_names<T: Choice>() -> Vec<&'static str> {
    T::NAMES.iter().filter_map(|(_, names)| names.first().copied()).collect()
}

/// A word without what people spell in different ways.
pub(super) fn folded(word: &str) -> String {
    word.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| c.to_ascii_lowercase()).collect()
}

impl<T: Choice> Scalar for T {
    fn parse(text: &str) -> Result<Self, String> {
        let word = folded(text);
        let found = T::NAMES.iter().find(|(_, names)| names.iter().any(|name| folded(name) == word));
        found.map(|(value, _)| value.clone()).ok_or_else(|| {
            let mut names = first_names::<T>();
            let last = names.pop().unwrap_or_default();
            format!("expected {} or {last}, not {}", names.join(", "), quoted(text))
        })
    }

    fn write(&self) -> Value {
        T::NAMES.iter().find(|(value, _)| value == self).and_then(|(_, names)| names.first().copied()).into()
    }

    fn schema() -> Value {
        let spellings =
            |name: &&str| folded(name).chars().map(|c| any_case(&c.to_string()) + "[-_]*").collect();
        let all: Vec<String> = T::NAMES.iter().flat_map(|(_, names)| *names).map(spellings).collect();
        json!({"anyOf": [{"enum": first_names::<T>()}, matching(&format!("[-_]*({})", all.join("|")))]})
    }
}

impl Choice for Forwarding {
    const NAMES: &[(Self, &[&str])] =
        &[(Self::Exact, &["exact"]), (Self::Additive, &["additive"]), (Self::All, &["all"])];
}

impl Choice for IpFamily {
    const NAMES: &[(Self, &[&str])] = &[(Self::V4, &["IPv4"]), (Self::V6, &["IPv6"])];
}

impl Choice for SessionAffinity {
    const NAMES: &[(Self, &[&str])] = &[
        (Self::None, &["None"]),
        (Self::ClientIp, &["ClientIP"]),
        (Self::ClientIpProto, &["ClientIPProto"]),
        (Self::ClientIpPortProto, &["ClientIPPortProto"]),
        (Self::ClientIpNoDestination, &["ClientIPNoDestination"]),
    ];
}

impl Choice for HealthCheckType {
    const NAMES: &[(Self, &[&str])] = &[
        (Self::Tcp, &["TCP"]),
        (Self::Ssl, &["SSL", "TLS"]),
        (Self::Http, &["HTTP"]),
        (Self::Https, &["HTTPS"]),
        (Self::Http2, &["HTTP2", "HTTP/2"]),
        (Self::Grpc, &["GRPC"]),
        (Self::GrpcWithTls, &["GRPC_WITH_TLS", "GRPC_TLS"]),
    ];
}

impl Choice for TrackingMode {
    const NAMES: &[(Self, &[&str])] =
        &[(Self::PerConnection, &["PerConnection"]), (Self::PerSession, &["PerSession"])];
}

impl Choice for ConnectionPersistence {
    const NAMES: &[(Self, &[&str])] = &[
        (Self::DefaultForProtocol, &["Default", "DEFAULT_FOR_PROTOCOL"]),
        (Self::Never, &["Never", "NEVER_PERSIST"]),
        (Self::Always, &["Always", "ALWAYS_PERSIST"]),
    ];
}

impl Choice for Spillover {
    const NAMES: &[(Self, &[&str])] = &[
        (Self::Disabled, &["Disabled", "ZONAL_AFFINITY_DISABLED"]),
        (Self::StayWithinZone, &["StayWithinZone", "ZONAL_AFFINITY_STAY_WITHIN_ZONE"]),
        (Self::SpillCrossZone, &["SpillCrossZone", "ZONAL_AFFINITY_SPILL_CROSS_ZONE"]),
    ];
}

impl Choice for OtherProtocol {
    const NAMES: &[(Self, &[&str])] = &[
        (Self::Icmp, &["ICMP", "ICMPv6"]),
        (Self::Sctp, &["SCTP"]),
        (Self::Esp, &["ESP"]),
        (Self::Ah, &["AH"]),
        (Self::Gre, &["GRE"]),
    ];
}
