//! What Services say of a load balancer that moves from one to another. No I/O.

use k8s_openapi::api::core::v1::Service;

use super::{annotations::SETTINGS, key::Key, problem::Problem, role::is_claimed, translate::parse_settings};

/// Keys of `lbaddr/settings`. Where a file names a load balancer, a Service names a Service.
pub(super) const KEYS: [&str; 2] = ["movedFrom", "movedTo"];

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Moves {
    pub from: Option<Key>,
    pub to: Option<Key>,
}

impl Moves {
    /// Settings that cannot be read say nothing.
    pub(super) fn of(service: &Service) -> Self {
        parse_settings(service).map(|(_, moves)| moves).unwrap_or_default()
    }

    /// Reads the values of [`KEYS`] on the Service `own`.
    pub(super) fn parse(own: &Key, [from, to]: [Option<String>; 2]) -> Result<Self, Problem> {
        let refuse = |key: &str, cause: &str| Problem::invalid(SETTINGS[0], format!("{key}: {cause}"));
        let other = |key, text: String| {
            let (namespace, name) = text.split_once('/').unwrap_or((&own.namespace, &text));
            match Key::checked(namespace, name) {
                None => Err(refuse(key, "write a Service's NAME, or NAMESPACE/NAME")),
                Some(other) if other == *own => Err(refuse(key, "it names this very Service")),
                Some(other) => Ok(other),
            }
        };
        let from = from.map(|text| other(KEYS[0], text)).transpose()?;
        let to = to.map(|text| other(KEYS[1], text)).transpose()?;
        if from.is_some() && from == to {
            return Err(refuse(KEYS[1], "movedFrom names the same Service; take one of them out"));
        }
        Ok(Self { from, to })
    }
}

/// Why `taker` may not have the load balancer of the Service `from`, which is `found`.
pub(super) fn lack_of_consent(taker: &Key, from: &Key, found: Option<&Service>) -> Option<String> {
    match found.filter(|giver| is_claimed(giver)) {
        None => Some(format!("lbaddr serves no Service {from}; take the key out to get a new load balancer")),
        Some(giver) if Moves::of(giver).to.as_ref() == Some(taker) => None,
        Some(_) => Some(format!("Service {from} must agree, with `movedTo: {taker}` in its {}", SETTINGS[0])),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controller::{role::FINALIZER, samples::service};

    fn saying(settings: &str) -> Service {
        service(json!({"metadata": {"finalizers": [FINALIZER], "annotations": {SETTINGS[0]: settings}}}))
    }

    #[test]
    fn a_bare_name_is_in_the_same_namespace() {
        let (settings, moves) =
            parse_settings(&saying("{movedFrom: old, movedTo: a/b, logging: true}")).unwrap();
        assert_eq!(moves, Moves { from: Key::checked("shop", "old"), to: Key::checked("a", "b") });
        assert!(settings.sets("logging") && !settings.sets("movedFrom"));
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

    #[test]
    fn only_a_served_service_that_names_the_taker_consents() {
        let (taker, from) = (Key::checked("store", "basket").unwrap(), Key::checked("shop", "cart").unwrap());
        let lack = |giver: Option<&Service>| lack_of_consent(&taker, &from, giver);
        let mut giver = saying("movedTo: store/basket");
        assert_eq!(lack(Some(&giver)), None);
        assert!(lack(Some(&saying("movedTo: basket"))).unwrap().contains("`movedTo: store/basket`"));
        giver.metadata.finalizers = None;
        assert!(lack(Some(&giver)).is_some() && lack(None).is_some());
    }
}
