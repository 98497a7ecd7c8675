//! The forms that Kubernetes allows for names, labels, ports and IPs. An error says what was expected.

use std::{collections::BTreeMap, net::IpAddr};

use super::error::Problems;

pub(super) type Checked<T = ()> = Result<T, String>;

const MAX_LABEL: usize = 63;
const MAX_SUBDOMAIN: usize = 253;

fn require(is_valid: bool, text: &str, expected: &str) -> Checked {
    match text {
        _ if is_valid => Ok(()),
        "" => Err("is required".into()),
        _ => Err(format!("{:?} must be {expected}", text.chars().take(MAX_SUBDOMAIN).collect::<String>())),
    }
}

/// Not empty, of `inner` and `edge` bytes, with an `edge` byte at each end.
fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_lower_word(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN && text.split('.').all(is_lower_word)
}

fn is_label_word(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

pub(super) fn path_segment(text: &str) -> Checked {
    let is_valid = !matches!(text, "" | "." | "..")
        && text.len() <= MAX_SUBDOMAIN
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:@".contains(&byte));
    require(is_valid, text, "at most 253 ASCII letters, digits and simple punctuation, with no '/'")
}

pub(super) fn dns_label(text: &str) -> Checked {
    let expected = "at most 63 lower-case letters, digits and '-', with no '-' at either end";
    require(text.len() <= MAX_LABEL && is_lower_word(text), text, expected)
}

pub(super) fn service_name(text: &str) -> Checked {
    dns_label(text)?;
    require(
        text.starts_with(|first: char| first.is_ascii_lowercase()),
        text,
        "a name that starts with a letter",
    )
}

pub(super) fn dns_subdomain(text: &str) -> Checked {
    require(is_subdomain(text), text, "a lower-case DNS name of at most 253 characters")
}

pub(super) fn qualified_name(text: &str) -> Checked {
    let is_valid = match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_word(name),
        None => is_label_word(text),
    };
    require(
        is_valid,
        text,
        "at most 63 letters, digits and inner '-', '_' and '.', after an optional DNS name and '/'",
    )
}

pub(super) fn labels(labels: &Option<BTreeMap<String, String>>, field: &str, problems: &mut Problems) {
    for (key, value) in labels.iter().flatten() {
        problems.check(field, qualified_name(key));
        let expected = "at most 63 letters, digits and inner '-', '_' and '.'";
        problems.check(field, require(value.is_empty() || is_label_word(value), value, expected));
    }
}

pub(super) fn port_name(text: &str) -> Checked {
    let has_letter = text.bytes().any(|byte| byte.is_ascii_lowercase());
    let expected = "a number without quotes, or at most 15 lower-case letters, digits and single inner '-'";
    require(text.len() <= 15 && is_lower_word(text) && has_letter && !text.contains("--"), text, expected)
}

pub(super) fn port_number(number: i32) -> Checked<u16> {
    u16::try_from(number)
        .ok()
        .filter(|port| *port != 0)
        .ok_or_else(|| format!("{number} must be from 1 to 65535"))
}

pub(super) fn protocol(text: &str) -> Checked {
    one_of(text, &["TCP", "UDP", "SCTP"])
}

pub(super) fn one_of(text: &str, allowed: &[&str]) -> Checked {
    require(allowed.contains(&text), text, &format!("one of {}", allowed.join(", ")))
}

/// Refuses the spellings that programs read differently: leading zeros, and IPv4 written as IPv6.
pub(super) fn ip(text: &str) -> Checked<IpAddr> {
    let ip = text.parse().ok().filter(|ip: &IpAddr| ip.to_canonical() == *ip);
    ip.ok_or_else(|| format!("{text:?} must be an IP, such as 10.0.0.5 or fd00::5"))
}

/// An IP that another machine can send to.
pub(super) fn reachable_ip(text: &str) -> Checked {
    let ip = ip(text)?;
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.octets().starts_with(&[224, 0, 0]),
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.segments()[0] & 0xff0f == 0xff02,
    };
    let is_special = ip.is_unspecified() || ip.is_loopback() || is_link_local;
    require(!is_special, text, "an IP that is not unspecified, loopback or link-local")
}

pub(super) fn cidr(text: &str) -> Checked {
    require(text.parse::<ipnet::IpNet>().is_ok(), text, "a CIDR, such as 10.0.0.0/8")
}
