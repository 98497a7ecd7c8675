//! The annotation `lbaddr/settings`: keys of a load balancer file, and the Services that a move is between.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{annotations::SETTINGS, key::Key, problem::Problem};
use crate::ilb::{ClusterId, Settings};

/// The file's keys that come from the Service and the cluster alone, or that would reach another's balancer.
/// A Service's own `movedFrom` is read apart from these, and needs the other Service's consent.
pub(super) const NEVER_SET: &[&str] = &[
    "owner",
    "project",
    "region",
    "backends",
    "ports",
    "ipFamilies",
    "adopt",
    "adoptFirewallRules",
    "movedFrom",
    "movedTo",
    "abandon",
    "reclaim",
    "routes",
    "ipFrom",
];
/// Those that are the operator's to set, since they reach beyond one Service.
const FOR_OPERATORS: &[&str] = &["targetTags", "targetServiceAccounts", "manageFirewall", "probeFirewall"];
/// Those that no two Services can share. A default subnet has its own setting, which moves no IP.
pub(super) const FOR_ONE_SERVICE: &[&str] = &["ip", "address", "subnet", "publish"];
/// Where a file names a load balancer, a Service names a Service.
const MOVE_KEYS: [&str; 3] = ["movedFrom", "movedTo", "inheritFrom"];

pub(crate) fn parse_settings(service: &Service) -> Result<(Settings, Moves), Problem> {
    let Some(text) = service.annotations().get(SETTINGS[0]) else { return Ok(Default::default()) };
    let (settings, moves) =
        Settings::parse_apart(text.as_bytes(), &[NEVER_SET, FOR_OPERATORS].concat(), MOVE_KEYS)
            .map_err(|error| Problem::invalid(SETTINGS[0], error))?;
    Ok((settings, Moves::parse(&Key::of(service), moves)?))
}

pub(super) fn own_settings(service: &Service) -> Result<Settings, Problem> {
    parse_settings(service).map(|(settings, _)| settings)
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Moves {
    pub from: Option<Key>,
    pub to: Option<Key>,
    pub inherit_from: Option<ClusterId>,
}

impl Moves {
    /// Settings that cannot be read say nothing.
    pub(crate) fn of(service: &Service) -> Self {
        parse_settings(service).map(|(_, moves)| moves).unwrap_or_default()
    }

    /// Reads the values of [`MOVE_KEYS`] on the Service `own`.
    fn parse(own: &Key, [from, to, cluster]: [Option<String>; 3]) -> Result<Self, Problem> {
        let refuse = |key: &str, cause: &str| Problem::invalid(SETTINGS[0], format!("{key}: {cause}"));
        let other = |key, text: String| {
            let (namespace, name) = text.split_once('/').unwrap_or((&own.namespace, &text));
            match Key::checked(namespace, name) {
                None => Err(refuse(key, "write a Service's NAME, or NAMESPACE/NAME")),
                Some(other) if other == *own => Err(refuse(key, "it names this very Service")),
                Some(other) => Ok(other),
            }
        };
        let from = from.map(|text| other(MOVE_KEYS[0], text)).transpose()?;
        let to = to.map(|text| other(MOVE_KEYS[1], text)).transpose()?;
        if from.is_some() && from == to {
            return Err(refuse(MOVE_KEYS[1], "movedFrom names the same Service; take one of them out"));
        }
        let inherit_from = cluster.map(|text| text.parse()).transpose();
        let inherit_from = inherit_from
            .map_err(|_| refuse(MOVE_KEYS[2], "write the UID of the other cluster's kube-system"))?;
        Ok(Self { from, to, inherit_from })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controller::samples::{service, translator};

    fn saying(settings: &str) -> Service {
        service(json!({"metadata": { "annotations": {SETTINGS[0]: settings}}}))
    }

    #[test]
    fn a_bare_name_is_in_the_same_namespace() {
        let (settings, moves) =
            parse_settings(&saying("{movedFrom: old, movedTo: a/b, logging: true}")).unwrap();
        assert_eq!(
            moves,
            Moves { from: Key::checked("shop", "old"), to: Key::checked("a", "b"), inherit_from: None }
        );
        assert!(settings.sets("logging") && !settings.sets("movedFrom"));
    }

    #[test]
    fn keys_that_reach_beyond_the_service_are_neither_a_tenants_nor_defaults() {
        for settings in ["routes: [{to: 10.9.0.0/16}]", "abandon: true", "backends: unmanaged", "reclaim: 1"]
        {
            let message = parse_settings(&saying(settings)).unwrap_err().message;
            assert!(message.contains("cannot be set here"), "{settings}: {message}");
            let defaults = Settings::parse(settings.as_bytes()).unwrap();
            let refusal = translator().default_settings(defaults).check().unwrap_err().to_string();
            assert!(refusal.contains("cannot be a default"), "{settings}: {refusal}");
        }
    }

    #[test]
    fn what_is_not_one_other_service_is_refused() {
        for (settings, words) in [
            ("movedFrom: ../../secrets/x", "movedFrom: write"),
            ("movedFrom: 'a?watch=1'", "movedFrom: write"),
            ("movedTo: [a, b]", "movedTo: expected one value"),
            ("movedTo: shop/cart", "this very Service"),
            ("{movedFrom: old, movedTo: shop/old}", "take one of them out"),
        ] {
            let message = parse_settings(&saying(settings)).unwrap_err().message;
            assert!(message.contains(words), "{settings}: {message}");
        }
    }
}
