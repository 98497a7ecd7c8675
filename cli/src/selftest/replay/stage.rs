//! A fake cloud that is set up as the recorded one was, and the ids and IPs by which the two differ.

use std::{collections::HashMap, net::IpAddr};

use lbaddr::{
    compute::{Client, ErrorKind, Link, Result},
    internal::RawRequest,
};
use lbaddr_fakes::{Emulator, FakeCloud};
use serde_json::{Value, json};

use super::script::{Call, Ending, Script};
use crate::{
    failure::Failure,
    selftest::{
        recording::{STAND_IN_IPV6, replace_ips},
        scratch::{collection_of, ip_of},
        site::Site,
    },
};

pub(super) struct Stage {
    client: Client,
    _emulator: Emulator,
    /// From the recording's to the fake's.
    ids: HashMap<String, String>,
    ips: HashMap<IpAddr, IpAddr>,
}

impl Stage {
    pub(super) async fn set_up(site: &Site) -> Result<Self, Failure> {
        let cloud = FakeCloud::new();
        cloud.set_recording(false);
        cloud.set_consumer_rules(true);
        build(&cloud, site)
            .map_err(|error| Failure::usage(format!("cannot rebuild the recorded subnet: {error}")))?;
        let emulator = cloud.serve_on_free_port().await;
        let emulator =
            emulator.map_err(|error| Failure::failed(format!("cannot serve the fake cloud: {error}")))?;
        Ok(Self { client: emulator.client()?, _emulator: emulator, ids: HashMap::new(), ips: HashMap::new() })
    }

    /// Returns how the call ends on the fake, and its reply.
    pub(super) async fn play(&mut self, call: &Call, script: &Script) -> (Ending, Value) {
        let mut request = self.translated_request(&call.request);
        self.renew_fingerprint(&mut request, call).await;
        let reply = match self.client.send_raw(&request).await {
            Ok(reply) => reply,
            Err(refusal) => return (Ending::refused(&refusal), Value::Null),
        };
        if !call.is_write {
            return (Ending::Done, reply);
        }
        // The fake takes no time, so the Operation has ended.
        let operation =
            self.read(reply["selfLink"].as_str().and_then(|link| link.parse().ok()).as_ref()).await;
        if let (Some(recorded), Some(own)) = (call.reply["targetId"].as_str(), reply["targetId"].as_str())
            && reply["operationType"] == "insert"
        {
            self.ids.insert(recorded.into(), own.into());
            if let Some(ip) = script.ips.get(recorded)
                && let Ok(own) = ip_of(&self.read(call.target.as_ref()).await)
            {
                self.ips.insert(*ip, own);
            }
        }
        (Ending::of(&operation), reply)
    }

    /// A recorded value, as the fake would have it.
    pub(super) fn translated(&self, value: &Value) -> Value {
        respelled(value, &|text| self.translated_text(text))
    }

    fn translated_text(&self, text: &str) -> String {
        replace_ips(text, |ip| *self.ips.get(&ip).unwrap_or(&ip))
    }

    fn translated_request(&self, recorded: &RawRequest) -> RawRequest {
        let segments =
            recorded.path.split('/').map(|segment| self.ids.get(segment).map_or(segment, String::as_str));
        let path = Vec::from_iter(segments).join("/");
        let mut request = RawRequest::new(&recorded.method, path, self.translated(&recorded.body));
        request.query =
            recorded.query.iter().map(|(name, value)| (name.clone(), self.translated_text(value))).collect();
        request
    }

    /// The two clouds' fingerprints have nothing in common. One that was refused stays stale.
    async fn renew_fingerprint(&self, request: &mut RawRequest, call: &Call) {
        let was_stale = call.ending.as_ref().and_then(Ending::kind) == Some(ErrorKind::ConditionNotMet);
        for field in ["fingerprint", "labelFingerprint"] {
            if let Some(fingerprint) = request.body.get_mut(field) {
                *fingerprint = if was_stale {
                    "stale".into()
                } else {
                    self.read(call.target.as_ref()).await[field].take()
                };
            }
        }
    }

    /// Null if there is no such thing.
    async fn read(&self, link: Option<&Link>) -> Value {
        let Some(link) = link else { return Value::Null };
        self.client.send_raw(&RawRequest::get(link)).await.unwrap_or_default()
    }
}

/// The same value, with `respell` of each text.
pub(super) fn respelled(value: &Value, respell: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => respell(text).into(),
        Value::Array(items) => items.iter().map(|item| respelled(item, respell)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), respelled(value, respell))).collect()
        }
        other => other.clone(),
    }
}

fn build(cloud: &FakeCloud, site: &Site) -> Result<()> {
    let insert = |link: &Link, mut body: Value| {
        body["name"] = json!(link.name());
        cloud.write_json("POST", &collection_of(link), &body)
    };
    insert(&site.network, json!({}))?;
    let ipv6 = site.ipv6.map(|_| STAND_IN_IPV6);
    let subnet = json!({ "network": site.network, "ipCidrRange": "10.0.0.0/16", "internalIpv6Prefix": ipv6 });
    insert(&site.subnet, subnet)?;
    for nat in &site.nat_subnets {
        let purpose = "PRIVATE_SERVICE_CONNECT";
        insert(&nat.link, json!({ "network": site.network, "ipCidrRange": nat.range, "purpose": purpose }))?;
    }
    match &site.backend {
        Some(backend) => insert(&backend.vm, json!({ "networkInterfaces": [{ "subnetwork": site.subnet }] })),
        None => Ok(()),
    }
}
