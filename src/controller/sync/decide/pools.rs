//! Which IPs a Namespace's Services may get: those of its pool, and none of another's.

use std::net::IpAddr;

use crate::{
    address::Pool,
    compute::Subnetwork,
    controller::{
        kube::NamespacePools,
        service::{Problem, Reason},
    },
};

/// The pools as one Namespace sees them.
pub(crate) struct Pools {
    /// Or why it is not known.
    pub own: Result<Option<Pool>, Problem>,
    others: Option<Pool>,
}

impl Pools {
    pub(crate) fn new(namespace: &str, all: Result<&NamespacePools, &Problem>) -> Self {
        let all = match all {
            Ok(all) => all,
            Err(problem) => return Self { own: Err(problem.clone()), others: None },
        };
        let own = all.get(namespace).cloned().transpose();
        let others = all.iter().filter(|(name, _)| *name != namespace).flat_map(|(_, pool)| pool);
        Self {
            own: own.map_err(|cause| Problem::invalid(&format!("Namespace {namespace}"), cause)),
            others: Pool::union(others),
        }
    }

    /// While its Namespace's pool is not known, a Service keeps the IPs that it has and gets no other.
    pub(crate) fn for_service(&self, published: &[IpAddr]) -> Result<Option<Pool>, Problem> {
        self.own.clone().or_else(|problem| Pool::of_ips(published).map(Some).ok_or(problem))
    }

    /// Other Namespaces' pools, if it has none of its own to keep it out of them.
    pub(crate) fn to_avoid(&self) -> Option<&Pool> {
        if self.own == Ok(None) { self.others.as_ref() } else { None }
    }

    /// What an IP of `subnet` must be picked from, if the cloud's own pick could fall in another Namespace's pool.
    pub(crate) fn rest_of(&self, subnet: &Subnetwork) -> Result<Option<Pool>, Problem> {
        let Some(others) = self.to_avoid().filter(|others| others.overlaps(subnet)) else { return Ok(None) };
        let none_left = || {
            Problem::new(
                Reason::AddressUnavailable,
                format!("other Namespaces' pools fill {}", subnet.link.describe()),
            )
        };
        others.rest_of(subnet).map(Some).ok_or_else(none_left)
    }

    pub(crate) fn warnings(&self, ips: &[IpAddr]) -> Vec<String> {
        let warning = |ip: &IpAddr| match &self.own {
            Ok(Some(pool)) if !pool.contains(*ip) => {
                Some(format!("{ip} is outside this Namespace's pool {pool}"))
            }
            _ => None,
        };
        ips.iter().filter_map(warning).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_that_cannot_be_read_leaves_a_service_only_the_ips_that_it_has() {
        let pools = Pools::new("a", Ok(&[("a".into(), Err("mistyped".into()))].into()));
        assert_eq!(pools.for_service(&["10.0.0.9".parse().unwrap()]), Ok("10.0.0.9".parse().ok()));
        assert_eq!(pools.for_service(&[]).unwrap_err().reason, Reason::InvalidService);
    }
}
