//! How the API spells names, IPs and ranges.

use std::{net::IpAddr, str::FromStr};

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serializer, de::Error};

use crate::compute::{Link, ParseError};

/// An IPv6 address of a load balancer or a VM is always a range of this length.
pub(crate) const IPV6_PREFIX_LEN: u8 = 96;

/// Parses an IP as any resource spells it: forwarding rules add `/96` to IPv6, and addresses do not.
///
/// # Errors
/// If the text is neither an IP nor an IPv6 /96, or is a /96 with host bits.
pub fn parse_ip(text: &str) -> Result<IpAddr, ParseError> {
    let invalid = || ParseError::new("IP", text, "write it like 10.128.0.50 or fd20:0:0:1:0:5::");
    if !text.ends_with("/96") {
        return text.parse().map_err(|_| invalid());
    }
    let range = parse_cidr_with_host_bits(text).map_err(|_| invalid())?;
    refuse_host_bits(range).map(|()| range.addr())
}

/// Parses a CIDR that a person typed, or a single IP as the range of only that IP.
pub fn parse_cidr(text: &str) -> Result<IpNet, ParseError> {
    let cidr = parse_cidr_with_host_bits(text)?;
    refuse_host_bits(cidr).map(|()| cidr)
}

/// `10.128.0.4/3` is as likely a slip for `/32` as a way to write `0.0.0.0/3`.
pub(crate) fn refuse_host_bits(cidr: IpNet) -> Result<(), ParseError> {
    let (one, whole) = (IpNet::from(cidr.addr()), cidr.trunc());
    if cidr == whole {
        return Ok(());
    }
    let rule = format!("it has host bits; write {one} for that one IP, or {whole} for the whole range");
    Err(ParseError::new("CIDR", &cidr.to_string(), rule))
}

pub(crate) fn parse_cidr_with_host_bits(text: &str) -> Result<IpNet, ParseError> {
    let invalid = || ParseError::new("CIDR", text, "write it like 10.0.0.0/8 or fd20::/20");
    // The standard parser refuses leading zeros, which some tools read as octal.
    let (ip, length) = text.split_once('/').map_or((text, None), |(ip, length)| (ip, Some(length)));
    let ip: IpAddr = ip.parse().map_err(|_| invalid())?;
    let Some(length) = length else { return Ok(ip.into()) };
    let length = length.parse().map_err(|_| invalid())?;
    IpNet::new(ip, length).map_err(|_| invalid())
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) fn name<S: Serializer>(link: &Link, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(link.name().as_str())
}

/// For fields that must not fail a whole listing when one stranger's resource spells them oddly.
pub(super) fn lenient<'de, D: Deserializer<'de>, T: FromStr>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|text| text.parse().ok()))
}

pub(super) fn ip<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<IpAddr>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|text| first_ip(&text)))
}

pub(super) fn ips<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpAddr>, D::Error> {
    Ok(Vec::<String>::deserialize(deserializer)?.iter().filter_map(|text| first_ip(text)).collect())
}

fn first_ip(text: &str) -> Option<IpAddr> {
    text.split('/').next()?.parse().ok()
}

pub(super) fn rule_ip<S: Serializer>(ip: &Option<IpAddr>, serializer: S) -> Result<S::Ok, S::Error> {
    match ip {
        Some(IpAddr::V6(ip)) => serializer.collect_str(&format_args!("{ip}/{IPV6_PREFIX_LEN}")),
        Some(ip) => serializer.collect_str(ip),
        None => serializer.serialize_none(),
    }
}

pub(super) fn ranges<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    let parse =
        |text: &String| text.parse().or_else(|_| parse_cidr_with_host_bits(text)).map_err(D::Error::custom);
    Vec::<String>::deserialize(deserializer)?.iter().map(parse).collect()
}
