//! Whether a load balancer changes hands: from Google's controller, or between two Services.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Service;

use crate::{
    address::Pool,
    compute::{Kind, ResourceName},
    controller::service::{Key, Moves, SETTINGS, googles::has_googles_name, has_finalizer, published_ips},
    ilb::Balancer,
};

#[derive(Debug, PartialEq)]
pub(crate) enum Transfer {
    None,
    /// It takes over these forwarding rules of Google's controller.
    Adopt(BTreeSet<ResourceName>),
    /// It takes over another Service's load balancer. With a refusal it only finishes a move that is under way.
    From {
        balancer: ResourceName,
        refusal: Option<String>,
    },
    /// It had let go for `taker`, which recorded nothing and waits no longer.
    Back {
        taker: ResourceName,
    },
    /// It has none left, and gets none.
    Given {
        to: Key,
    },
}

/// Whether `giver` is served by us, and lets `taker` have its load balancer.
pub(crate) fn consents(giver: &Service, taker: &Key) -> bool {
    has_finalizer(giver) && Moves::of(giver).to.as_ref() == Some(taker)
}

/// Whether `taker` has agreed to take the load balancer of `giver`, and shows no IP yet.
pub(crate) fn awaits(taker: &Service, giver: &Key) -> bool {
    Moves::of(taker).from.as_ref() == Some(giver) && published_ips(taker).is_empty()
}

/// Why `taker` may not have the load balancer of the Service `from`, which is `giver`.
pub(crate) fn lack_of_consent(taker: &Key, from: &Key, giver: Option<&Service>) -> Option<String> {
    match giver.filter(|giver| has_finalizer(giver)) {
        None => Some(format!("lbaddr serves no Service {from}; take the key out to get a new load balancer")),
        Some(giver) if consents(giver, taker) => None,
        Some(_) => Some(format!("Service {from} must agree, with `movedTo: {taker}` in its {}", SETTINGS[0])),
    }
}

/// Why the load balancer of the Service `from` cannot move, whoever consents. `pool` is what its IPs must be in.
pub(crate) fn obstacle(from: &Key, balancer: &Balancer, pool: Option<&Pool>) -> Option<String> {
    let mut named = balancer
        .parts
        .iter()
        .filter(|part| matches!(part.kind(), Kind::ForwardingRule | Kind::BackendService));
    if let Some(part) = named.find(|part| has_googles_name(part.name())) {
        return Some(format!(
            "{} has the name that Google's controller gives it, which would change or delete it for a later Service \
             {from}. To have only the IP, take out movedFrom and movedTo, name the IP in loadBalancerIP, and delete \
             {from}; traffic stops meanwhile",
            part.describe()
        ));
    }
    let pool = pool?;
    let outside = balancer.ips.iter().find(|ip| !pool.contains(**ip))?;
    Some(format!("{outside} of Service {from} is not in the pool {pool} of this Namespace"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controller::{samples::service, service::role::FINALIZER};

    #[test]
    fn only_a_served_service_that_names_the_taker_consents() {
        let saying = |text: &str| {
            service(json!({"metadata": {"finalizers": [FINALIZER], "annotations": {SETTINGS[0]: text}}}))
        };
        let (taker, from) = (Key::checked("store", "basket").unwrap(), Key::checked("shop", "cart").unwrap());
        let lack = |giver: Option<&Service>| lack_of_consent(&taker, &from, giver);
        let mut giver = saying("movedTo: store/basket");
        assert_eq!(lack(Some(&giver)), None);
        assert!(lack(Some(&saying("movedTo: basket"))).unwrap().contains("`movedTo: store/basket`"));
        giver.metadata.finalizers = None;
        assert!(lack(Some(&giver)).is_some() && lack(None).is_some());
    }
}
