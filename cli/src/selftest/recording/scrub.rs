//! Makes a report or a recording fit to publish. A token never gets this far: the client shows no header.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{LazyLock, Mutex, OnceLock, PoisonError},
};

use lbaddr::{
    internal::{RawReply, RawRequest},
    ipnet::Ipv4Net,
};
use regex::{Captures, Regex};
use serde_json::Value;

use crate::selftest::site::{Site, Target};

/// IPv6 stand-ins are in this range, far from its start.
pub(in crate::selftest) const STAND_IN_IPV6: &str = "2001:db8::/64";

/// In what a run makes, these hold only public constants, such as the probes' ranges, and NAT ranges.
const PUBLIC_FIELDS: [&str; 2] = ["sourceRanges", "destRange"];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A filter escapes the dots of an IP.
static IP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"[0-9]{1,3}(?:\\?\.[0-9]{1,3}){3}|(?-u:\b)(?:[0-9a-fA-F]{1,4}::?){1,7}[0-9a-fA-F]{0,4}")
});

/// What names a person or a project in another way than by the project's ID.
static PERSONAL: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
    [
        (pattern(r"[A-Za-z0-9._+-]+@[A-Za-z0-9.-]+"), "someone@example.com"),
        (pattern(r"(projects?[/ =]|project_number:)[0-9]{5,}"), "${1}0"),
        (pattern(r"\.lb\.[a-z0-9.-]+\.internal"), ".lb.my-project.internal"),
    ]
});

/// A whole name, so that a short ID is not found inside another word.
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[a-z0-9-]+"));

/// The same value always gets the same stand-in.
pub(in crate::selftest) struct Scrubber {
    projects: [(String, &'static str); 2],
    ips: Mutex<HashMap<IpAddr, IpAddr>>,
    /// Each has a stand-in of its size, since that decides how many consumers fit.
    nat_ranges: OnceLock<HashMap<String, String>>,
}

impl Scrubber {
    pub(in crate::selftest) fn new(target: &Target) -> Self {
        let (own, host) = (target.region.project().to_string(), target.subnet.project().to_string());
        let projects = [(own, "my-project"), (host, "host-project")];
        Self { projects, ips: Mutex::default(), nat_ranges: OnceLock::new() }
    }

    /// Must come before anything is written that has a NAT range in a public field.
    pub(super) fn learn(&self, site: &Site) {
        let stand_ins = site.nat_subnets.iter().zip(241..=u8::MAX).filter_map(|(subnet, first)| {
            let stand_in = Ipv4Net::new(Ipv4Addr::new(first, 0, 0, 0), subnet.range.prefix_len().max(8));
            Some((subnet.range.to_string(), stand_in.ok()?.to_string()))
        });
        self.nat_ranges.get_or_init(|| stand_ins.collect());
    }

    fn nat_stand_in(&self, text: &str) -> Option<String> {
        self.nat_ranges.get()?.get(text).cloned()
    }

    fn scrub_public(&self, value: &mut Value) {
        for range in value.as_array_mut().into_iter().flatten() {
            if let Some(stand_in) = range.as_str().and_then(|text| self.nat_stand_in(text)) {
                *range = stand_in.into();
            }
        }
    }

    pub(in crate::selftest) fn scrub(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.nat_stand_in(text).unwrap_or_else(|| self.scrubbed(text)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub(item)),
            Value::Object(fields) => {
                for (field, value) in fields {
                    match field.as_str() {
                        // They are opaque, and may spell the name of anything.
                        "pageToken" | "nextPageToken" => *value = "page".into(),
                        "projectIdOrNum"
                            if value.as_str().is_some_and(|text| text.parse::<u64>().is_ok()) =>
                        {
                            *value = "0".into();
                        }
                        field if PUBLIC_FIELDS.contains(&field) => self.scrub_public(value),
                        _ => self.scrub(value),
                    }
                }
            }
            _ => {}
        }
    }

    fn scrubbed(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (pattern, stand_in) in &*PERSONAL {
            text = pattern.replace_all(&text, *stand_in).into_owned();
        }
        // An ID with a domain is several words.
        for (project, stand_in) in self.projects.iter().filter(|(project, _)| project.contains(':')) {
            text = text.replace(project, stand_in);
        }
        if self.projects.iter().any(|(project, _)| text.contains(project)) {
            let replace = |word: &Captures<'_>| {
                let project = self.projects.iter().find(|(project, _)| *project == word[0]);
                project.map_or(&word[0], |(_, stand_in)| stand_in).to_owned()
            };
            text = WORD.replace_all(&text, replace).into_owned();
        }
        replace_ips(&text, |ip| self.stand_in(ip))
    }

    fn stand_in(&self, ip: IpAddr) -> IpAddr {
        let mut ips = self.ips.lock().unwrap_or_else(PoisonError::into_inner);
        let number = ips.len() as u16 + 1;
        let [high, low] = number.to_be_bytes();
        *ips.entry(ip).or_insert(match ip {
            IpAddr::V4(_) => Ipv4Addr::new(240, 0, high, low).into(),
            IpAddr::V6(_) => Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0xff00, number, 0, 0).into(),
        })
    }
}

/// Puts `replace` of each IP in its place. An IPv6 address comes out in its shortest spelling.
pub(in crate::selftest) fn replace_ips(text: &str, replace: impl Fn(IpAddr) -> IpAddr) -> String {
    let respell = |found: &Captures<'_>| {
        let found = &found[0];
        // A sentence may go on with a colon.
        let bare = if found.ends_with("::") { found } else { found.trim_end_matches(':') };
        let Ok(ip) = bare.replace('\\', "").parse() else { return found.to_owned() };
        let new = replace(ip).to_string();
        format!(
            "{}{}",
            if found.contains('\\') { new.replace('.', r"\.") } else { new },
            &found[bare.len()..]
        )
    };
    IP.replace_all(text, respell).into_owned()
}

/// Takes out of a reply all that is not about this run, such as the rest of a listing.
pub(super) fn drop_strangers(request: &RawRequest, reply: &mut RawReply, run: &str) {
    let is_ours = |value: &Value| value.to_string().contains(run);
    let keep_ours =
        |list: &mut Value| list.as_array_mut().into_iter().for_each(|items| items.retain(is_ours));
    if request.path.contains(run) || request.method != "GET" || reply.refusal().is_some() {
        return;
    }
    match reply.body.get_mut("items") {
        Some(Value::Object(places)) => {
            let lists =
                places.values_mut().filter_map(Value::as_object_mut).flat_map(|place| place.values_mut());
            lists.for_each(keep_ours);
            places.retain(|_, place| is_ours(place));
        }
        Some(items) => keep_ours(items),
        None => {
            let is_empty_listing = reply.body["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
            if !is_empty_listing && !is_ours(&reply.body) {
                reply.body = Value::Null;
            }
        }
    }
}
